import math

import numpy as np
import pytest

from fairseq_cbsum import cores


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({}, math.inf),
        ({"cpu.max": "max 100000\n"}, math.inf),
        ({"cpu.max": "150000 100000\n"}, 1.5),
        ({"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, math.inf),
        ({"cpu/cpu.cfs_quota_us": "50000\n", "cpu/cpu.cfs_period_us": "100000\n"}, 0.5),
    ],
)
def test_a_containers_quota_is_read(tmp_path, files, expected):
    (tmp_path / "cpu").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    assert cores.quota(tmp_path) == expected


@pytest.mark.parametrize(("variable", "expected"), [(None, [3]), ("8", [])])
def test_the_quota_lowers_the_threads_unless_the_user_has_chosen(monkeypatch, variable, expected):
    chosen = []
    monkeypatch.setattr(cores, "quota", lambda: 2.5)
    monkeypatch.setattr(cores.torch, "get_num_threads", lambda: 8)
    monkeypatch.setattr(cores.torch, "set_num_threads", chosen.append)
    monkeypatch.setenv("OMP_NUM_THREADS", variable) if variable else monkeypatch.delenv(
        "OMP_NUM_THREADS"
    )
    cores.share.__wrapped__()
    assert chosen == expected


def test_an_idle_team_is_kept_only_while_other_programs_need_the_cores(monkeypatch):
    """Each look finds one more second on the clock, so many free cores and interruptions."""
    looks = [(0, 0), (2, 99), (1, 99), (1.2, 99), (1.9, 99), (0.5, 3), (0.5, 99)]
    totals = np.cumsum([(1, *look) for look in looks], axis=0)
    seen, teams = [], []

    class Team:
        def __init__(self, target, args, daemon):
            self.start = lambda: teams.append(args[0])

    monkeypatch.setattr(cores, "_counters", iter(totals).__next__)
    monkeypatch.setattr(cores, "Thread", Team)
    monkeypatch.setattr(cores, "sleep", lambda _: seen.append(sum(not x.is_set() for x in teams)))
    with pytest.raises(StopIteration):
        cores._watch(None, threads=2)
    assert seen == [0, 0, 1, 1, 0, 0, 1]
