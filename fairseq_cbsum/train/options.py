"""What a user asks of a training. ``cbsum train`` and a plan say it with the same flags."""

import argparse
import ast
import re
import shlex
from collections.abc import Container, Sequence
from dataclasses import MISSING, dataclass, field
from functools import cached_property
from typing import Literal

from fairseq_cbsum.checkpoints.metadata import FAIRSEQ_TASK
from fairseq_cbsum.errors import CbsumError, at_place
from fairseq_cbsum.limits import MAX_BATCH, MAX_PROCESSES
from fairseq_cbsum.options import check_options, option, options_from

# fairseq's flags with their values. In a dictionary, later ones replace earlier ones.
Flags = dict[str, list[str]]

_FAIRSEQ_ARCHITECTURES = ("transformer", "bart", "mbart", "lstm")
_FLAG = re.compile(r"--?[a-zA-Z]")
# fairseq hands the values of these flags to Python's `eval`.
_EVALUATED = re.compile(r"--(\w+-betas|adafactor-eps|pipeline-(\w+-)?(balance|devices))")


@dataclass(frozen=True)
class TrainingOptions:
    """A recipe and the changes to it. What is None is left to the recipe.

    Attributes:
        flags: Flags of ``fairseq-train``, for every stage that they can concern.
    """

    data: str = option(
        "a data folder; give it before other flags", MISSING, name="data", metavar="DATA"
    )
    recipe: Literal["paper", "small"] = option(
        "the paper's settings, for a GPU, or small ones that suit the corpus and a CPU", MISSING
    )
    save_dir: str = option("gets a folder for each stage", MISSING, metavar="DIR")
    no_closed_book: bool = option("train one decoder only; the same as --gamma 0", False)
    no_coverage: bool = option("skip the coverage stage; the first one gets its updates", False)
    no_rl: bool = option("skip reinforcement learning", False)
    updates: Sequence[int] | None = option(
        "of each stage (default: the recipe's)", nargs=3, metavar=("XE", "COVERAGE", "RL")
    )
    batch_size: int | None = option(
        "articles an update, over all processes (default: 16 for paper, 32 for small)",
        bounds=(1, MAX_BATCH),
    )
    update_freq: int = option(
        "compute a batch in N parts, to save memory (default: 1)", 1, bounds=(1, MAX_BATCH)
    )
    processes: int | None = option(
        "GPUs, or processes on a CPU (default: the GPUs that get 16 articles each)",
        bounds=(1, MAX_PROCESSES),
    )
    rl_args: str = option(
        'flags for the RL stage alone: --rl-args="--lr 1e-5"', "", metavar="FLAGS"
    )
    flags: Flags = field(default_factory=dict)

    def __post_init__(self) -> None:
        check_options(self)
        for stage, count in zip(("xe", "coverage", "rl"), self.updates or (), strict=False):
            if count < 0 or (count == 0 and stage in self.stages):
                raise CbsumError("--updates must be at least 1 for each stage that runs")
        # With other tasks, fairseq has models that run the values of their flags as Python.
        for flags in self.flags, self.flags | self.rl_flags:
            task = first_value(flags, "--task")
            if task not in (None, "cbsum", FAIRSEQ_TASK) and "--user-dir" not in flags:
                raise CbsumError(f"--task must be cbsum, {FAIRSEQ_TASK} or your own, not {task}")

    @classmethod
    def from_arguments(cls, args: argparse.Namespace, others: Sequence[str]) -> "TrainingOptions":
        """From the ``args`` that a parser of these options gives, and the ``others`` it leaves."""
        flags = fairseq_flags(others)
        if args.no_closed_book and flags.setdefault("--gamma", ["0"]) != ["0"]:
            raise CbsumError("give --no-closed-book or --gamma, not both")
        return options_from(cls, args, flags=flags)

    @cached_property
    def rl_flags(self) -> Flags:
        """Flags of ``fairseq-train`` for the RL stage alone."""
        with at_place("--rl-args"):
            return fairseq_flags(self.rl_args)

    @property
    def start(self) -> str | None:
        """The checkpoint or export that is fine-tuned."""
        return first_value(self.flags, "--finetune-from-model")

    @property
    def is_fairseq_model(self) -> bool:
        """Whether the architecture is one of fairseq's own."""
        if first_value(self.flags, "--task") == FAIRSEQ_TASK:
            return True
        # A user's architecture may have any name, so beside their code only the task tells.
        architecture = first_value(self.flags, "--arch", "-a") or ""
        return architecture.startswith(_FAIRSEQ_ARCHITECTURES) and "--user-dir" not in self.flags

    @property
    def stages(self) -> list[str]:
        """The names of the stages that run. fairseq's models have no coverage."""
        stages = ["xe"]
        if not (self.no_coverage or self.is_fairseq_model):
            stages.append("coverage")
        if not self.no_rl:
            stages.append("rl")
        return stages


def parse_flags(words: str | Sequence[str], repeatable: Container[str] = ()) -> Flags:
    """Group words by the flag that they follow.

    Args:
        words: The words, or a text that is split as by a shell. Nothing in it is run.
        repeatable: The flags that gather the values of all their uses.

    Raises:
        CbsumError: If a quote is not closed, or the first word is no flag.
    """
    try:
        words = shlex.split(words) if isinstance(words, str) else words
    except ValueError as error:
        raise CbsumError(str(error)) from None
    flags: Flags = {}
    values: list[str] | None = None
    for word in words:
        if _FLAG.match(word):
            name, equals, value = word.partition("=")
            earlier = flags.get(name, []) if name in repeatable else []
            values = flags[name] = [*earlier, value] if equals else [*earlier]
        elif values is None:
            raise CbsumError(f'"{word}" follows no flag')
        else:
            values.append(word)
    return flags


def fairseq_flags(words: str | Sequence[str]) -> Flags:
    """``parse_flags``, but it refuses a value that fairseq would take for a flag or run as code."""
    flags = parse_flags(words)
    for name, values in flags.items():
        for value in values:
            if _FLAG.match(value):
                raise CbsumError(f"{name} cannot have the value {value}, which looks like a flag")
            if name == "--num-workers" and value not in map(str, range(MAX_PROCESSES + 1)):
                raise CbsumError(f"{name} must be from 0 to {MAX_PROCESSES}, but is {value}")
            if _EVALUATED.fullmatch(name) and not _is_numbers(value):
                raise CbsumError(
                    f"{name} must be literal numbers, such as (0.9,0.98), but is {value}, "
                    "which fairseq would run as Python"
                )
    return flags


def _is_numbers(text: str) -> bool:
    try:
        return bool(re.fullmatch(r"[-+\d.eE,()\[\] ]{1,200}", text) and ast.literal_eval(text))
    except (ValueError, SyntaxError):
        return False


def flag_words(flags: Flags) -> list[str]:
    """The words of a command line with these ``flags``."""
    return [word for name, values in flags.items() for word in (name, *values)]


def first_value(flags: Flags, *names: str) -> str | None:
    """The value of the first of ``names`` that has one in ``flags``."""
    return next((flags[name][0] for name in names if flags.get(name)), None)
