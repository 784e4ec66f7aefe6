import json

import pytest
from analysis_helpers import write_lines
from hypothesis import given
from hypothesis import strategies as st

from commands import train
from fairseq_cbsum.analysis.report import CURVE_POINTS, read_log, read_logs
from fairseq_cbsum.errors import CbsumError
from fairseq_cbsum.train.stages import parse_log


def point(update, value):
    return update, value, update


def step(update, loss):
    return f"epoch 001:  {update:5d} / 9000 loss={loss}, num_updates={update}, wall=1"


def test_every_form_of_a_real_log_gives_the_figures_that_fairseq_printed(data, tmp_path):
    flags = "--max-update 4 --log-interval 2 --log-format"
    logs = []
    for form in ("simple", "json"):
        result = train(data, tmp_path / form, f"{flags} {form} --log-file {tmp_path}/{form}.file")
        logs += [write_lines(tmp_path / f"{form}.out", result.out), tmp_path / f"{form}.file"]
    expected = {
        (measure, split): [[point(row["num_updates"], row[measure]) for row in result.logged(tag)]]
        for measure in ("pointer_loss", "closed_book_loss", "p_gen")
        for split, tag in (("training", "train_inner"), ("valid", "valid"))
    }
    assert [update for update, *_ in expected["p_gen", "training"][0]] == [2, 4]
    for log in logs:
        assert {c[:2]: c.stretches for c in read_log("run", str(log)).curves} == expected


def test_a_run_that_was_killed_resumed_and_diverged(tmp_path):
    lines = [step(10, 5), step(20, 4), step(300, 1)[:-9], step(10, 4.5), step(20, "nan")]
    log = read_log("run", str(write_lines(tmp_path / "log", *lines)))
    assert log.curves == [("loss", "training", [[point(10, 5), point(20, 4)], [point(10, 4.5)]])]
    assert log.not_finite == 1


def test_a_progress_bar_leaves_the_epochs_means(tmp_path):
    line = (
        "epoch 001:  50%| | 1/2 [loss=9, num_updates=1]\repoch 001 | loss 3 | num_updates 2 | x 1"
    )
    log = read_log("run", str(write_lines(tmp_path / "log", "start", line)))
    assert log.curves == [("loss", "training", [[point(2, 3)]])]


def test_a_log_copied_from_a_terminal_or_a_web_page(tmp_path):
    line = "epoch 001 | valid on 'dev' subset | loss\xa03 | num_updates 2\x1b[0m"
    log = read_log("run", str(write_lines(tmp_path / "log", line)))
    assert log.curves == [("loss", "dev", [[point(2, 3)]])]


def test_a_long_log_is_averaged(tmp_path):
    lines = (step(update, update % 2) for update in range(1, 2 * CURVE_POINTS + 1))
    [(_, _, [points])] = read_log("run", str(write_lines(tmp_path / "log", *lines))).curves
    assert points == [(update, 0.5, update - 1) for update in range(2, 2 * CURVE_POINTS + 1, 2)]


def test_figures_near_the_largest_number_are_averaged_too(tmp_path):
    lines = (step(update, 1.5e308) for update in range(2 * CURVE_POINTS))
    [(_, _, [points])] = read_log("run", str(write_lines(tmp_path / "log", *lines))).curves
    assert {point.value for point in points} == {1.5e308}


@given(st.integers(0, 10**9), st.floats(allow_nan=False), st.text(), st.integers(0, 60))
def test_other_output_and_unfinished_lines_change_no_figure(update, loss, noise, length):
    for line in (step(update, loss), json.dumps({"epoch": 1, "loss": loss, "num_updates": update})):
        entries = list(parse_log([noise, line[:length], line]))
        assert {(x.split, x.update, x.figures["loss"]) for x in entries} == {
            ("training", update, loss)
        }


def test_a_folder_gives_a_log_for_each_stage(tmp_path):
    for stage in ("xe", "rl"):
        (tmp_path / stage).mkdir()
        write_lines(tmp_path / stage / "train.log", step(1, 2))
    assert {log.name for log in read_logs({"pg": tmp_path})} == {"pg xe", "pg rl"}


def test_a_file_without_progress_is_refused(tmp_path):
    log = write_lines(tmp_path / "log", json.dumps({"epoch": 1, "num_updates": None}))
    with pytest.raises(CbsumError, match="log: has none of"):
        read_log("run", str(log))
