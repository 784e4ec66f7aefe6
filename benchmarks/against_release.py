"""This checkout against an earlier release: the same weights, the same summaries, and the speed.

    python benchmarks/against_release.py --release COMMIT

It needs the CNN/Daily Mail pairs, and first trains two models in its --work folder. The contestants
take turns, and a ratio is the median over the turns. Run it on an otherwise idle machine.
"""

import argparse
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import torch

from contest.connection import Contestant
from contest.turns import Figures, in_turn, times_as_fast, times_as_long
from record import ROOT, run_parts
from workspace import ADAGRAD, CORPUS, FAST, HAS_BF16, PAPER, Workspace

SMALL = f"--arch cbsum_small --coverage --criterion cbsum_xe {ADAGRAD} --batch-size 32"
RL = (
    f"{SMALL} --criterion cbsum_rl --rl-lambda 0.98 --rl-length greedy --rl-samples 4 "
    "--rl-baseline samples --rl-top-k 8 --rl-temperature 0.35"
)
# Each contestant's side and flags. The release's one flag for speed may or may not pay.
ENTRIES = {
    "release": ("release", ""),
    "checkout, exact": ("checkout", "--exact-search"),
    "checkout, fast": ("checkout", FAST),
}
if HAS_BF16:
    ENTRIES["release, bf16"] = ("release", "--cbsum-bf16")
    ENTRIES["checkout, fp32"] = ("checkout", "--skip-small-gradients")


@dataclass
class Sides:
    """The two checkouts by name, and the folder that their commands run in."""

    roots: dict[str, Path]
    work: Workspace
    rounds: int

    def run(self, side: str, command: str, **variables: str) -> str:
        return self.work.run(command, self.roots[side], **variables)

    def contestant(
        self, side: str, flags: str, weights: Path, **variables: str
    ) -> closing[Contestant]:
        root = self.roots[side]
        return closing(
            self.work.contestant(flags, weights, self.work.data(), root=root, **variables)
        )

    def small_weights(self) -> Path:
        return self.work.small_model("fast", FAST) / "checkpoint_last.pt"


def weights(sides: Sides) -> Figures:
    """After 20 updates, the largest difference as a share of the tests' tolerance.

    The release with other kernels shows how much rounding alone makes of it.
    """

    def trained(side: str, flags: str, **variables: str) -> dict[str, torch.Tensor]:
        folder = f"model-{time.monotonic_ns()}"
        command = f"fairseq_cli.train {sides.work.data()} --task cbsum"
        command += f" --user-dir {sides.roots[side]}/fairseq_cbsum"
        command += (
            f" {flags} --max-update 20 --disable-validation --num-workers 0 --save-dir {folder}"
        )
        command += " --valid-subset train --no-epoch-checkpoints --no-save-optimizer-state"
        sides.run(side, command, **variables)
        return dict(torch.load(sides.work.folder / folder / "checkpoint_last.pt")["model"])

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
    """The model that came with the release, through whole runs of ``cbsum summarize``."""
    model = f"--model {sides.roots['release']}/fairseq_cbsum/news_model"
    command = f"fairseq_cbsum summarize {model} {CORPUS}/valid.jsonl.xz"
    expected, found = (sides.run(side, command).splitlines() for side in sides.roots)
    return {
        "articles": len(expected),
        "same": sum(a == b for a, b in zip(expected, found, strict=True)),
    }


def start_up(sides: Sides) -> Figures:
    """The whole process that summarizes one article with each side's own model."""

    def measure(name: str, _: int) -> float:
        start = time.perf_counter()
        if name in sides.roots:
            sides.run(name, f"fairseq_cbsum summarize {ROOT}/examples/article.txt")
        else:
            subprocess.run([sys.executable, "-c", name], check=True)
        return time.perf_counter() - start

    return times_as_long(in_turn(["import torch", *sides.roots], measure, sides.rounds))


def paper(sides: Sides) -> Figures:
    return _contest(sides, PAPER, sides.work.paper_model(), decodes=True)


def small(sides: Sides) -> Figures:
    return _contest(sides, SMALL, sides.small_weights(), decodes=True)


def small_rl(sides: Sides) -> Figures:
    return _contest(sides, RL, sides.small_weights(), decodes=False)


def _contest(sides: Sides, flags: str, weights: Path, decodes: bool) -> Figures:
    jobs = {"update": lambda turn: {"job": "update", "batch": turn}}
    for count in (32, 1) if decodes else ():
        search = {"job": "decode", "articles": count, "words": 60}
        jobs[f"beam 4, {count} at a time"] = lambda turn, x=search: (
            x | {"first": turn * x["articles"]}
        )
    with ExitStack() as running:
        contestants = {
            name: running.enter_context(sides.contestant(side, f"{flags} {own}", weights))
            for name, (side, own) in ENTRIES.items()
        }
        figures, megabytes = {}, {}
        for job, request in jobs.items():

            def ask(name: str, turn: int, request: Any = request) -> float:
                answer = contestants[name].ask(**request(turn))
                megabytes[name] = round(answer["megabytes"])
                return float(answer["seconds"])

            seconds = in_turn(contestants, ask, sides.rounds)
            releases = (name for name, (side, _) in ENTRIES.items() if side == "release")
            fastest = min(releases, key=lambda x: statistics.median(seconds[x]))
            figures[job] = times_as_fast(seconds, fastest) | {"peak_megabytes": dict(megabytes)}
    return figures


def busy(sides: Sides) -> Figures:
    """The small model's updates with the default threads, against one on an idle machine."""
    figures = {}
    for name in ("release", "checkout, fast"):
        side, flags = ENTRIES[name]
        setup = side, f"{SMALL} {flags}", sides.small_weights()
        with (
            sides.contestant(*setup, OMP_NUM_THREADS="1") as single,
            sides.contestant(*setup) as default,
            sides.contestant(*setup) as other,
        ):
            cases = {
                "one thread": (single, nullcontext),
                "idle": (default, nullcontext),
                "beside a spinning process": (default, _spinning),
                "beside a second training": (default, partial(_training, other)),
            }
            figures[name] = times_as_long(
                in_turn(cases, partial(_under_load, cases), sides.rounds // 2 + 1)
            )
    return figures


def _under_load(cases: dict[str, Any], case: str, turn: int) -> float:
    """The mean of three updates, after two in which the contestant gets used to the load."""
    contestant, load = cases[case]
    with load():
        seconds = [contestant.ask(job="update", batch=5 * turn + i)["seconds"] for i in range(5)]
    return float(statistics.mean(seconds[2:]))


@contextmanager
def _spinning() -> Iterator[None]:
    with subprocess.Popen(["sh", "-c", "while :; do :; done"]) as process:
        try:
            yield
        finally:
            process.kill()


@contextmanager
def _training(contestant: Contestant) -> Iterator[None]:
    contestant.send(job="train_on")
    yield
    contestant.ask(job="stop")
    contestant.answer()


def main() -> None:
    parts = [paper, small, small_rl, busy, start_up, summaries, weights]
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--release", required=True, metavar="COMMIT")
    parser.add_argument("--work", default=Workspace.folder, help="keeps the data and the models")
    parser.add_argument("--rounds", type=int, default=7, help="timed turns of each contestant")
    parser.add_argument("--only", nargs="+", choices=[part.__name__ for part in parts])
    args = parser.parse_args()
    work = Workspace(args.work)
    sides = Sides({"release": work.release(args.release), "checkout": ROOT}, work, args.rounds)
    run_parts("against_release", parts, args.only, sides)


if __name__ == "__main__":
    main()
