"""Systems that are a checkpoint along the way, go on from another, or are adapted."""

import json
from pathlib import Path

import pytest

from commands import TINY, cbsum, read_records, write_records
from fairseq_cbsum.experiment import Experiment

PLAN = """
data = "{data}"
train = "--recipe small {sizes} --updates 10 0 0 --no-coverage --no-rl --batch-size 8"
decode = "--beam 1 --max-len-b 9"

[tests.test]

[systems]
"""


@pytest.fixture
def run_plan(data, tmp_path, monkeypatch):
    def run(systems):
        Path("plan.toml").write_text(PLAN.format(data=data, sizes=TINY) + systems)
        return cbsum("experiment plan.toml").succeeded()

    monkeypatch.chdir(tmp_path)
    return run


def record(system, name):
    (path,) = Path("runs/results/plan", system).glob(f"seed-1/{name}-*.json")
    return json.loads(path.read_text())


def test_a_system_can_be_an_early_checkpoint_and_another_can_start_from_it(run_plan):
    run_plan(
        "whole = {}\nearly.update = 2\nlate.update = 20\n"
        'further = { start = "early", train = "--lr 0" }'
    )
    experiment = Experiment("plan.toml")
    assert [(x.name, x.after) for x in experiment.jobs()] == [
        ("whole, early, late (seed 1)", None),
        ("further (seed 1)", 1),
    ]
    training = experiment.results().training
    assert [training[x].figures["updates"].mean for x in ("early", "late")] == [2, 10]
    losses = {name: x.figures["validation_loss"].mean for name, x in training.items()}
    assert losses["further"] == losses["early"] > losses["late"]
    assert "checkpoint_1_2.pt" in record("early", "on-test")["commands"][1]


def test_an_adapted_model_is_made_once_for_both_of_its_modes(run_plan, corpus):
    write_records("pairs.jsonl", read_records(corpus / "train.jsonl")[:20])
    systems = (
        'pointer = { adapt = "pairs.jsonl", gamma = "1/2" }\n'
        'whole = { adapt = "pairs.jsonl", gamma = "1/2", summarize = "--whole-sentences" }'
    )
    assert run_plan(systems).err.count("cbsum adapt pairs.jsonl --gamma 1/2 --seed 1") == 1
    first, second = (record(name, "on-test")["commands"] for name in ("pointer", "whole"))
    assert first[0] == second[0]
    assert "--beam 1" in first[1]
    assert "--whole-sentences" in second[1]
    assert "is finished" in run_plan(systems).err
    write_records("pairs.jsonl", read_records(corpus / "train.jsonl")[:21])
    assert not Experiment("plan.toml").jobs()[0].finished
