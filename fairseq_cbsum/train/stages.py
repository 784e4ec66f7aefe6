"""From a recipe and the user's flags to each stage's flags."""

from typing import NamedTuple

from fairseq_cbsum.errors import CbsumError
from fairseq_cbsum.train.flags import Flags, parse_flags
from fairseq_cbsum.train.options import STOCK_TASK, TrainingOptions
from fairseq_cbsum.train.recipe import Recipe

BEST, LAST = "checkpoint_best.pt", "checkpoint_last.pt"
# The checkpoint that is each stage's result, from the folder of the whole training.
STAGE_CHECKPOINTS = {"xe": f"xe/{BEST}", "coverage": f"coverage/{LAST}", "rl": f"rl/{BEST}"}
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
# The task, and the criteria of cross-entropy and RL.
_OURS, _STOCK = ("cbsum", "cbsum_xe", "cbsum_rl"), (STOCK_TASK, "closed_book", "closed_book_rl")


class Stage(NamedTuple):
    """One run of ``fairseq-train``.

    Attributes:
        start: The checkpoint that it starts from, from the folder of the whole training.
        keeps_optimizer: Whether it takes that checkpoint's optimizer state and count of updates.
        later_updates: The updates of the stage that goes on with this one's learning rate.
    """

    name: str
    flags: Flags
    updates: int
    start: str | None = None
    keeps_optimizer: bool = False
    later_updates: int = 0


def plan_stages(recipe: Recipe, options: TrainingOptions) -> list[Stage]:
    """The stages of ``recipe``, as changed by the user's ``options``.

    Raises:
        CbsumError: For a flag that the stages have to set themselves, or that none would use.
    """
    given = options.flags
    for name in (*given, *options.rl_flags):
        if name in _MANAGED:
            raise CbsumError(f"{name} cannot be passed on: {_MANAGED[name]}")
    rl_given = _starting_with(given, ("--rl-",)) | options.rl_flags
    if rl_given and not options.rl:
        raise CbsumError(f"{next(iter(rl_given))} does nothing with --no-rl")
    before_rl = _starting_with(given, _BEFORE_RL)
    first = _starting_with(given, _FIRST_STAGE_ONLY)
    common = {k: v for k, v in given.items() if k not in before_rl | first and k[:5] != "--rl-"}
    switch: Flags = {"--coverage": []} if options.coverage else {}
    task, by_xe, by_rl = _STOCK if options.is_stock else _OURS

    def flags(criterion: str, own: str, updates: int) -> Flags:
        return parse_flags(
            f"{recipe.model} --task {task} --criterion {criterion} {own} "
            f"--save-interval-updates {min(2_000, max(1, updates // 5))} "
            f"--log-interval {min(100, max(1, updates // 20))} --log-format json --num-workers 0 "
            "--keep-interval-updates 2 --no-epoch-checkpoints --required-batch-size-multiple 1"
        )

    xe, extra, rl = options.updates or recipe.updates
    # Without coverage its updates go to the first stage, so that the two systems compare.
    xe, extra = (xe, extra) if options.coverage else (xe + extra, 0)
    plain = flags(by_xe, recipe.optimizer, xe) | common | before_rl | first
    stages = [Stage("xe", plain, xe, later_updates=extra)]
    start = STAGE_CHECKPOINTS["xe"]
    if options.coverage:
        covered = flags(by_xe, recipe.optimizer, extra) | switch | common | before_rl
        stages.append(Stage("coverage", covered, extra, start, keeps_optimizer=True))
        start = f"coverage/{BEST if recipe.rl_starts_from_best else LAST}"
    if options.rl:
        own = flags(by_rl, f"{recipe.rl} --best-checkpoint-metric greedy_reward", rl) | switch
        # A user's own criterion stays, and reinforces since it is given --rl-lambda.
        own |= {k: x for k, x in common.items() if (k, x) != ("--criterion", [by_xe])} | rl_given
        if not "".join(own["--best-checkpoint-metric"]).endswith(("loss", "ppl", "repetition")):
            own["--maximize-best-checkpoint-metric"] = []
        stages.append(Stage("rl", own, rl, start))
    return stages


def _starting_with(flags: Flags, prefixes: tuple[str, ...]) -> Flags:
    return {name: values for name, values in flags.items() if name.startswith(prefixes)}
