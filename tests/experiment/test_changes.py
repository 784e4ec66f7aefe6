"""What a plan does again when code or rules have changed, and what it misses before it trains."""

import json
import shutil
import sys
from pathlib import Path

import pytest

from commands import TINY, cbsum, read_records, write_records
from corpus_files import save
from fairseq_cbsum.experiment import Experiment
from fairseq_cbsum.experiment.jobs import Workspace
from fairseq_cbsum.experiment.plan import Plan
from fairseq_cbsum.train.user_code import UserCode

TOP = f"""
data = "data"
train = "--recipe small {TINY} --updates 1 1 1 --batch-size 8 --max-target-positions 6"
decode = "--beam 1 --max-len-b 4"
"""


@pytest.fixture(autouse=True)
def folder(data, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    Path("data").symlink_to(data)


def write_plan(rest):
    Path("plan.toml").write_text(TOP + rest)


def keys():
    plan = Plan("plan.toml", {})
    space = Workspace(plan, Path("runs"), Path("results"))
    found = {}
    for name in plan.systems:
        (run,), test = space.runs(name), plan.tests["test"]
        found[f"{name} model"] = run.model_key
        found[f"{name} summaries"] = run.step(test).summaries
        found[f"{name} scores"] = run.step(test).key
    return found


def everything_of(*names):
    return {f"{name} {part}" for name in names for part in ("model", "summaries", "scores")}


@pytest.mark.parametrize(
    ("file", "text", "touched"),
    [
        ("mine/deep/layer.py", "A = 2", everything_of("own", "tuned")),
        ("beside.py", "A = 2", everything_of("own", "tuned")),
        ("rewards/short.py", "A = 2", everything_of("rl")),
        ("rewards/words.py", "A = 2", everything_of("rl")),
        ("search/__init__.py", "A = 2", {"xe summaries", "xe scores"}),
        ("counting.py", "A = 2", {f"{x} scores" for x in ("own", "tuned", "xe", "rl")}),
        ("mine/deep/layer.py", "# why\r\n\r\nA = 1  # é\r\n", set()),
        ("mine/notes.md", "other", set()),
        ("rewards/unused.py", "A = 2", set()),
    ],
)
def test_an_edit_changes_what_it_touches_and_only_that(file, text, touched):
    plain = ["mine/deep/layer.py", "beside.py", "search/__init__.py", "counting.py"]
    save(Path(), dict.fromkeys([*plain, "rewards/words.py", "rewards/unused.py"], "A = 1"))
    save(Path(), {"mine/__init__.py": "import beside", "rewards/short.py": "from . import words"})
    Path("measure.py").write_text("def value(summary, reference):\n    from counting import A")
    write_plan("""
        tests.test.score = "--metrics measure:value"
        [systems]
        own.train = "--user-dir mine"
        tuned.start = "own"
        xe = { train = "--rl-reward rewards.short:f", stage = "xe", decode = "--user-dir search" }
        rl.train = "--rl-reward rewards.short:f"
    """)
    before = keys()
    Path(file).write_bytes(text.encode())
    assert {name for name, key in keys().items() if key != before[name]} == touched


def test_code_is_known_wherever_it_lies():
    save(
        Path(),
        {"a/__init__.py": "A = '#1'", "b/c/__init__.py": "A = '#1'", "d/__init__.py": "A = '#2'"},
    )
    Path("a/loop").symlink_to("..")
    first, moved, other = (UserCode((name,)).fingerprint() for name in ("a", "b/c", "d"))
    assert first == moved != other


def test_a_program_that_has_imported_a_metric_gets_its_new_values():
    write_plan('tests.test.score = "--metrics edited:value"\nsystems.lead.lead = 1')
    experiment = Experiment("plan.toml")
    for value in (1, 99):
        Path("edited.py").write_text(f"def value(summary, reference):\n    return {value}")
        experiment.run()
        assert experiment.results().tests["test"]["lead"].figures["edited:value"].mean == value


def test_a_stopped_job_goes_on_and_an_edited_reward_repeats_only_rl():
    write_plan('systems.rl.train = "--no-coverage --rl-reward paid:reward"')
    Path("paid.py").write_text("def reward(summary, reference):\n    return 1")
    assert "stopped" in cbsum("experiment plan.toml --train-args=--stop-time-hours=1e-9").refusal()
    assert not Path("runs/results").exists()
    cbsum("experiment plan.toml").succeeded()
    assert len(list(Path("runs/models").iterdir())) == 1
    Path("paid.py").write_text("def reward(summary, reference):\n    return 0.25")
    del sys.modules["paid"]
    printed = cbsum("experiment plan.toml").succeeded().err
    assert "[xe] is finished" in printed
    assert "greedy_reward 0.25" in printed


def test_a_weight_of_1_is_the_training_of_version_0_1():
    write_plan("""
        [tests.test]
        [systems]
        scaled = {}
        one.train = "--coverage-weight 1"
        pg.train = "--no-closed-book"
        pg-one.train = "--no-closed-book --coverage-weight 1"
    """)
    found = keys()
    assert found["scaled model"] != found["one model"]
    assert found["pg model"] == found["pg-one model"]


@pytest.mark.parametrize("mode", ["", "--list", "--job 1", "--slurm"])
@pytest.mark.parametrize(
    ("metric", "words"),
    [("meteor", "METEOR"), ("absent:f", "absent"), ("needy:f", "no_such_library")],
)
def test_what_a_metric_lacks_is_named_before_training(monkeypatch, mode, metric, words):
    monkeypatch.setenv("PATH", "")
    monkeypatch.delenv("JAVA_HOME", raising=False)
    Path("needy.py").write_text("import no_such_library")
    write_plan(f'tests.test.score = "--metrics rouge,{metric}"\n[systems.pg]')
    assert words in cbsum(f"experiment plan.toml {mode}").refusal()
    assert not Path("runs").exists()


@pytest.mark.parametrize(
    "flag", ['tests.test.score = "--metrics', 'systems.rl.train = "--rl-reward']
)
def test_a_library_that_a_function_imports_late_is_missed_before_training(flag):
    Path("late.py").write_text("def f(summary, reference):\n    import no_such_library")
    write_plan(f'{flag} late:f"\nsystems.pg = {{}}')
    assert "no_such_library" in cbsum("experiment plan.toml").refusal()
    assert not Path("runs").exists()


@pytest.mark.parametrize("has_summaries", [True, False])
@pytest.mark.parametrize(
    ("reference", "holds"),
    [("it rained . the match was off .", True), ("шёл дождь . матч отменили .", False)],
)
def test_an_old_score_is_shown_only_if_it_holds(corpus, has_summaries, reference, holds):
    count = len(read_records(corpus / "test.jsonl"))
    write_records("gold.jsonl", [{"summary": reference}] * count)
    write_plan('tests.test.references = "gold.jsonl"\nsystems.lead.lead = 1')
    Experiment("plan.toml").run()
    (path,) = Path("runs/results/plan/lead").iterdir()
    record = json.loads(path.read_text())
    record["outputs"]["score"]["signature"] = (
        "rouge:1.5.5|stem:porter+wordnet|words:ascii|sentences:stops/stops|cbsum:0.1.0"
    )
    if not holds:
        record["figures"]["rouge1"] += 1
    path.write_text(json.dumps(record))
    if not has_summaries:
        shutil.rmtree("runs/summaries")
    experiment = Experiment("plan.toml")
    assert experiment.jobs()[0].finished == holds
    assert ("lead" in experiment.results().tests["test"]) == holds
