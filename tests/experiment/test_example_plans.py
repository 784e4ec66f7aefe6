"""Every plan in `examples/plans` is checked, and run for a few updates on made-up news."""

import json
import math
import re
from pathlib import Path

import pytest

import corpus_files as files
from commands import TINY, cbsum, read_records, write_records
from fairseq_cbsum.checkpoints.metadata import NEWS_MODEL
from fairseq_cbsum.experiment.plan import Plan
from tiny_pretrained import save_model

EXAMPLES = Path(__file__).parents[2] / "examples"
PLANS = sorted(EXAMPLES.glob("plans/*.toml"))
# These use only kinds of systems that other plans and tests run too, so they need --every-plan.
ONLY_CHECKED = ("small-*", "scale.toml", "little-data.toml", "*-lstm.toml", "news-*", "fast-*")
QUESTION = Path(__file__).parents[1] / "analysis/fixtures/made-up.question"
SIZES = TINY.removeprefix("--arch cbsum_small")
BRIEF = "--recipe small --updates 1 1 1 --batch-size 8 --max-target-positions 8"
BRIEF += " --upsample-primary 1 --processes 1"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Shared by all plans, so that each uses the models of those before it."""
    return tmp_path_factory.mktemp("plans")


@pytest.fixture(scope="module")
def variables(corpus, data, trained, folder):
    test, train = (read_records(corpus / f"{split}.jsonl") for split in ("test", "train"))
    paragraphs = [
        {"context": text, "qas": [{"answers": [{"text": text.split(".")[0], "answer_start": 0}]}]}
        for text in (record["summary"] for record in train[:40])
    ]
    url = QUESTION.read_text().partition("\n")[0]
    files.save(folder, {"questions/1.question": QUESTION.read_text()} | files.duc())
    files.save(folder, {"urls": "".join(f"{url}{number or ''}\n" for number in range(len(test)))})
    (folder / "squad").write_text(json.dumps({"data": [{"paragraphs": [x]} for x in paragraphs]}))
    duc = f"{folder}/duc/docs {folder}/duc/summaries"
    cbsum(f"preprocess --test {duc} --vocab {data} --destdir {folder}/duc-data").succeeded()
    cbsum(f"export {trained} {folder}/first").succeeded()
    others = write_records(folder / "others", [{"summary": x["article"][:60]} for x in test])
    return {
        **{name: folder / name for name in ("squad", "questions", "urls", "first")},
        **{"model": NEWS_MODEL, "raw_data": data, "raw_test": corpus / "test.jsonl"},
        "distillation": EXAMPLES / "self_distillation",
        **{"data": data, "references": corpus / "test.jsonl", "metrics": "rouge"},
        **{"duc": folder / "duc-data", "duc_references": folder / "duc/summaries"},
        **dict.fromkeys(("see", "see_coverage", "authors", "opening", "raw_opening"), others),
        **{split: corpus / f"{split}.jsonl" for split in ("valid", "test")},
        **{"pairs": write_records(folder / "pairs", train[:20]), "shortest": 1, "longest": 8},
    }


@pytest.mark.parametrize("path", PLANS, ids=lambda path: path.stem)
def test_it_gives_every_systems_figures_and_a_report(path, variables, folder, request):
    if path.stem == "pretrained":
        corpus, data = map(request.getfixturevalue, ("corpus", "raw_data"))
        model = save_model("t5", corpus, request.getfixturevalue("tmp_path"))
        variables = variables | {"pretrained": model, "data": data}
    own = path.read_text().partition("[variables]")[2].partition("\n[")[0]
    used = {name: str(value) for name, value in variables.items() if f"\n{name} = " in own}
    settings = " ".join(f"--set {name}={value}" for name, value in used.items())
    brief = BRIEF if re.search("--arch (lstm|hf_)", path.read_text()) else f"{BRIEF} {SIZES}"
    command = f"experiment {path} {settings} --seeds 1 --train-args='{brief}' --output {folder}"
    if any(map(path.match, ONLY_CHECKED)) and not request.config.getoption("--every-plan"):
        jobs = cbsum(f"{command} --list").succeeded().out
        assert all(name in jobs for name in Plan(str(path), used).systems)
        return
    assert "have not finished" not in cbsum(command).succeeded().out

    plan = Plan(str(path), used)
    tables = json.loads((folder / "results" / path.stem / "tables.json").read_text())
    trained = [name for name, system in plan.systems.items() if system.train]
    assert [found["name"] for found in tables["training"]] == trained
    # With these flags the loss is not that of a decoder on the references.
    other = {"--selector-only", "--lead-penalty"}
    decoders = [x for x in tables["training"] if other.isdisjoint(plan.systems[x["name"]].train)]
    for found in decoders:
        name, in_nats = "validation_loss", 1
        if "validation_bits" in found:
            name, in_nats = "validation_bits", math.log(2)
        assert 0 < found[name]["score"] * in_nats < 9
    one_of = {"saliency": "keywords", "repetition": "repeated_3grams", "abstraction": "density"}
    for name, test in plan.tests.items():
        first, *others = tables["tests"][name]
        assert [found["name"] for found in (first, *others)] == list(plan.systems)
        assert all("p_bootstrap" in found["rougeL"] for found in others)
        assert all(one_of.get(kind, "cosine") in first for kind in test.analyses)
        page = (folder / "reports" / f"{path.stem}-{name}.html").read_text()
        assert all(system in page for system in plan.systems)
