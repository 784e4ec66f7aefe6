"""What a user asks of a training. ``cbsum train`` and a plan say it with the same flags."""

import argparse
from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any

from fairseq_cbsum.errors import CbsumError, FlagParser, at_place, check_bounds
from fairseq_cbsum.train.flags import MAX_PROCESSES, Flags, fairseq_flags, first_value
from fairseq_cbsum.train.recipe import RECIPES

MAX_BATCH = 16_384
STOCK_TASK = "cbsum_stock"
_STOCK_ARCHITECTURES = ("transformer", "bart", "mbart", "lstm")


@dataclass(frozen=True)
class TrainingOptions:
    """A recipe and the changes to it. What is None is left to the recipe.

    Attributes:
        flags: Flags of ``fairseq-train``, for every stage that they can concern.
        rl_flags: The same for the RL stage alone.
    """

    data: str
    recipe: str
    save_dir: str
    coverage: bool
    rl: bool
    updates: Sequence[int] | None
    batch_size: int | None
    processes: int | None
    update_freq: int
    flags: Flags
    rl_flags: Flags

    def __post_init__(self) -> None:
        check_bounds("--batch-size", self.batch_size, 1, MAX_BATCH)
        check_bounds("--update-freq", self.update_freq, 1, MAX_BATCH)
        check_bounds("--processes", self.processes, 1, MAX_PROCESSES)
        runs = (True, self.coverage, self.rl)
        if self.updates and any(n < least for n, least in zip(self.updates, runs, strict=True)):
            raise CbsumError("--updates must be at least 1 for each stage that runs")

    @property
    def is_stock(self) -> bool:
        """Whether the model is one of fairseq's own, which has no coverage stage."""
        return _is_stock(self.flags)

    @classmethod
    def parse(cls, words: Sequence[str]) -> "TrainingOptions":
        """The options that ``words``, the arguments of ``cbsum train``, stand for."""
        add_training_options(parser := FlagParser())
        return cls.from_arguments(*parser.parse_known_args(words))

    @classmethod
    def from_arguments(cls, args: argparse.Namespace, others: Sequence[str]) -> "TrainingOptions":
        """From the ``args`` of ``add_training_options``, and the ``others`` that it leaves."""
        flags = fairseq_flags(others)
        if args.no_closed_book and flags.setdefault("--gamma", ["0"]) != ["0"]:
            raise CbsumError("give --no-closed-book or --gamma, not both")
        with at_place("--rl-args"):
            rl_flags = fairseq_flags(args.rl_args)
        values: dict[str, Any] = vars(args) | {"flags": flags, "rl_flags": rl_flags}
        values["coverage"] &= not _is_stock(flags)
        return cls(**{field.name: values[field.name] for field in fields(cls)})


def _is_stock(flags: Flags) -> bool:
    """An architecture of the user's own may have any name, so beside their code the task tells."""
    is_named = (first_value(flags, "--arch", "-a") or "").startswith(_STOCK_ARCHITECTURES)
    return first_value(flags, "--task") == STOCK_TASK or (is_named and "--user-dir" not in flags)


def add_training_options(parser: argparse.ArgumentParser) -> None:
    """Add the flags that ``TrainingOptions`` is made from to ``parser``."""
    # A flag of fairseq may be the start of one of these.
    parser.allow_abbrev = False
    add = parser.add_argument
    add("data", metavar="DATA", help="a data folder; give it before other flags")
    add("--recipe", required=True, choices=RECIPES)
    add("--save-dir", required=True, metavar="DIR", help="gets a folder for each stage")
    add("--no-closed-book", action="store_true", help="the same as --gamma 0")
    add("--no-coverage", dest="coverage", action="store_false", help="skip the coverage stage")
    add("--no-rl", dest="rl", action="store_false", help="skip reinforcement learning")
    add("--updates", nargs=3, type=int, metavar=("XE", "COVERAGE", "RL"), help="of each stage")
    add("--batch-size", type=int, metavar="N", help="articles an update, over all processes")
    add("--update-freq", type=int, default=1, metavar="N", help="take the batch in N parts")
    add("--processes", type=int, metavar="N", help="default: the GPUs that get 16 articles each")
    add("--rl-args", default="", metavar="FLAGS", help='for RL alone: --rl-args="--lr 1e-5"')
