"""Starts the contestants, all with the same threads, precision and data, and gives them turns."""

import statistics
import subprocess
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from contest.connection import Contestant, Message
from contest.workload import BATCH, VOCABULARY, WORDS
from record import ROOT

PEER_WIDTHS = {"narrow peer": 256, "wide peer": 512}
_PEER_PACKAGES = (
    "torch numpy configargparse pyyaml pyonmttok sacrebleu rapidfuzz pyahocorasick six "
    "tensorboard ctranslate2 spacy fasttext-wheel",
    # Its own metadata asks for an older torch.
    "--no-deps opennmt-py==3.5.1",
)


def peer_python(environment: Path) -> str:
    """The peer's interpreter. The environment is made if it lacks the peer."""
    python = environment.absolute() / "bin/python"
    if not python.with_name("onmt_train").exists():
        print(f"Installing OpenNMT-py into {environment}", file=sys.stderr)
        subprocess.run([sys.executable, "-m", "venv", environment], check=True)
        pip = [python, "-m", "pip", "install", "-q", "-c", ROOT / "scripts/constraints.txt"]
        for packages in _PEER_PACKAGES:
            subprocess.run([*pip, *packages.split()], check=True)
    return str(python)


@dataclass
class Launcher:
    folder: Path
    device: str
    threads: int
    peer_environment: Path
    model: dict[str, bool]  # switches of this project's model, by the name of their flag
    _running: ExitStack = field(default_factory=ExitStack)

    def ours(self, gamma: float, data: str = "train", plain: bool = False) -> Contestant:
        settings = {"gamma": gamma, "data": data, "plain": plain, "model": self.model}
        return self._start(sys.executable, "ours", settings)

    def fairseq_train(self, flags: str, data: str = "train") -> Contestant:
        flags += f" --batch-size {BATCH}" + "".join(f" --{x.replace('_', '-')}" for x in self.model)
        return self._start(sys.executable, "fairseq_loop", {"flags": flags, "data": data})

    def peers(self, decodes: bool) -> dict[str, Contestant]:
        python = peer_python(self.peer_environment)
        sizes = {"batch": BATCH, "vocabulary": VOCABULARY, "words": WORDS, "decodes": decodes}
        # It reads back a checkpoint that it has just written, with its options pickled.
        unsafe = {"TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD": "1"}
        return {
            name: self._start(python, "peer", {"width": width, **sizes}, unsafe)
            for name, width in PEER_WIDTHS.items()
        }

    @contextmanager
    def contest(self) -> Iterator[None]:
        """Stops the contestants that are started inside."""
        with self._running:
            yield

    def _start(
        self, python: str, module: str, settings: Message, variables: dict[str, str] | None = None
    ) -> Contestant:
        settings |= {"folder": str(self.folder), "device": self.device}
        variables = {"OMP_NUM_THREADS": str(self.threads), **(variables or {})}
        return self._running.enter_context(closing(Contestant(python, module, settings, variables)))


def updates_in_turn(
    contestants: Mapping[str, Contestant], batches: int
) -> dict[str, list[Message]]:
    """Each one's answers. The first batch warms up, and does not count."""
    rounds = [
        [contestant.ask(job="update", batch=batch) for contestant in contestants.values()]
        for batch in range(batches)
    ]
    return {name: [found[i] for found in rounds[1:]] for i, name in enumerate(contestants)}


def spread(values: Iterable[float]) -> dict[str, Any]:
    ordered = sorted(values)
    figures = {"median": statistics.median(ordered), "least": ordered[0], "most": ordered[-1]}
    return {name: round(value, 4) for name, value in figures.items()}
