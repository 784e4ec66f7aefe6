"""What `cbsum_small` reaches on CNN/Daily Mail, by cross-entropy and then by RL.

    python benchmarks/real_news.py WORK [--only STEP...]

It needs the corpus in ../shared, and about two hours of one core. Data, checkpoints and logs go to
the folder WORK, and a stopped run goes on from there. All training runs on one thread, so that its
CPU time is its time on a free core.
"""

import argparse
import json
import lzma
import math
import os
import shlex
import subprocess
import sys
from pathlib import Path
from typing import Any

from record import ROOT, SHARED, provenance, write_result

CORPUS = SHARED / "data/cnndm"
PLUGIN = "--user-dir {plugin} --task cbsum"
TRAIN = (
    f"fairseq-train cnndm {PLUGIN} --arch cbsum_small --gamma 2/3 --optimizer adam --clip-norm 2 "
    "--batch-size 32 --no-epoch-checkpoints --log-interval 50 --log-format simple --num-workers 0"
)
DECAY = "--lr-scheduler polynomial_decay --warmup-updates {warmup} --total-num-update {updates}"
DECODING = {
    "paper": "--beam 4 --min-len 35 --max-len-b 120",
    "blocked": "--beam 4 --min-len 40 --max-len-b 120 --no-repeat-ngram-size 3",
}
TRIALS = {
    f"trial-{lr}-{share}-{length}": f"--lr {lr} --rl-lambda {share} --rl-length {length}"
    for lr, share, length in [
        ("1e-4", "0.9984", "sample"),
        ("3e-4", "0.9984", "sample"),
        ("3e-4", "0.9984", "greedy"),
        ("1e-3", "0.9984", "greedy"),
    ]
}
CONVERGED = "--coverage --finetune-from-model converged/checkpoint_last.pt"
TRIAL_UPDATES, RL_UPDATES = 60, 220
# Whole runs, with what the short trials have shown: a warm-up, and a rate that falls to 0.
CANDIDATES = {
    f"rl-{share}": f"--rl-lambda {share} --rl-length greedy --rl-samples {samples} --lr {lr} "
    + DECAY.format(warmup=20, updates=RL_UPDATES)
    for share, samples, lr in [("0.9984", 4, "5e-4"), ("0.98", 4, "5e-4"), ("0.9", 1, "3e-4")]
}

Figures = dict[str, Any]


def run(name: str, command: str) -> Figures:
    """Run ``command`` once, with its output in NAME.log. Returns a record of the run."""
    record = Path(f"{name}.done")
    if not record.exists():
        print(command, file=sys.stderr)
        places = {"plugin": ROOT / "fairseq_cbsum", "corpus": CORPUS}
        filled = command.format(**{key: shlex.quote(str(path)) for key, path in places.items()})
        before = os.times()
        with open(f"{name}.log", "w") as log:
            environment = {**os.environ, "OMP_NUM_THREADS": "1"}
            subprocess.run(filled, shell=True, env=environment, stdout=log, check=True)
        seconds = sum(os.times()[2:4]) - sum(before[2:4])
        shown = command.format(plugin="fairseq_cbsum", corpus="../shared/data/cnndm")
        found = {"command": shown, "commit": provenance()["commit"]}
        record.write_text(json.dumps(found | {"cpu_minutes": round(seconds / 60, 2)}))
    return dict(json.loads(record.read_text()))


def train(name: str, flags: str, folder: str | None = None) -> Figures:
    done = run(name, f"{TRAIN} {flags} --save-dir {folder or name}")
    lines = Path(f"{name}.log").read_text().splitlines()
    losses = [x.split(" | loss ")[1].split()[0] for x in lines if " | INFO | valid | " in x]
    return done | {"validation_losses": [*map(float, losses)]}


def decode(model: str, references: str, flags: str, engine: str = "builtin") -> Figures:
    """``references`` is valid, the whole validation split, or a sample made by ``prepare``."""
    name = f"{model}-{references}-{flags}"
    data = {"valid": "cnndm --gen-subset valid", "test10": "cnndm", "valid6": "valid6"}[references]
    options = f"--path {model}/checkpoint_last.pt --batch-size 32 {DECODING[flags]}"
    done = run(name, f"fairseq-generate {data} {PLUGIN} {options}")
    run(f"{name}-score", f"cbsum score {name}.log {references}.jsonl --engine {engine} --json")
    scores = json.loads(Path(f"{name}-score.log").read_text())
    lines = Path(f"{name}.log").read_text().splitlines()
    lengths = [len(line.split("\t")[2].split()) for line in lines if line.startswith("D-")]
    f1 = {measure: round(scores[measure]["f"], 2) for measure in ("rouge1", "rouge2", "rougeL")}
    words = round(sum(lengths) / len(lengths), 1)
    return done | f1 | {"words": words, "pairs": scores["pairs"], "signature": scores["signature"]}


def prepare() -> None:
    """Samples are taken with a stride, since each file starts with its CNN articles."""
    for name, split, stride in (
        ("valid", "valid", 1),
        ("valid6", "valid", 6),
        ("test10", "test", 10),
    ):
        with lzma.open(CORPUS / f"{split}.jsonl.xz") as file:
            Path(f"{name}.jsonl").write_bytes(b"".join(file.readlines()[::stride]))
    command = "cbsum preprocess --pretokenized --lowercase --overwrite"
    splits = "--train {corpus}/train-*.jsonl.xz --valid valid.jsonl --test test10.jsonl"
    run("cnndm", f"{command} {splits} --destdir cnndm")
    run("valid6", f"{command} --test valid6.jsonl --vocab cnndm --destdir valid6")


def main_job() -> Figures:
    flags = f"--criterion cbsum_xe --lr 3e-3 {DECAY.format(warmup=50, updates=3000)}"
    return {
        "cross_entropy": train("small-xe", f"{flags} --max-update 2250", "small"),
        "coverage": train("small-coverage", f"{flags} --max-update 3000 --coverage", "small"),
        "every_tenth_test_article": decode("small", "test10", "blocked", engine="perl"),
    }


def converge() -> Figures:
    flags = f"--criterion cbsum_xe --lr 2e-3 {DECAY.format(warmup=50, updates=3000)}"
    start = "--coverage --finetune-from-model small/checkpoint_last.pt --seed 2"
    return train("converged", f"{start} {flags} --max-update 3000")


def tune() -> Figures:
    converge()
    trials = {"start": {"valid6": decode("converged", "valid6", "paper")}}
    for runs, updates in ((TRIALS, TRIAL_UPDATES), (CANDIDATES, RL_UPDATES)):
        for name, flags in runs.items():
            training = _reinforce(name, flags, updates)
            trials[name] = {"training": training, "valid6": decode(name, "valid6", "paper")}
    return trials


def reinforcement() -> Figures:
    """The best candidate, against as much time on more cross-entropy."""
    trials = tune()
    best = max(CANDIDATES, key=lambda name: trials[name]["valid6"]["rougeL"])
    rl = trials[best]["training"]
    updates = math.ceil(3000 * rl["cpu_minutes"] / converge()["cpu_minutes"] * 1.1)
    flags = f"--criterion cbsum_xe --lr 3e-4 {DECAY.format(warmup=50, updates=updates)}"
    more = train("more-xe", f"{CONVERGED} --seed 3 {flags} --max-update {updates}")
    figures: Figures = {"training": {best: rl, "more-xe": more}}
    for flags in DECODING:
        found = {model: decode(model, "valid", flags) for model in ("more-xe", best)}
        systems = " ".join(f"{model}={model}-valid-{flags}.log" for model in found)
        run(f"compare-{flags}", f"cbsum compare valid.jsonl {systems} --format json")
        figures[flags] = found | {"test": json.loads(Path(f"compare-{flags}.log").read_text())}
    return figures


def _reinforce(name: str, flags: str, updates: int) -> Figures:
    options = f"{CONVERGED} --seed 3 --criterion cbsum_rl --disable-validation"
    return train(name, f"{options} {flags} --max-update {updates}")


STEPS = {step.__name__: step for step in (main_job, converge, tune, reinforcement)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("work", type=Path, metavar="WORK")
    parser.add_argument("--only", nargs="+", choices=STEPS)
    args = parser.parse_args()
    only = ["--only", *args.only] if args.only else []
    results = provenance() | {"command": " ".join(["python benchmarks/real_news.py WORK", *only])}
    args.work.mkdir(parents=True, exist_ok=True)
    os.chdir(args.work)
    prepare()
    for name in args.only or STEPS:
        results[name] = STEPS[name]()
        print(name, json.dumps(results[name], indent=2), flush=True)
    write_result("real_news", results)


if __name__ == "__main__":
    main()
