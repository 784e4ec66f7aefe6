"""The recipes, and the stages that follow from a recipe and the user's flags."""

import argparse
import ast
import math
import re
import shlex
from collections.abc import Container, Sequence
from dataclasses import MISSING, dataclass, field, replace
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np

from fairseq_cbsum.checkpoints.metadata import FAIRSEQ_TASK, HF_ARCHITECTURE, Lengths
from fairseq_cbsum.config import CONTROL_SYMBOLS, PretrainedRates
from fairseq_cbsum.data.dictionary import WordList
from fairseq_cbsum.data.folder import DataFolder
from fairseq_cbsum.errors import CbsumError, at_place
from fairseq_cbsum.limits import MAX_BATCH, MAX_PROCESSES
from fairseq_cbsum.options import check_options, option, options_from

# fairseq's flags with their values. In a dictionary, later ones replace earlier ones.
Flags = dict[str, list[str]]

_FAIRSEQ_ARCHITECTURES = ("transformer", "bart", "mbart", "lstm", HF_ARCHITECTURE)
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


BEST, LAST = "checkpoint_best.pt", "checkpoint_last.pt"
# The checkpoint that is each stage's result, from the folder of the whole training.
STAGE_RESULTS = {"xe": f"xe/{BEST}", "coverage": f"coverage/{LAST}", "rl": f"rl/{BEST}"}
TIME_LIMIT, COVERAGE_WEIGHT = "--stop-time-hours", "--coverage-weight"
# Flags that may change when a run resumes. A --user-dir counts by its code, and not by its path.
FREE_FLAGS = (
    *("--log-", "--tensorboard", "--wandb", "--keep-"),
    *("--num-workers", "--cpu", "--user-dir", TIME_LIMIT),
)
_MANAGED = {
    "--max-update": "use --updates",
    "--extra-updates": "use --updates",
    "--continue-once": "use --finetune-from-model",
    "--max-tokens": "a recipe fixes the batch; use --batch-size",
    "--distributed-world-size": "use --processes",
    "--coverage": "there is a coverage stage unless --no-coverage is given",
    **dict.fromkeys(
        ("--restore-file", "--no-save", "--no-last-checkpoints", "--log-format"),
        "the stages depend on it",
    ),
    "--reset-optimizer": "a stage that resumes would lose its count of updates",
    "--write-checkpoints-asynchronously": "fairseq would then leave out the best checkpoint",
    "--checkpoint-suffix": "the stages find their checkpoints by name",
}
# A rate that suits cross-entropy would wreck reinforcement learning.
_BEFORE_RL = (
    *("--optimizer", "--initial-accumulator", "--adam", "--momentum"),
    *("--lr", "--warmup", "--end-learning-rate", "--power", "--total-num-update"),
)
_FIRST_STAGE_ONLY = ("--finetune-from-model", "--embed-path")


@dataclass(frozen=True)
class Recipe:
    """The settings of a whole training.

    Attributes:
        batch: The articles of an update, summed over all processes.
        updates: Those of the cross-entropy, coverage and RL stages.
        model: Flags for every stage.
        optimizer: Flags for the cross-entropy and coverage stages.
        rl: Flags for the RL stage.
        decoding: Flags of ``fairseq-generate`` that suit the model.
        rl_start: The checkpoint of the coverage stage that RL starts from.
        notes: What the recipe chose for this corpus and why, by the flag that overrides it.
    """

    batch: int
    updates: tuple[int, int, int]
    model: Flags
    optimizer: Flags
    rl: Flags
    decoding: Flags
    rl_start: str = LAST
    notes: dict[str, str] = field(default_factory=dict)


def paper(folder: DataFolder, batch: int | None) -> Recipe:
    """The paper's recipe for any data ``folder``, with another ``batch`` if one is given."""
    return Recipe(
        batch=batch or 16,
        updates=(230_000, 3_000, 10_000),
        model=parse_flags("--arch cbsum --clip-norm 2"),
        optimizer=parse_flags("--optimizer cbsum_adagrad --lr 0.15"),
        rl=parse_flags("--optimizer adam --lr 1e-6 --rl-lambda 0.9984"),
        decoding=parse_flags("--beam 4 --min-len 35 --max-len-b 120"),
        rl_start=BEST,
    )


def small(folder: DataFolder, batch: int | None) -> Recipe:
    """A recipe for a CPU, sized by the data in ``folder``, with another ``batch`` if given."""
    articles, summaries = folder.open_split("train")
    if summaries is None or not len(summaries):
        raise CbsumError(f"{folder.path}: the train split has no summaries")
    source = max(1, min(200, math.ceil(np.percentile(articles.sizes - 1, 95))))
    target = min(200, math.ceil(np.percentile(summaries.sizes, 98)))
    long_articles, long_summaries = articles.sizes - 1 > source, summaries.sizes > target
    notes = {
        "--max-source-positions": f"articles are truncated to {source} words; "
        f"{long_articles.mean():.0%} are longer",
        "--max-target-positions": f"summaries are truncated to {target} words; "
        f"{long_summaries.mean():.0%} are longer",
    }
    if long_summaries.mean() > 0.5:
        notes["--max-target-positions"] += (
            ", so the model will hardly learn to stop; if you have the time, raise "
            "--max-target-positions and --max-source-positions"
        )
    model = f"--arch cbsum_small --max-source-positions {source} --max-target-positions {target}"

    words = WordList.read(folder.dictionary)
    if words.subword_scheme():
        vocabulary = f"has the {words.public_size():,} subwords that two training articles have"
    else:
        # Rare words have to stay outside it, or the model would never learn to copy.
        frequent = len(CONTROL_SYMBOLS) + sum(count >= 10 for count in words.counts)
        size = min(10_000, max(frequent, 50), words.training_size())
        model += f" --vocab-size {size}"
        vocabulary = f"has {size:,} words: those seen 10 times, but at most 10,000"
    notes["--vocab-size"] = f"the vocabulary {vocabulary}"

    batch, pairs = batch or 32, folder.count_pairs("train")
    epoch = pairs / batch
    total = round(max(400, min(10 * epoch, 3_000), 2.5 * epoch))
    notes["--batch-size"] = f"an epoch of {pairs:,} pairs takes {math.ceil(epoch):,} updates"
    lengths = Lengths.of(summaries.sizes)
    estimator = (
        "--rl-lambda 0.98 --rl-length greedy --rl-samples 4 --rl-baseline samples "
        "--rl-top-k 8 --rl-temperature 0.35"
    )
    return Recipe(
        batch=batch,
        updates=(total - total // 4, total // 4, total // 5),
        model=parse_flags(f"{model} --clip-norm 2"),
        optimizer=_adam("3e-3", warmup=50),
        rl=_adam("5e-4", warmup=20) | parse_flags(estimator),
        decoding=parse_flags(
            f"--beam 4 --min-len {lengths.least} --max-len-b {lengths.most} "
            "--no-repeat-ngram-size 3 --unkpen inf"
        ),
        notes=notes,
    )


RECIPES = {"paper": paper, "small": small}


def for_fairseq_model(
    recipe: Recipe, folder: DataFolder, options: TrainingOptions, weights: int | PretrainedRates
) -> Recipe:
    """``recipe`` for one of fairseq's models, which takes its batch, lengths and updates.

    Args:
        recipe: The one that the user has named.
        folder: The training data.
        options: They name the architecture.
        weights: The width of a new model's embeddings, or the rates that suit a pretrained one.
    """
    model, dropped = recipe.model | {"--label-smoothing": ["0.1"]}, ["--arch"]
    words = WordList.read(folder.dictionary)
    is_new = isinstance(weights, int) and not options.start
    if not is_new or "--bpe" in options.flags or words.subword_scheme():
        dropped.append("--vocab-size")
    else:
        model.setdefault("--vocab-size", [str(min(50_000, words.training_size()))])
    if isinstance(weights, int):
        # Adam's rate for new weights falls with the root of their width.
        rate = 3e-3 * math.sqrt(64 / weights)
        rl_rate = rate / 6
    else:
        rate, rl_rate, factor = weights
        model["--closed-book-lr-factor"] = [str(factor)]
        # The recipe's lengths count words, where this model reads subwords.
        dropped += ["--max-source-positions", "--max-target-positions"]
        dropped += ["--min-len", "--max-len-b"]
    if options.recipe == "small" and options.flags.get("--arch") == [HF_ARCHITECTURE]:
        # Pretrained weights need few epochs, and each of their updates is slow on a CPU.
        total = max(20, math.ceil(3 * folder.count_pairs("train") / recipe.batch))
        recipe = replace(recipe, updates=(total, 0, total // 5))
    notes = recipe.notes | {"--lr": f"the learning rate rises to {rate:.2g}, and then falls to 0"}
    xe, coverage, rl = options.updates or recipe.updates
    return replace(
        recipe,
        model={name: values for name, values in model.items() if name not in dropped},
        optimizer=_adam(f"{rate:.2g}", warmup=min(4_000, (xe + coverage) // 10)),
        rl=_adam(f"{rl_rate:.2g}", warmup=min(4_000, rl // 10)) | _only(recipe.rl, "--rl-"),
        decoding={name: x for name, x in recipe.decoding.items() if name not in dropped},
        notes={name: note for name, note in notes.items() if name not in dropped},
    )


def _adam(rate: str, warmup: int) -> Flags:
    schedule = f"--lr-scheduler polynomial_decay --warmup-updates {warmup}"
    return parse_flags(f"--optimizer adam --lr {rate} {schedule}")


class Stage(NamedTuple):
    """One run of ``fairseq-train``.

    Attributes:
        start: The checkpoint that it starts from, from the folder of the whole training.
        later_updates: The updates of the stage that goes on with this one's learning rate.
    """

    name: str
    flags: Flags
    updates: int
    start: str | None = None
    later_updates: int = 0

    @property
    def keeps_optimizer(self) -> bool:
        """Whether it takes the optimizer's state and the count of updates from its start."""
        return self.name == "coverage"


def plan_stages(recipe: Recipe, options: TrainingOptions) -> list[Stage]:
    """The stages of ``recipe``, as changed by the user's ``options``.

    Raises:
        CbsumError: For a flag that the stages have to set themselves, or that none would use.
    """
    given = options.flags
    for name in (*given, *options.rl_flags):
        if name in _MANAGED:
            raise CbsumError(f"{name} cannot be passed on: {_MANAGED[name]}")
    rl_given = _only(given, "--rl-") | options.rl_flags
    if rl_given and options.no_rl:
        raise CbsumError(f"{next(iter(rl_given))} does nothing with --no-rl")
    before_rl, first = _only(given, *_BEFORE_RL), _only(given, *_FIRST_STAGE_ONLY)
    not_common = before_rl | first | _only(given, "--rl-")
    common = {name: values for name, values in given.items() if name not in not_common}
    task, by_xe, by_rl = "cbsum", "cbsum_xe", "cbsum_rl"
    if options.is_fairseq_model:
        task, by_xe, by_rl = FAIRSEQ_TASK, "closed_book", "closed_book_rl"

    def flags(criterion: str, own: Flags, updates: int) -> Flags:
        routine = parse_flags(
            f"--save-interval-updates {min(2_000, max(1, updates // 5))} "
            f"--log-interval {min(100, max(1, updates // 20))} --log-format json --num-workers 0 "
            "--keep-interval-updates 2 --no-epoch-checkpoints --required-batch-size-multiple 1"
        )
        return recipe.model | {"--task": [task], "--criterion": [criterion]} | own | routine

    xe, coverage, rl = options.updates or recipe.updates
    switch: Flags = {"--coverage": []}
    if "coverage" not in options.stages:
        # Its updates go to the first stage, so that systems with and without coverage compare.
        xe, coverage, switch = xe + coverage, 0, {}
    own = flags(by_xe, recipe.optimizer, xe) | common | before_rl | first
    stages, start = [Stage("xe", own, xe, later_updates=coverage)], STAGE_RESULTS["xe"]
    if "coverage" in options.stages:
        own = flags(by_xe, recipe.optimizer, coverage) | switch | common | before_rl
        stages.append(Stage("coverage", own, coverage, start))
        start = f"coverage/{recipe.rl_start}"
    if "rl" in options.stages:
        # A user's own criterion stays, and reinforces since it is given --rl-lambda.
        if common.get("--criterion") == [by_xe]:
            del common["--criterion"]
        own = flags(by_rl, recipe.rl | {"--best-checkpoint-metric": ["greedy_reward"]}, rl)
        own |= switch | common | rl_given
        if not "".join(own["--best-checkpoint-metric"]).endswith(("loss", "ppl", "repetition")):
            own["--maximize-best-checkpoint-metric"] = []
        stages.append(Stage("rl", own, rl, start))
    return stages


def _only(flags: Flags, *prefixes: str) -> Flags:
    return {name: values for name, values in flags.items() if name.startswith(prefixes)}
