"""Checks the GPU paths, and times the Triton back end against the plain one.

    scripts/check-gpu.sh

It needs no network and no corpus, writes one result file, and exits with 1 if a check fails.
On the stand-in GPU of tests/standin it counts launches and waits, and its times mean nothing.
"""

import argparse
import json
import random
import runpy
import shlex
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch

from contest.connection import Contestant
from record import ROOT, provenance

PLUGIN = ROOT / "fairseq_cbsum"
PATHS = {"plain": "", "graphs": "--cbsum-cuda-graphs"}
PAPER = "--arch cbsum --coverage --optimizer cbsum_adagrad --lr 0.15 --clip-norm 2 --batch-size 16"
# How many times as fast as the plain path the back end is to be.
TARGETS = {"update": 4, "RL update": 1, "beam search": 3}
Figures = dict[str, Any]


def run(command: str, **options: Any) -> subprocess.CompletedProcess[str]:
    words = [sys.executable, "-m", *shlex.split(command)]
    return subprocess.run(words, capture_output=True, text=True, **options)


def tests(folder: Path, args: argparse.Namespace) -> Figures:
    """Both paths against the reference, and the stock commands in each precision."""
    of_the_cpu = "baseline or avx or plain or source"
    chosen = f"tests/kernels tests/nn -k '(gpu or not ({of_the_cpu})) and not compiles'"
    if args.small:
        chosen = "tests/kernels/test_graphs.py tests/kernels/test_triton.py -k 'not compiles'"
    chosen += " --numprocesses auto --maxprocesses 12"
    done = run(f"pytest -q -p no:cacheprovider --device {args.device} {chosen}", cwd=ROOT)
    failed = [line for line in done.stdout.splitlines() if line.startswith(("FAILED", "ERROR"))]
    ending = (done.stdout or done.stderr).strip().splitlines()[-1]
    return {"passed": not done.returncode, "summary": ending, "failed": failed}


def learning(folder: Path, args: argparse.Namespace) -> Figures:
    """Made-up news, whose summaries a small model can learn whole."""
    write_corpus = runpy.run_path(str(ROOT / "examples/made_up_news.py"))["write_corpus"]
    write_corpus(folder, {"train": 640, "valid": 16})
    splits = "--train train.jsonl --valid valid.jsonl"
    run(f"fairseq_cbsum preprocess {splits} --destdir news", cwd=folder, check=True)
    flags = (
        f"news --user-dir {PLUGIN} --task cbsum --arch cbsum_small --vocab-size 160 --coverage "
        "--coverage-weight 0.05 --criterion cbsum_xe --optimizer adam --lr 5e-3 --clip-norm 2 "
        "--batch-size 8 --max-update 400 --validate-interval 99 --no-save --num-workers 0 "
        "--distributed-world-size 1 --log-format json --eval-rouge"
    )
    figures: Figures = {"passed": True}
    for path, flag in PATHS.items():
        # The interpreter would take hours, so there the back end shows only that it runs.
        is_brief = args.small and bool(flag)
        brief = "--max-update 1 --batch-size 2 --disable-validation" if is_brief else ""
        if args.device == "cpu" and flag:
            continue
        done = run(f"fairseq_cli.train {flags} {flag} {brief}", cwd=folder)
        logged = [
            x.partition("| valid | ")[2] for x in done.stdout.splitlines() if "| valid | " in x
        ]
        rouge = float(json.loads(logged[-1])["valid_rougeL"]) if logged else None
        is_used = "in Triton: fused" in done.stdout and "kernel is off" not in done.stdout
        figures[path] = {
            "rougeL": rouge,
            "kernels": is_used,
            "error": done.stderr[-2000:] if done.returncode else "",
        }
        is_learnt = is_brief or (rouge or 0) >= 90
        figures["passed"] &= not done.returncode and is_learnt and is_used == bool(flag)
    return figures


def speed(folder: Path, args: argparse.Namespace) -> Figures:
    """The paper's sizes, on random words: 400 in, and 100 out for an update or 120 for a search."""
    rng, vocabulary = random.Random(1), [f"w{i}" for i in range(60_000)]
    (folder / "words.txt").write_text("".join(f"{word} 1\n" for word in vocabulary))
    with open(folder / "random.jsonl", "w") as file:
        for _ in range(64):
            article, summary = (" ".join(rng.choices(vocabulary, k=n)) for n in (400, 100))
            print(json.dumps({"article": article, "summary": summary}), file=file)
    command = "preprocess --train random.jsonl --pretokenized --vocab words.txt --destdir random"
    run(f"fairseq_cbsum {command}", cwd=folder, check=True)

    # Triton's interpreter needs narrow layers and short articles. Neither changes a count.
    is_standin = "standin" in sys.modules
    small = "--encoder-dim 16 --attention-dim 32 --max-source-positions 32 " if is_standin else ""
    small += "--batch-size 2 --max-source-positions 20 --max-target-positions 5" * args.small
    search = {
        "job": "decode",
        "articles": 1 if args.small else args.articles,
        "words": 5 if args.small else 120,
    }
    requests = {"cbsum_xe": {"update": {"job": "update", "batch": 0}, "beam search": search}}
    requests["cbsum_rl"] = {"RL update": {"job": "update", "batch": 0}}
    systems = {path: flag for path, flag in PATHS.items() if args.device == "cuda" or not flag}
    figures: Figures = {name: {} for name in TARGETS}
    for system, flag in systems.items():
        for criterion, jobs in requests.items():
            settings = {
                "folder": str(folder),
                "data": str(folder / "random"),
                "plugin": str(PLUGIN),
            }
            settings |= {
                "flags": f"{PAPER} --criterion {criterion} {flag} {small}",
                "threads": 1 if is_standin else 2,
            }
            settings["device"] = args.device
            with closing(Contestant(sys.executable, "stock_api", settings, {})) as contestant:
                for name, request in jobs.items():
                    # The first calls check the kernels, compile them and capture the graphs.
                    _, *answers = (contestant.ask(**request) for _ in range(1 + args.rounds))
                    seconds = statistics.median(answer["seconds"] for answer in answers)
                    figures[name][system] = answers[-1] | {"seconds": round(seconds, 5)}
    is_real = args.device == "cuda" and not is_standin and not args.small
    for name, target in TARGETS.items() if is_real else ():
        ratio = figures[name]["plain"]["seconds"] / figures[name]["graphs"]["seconds"]
        figures[name] |= {
            "times_as_fast": round(ratio, 2),
            "target": target,
            "met": ratio >= target,
        }
    return figures


PARTS: dict[str, Callable[[Path, argparse.Namespace], Figures]] = {
    part.__name__: part for part in (tests, learning, speed)
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    add = parser.add_argument
    add("--output", type=Path, default=ROOT / "benchmarks/results/gpu.json")
    add("--only", nargs="+", choices=PARTS)
    add("--rounds", type=int, default=10, help="timed calls of each kind")
    add("--articles", type=int, default=32, help="in the batch of beam search")
    add("--small", action="store_true", help="tiny sizes, for a trial without a real GPU")
    add("--device", choices=("cuda", "cpu"), default="cuda", help="cpu is for such a trial")
    args = parser.parse_args()
    if args.device == "cuda" and not torch.cuda.is_available():
        sys.exit("torch finds no GPU")
    gpus = [torch.cuda.get_device_name(i) for i in range(torch.cuda.device_count())]
    results = provenance() | {"gpus": gpus}
    with TemporaryDirectory() as folder:
        for name in args.only or PARTS:
            start = time.monotonic()
            results[name] = PARTS[name](Path(folder), args)
            results[name]["seconds"] = round(time.monotonic() - start)
            print(name, json.dumps(results[name], indent=1), flush=True)
            args.output.write_text(json.dumps(results, indent=2) + "\n")
    return int(not all(results[name].get("passed", True) for name in args.only or PARTS))


if __name__ == "__main__":
    sys.exit(main())
