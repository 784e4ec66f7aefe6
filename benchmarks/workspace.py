"""A folder for what several benchmarks need and what takes long to make. Each is made once."""

import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from contest.connection import Contestant
from fairseq_cbsum.kernels import native
from fairseq_cbsum.train.recipes import FAST_FLAGS
from record import ROOT, SHARED

CORPUS = SHARED / "data/cnndm"
ADAGRAD = "--optimizer cbsum_adagrad --lr 0.15 --clip-norm 2"
PAPER = f"--arch cbsum --coverage --criterion cbsum_xe {ADAGRAD} --batch-size 16"
FAST = " ".join(name for name, kind in FAST_FLAGS.items() if native.multiplies(kind))
# A short training on short texts, after which the softmax is as peaked as a real model's.
PAPER_TRAINING = (
    "--arch cbsum --coverage --coverage-weight 0.33 --weight-init scaled --criterion cbsum_xe "
    "--optimizer adam --lr 2e-3 --lr-scheduler polynomial_decay --warmup-updates 50 "
    "--total-num-update 900 --max-update 900 --clip-norm 2 --batch-size 32 "
    f"--max-source-positions 100 --max-target-positions 60 {FAST} --disable-validation "
    "--num-workers 0 --no-epoch-checkpoints --no-save-optimizer-state"
)


@dataclass
class Workspace:
    folder: Path = ROOT / "runs/benchmarks"

    def __post_init__(self) -> None:
        self.folder = Path(self.folder).absolute()
        self.folder.mkdir(parents=True, exist_ok=True)

    def run(self, command: str, **variables: str) -> str:
        """What ``python -m command`` prints, with this checkout's package."""
        settings = [f"{name}={x}" for name, x in {"PYTHONPATH": ROOT, **variables}.items()]
        words = ["env", *settings, sys.executable, "-m", *command.split()]
        done = subprocess.run(words, cwd=self.folder, capture_output=True, text=True)
        return sys.exit(f"{command} failed:\n{done.stderr}") if done.returncode else done.stdout

    def contestant(
        self,
        flags: str,
        weights: Path,
        data: Path,
        device: str = "cpu",
        **variables: str,
    ) -> Contestant:
        """fairseq's trainer, at a rate that is too low to change what the ``weights`` do."""
        settings = {
            "folder": self.folder,
            "data": data,
            "plugin": ROOT / "fairseq_cbsum",
            "weights": weights,
        }
        settings = {name: str(x) for name, x in settings.items()}
        settings |= {"device": device, "flags": f"{flags} --lr 1e-4"}
        return Contestant(
            sys.executable, "stock_api", settings, {"PYTHONPATH": str(ROOT), **variables}
        )

    def data(self) -> Path:
        """The tokenised CNN/Daily Mail pairs, as a data folder."""
        if not (path := self.folder / "data").exists():
            train = " ".join(map(str, sorted(CORPUS.glob("train-*.jsonl.xz"))))
            pairs = f"--pretokenized --train {train} --valid {CORPUS}/valid.jsonl.xz"
            self.run(f"fairseq_cbsum preprocess {pairs} --destdir {path}")
        return path

    def paper_model(self) -> Path:
        """A checkpoint at the paper's sizes."""
        if not (path := self.folder / "paper/checkpoint_last.pt").exists():
            plugin = f"--user-dir {ROOT}/fairseq_cbsum --task cbsum"
            self.run(f"fairseq_cli.train {self.data()} {plugin} {PAPER_TRAINING} --save-dir paper")
        return path
