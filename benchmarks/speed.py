"""Speed and memory at the paper's sizes, against OpenNMT-py.

    python benchmarks/speed.py [--against CHECKOUT]

It needs the CNN/Daily Mail pairs and about 12 GB of memory. It first trains a model in its --work
folder, and installs the peer there. Run it on an otherwise idle machine, with Linux. Another
checkout, whose C kernels are built, adds a comparison of the small recipe.
"""

import argparse
import json
import shutil
import subprocess
import sys
from collections.abc import Callable, Mapping
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from contest import workload
from contest.commands import Timing, time_training
from contest.connection import Contestant, Message
from contest.turns import Figures, in_turn, times_as_fast, times_as_long
from contest.workload import BATCH, VOCABULARY, WORDS
from record import ROOT, run_parts
from workspace import CORPUS, FAST, PAPER, Workspace

PEER_WIDTHS = {"narrow peer": 256, "wide peer": 512}
# Of the powers of two, these batches are the fastest for the peers' decoding.
DECODED = {"narrow peer": 8, "wide peer": 4, "ours": 32}
# The updates of a command at the paper's sizes, and of one at the small recipe's own.
UPDATES, SMALL_UPDATES = 13, 100
SIZES = (
    f"--arch cbsum --vocab-size {VOCABULARY} --max-source-positions {workload.SOURCE} "
    f"--max-target-positions {workload.TARGET} --batch-size {BATCH}"
)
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
    against: Path | None = None

    def ours(self, data: Path, flags: str) -> Contestant:
        return self.work.contestant(f"{PAPER} {flags}", self.work.paper_model(), data, self.device)

    def train(self, checkout: Path, data: Path, updates: int, flags: str) -> Timing:
        """`cbsum train` of a ``checkout``, which validates and saves only at its end."""
        shutil.rmtree(self.work.folder / "timed", ignore_errors=True)
        flags += f" --no-coverage --no-rl --updates {updates} 0 0 --save-interval-updates 0"
        flags += " --save-dir timed" + (" --cpu" if self.device == "cpu" else "")
        command = [sys.executable, "-m", "fairseq_cbsum", "train", data, *flags.split()]
        return time_training(command, self.work.folder, {"PYTHONPATH": str(checkout)})

    def train_peer(self, data: Path) -> Timing:
        settings = self._peer_settings(data, PEER_WIDTHS["narrow peer"]) | {"updates": UPDATES}
        command = [self._peer_python(), "-m", "contest.peer", json.dumps(settings)]
        return time_training(command, ROOT / "benchmarks", {})

    def commands(self, runs: Mapping[str, Callable[[], Timing]], base: str) -> Figures:
        """Each command takes its turn in each round."""
        turns = [{name: run() for name, run in runs.items()} for _ in range(self.rounds)]
        seconds = {name: [turn[name].seconds for turn in turns] for name in runs}
        megabytes = {name: max(turn[name].megabytes for turn in turns) for name in runs}
        each = {name: [round(x, 3) for x in seconds[name]] for name in runs}
        return times_as_fast(seconds, base) | {"each_turn": each, "peak_megabytes": megabytes}

    def peers(self, data: Path) -> dict[str, Contestant]:
        # It reads back a checkpoint that it has just written, with its options pickled.
        unsafe = {"TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD": "1"}
        return {
            name: Contestant(self._peer_python(), "peer", self._peer_settings(data, width), unsafe)
            for name, width in PEER_WIDTHS.items()
        }

    def _peer_settings(self, data: Path, width: int) -> Message:
        places = {"folder": str(self.work.folder), "data": str(data), "device": self.device}
        return places | {"width": width, "batch": BATCH, "vocabulary": VOCABULARY, "words": WORDS}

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
    """The peer is at its best: it has our allocator's settings, and batches without padding."""
    data = workload.write(contest.work, "sorted", workload.sorted_batches(UPDATES))
    # The trained model brings its coverage.
    common = f"{SIZES} --finetune-from-model {contest.work.paper_model()}"
    runs = {
        f"--recipe {name}": partial(contest.train, ROOT, data, UPDATES, f"--recipe {name} {common}")
        for name in ("small", "paper")
    }
    runs["narrow peer"] = partial(contest.train_peer, data)
    return contest.commands(runs, "narrow peer")


def small_recipe(contest: Contest) -> Figures:
    """From new weights, which have the fewest gradients to skip."""
    assert contest.against
    data = contest.work.folder / "small-data"
    pairs = f"--train {CORPUS}/train-00.jsonl.xz --split 99/1 --pretokenized"
    command = f"fairseq_cbsum preprocess {pairs} --destdir {data} --overwrite"
    contest.work.run(command, PYTHONPATH=str(contest.against))
    runs = {
        name: partial(contest.train, checkout, data, SMALL_UPDATES, "--recipe small")
        for name, checkout in (("this checkout", ROOT), ("the other checkout", contest.against))
    }
    return contest.commands(runs, "the other checkout")


def decoding(contest: Contest) -> Figures:
    """Seconds an article."""
    data = workload.write(contest.work, "decoded", workload.first_pairs(DECODED["ours"]))
    contestants = {"ours": contest.ours(data, ""), **contest.peers(data)}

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
    parts = [training, small_recipe, decoding, long_sources]
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--work", default=Workspace.folder, help="keeps the data and the models")
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu")
    parser.add_argument("--rounds", type=int, default=5, help="the turns of each contestant")
    parser.add_argument("--against", type=lambda path: Path(path).resolve(), metavar="CHECKOUT")
    parser.add_argument("--only", nargs="+", choices=[part.__name__ for part in parts])
    args = parser.parse_args()
    if not args.against:
        parts.remove(small_recipe)
    contest = Contest(Workspace(args.work), args.device, args.rounds, args.against)
    run_parts(f"speed-{args.device}", parts, args.only, contest)


if __name__ == "__main__":
    main()
