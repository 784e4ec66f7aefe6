"""Speed and memory at the paper's sizes, against OpenNMT-py.

    python benchmarks/speed.py

It needs the CNN/Daily Mail pairs and about 12 GB of memory. It first trains a model in its --work
folder, and installs the peer there. Run it on an otherwise idle machine.
"""

import argparse
import subprocess
import sys
from collections.abc import Mapping
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path

from contest import workload
from contest.connection import Contestant
from contest.turns import Figures, in_turn, times_as_fast, times_as_long
from contest.workload import BATCH, VOCABULARY, WORDS
from record import ROOT, run_parts
from workspace import FAST, PAPER, Workspace

PEER_WIDTHS = {"narrow peer": 256, "wide peer": 512}
# Of the powers of two, these batches are the fastest for the peers' decoding.
DECODED = {"narrow peer": 8, "wide peer": 4, "ours": 32}
_PEER_PACKAGES = (
    "torch numpy configargparse pyyaml pyonmttok sacrebleu rapidfuzz pyahocorasick six "
    "tensorboard ctranslate2 spacy fasttext-wheel",
    # Its own metadata asks for an older torch.
    "--no-deps opennmt-py==3.5.1",
)


@dataclass
class Contest:
    work: Workspace
    device: str
    rounds: int

    def ours(self, data: Path, flags: str) -> Contestant:
        return self.work.contestant(f"{PAPER} {flags}", self.work.paper_model(), data, self.device)

    def peers(self, data: Path, decodes: bool) -> dict[str, Contestant]:
        settings = {"folder": str(self.work.folder), "data": str(data), "device": self.device}
        settings |= {"batch": BATCH, "vocabulary": VOCABULARY, "words": WORDS, "decodes": decodes}
        # It reads back a checkpoint that it has just written, with its options pickled.
        unsafe = {"TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD": "1"}
        return {
            name: Contestant(self._peer_python(), "peer", settings | {"width": width}, unsafe)
            for name, width in PEER_WIDTHS.items()
        }

    def _peer_python(self) -> str:
        python = self.work.folder / "peer/bin/python"
        if not python.with_name("onmt_train").exists():
            subprocess.run([sys.executable, "-m", "venv", python.parents[1]], check=True)
            pip = [python, "-m", "pip", "install", "-q", "-c", ROOT / "scripts/constraints.txt"]
            for packages in _PEER_PACKAGES:
                subprocess.run([*pip, *packages.split()], check=True)
        return str(python)

    def updates(
        self, contestants: Mapping[str, Contestant]
    ) -> tuple[dict[str, list[float]], Figures]:
        """The seconds and the peak memory. The contestants must see the same number of words."""
        megabytes, words = {}, {}

        def update(name: str, batch: int) -> float:
            answer = contestants[name].ask(job="update", batch=batch)
            megabytes[name] = round(answer["megabytes"])
            if words.setdefault(batch, answer["words"]) != answer["words"]:
                sys.exit(f"{name} did not train on the benchmark's batches")
            return float(answer["seconds"])

        with _closing(contestants):
            return in_turn(contestants, update, self.rounds), {"peak_megabytes": megabytes}


def _closing(contestants: Mapping[str, Contestant]) -> ExitStack:
    stack = ExitStack()
    for contestant in contestants.values():
        stack.enter_context(closing(contestant))
    return stack


def training(contest: Contest) -> Figures:
    """The peer at its best: with our allocator's settings, and batches with hardly any padding."""
    data = workload.write(contest.work, "sorted", workload.sorted_batches(contest.rounds + 1))
    entries = {
        "both decoders": "",
        "both decoders, fast": FAST,
        "one decoder, fast": f"{FAST} --gamma 0",
    }
    ours = {name: contest.ours(data, flags) for name, flags in entries.items()}
    seconds, memory = contest.updates(ours | contest.peers(data, decodes=False))
    return times_as_fast(seconds, *PEER_WIDTHS) | memory


def decoding(contest: Contest) -> Figures:
    """Seconds an article."""
    data = workload.write(contest.work, "decoded", workload.first_pairs(DECODED["ours"]))
    contestants = {"ours": contest.ours(data, ""), **contest.peers(data, decodes=True)}

    def decode(name: str, _: int) -> float:
        answer = contestants[name].ask(job="decode", articles=DECODED[name], words=WORDS)
        if answer["words"] != WORDS * DECODED[name]:
            sys.exit(f"{name} did not write {WORDS} words for each article")
        return float(answer["seconds"] / DECODED[name])

    with _closing(contestants):
        return times_as_fast(in_turn(contestants, decode, contest.rounds // 2 + 1), *PEER_WIDTHS)


def long_sources(contest: Contest) -> Figures:
    count = BATCH * (contest.rounds + 1)
    pairs = workload.first_pairs(count + 10)
    tenfold = [([w for a, _ in pairs[i : i + 10] for w in a], pairs[i][1]) for i in range(count)]
    contestants = {
        name: contest.ours(
            workload.write(contest.work, f"length-{len(each[0][0])}", each),
            f"{FAST} --max-source-positions 4000",
        )
        for name, each in {"400 words": pairs, "4,000 words": tenfold}.items()
    }
    seconds, memory = contest.updates(contestants)
    return times_as_long(seconds) | memory


def main() -> None:
    parts = [training, decoding, long_sources]
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--work", default=Workspace.folder, help="keeps the data and the models")
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu")
    parser.add_argument("--rounds", type=int, default=5, help="timed updates of each contestant")
    parser.add_argument("--only", nargs="+", choices=[part.__name__ for part in parts])
    args = parser.parse_args()
    contest = Contest(Workspace(args.work), args.device, args.rounds)
    run_parts(f"speed-{args.device}", parts, args.only, contest)


if __name__ == "__main__":
    main()
