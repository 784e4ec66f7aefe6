"""A plan from someone else runs no code unasked, changes no file, and has limits of size."""

import json
import sys
from pathlib import Path

import pytest

from commands import TINY, cbsum, read_records, write_records
from corpus_files import save
from fairseq_cbsum.experiment import Experiment

SHORT = f"--recipe small {TINY} --no-coverage --updates 1 0 1"
CODE = "open('marker','w').close()or(0.9,0.98)"


@pytest.fixture(autouse=True)
def folder(data, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    Path("data").symlink_to(data)


def write_plan(train="", decode="", rest="", systems="[systems.pg]"):
    flags = f"train = {json.dumps(f'{SHORT} {train}')}\ndecode = {json.dumps(decode)}"
    Path("plan.toml").write_text(f'data = "data"\n{flags}\n{rest}\n[tests.test]\n{systems}\n')


@pytest.mark.parametrize(
    "parts",
    [
        {"train": "--user-dir plug"},
        {"train": "--user-dir=plug --arch theirs"},
        {"train": "--rl-args='--user-dir plug'"},
        {"train": "--rl-args '--user-dir plug'"},
        {"train": "--cpu $flag plug", "rest": 'variables.flag = "--user-dir"'},
        {"train": "--rl-reward '0.5*rouge-l + 0.5*pl ug:reward'"},
        {"train": "--rl-args=--rl-reward=plug:reward' --cpu'"},
        {"decode": "--user-dir plug"},
    ],
)
def test_listing_and_tables_name_the_code_and_import_none(parts):
    save(Path(), {"plug/__init__.py": CODE})
    write_plan(**parts)
    assert cbsum("experiment plan.toml --list").succeeded().out.endswith("\timports plug\n")
    assert "this code: plug" in cbsum("experiment plan.toml --tables").succeeded().err
    assert not Path("marker").exists()


@pytest.mark.parametrize(
    ("train", "decode", "words"),
    [
        (f'--adam-betas "{CODE}"', "", "--adam-betas must be literal numbers"),
        (f'--adam-betas="{CODE}"', "", "--adam-betas must be literal numbers"),
        (f'--adam-bet "{CODE}"', "", "has no flag --adam-bet"),
        (f'--optimizer adamax --adamax-betas "{CODE}"', "", "--adamax-betas must be"),
        (f'--optimizer adafactor --adafactor-eps "{CODE}"', "", "--adafactor-eps must be"),
        ('--rl-args="--adam-betas $code"', "", "--adam-betas must be"),
        ("--cpu=--adam-betas $code", "", "--adam-betas must be"),
        ("--cpu=--cpu=--adam-betas $code", "", "looks like a flag"),
        ("--rl-args='--cpu=--user-dir plug'", "", "looks like a flag"),
        ("--wandb-project $code --adam-betas $${common.wandb_project}", "", "has ${...}"),
        ("--wandb-project a:b --rl-reward '$$'{common.wandb_project}", "", "has ${...}"),
        ("-a lightconv --encoder-kernel-size-list $code", "", "not --arch lightconv"),
        ("--criterion ctc --wer-args $code", "", "cbsum_rl, not ctc"),
        (
            "--task translation -a lightconv --criterion ctc --encoder-kernel-size-list $code",
            "",
            "--task must be",
        ),
        ("", "--pipeline-model-parallel --pipeline-balance $code", "--pipeline-balance must be"),
        ("--log-file own", "", "cannot have --log-file"),
        ("--log-fi own", "", "has no flag --log-fi"),
        ("--rl-args='--log-file own'", "", "cannot have --log-file"),
        ("--distributed-init-method file://own", "", "cannot have --distributed-init-method"),
        ("--checkpoint-suffix /../own", "", "--checkpoint-suffix cannot"),
        ("", "--log-file=own", "cannot have --log-file"),
        ("", "--cpu=--results-path own", "cannot have --results-path"),
    ],
)
def test_a_value_that_would_run_or_write_is_refused(train, decode, words):
    Path("own").write_text("mine")
    write_plan(train, decode, f"variables.code = {json.dumps(CODE.replace('(0.9', '(0.8'))}")
    assert words in cbsum("experiment plan.toml").refusal()
    assert sorted(path.name for path in Path().iterdir()) == ["data", "own", "plan.toml"]
    assert Path("own").read_text() == "mine"


def test_literal_numbers_are_accepted():
    write_plan("--adam-betas '(0.9, 0.98)' --rl-args='--adam-betas [.9,9.9e-1]'")
    assert cbsum("experiment plan.toml --list").succeeded().out == "1\tto do\tpg (seed 1)\n"


@pytest.mark.parametrize("name", ["runs/results/plan/tables.md", "runs/reports/plan-test.html"])
def test_a_file_of_the_user_among_the_outputs_is_kept(name):
    write_plan(systems="[systems.lead]\nlead = 1")
    save(Path(), {name: "mine"})
    assert f"{name} was not made by" in cbsum("experiment plan.toml").refusal()
    assert Path(name).read_text() == "mine"


def test_scoring_flags_cannot_name_an_output():
    write_plan(rest='score = "--per-ex own"')
    assert "--per-ex" in cbsum("experiment plan.toml").refusal()


@pytest.mark.parametrize(
    ("parts", "words"),
    [
        ({"rest": f"seeds = {[*range(1001)]}"}, "`array` of length <= 1000"),
        (
            {"systems": "".join(f"[systems.s{n}]\n" for n in range(1001))},
            "`object` of length <= 1000",
        ),
        (
            {
                "rest": f"seeds = {[*range(100)]}",
                "systems": "".join(f"[systems.s{n}]\n" for n in range(101)),
            },
            "records are over the limit of 20,000",
        ),
        (
            {"train": "--x " + "$v " * 3000, "rest": f'variables.v = "{"v" * 9999}"'},
            "once it is filled in",
        ),
        ({"train": "--x " + "x" * 10_000}, "`str` of length <= 10000"),
        ({"rest": "a." * 400_000 + "a = 1"}, "line 4: 400,000 dots are over the limit of 100"),
        ({"rest": "#" * 1_000_001}, "1,000,000"),
        ({"rest": "a = " + "[" * 100_000}, "not valid TOML"),
        ({"train": "--embed-path /dev/zero"}, "/dev/zero, which is no file or folder"),
        ({"train": "--batch-size 4096 --processes 4096"}, "--processes must be from 1 to 128"),
    ],
)
def test_a_size_past_its_limit_is_refused(parts, words):
    write_plan(**parts)
    assert words in cbsum("experiment plan.toml --list").refusal()


def test_control_characters_are_spelled_out():
    write_plan("--user-dir 'a\x1b[2J'", rest='title = "\\u001b]0;x\\u0007"\nvariables.v = ""')
    for mode in ("--list", "--tables"):
        result = cbsum(f"experiment plan.toml {mode} --set 'v=\x1b[2J'").succeeded()
        assert r"\x1b[2J" in result.out
        assert not {"\x1b", "\x07"} & {*result.out, *result.err}


def test_systems_that_differ_only_in_their_code_share_no_model():
    save(Path(), {"a/__init__.py": "A = 1", "b/__init__.py": "A = 2"})
    write_plan(systems='[systems]\na.train = "--user-dir a"\nb.train = "--user-dir b"')
    assert [job.name for job in Experiment("plan.toml").jobs()] == ["a (seed 1)", "b (seed 1)"]


def test_summaries_with_ids_are_paired_by_id_or_refused(corpus):
    test = [x | {"id": f"n{n}"} for n, x in enumerate(read_records(corpus / "test.jsonl"))]
    summaries = [{"id": x["id"], "summary": x["summary"]} for x in test]
    write_records("test.jsonl", test), write_records("same", summaries)
    write_records("shuffled", summaries[5:] + summaries[:5])
    systems = '[systems]\nsame.files.test = "same"\nshuffled.files.test = "shuffled"'
    write_plan(systems=f'analyses = ["abstraction"]\nreferences = "test.jsonl"\n{systems}')
    cbsum("experiment plan.toml").succeeded()
    same, shuffled = Experiment("plan.toml").results().tests["test"].values()
    assert shuffled.figures == same.figures
    assert shuffled.figures["rougeL"].mean == 100
    record = json.loads(next(Path("runs/results/plan/shuffled").iterdir()).read_text())
    printed = cbsum(record["commands"][-1].removeprefix("cbsum ")).succeeded().out
    assert json.loads(printed) == record["outputs"]["abstraction"]

    write_plan(systems=systems)
    assert "same has ids, but the references have none" in cbsum("experiment plan.toml").refusal()
    write_records("shuffled", [x | {"id": f"other-{x['id']}"} for x in summaries])
    write_plan(systems=f'references = "test.jsonl"\n{systems}')
    assert "the ids differ" in cbsum("experiment plan.toml --list").refusal()
