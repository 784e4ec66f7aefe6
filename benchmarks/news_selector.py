"""Train the selector of the model that comes with the package, and measure whole sentences.

    python benchmarks/news_selector.py WORK [--keep-weights]

It starts from the model in fairseq_cbsum/news_model, which `news_model.py` makes, and replaces that
one's selector. Training takes about 11 minutes of one core, and measuring about 6.
"""

import argparse
import dataclasses
import hashlib
import json
import shutil
from pathlib import Path

from blind_comparison import forbidden_strings
from fairseq_cbsum import TrainedModel
from fairseq_cbsum.model.exported import NEWS_MODEL, WEIGHTS
from news_model import SPLICE_PENALTY, TEST, measured
from real_news import PLUGIN, VALID
from record import ROOT, write_result
from steps import Figures, output, run, start

PREPARE = (
    "cbsum preprocess --pretokenized --lowercase --train {corpus}/train-*.jsonl.xz "
    f"--valid {VALID} --vocab base --destdir cnndm"
)
TRAIN = (
    f"fairseq-train cnndm {PLUGIN} --arch cbsum_small --finetune-from-model base --selector "
    "--selector-only --selector-noise 0.15 --criterion cbsum_xe --optimizer adam --lr 3e-3 "
    "--lr-scheduler polynomial_decay --warmup-updates 50 --total-num-update 2340 --max-update 2340 "
    "--batch-size 32 --clip-norm 2 --num-workers 0 --no-epoch-checkpoints --save-dir selector"
)
GUIDANCE = {
    "pointer": "--no-whole-sentences",
    "guided": "--guided",
    "free": "--splice-penalty 0",
    "free-threshold-10": "--splice-penalty 0 --copy-threshold 10",
}


def write(model: TrainedModel, folder: Path, **changes: object) -> None:
    model.description = dataclasses.replace(model.description, **changes)
    folder.mkdir(exist_ok=True)
    model.write(folder)


def make_model() -> Figures:
    base = TrainedModel.load()
    base.network.selector = None
    write(base, Path("base"), config=dataclasses.replace(base.description.config, selector=False))
    training = [run("cnndm", PREPARE), run("selector", TRAIN)]
    defaults = {"splice_penalty": SPLICE_PENALTY, "whole_sentences": True, "lead_bias": True}
    write(TrainedModel.load("selector/checkpoint_last.pt"), Path("export"), **defaults)
    shutil.copytree("export", NEWS_MODEL, dirs_exist_ok=True)
    weights = (NEWS_MODEL / WEIGHTS).read_bytes()
    return {"training": training, "sha256": hashlib.sha256(weights).hexdigest()}


def against_the_lead(name: str, corpus: str) -> Figures:
    done = run(name, f"cbsum summarize {corpus} --whole-sentences --jsonl")
    run(f"{name}-lead", f"cbsum baseline lead {corpus}")
    systems = f"lead-3={name}-lead.log whole={name}.log"
    return {"summarize": done, "rouge": measured(f"{name}-rouge", f"compare {corpus} {systems}")}


def guidance() -> Figures:
    figures = {"articles": run("some", f"xzcat {VALID} | head -n 500")}
    for name, flags in GUIDANCE.items():
        figures[name] = run(name, f"cbsum summarize some.log --jsonl {flags}")
    systems = " ".join(f"{name}={name}.log" for name in GUIDANCE)
    return figures | {"rouge": measured("guidance", f"compare some.log {systems}")}


def documents() -> Figures:
    forbidden = forbidden_strings()
    files = " ".join(f"{{corpus}}/../documents/{name}" for name in forbidden)
    run("documents", f"cbsum summarize {files} --jsonl")
    summaries = [json.loads(line)["summary"] for line in output("documents").splitlines()]
    printed = {
        name: found
        for (name, strings), summary in zip(forbidden.items(), summaries, strict=True)
        if (found := [x for x in strings if x in " ".join(summary.split())])
    }
    return {"files": len(forbidden), "with_a_forbidden_string": printed}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--keep-weights", action="store_true", help="measure, and do not train")
    parser.add_argument("--no-test", action="store_true", help="leave out the test set")
    args, results = start(parser)
    if args.keep_weights:
        earlier = json.loads((ROOT / "benchmarks/results/news_selector.json").read_text())
        results["command"] += " --keep-weights"
        results |= {name: earlier[name] for name in ("training", "sha256")}
    else:
        results |= make_model()
    results |= {"documents": documents(), "valid": against_the_lead("valid", VALID)}
    if not args.no_test:
        results["test"] = against_the_lead("test", TEST)
    write_result("news_selector", results | {"guidance": guidance()})


if __name__ == "__main__":
    main()
