"""Training in stages, each a run of ``fairseq-train``: the flags and options that describe it.

Importing this loads neither torch nor fairseq.
"""

import argparse
import ast
import re
import shlex
from collections.abc import Container, Mapping, Sequence
from dataclasses import MISSING, dataclass, field
from functools import cached_property
from typing import Literal, NamedTuple

from fairseq_cbsum.checkpoints.metadata import FAIRSEQ_TASK, HF_ARCHITECTURE
from fairseq_cbsum.errors import CbsumError, at_place
from fairseq_cbsum.limits import MAX_BATCH, MAX_PROCESSES
from fairseq_cbsum.options import check_options, option, options_from

BEST, LAST = "checkpoint_best.pt", "checkpoint_last.pt"
# The checkpoint that is each stage's result, from the folder of the whole training.
STAGE_RESULTS = {"xe": f"xe/{BEST}", "coverage": f"coverage/{LAST}", "rl": f"rl/{BEST}"}
# Flags that may change when a run resumes. A --user-dir counts by its code, and not by its path.
FREE_FLAGS = (
    *("--log-", "--tensorboard", "--wandb", "--keep-"),
    *("--num-workers", "--cpu", "--user-dir", "--stop-time-hours"),
)

_FAIRSEQ_ARCHITECTURES = ("transformer", "bart", "mbart", "lstm", HF_ARCHITECTURE)
_FLAG = re.compile(r"--?[a-zA-Z]")
# fairseq hands the values of these flags to Python's `eval`.
_EVALUATED = re.compile(r"--(\w+-betas|adafactor-eps|pipeline-(\w+-)?(balance|devices))")
_SET_BY_THE_STAGES = {
    "--max-update": "use --updates",
    "--extra-updates": "use --updates",
    "--continue-once": "use --finetune-from-model",
    "--restore-file": "use --finetune-from-model",
    "--max-tokens": "a recipe fixes the batch; use --batch-size",
    "--distributed-world-size": "use --processes",
    "--coverage": "there is a coverage stage unless --no-coverage is given",
    "--no-save": "the stages need their checkpoints",
    "--no-last-checkpoints": "the stages need their checkpoints",
    "--disable-validation": "it chooses the checkpoint that the next stage starts from",
    "--checkpoint-suffix": "the stages find their checkpoints by name",
    "--write-checkpoints-asynchronously": "fairseq would then leave out the best checkpoint",
    "--reset-optimizer": "a stage that resumes would lose its count of updates",
    "--log-format": "the progress is read from the log",
}


class Flags(dict[str, list[str]]):
    """A command's flags with their values. In ``a | b``, those of ``b`` replace those of ``a``."""

    @classmethod
    def parse(cls, words: str | Sequence[str], repeatable: Container[str] = ()) -> "Flags":
        """Group ``words``, or a text that is split as by a shell, by the flag that they follow.

        A flag that is ``repeatable`` gathers the values of all its uses.
        """
        try:
            words = shlex.split(words) if isinstance(words, str) else words
        except ValueError as error:
            raise CbsumError(str(error)) from None
        flags, name = cls(), ""
        for word in words:
            if _FLAG.match(word):
                name, equals, value = word.partition("=")
                if name not in repeatable or name not in flags:
                    flags[name] = []
                if equals:
                    flags[name].append(value)
            elif name:
                flags[name].append(word)
            else:
                raise CbsumError(f'"{word}" follows no flag')
        return flags

    def __or__(self, other: Mapping[str, list[str]]) -> "Flags":  # type: ignore[override]
        return Flags({**self, **other})

    def words(self) -> list[str]:
        return [word for name, values in self.items() for word in (name, *values)]

    def value(self, *names: str) -> str | None:
        """The value of the first of ``names`` that has one."""
        return next((self[name][0] for name in names if self.get(name)), None)

    def only(self, *prefixes: str) -> "Flags":
        return Flags({name: self[name] for name in self if name.startswith(prefixes)})

    def without(self, *prefixes: str) -> "Flags":
        return Flags({name: self[name] for name in self if not name.startswith(prefixes)})


def fairseq_flags(words: str | Sequence[str]) -> Flags:
    """``Flags.parse``, but it refuses a value that fairseq would take for a flag or run as code."""
    flags = Flags.parse(words)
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


@dataclass(frozen=True)
class TrainingOptions:
    """A recipe and the changes to it. What is None is left to the recipe."""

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
    exact: bool = option("keep the small recipe from using bfloat16 and sampled gradients", False)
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
    # Those of fairseq-train, for every stage that they can concern.
    flags: Flags = field(default_factory=Flags)

    def __post_init__(self) -> None:
        check_options(self)
        for stage, count in zip(STAGE_RESULTS, self.updates or (), strict=False):
            if count < 0 or (count == 0 and stage in self.stages):
                raise CbsumError("--updates must be at least 1 for each stage that runs")
        for name in self.flags | self.rl_flags:
            if name in _SET_BY_THE_STAGES:
                raise CbsumError(f"{name} cannot be passed on: {_SET_BY_THE_STAGES[name]}")
            if self.no_rl and (name.startswith("--rl-") or name in self.rl_flags):
                raise CbsumError(f"{name} does nothing with --no-rl")
        # With other tasks, fairseq has models that run the values of their flags as Python.
        for flags in self.flags, self.flags | self.rl_flags:
            task = flags.value("--task")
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
        with at_place("--rl-args"):
            return fairseq_flags(self.rl_args)

    @property
    def start(self) -> str | None:
        """The checkpoint or export that is fine-tuned."""
        return self.flags.value("--finetune-from-model")

    @property
    def is_fairseq_model(self) -> bool:
        # A user's architecture may have any name, so beside their code only the task tells.
        if self.flags.value("--task") == FAIRSEQ_TASK:
            return True
        architecture = self.flags.value("--arch", "-a") or ""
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


class Stage(NamedTuple):
    """One run of ``fairseq-train``."""

    name: str
    flags: Flags
    updates: int
    start: str | None = None  # its first checkpoint, from the folder of the whole training
    later_updates: int = 0  # of the next stage, if that goes on with this one's learning rate
    task_flags: Flags = Flags()  # the flags that set up its task, which decoding needs too

    @property
    def keeps_optimizer(self) -> bool:
        """Whether it takes the optimizer's state and the count of updates from its start."""
        return self.name == "coverage"
