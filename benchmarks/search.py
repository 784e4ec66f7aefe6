"""Beam 4, one article at a time, with the shipped model and at the paper's sizes.

    python benchmarks/search.py --against FOLDER

FOLDER is another checkout, whose C kernels are built. The two take turns on the same articles. It
needs the raw CNN stories. Run it on an otherwise idle machine.
"""

import argparse
import itertools
import json
import lzma
import os
import random
import sys
import tempfile
from collections.abc import Callable, Mapping
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path

from contest.connection import Contestant, Message
from contest.turns import Figures, in_turn, times_as_fast
from contest.workload import SOURCE, VOCABULARY, WORDS
from record import ROOT, SHARED, run_parts

OURS, OTHER = "this checkout", "the other checkout"
ARTICLES_A_TURN = 4


@dataclass
class Contest:
    contestants: Mapping[str, Contestant]
    rounds: int
    clock: str

    def run(self, request: Callable[[int], Message]) -> Figures:
        """Seconds an article, and each process's peak memory so far."""
        megabytes: dict[str, int] = {}
        summaries: dict[str, list[object]] = {name: [] for name in self.contestants}

        def search(name: str, turn: int) -> float:
            answer = self.contestants[name].ask(**request(turn))
            megabytes[name] = round(answer["megabytes"])
            summaries[name] += answer["summaries"]
            return float(answer[self.clock] / ARTICLES_A_TURN)

        seconds = in_turn(self.contestants, search, self.rounds)
        if OTHER not in seconds:
            return times_as_fast(seconds) | {"peak_megabytes": megabytes}
        same = sum(x == y for x, y in zip(*summaries.values(), strict=True))
        agreement = {"same summaries": f"{same} of {len(summaries[OURS])}"}
        return times_as_fast(seconds, OTHER) | {"peak_megabytes": megabytes} | agreement


def _stories(turn: int) -> list[str]:
    with lzma.open(SHARED / "data/cnn-raw/valid.jsonl.xz") as lines:
        chosen = itertools.islice(lines, turn * ARTICLES_A_TURN, (turn + 1) * ARTICLES_A_TURN)
        return [json.loads(line)["article"] for line in chosen]


def shipped(contest: Contest) -> Figures:
    """From raw text to a readable summary, with the model's own splice penalty."""
    return contest.run(lambda turn: {"job": "shipped", "texts": _stories(turn)})


def shipped_without_splice_penalty(contest: Contest) -> Figures:
    """This is the search that fairseq-generate runs."""
    return contest.run(
        lambda turn: {"job": "shipped", "texts": _stories(turn), "splice_penalty": 0}
    )


def paper_sizes(contest: Contest) -> Figures:
    def request(turn: int) -> Message:
        draw = random.Random(turn).random
        # Zipf's law, after the four control symbols.
        sources = [
            [3 + int(VOCABULARY ** draw()) for _ in range(SOURCE)] for _ in range(ARTICLES_A_TURN)
        ]
        return {"job": "paper", "sources": sources, "words": WORDS}

    return contest.run(request)


def main() -> None:
    parts = [shipped, shipped_without_splice_penalty, paper_sizes]
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--against", type=Path, metavar="FOLDER", help="another checkout")
    parser.add_argument("--rounds", type=int, default=15, help="timed turns of each checkout")
    parser.add_argument("--threads", type=int, default=os.cpu_count())
    parser.add_argument("--cpu-time", action="store_true", help="for a busy machine and one thread")
    parser.add_argument("--only", nargs="+", choices=[part.__name__ for part in parts])
    args = parser.parse_args()
    checkouts = {OURS: ROOT} | ({OTHER: args.against.resolve()} if args.against else {})
    with ExitStack() as stack:
        folder, contestants = stack.enter_context(tempfile.TemporaryDirectory()), {}
        for name, checkout in checkouts.items():
            settings = {"folder": folder, "checkout": str(checkout), "threads": args.threads}
            contestant = Contestant(
                sys.executable,
                "one_article",
                settings | {"device": "cpu"},
                {"PYTHONPATH": str(checkout)},
            )
            contestants[name] = stack.enter_context(closing(contestant))
        clock = "cpu_seconds" if args.cpu_time else "seconds"
        run_parts("search", parts, args.only, Contest(contestants, args.rounds, clock))


if __name__ == "__main__":
    main()
