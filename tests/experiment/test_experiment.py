"""`cbsum experiment`: its figures, its jobs, and what it does again."""

import json
import shutil
import statistics
import sys
from pathlib import Path

import pytest

from commands import TINY, cbsum, change_summaries, load, program, read_records, write_records
from corpus_files import save
from fairseq_cbsum.experiment import Experiment
from fairseq_cbsum.experiment.jobs import Workspace, _key
from fairseq_cbsum.experiment.plan import Plan
from fairseq_cbsum.experiment.records import write_texts

PLAN = """
title = "<b>50% & more</b>"
data = "$data"
seeds = [1, 2]
train = "--recipe small TINY --updates 25 0 0 --no-coverage --no-rl --lr 3e-2 --batch-size 8"
decode = "--beam 1 --max-len-b $longest"

[variables]
data = "data"
longest = "9"

[tests.test]
analyses = ["memory", "repetition"]

[systems]
pg.train = "--gamma 0 --save-interval-updates 25"
"pg + fixed" = { train = "--gamma 0 --updates 1 0 0", fixed_encoder = "pg", seeds = [2] }
lead.lead = 1
""".replace("TINY", TINY)
FIXTURE = Path(__file__).parents[1] / "fixtures/experiment-1"


@pytest.fixture(scope="module")
def finished(data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("experiment")
    (folder / "plan.toml").write_text(PLAN)
    shutil.copytree(data, folder / "data")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        assert "job 4 needs the model of job 3" in cbsum("experiment plan.toml --job 4").refusal()
        cbsum("experiment plan.toml --job 2").succeeded()
        partial = cbsum("experiment plan.toml --tables").succeeded()
        return folder, partial, cbsum("experiment plan.toml").succeeded()


@pytest.fixture
def moved(finished, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(finished[0], tmp_path / "moved", symlinks=True))


def states(flags=""):
    lines = cbsum(f"experiment plan.toml --list {flags}").succeeded().out.splitlines()
    return [line.split("\t")[1] for line in lines]


def tables(folder="runs/results/plan"):
    return json.loads(Path(folder, "tables.json").read_text())


def test_one_job_runs_alone_and_the_tables_say_what_is_missing(finished):
    _, partial, whole = finished
    assert "These jobs have not finished: 1, 3, 4." in partial.out
    assert "[job 2] is finished: pg (seed 1)" in whole.err
    assert "--seed 1 --save-dir" not in whole.err
    assert "not finished" not in whole.out


def test_the_figures_are_those_of_the_commands(moved):
    pg, fixed, lead = tables()["tests"]["test"]
    assert [found["seeds"] for found in (pg, fixed, lead)] == [[1, 2], [2], []]
    (texts,), (first,) = Path("runs/texts").iterdir(), Path("runs/summaries/lead").iterdir()
    seeds = ",".join(map(str, sorted(Path("runs/summaries/pg").glob("*/*.txt"))))
    compared = json.loads(cbsum(f"compare {texts} pg={seeds} lead={first} --json").out)["systems"]
    for found, expected in zip((pg, lead), compared, strict=True):
        for name, value in expected["rougeL"].items():
            if name != "interval":
                assert found["rougeL"][name] == pytest.approx(value, abs=0.01), name
    command = f"analyze repetition pg={seeds} lead={first} --resamples 10000 --json"
    repeats = json.loads(cbsum(command).out)["systems"]
    for name in ("difference", "difference_interval"):
        expected = repeats[1]["repeated_3grams"][name]
        # Records have two decimals, and the interval of two seeds magnifies their rounding.
        assert lead["repeated_3grams"][name] == pytest.approx(expected, abs=0.01, rel=1e-3)
    assert pg["rougeL"]["sd"] > 0
    assert "cosine" not in lead
    models = sorted(Path("runs/models").glob("*/xe/checkpoint_best.pt"))
    losses = [x["extra_state"]["val_loss"] for x in map(load, models)]
    found = [x for system in tables()["training"] for x in system["validation_loss"]["runs"]]
    assert sorted(found) == sorted(losses)
    assert pg["cosine"]["sd"] == pytest.approx(statistics.stdev(pg["cosine"]["runs"]), abs=1e-4)
    assert fixed["cosine"]["runs"] == pg["cosine"]["runs"][1:]


def test_python_gives_the_figures_of_the_tables(moved):
    experiment = Experiment("plan.toml")
    assert [(job.finished, job.after) for job in experiment.jobs()] == [(True, None)] * 3 + [
        (True, 3)
    ]
    results = experiment.results()
    for expected in tables()["tests"]["test"]:
        found = results.tests["test"][expected["name"]]
        assert found.figures["rougeL"].runs == expected["rougeL"]["runs"]
    gain = results.tests["test"]["lead"].differences["rougeL"].estimate.value
    assert gain == pytest.approx(tables()["tests"]["test"][2]["rougeL"]["difference"], abs=1e-4)
    assert results.training["pg"].seeds == [1, 2]
    assert Experiment("plan.toml", seeds=[2, 5]).results().notes[1].endswith("finished: 4, 5.")


def test_results_are_read_without_torch(moved):
    code = "from fairseq_cbsum.experiment import Experiment as E; E('plan.toml').results()"
    program(
        f"{sys.executable} -c \"{code}; import sys; assert 'torch' not in sys.modules\""
    ).succeeded()


def test_each_recorded_command_prints_what_the_record_holds(moved):
    record = json.loads(next(Path("runs/results/plan/pg/seed-1").glob("on-*")).read_text())
    printed = [cbsum(x.removeprefix("cbsum ")).succeeded().out for x in record["commands"][2:]]
    assert [*map(json.loads, printed)] == [*record["outputs"].values()]
    (summaries,), (record,) = (
        Path(x, "lead").iterdir() for x in ("runs/summaries", "runs/results/plan")
    )
    written = summaries.read_text()
    summaries.unlink()
    cbsum(json.loads(record.read_text())["commands"][0].removeprefix("cbsum ")).succeeded()
    assert summaries.read_text() == written


def test_the_memory_test_takes_another_state(moved):
    before = tables()["tests"]["test"][0]["cosine"]
    Path("plan.toml").write_text(PLAN.replace("analyses =", 'memory = "--state cell"\nanalyses ='))
    assert "--state cell --json" in cbsum("experiment plan.toml --job 2").succeeded().err
    after = Experiment("plan.toml").results().tests["test"]["pg"].figures["cosine"]
    assert after.mean != before["runs"][0]


def test_names_have_no_spaces_and_files_under_names_with_spaces_are_found(moved):
    assert not [path for path in Path("runs").rglob("*") if " " in path.name]
    before = tables()
    for folder in ("runs/results/plan", "runs/summaries"):
        Path(folder, "pg+fixed").rename(Path(folder, "pg + fixed"))
    assert set(states()) == {"finished"}
    cbsum("experiment plan.toml").succeeded()
    assert tables() == before
    assert "pg + fixed" in Path("runs/reports/plan-test.html").read_text()


def test_the_title_stays_text(moved):
    assert Path("runs/results/plan/tables.md").read_text().startswith(r"# \<b\>50% \& more")
    assert "<b>50%" not in Path("runs/reports/plan-test.html").read_text()


def test_the_results_alone_give_the_same_tables_and_hold_no_text(moved):
    before = tables()
    shutil.move("runs/results/plan", "kept")
    shutil.rmtree("runs")
    assert "cbsum train" not in cbsum("experiment plan.toml --results kept").succeeded().err
    assert tables("kept") == before
    record = next(Path("kept/pg/seed-1").glob("on-test-*")).read_text()
    assert "fairseq-generate data --user-dir fairseq_cbsum " in record
    assert " the " not in record


def test_other_decoding_flags_decode_again_with_the_same_models(moved):
    before = tables()["tests"]["test"][0]["rougeL"]
    models = {path: path.stat().st_mtime_ns for path in Path("runs/models").rglob("*/*/*.pt")}
    assert states("--set longest=2") == ["finished", "to do", "to do", "to do"]
    cbsum("experiment plan.toml --set longest=2 --job 2").succeeded()
    cbsum("experiment plan.toml --set longest=2 --tables").succeeded()
    assert tables()["tests"]["test"][0]["rougeL"]["score"] != before["runs"][0]
    assert tables()["notes"][0] == "The plan was changed by --set longest=2."
    assert models == {path: path.stat().st_mtime_ns for path in models}
    assert set(states()) == {"finished"}


def test_other_scoring_flags_need_no_model_and_the_output_may_move(moved):
    references = [{"gold": x["summary"]} for x in read_records(next(Path("runs/texts").iterdir()))]
    write_records("gold", references)
    before = tables()["tests"]["test"]
    scoring = 'references = "gold"\nscore = "--reference-field gold"\nanalyses = ["repetition"]'
    Path("plan.toml").write_text(PLAN.replace('analyses = ["memory", "repetition"]', scoring))
    shutil.rmtree("runs/models")
    shutil.move("runs", "other")
    assert "cbsum train" not in cbsum("experiment plan.toml --output other").succeeded().err
    after = tables("other/results/plan")["tests"]["test"]
    assert [x["rougeL"] for x in after] == [x["rougeL"] for x in before]


def test_files_that_flags_name_count_by_their_content_and_names(data, tmp_path, monkeypatch):
    def keys():
        plan = Plan("plan.toml", {"data": str(data)})
        run = Workspace(plan, Path(), Path()).runs("pg")[0]
        assert plan.tests["test"].analyses["saliency"].options.questions == ["a", "b"]
        return run.model_key, run.step(plan.tests["test"]).key

    monkeypatch.chdir(tmp_path)
    text = PLAN.replace('"repetition"]', '"saliency"]\nsaliency = "--questions a --questions=b"')
    text = text.replace("--no-rl", "--no-rl --embed-path vectors")
    save(tmp_path, {"plan.toml": text, "vectors": "1", "a/1": "xy", "a/2": "z", "b/1": ""})
    first = keys()
    save(tmp_path, {"a/1": "x", "a/2": "yz"})
    second = keys()
    save(tmp_path, {"vectors": "2"})
    assert first[0] == second[0] != keys()[0]
    assert first[1] != second[1]


def test_only_what_changes_a_result_makes_a_job_unfinished(moved):
    assert set(states("--train-args='--num-workers 1'")) == {"finished"}
    assert states("--train-args='--dropout 0.2'") == ["finished", "to do", "to do", "to do"]
    for split, first in ("train", "finished"), ("test", "to do"):
        change_summaries("data", split)
        assert states() == [first, "to do", "to do", "to do"]


def test_train_args_cannot_take_over_the_seed(moved):
    assert "cannot have --seed" in cbsum("experiment plan.toml --train-args=--seed=4").refusal()


def test_a_plan_saved_on_windows_is_the_same_plan(moved):
    Path("plan.toml").write_bytes(PLAN.replace("\n", "\r\n").encode("utf-16"))
    assert set(states()) == {"finished"}


def test_a_damaged_or_later_record_is_named(moved):
    (record,) = Path("runs/results/plan/lead").iterdir()
    whole = json.loads(record.read_text())
    whole["per_example"]["rouge2"].pop()
    record.write_text(json.dumps(whole))
    assert "pg and lead on test: they differ" in cbsum("experiment plan.toml").refusal()
    record.write_text(record.read_text().replace('"format_version": 2', '"format_version": 3'))
    assert "needs a newer" in cbsum("experiment plan.toml").refusal()
    record.write_text("{")
    assert f"{record}: damaged" in cbsum("experiment plan.toml").refusal()


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("seeds = [1, 2]", "seeds = [1, 2", "not valid TOML: Unclosed array (at line 5"),
        ("title", "titel", "titel has no meaning here; known: format_version, title,"),
        ('train = "--recipe', 'trian = "--recipe', "plan.toml: trian has no meaning here"),
        ('data = "$data"', 'dtaa = "$data"', "plan.toml: dtaa has no meaning here"),
        ("seeds = [1, 2]", "seeds = [2, 2]", "seeds must be different whole numbers"),
        ("seeds = [1, 2]", "seeds = 2", "seeds cannot be 2: Expected `array`"),
        ("seeds = [1, 2]", "seeds = [1]", "systems.pg + fixed: pg is not trained with seed 2"),
        ("seeds = [1, 2]", "format_version = 3", "needs a newer"),
        ('data = "data"', 'data = "absent"', "data names absent, which does not exist"),
        ("lead.lead = 1", "lead.lead = 0", "systems.lead: lead cannot be 0: Expected `int` >= 1"),
        ("lead.lead = 1", 'x = { lead = 1, train = "" }', "systems.x: train has no meaning here"),
        (
            "lead.lead = 1",
            "x.update = 7",
            "systems.x: update is 7, but --save-interval-updates is 5",
        ),
        ("lead.lead = 1", 'x.start = "y"', "systems.x: start must name a system above"),
        ("lead.lead = 1", 'x = { start = "pg", fixed_encoder = "pg" }', "does not go with"),
        ("lead.lead = 1", 'x = { start = "pg", train = "--arch lstm" }', "for a pointer-generator"),
        ("lead.lead = 1", 'x = { adapt = "plan.toml", gamma = "2" }', "systems.x: gamma must be"),
        ("lead.lead = 1", "x = 1", "systems.x: must be a table"),
        ('"repetition"]', '"repeats"]', "tests.test: analyses must be one of memory,"),
        ("[tests.test]", '[tests.test]\nmemory = "--state x"', "tests.test: argument --state"),
        ("$longest", "$length", "decode uses $length"),
        ("--beam 1", "--bean 1", "tests.test: fairseq-generate has no flag --bean"),
        ("--beam 1", "--beam 0", "tests.test: --beam must be at least 1"),
        ("--beam 1", "--beam one", "tests.test: argument --beam: invalid int"),
        ("--gamma 0 --updates", "--gamma 7 --updates", "systems.pg + fixed: --gamma must be"),
        ("--recipe small", "--recipe small --seed 4", "train cannot have --seed"),
        ("--recipe small", "", "systems.pg: the following arguments are required: --recipe"),
        ("lead.lead = 1", 'pg.stage = "rl"', "systems.pg: stage must be xe"),
        ("lead.lead = 1", '" ".lead = 1', "systems. : a name is not blank"),
        ("[tests.test]", '[tests."../x"]', "tests.../x: a name has up to 64"),
        ("lead.lead = 1", 'x = { lead = 1, baseline = "y" }', "must name a system above"),
        ("lead.lead = 1", 'x.files.tst = "plan.toml"', "systems.x: a key of files must be test"),
        ("lead.lead = 1", 'x.files.test = "plan.toml"', "has 12 summaries and plan.toml has"),
        ("--recipe small", "--recipe small --embed-path x", "train names x, which does not"),
        ("--recipe small", "--recipe small --valid-subset", "--valid-subset: expected one"),
        ("[tests.test]", f'[tests.test]\ndata = "{FIXTURE.parent}/format-1/data"', "--vocab data"),
        ('"repetition"]', '"saliency"]', "tests.test: saliency needs both"),
        ("[tests.test]", '[tests.test]\nsplit = "dev"', 'has no split "dev"'),
        ("[tests.test]", '[tests.test]\nscore = "--metrics bleu"', "'bleu' is not one of"),
        ("[tests.test]", '[tests.test]\nreferences = "plan.toml"', "has 12 summaries and"),
    ],
)
def test_a_wrong_plan_is_refused_before_any_work(data, tmp_path, monkeypatch, old, new, words):
    monkeypatch.chdir(tmp_path)
    Path("data").symlink_to(data)
    Path("plan.toml").write_text(PLAN.replace(old, new))
    assert words in cbsum("experiment plan.toml").refusal()
    assert not Path("runs").exists()


def test_the_texts_of_a_subword_folder_are_those_of_a_word_folder(corpus, data, tmp_path):
    splits = f"--train {corpus}/train.jsonl --test {corpus}/test.jsonl"
    cbsum(f"preprocess {splits} --bpe 60 --destdir {tmp_path}/bpe").succeeded()
    write_texts(str(data), "test", tmp_path / "words")
    write_texts(f"{tmp_path}/bpe", "test", tmp_path / "joined")
    assert (tmp_path / "words").read_text() == (tmp_path / "joined").read_text()
    assert len((tmp_path / "words").read_text().splitlines()) == 12


def test_the_plan_and_the_results_of_format_1_still_give_their_tables(
    tmp_path, monkeypatch, measured
):
    monkeypatch.chdir(shutil.copytree(FIXTURE, tmp_path / "old"))
    shutil.copytree(FIXTURE.parent / "format-1/data", "data")
    expected = measured("results/tables.json")
    assert "[job 2] is finished" in cbsum("experiment plan.toml --results results").succeeded().err
    assert measured("results/tables.json") == expected


def test_only_a_left_out_gamma_changes_the_key_of_one_of_fairseqs_models(data, tmp_path):
    lines = [f'data = "{data}"', 'train = "--recipe small --arch lstm"', "[systems]", "a = {}"]
    (tmp_path / "plan.toml").write_text("\n".join([*lines, 'b.train = "--no-closed-book"']))
    space = Workspace(Plan(str(tmp_path / "plan.toml"), {}), tmp_path, tmp_path)

    def has_released_key(name):
        (run,) = space.runs(name)
        return run.training_key == _key(space.training_data(), run.system.train, run.seed, None)

    assert [has_released_key(name) for name in "ab"] == [False, True]
