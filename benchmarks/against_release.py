"""This checkout against an earlier release: the same weights, the same summaries, and the speed.

    python benchmarks/against_release.py --release COMMIT

It needs the CNN/Daily Mail pairs, as speed.py does, and builds the release in a temporary folder.
The two take turns, and a ratio is the median over the turns. Run it on an otherwise idle machine.
"""

import argparse
import json
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch

from contest.connection import Contestant
from record import ROOT, SHARED, provenance, write_result

CORPUS = SHARED / "data/cnndm"
ADAGRAD = "--optimizer cbsum_adagrad --lr 0.15 --clip-norm 2"
PAPER = f"--arch cbsum --coverage --criterion cbsum_xe {ADAGRAD} --batch-size 16"
SMALL = f"--arch cbsum_small --coverage --criterion cbsum_xe {ADAGRAD} --batch-size 32"
RL = (
    f"{SMALL} --criterion cbsum_rl --rl-lambda 0.98 --rl-length greedy --rl-samples 4 "
    "--rl-baseline samples --rl-top-k 8 --rl-temperature 0.35"
)
Figures = dict[str, Any]


@dataclass
class Sides:
    """The two checkouts by name, and the folder that their commands run in."""

    roots: dict[str, Path]
    folder: Path
    rounds: int

    def run(self, side: str, command: str, **variables: str) -> str:
        settings = [
            f"{name}={x}" for name, x in {"PYTHONPATH": self.roots[side], **variables}.items()
        ]
        words = ["env", *settings, sys.executable, "-m", *command.split()]
        done = subprocess.run(words, cwd=self.folder, capture_output=True, text=True)
        return sys.exit(f"{command} failed:\n{done.stderr}") if done.returncode else done.stdout

    def in_turn(self, measure: Callable[[str, int], float]) -> Figures:
        """Seconds from ``measure(side, round)``. The first round warms up."""
        _, *turns = ({x: measure(x, turn) for x in self.roots} for turn in range(self.rounds + 1))
        seconds = {x: round(statistics.median(turn[x] for turn in turns), 4) for x in self.roots}
        ratio = statistics.median(turn["release"] / turn["checkout"] for turn in turns)
        return {"seconds": seconds, "times_as_fast": round(ratio, 2)}


def weights(sides: Sides) -> Figures:
    """After 20 updates, the largest difference as a share of the tests' tolerance.

    The release with other kernels shows how much rounding alone makes of it.
    """

    def trained(side: str, flags: str, **variables: str) -> dict[str, torch.Tensor]:
        folder = f"model-{time.monotonic_ns()}"
        command = (
            f"fairseq_cli.train data --user-dir {sides.roots[side]}/fairseq_cbsum --task cbsum"
        )
        command += (
            f" {flags} --max-update 20 --disable-validation --num-workers 0 --save-dir {folder}"
        )
        command += " --valid-subset train --no-epoch-checkpoints --no-save-optimizer-state"
        sides.run(side, command, **variables)
        return dict(torch.load(sides.folder / folder / "checkpoint_last.pt")["model"])

    def share(found: dict[str, torch.Tensor], expected: dict[str, torch.Tensor]) -> float:
        assert list(found) == list(expected)
        each = (
            (found[x] - y).abs().max() / (1e-4 * y.abs().max() + 1e-7) for x, y in expected.items()
        )
        return round(float(max(each)), 3)

    figures = {}
    runs = {"paper": PAPER, "small": SMALL, "RL": f"{RL} --max-target-positions 30"}
    for name, flags in (runs | {"small with Adam": f"{SMALL} --optimizer adam --lr 3e-3"}).items():
        expected = trained("release", flags)
        figures[name] = {"checkout": share(trained("checkout", flags), expected)}
        if figures[name]["checkout"] > 1:
            other = trained("release", flags, FAIRSEQ_CBSUM_KERNELS="avx2")
            figures[name]["release with AVX2"] = share(other, expected)
    return figures


def summaries(sides: Sides) -> Figures:
    """The shipped model, through whole runs of ``cbsum summarize``."""
    found = {}

    def measure(side: str, file: str) -> float:
        start = time.perf_counter()
        found[side] = sides.run(side, f"fairseq_cbsum summarize {file}").splitlines()
        return time.perf_counter() - start

    figures = {
        "one article": sides.in_turn(lambda x, _: measure(x, f"{ROOT}/examples/article.txt"))
    }
    seconds = {side: round(measure(side, f"{CORPUS}/valid.jsonl.xz"), 1) for side in sides.roots}
    same = sum(a == b for a, b in zip(*found.values(), strict=True))
    return figures | {
        "validation set": {"seconds": seconds, "articles": len(found["release"]), "same": same}
    }


def speed(sides: Sides) -> Figures:
    """The small model starts from the shipped one. The paper's has untrained weights."""
    start = "--max-target-positions 100 --finetune-from-model"
    searches = {"32 articles": 32, "one article": 1}
    figures = {}
    for name, (data, flags, decoded) in {
        "paper": ("data", f"{PAPER} --weight-init scaled", searches),
        "paper, one decoder": ("data", f"{PAPER} --weight-init scaled --gamma 0", {}),
        "small": ("news", f"{SMALL} --lr 0.01 {start}", searches),
        "small RL": ("news", f"{RL} --lr 0.01 {start}", {}),
    }.items():
        with ExitStack() as running:
            contestants = {}
            for side, root in sides.roots.items():
                own = flags.replace(start, f"{start} {root}/fairseq_cbsum/news_model")
                settings = {
                    "folder": str(sides.folder),
                    "data": str(sides.folder / data),
                    "flags": own,
                }
                settings |= {"plugin": f"{root}/fairseq_cbsum", "device": "cpu", "threads": 2}
                contestant = Contestant(
                    sys.executable, "stock_api", settings, {"PYTHONPATH": str(root)}
                )
                contestants[side] = running.enter_context(closing(contestant))
            figures |= _turns(sides, name, contestants, decoded)
    return figures


def _turns(
    sides: Sides, name: str, contestants: dict[str, Contestant], decoded: dict[str, int]
) -> Figures:
    megabytes = {}

    def ask(side: str, **request: Any) -> float:
        answer = contestants[side].ask(**request)
        megabytes[side] = round(answer["megabytes"])
        return float(answer["seconds"])

    updates = sides.in_turn(lambda side, turn: ask(side, job="update", batch=turn))
    figures = {f"{name}: update": updates | {"peak_megabytes": dict(megabytes)}}
    for label, count in decoded.items():
        request = {"job": "decode", "articles": count, "words": 60}
        figures[f"{name}: beam 4, {label}"] = sides.in_turn(lambda x, _, r=request: ask(x, **r))
    return figures


PARTS = {part.__name__: part for part in (speed, summaries, weights)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--release", required=True, metavar="COMMIT")
    parser.add_argument("--rounds", type=int, default=9, help="timed turns of each side")
    parser.add_argument("--only", nargs="+", choices=PARTS, help="the others keep their results")
    args, file = parser.parse_args(), ROOT / "benchmarks/results/against_release.json"
    origin = provenance()
    with TemporaryDirectory() as temporary:
        folder, release = Path(temporary), Path(temporary, "release")
        subprocess.run(["git", "clone", "-q", "--no-checkout", ROOT, release], check=True)
        subprocess.run(["git", "checkout", "-q", args.release], cwd=release, check=True)
        build = [sys.executable, "setup.py", "-q", "build_ext", "--inplace"]
        subprocess.run(build, cwd=release, check=True, capture_output=True)
        sides = Sides({"release": release, "checkout": ROOT}, folder, args.rounds)
        pairs = f"fairseq_cbsum preprocess --pretokenized --train {CORPUS}/train-00.jsonl.xz"
        sides.run("release", f"{pairs} --destdir data")
        sides.run("release", f"{pairs} --destdir news --vocab {release}/fairseq_cbsum/news_model")
        for name in args.only or PARTS:
            figures = PARTS[name](sides)
            print(name, *(f"  {x}: {y}" for x, y in figures.items()), sep="\n", flush=True)
            earlier = json.loads(file.read_text()) if file.exists() else {}
            write_result(file.stem, earlier | {name: origin | figures})


if __name__ == "__main__":
    main()
