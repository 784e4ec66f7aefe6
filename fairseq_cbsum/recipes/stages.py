"""From a recipe and the user's flags to each stage's flags."""

from typing import NamedTuple

from fairseq_cbsum.errors import CbsumError
from fairseq_cbsum.recipes.flags import Flags, parse_flags
from fairseq_cbsum.recipes.recipe import Recipe

# The checkpoint that each stage ends with, and that the next one starts from.
HANDS_ON = {
    "xe": "checkpoint_best.pt",
    "coverage": "checkpoint_last.pt",
    "rl": "checkpoint_best.pt",
}
_MANAGED = {
    "--max-update": "use --updates",
    "--max-tokens": "a recipe fixes the batch; use --batch-size",
    "--distributed-world-size": "use --processes",
    "--coverage": "there is a coverage stage unless --no-coverage is given",
    **dict.fromkeys(
        ("--criterion", "--restore-file", "--no-save", "--no-last-checkpoints", "--log-format"),
        "the stages depend on it",
    ),
}
# A rate that suits cross-entropy would wreck reinforcement learning.
_OPTIMIZER = (
    "--optimizer",
    "--lr",
    "--warmup",
    "--initial-accumulator",
    "--adam",
    "--momentum",
    "--end-learning-rate",
    "--power",
    "--total-num-update",
)
_FIRST_STAGE_ONLY = ("--finetune-from-model", "--embed-path")


class Stage(NamedTuple):
    name: str
    flags: Flags
    updates: int
    keeps_optimizer: bool = False  # of the stage before, and with it the count of updates
    later_updates: int = 0  # of the stage that goes on with this one's learning rate

    @property
    def hands_on(self) -> str:
        return HANDS_ON[self.name]


def plan_stages(
    recipe: Recipe, given: Flags, rl_given: Flags, coverage: bool, rl: bool
) -> list[Stage]:
    """``given`` goes to every stage that it can concern, and ``rl_given`` to the last alone."""
    for name in (*given, *rl_given):
        if name in _MANAGED:
            raise CbsumError(f"{name} cannot be passed on: {_MANAGED[name]}")
    rl_given = _starting_with(given, ("--rl-",)) | rl_given
    if rl_given and not rl:
        raise CbsumError(f"{next(iter(rl_given))} does nothing with --no-rl")
    optimizer = _starting_with(given, _OPTIMIZER)
    first = _starting_with(given, _FIRST_STAGE_ONLY)
    common = {k: v for k, v in given.items() if k not in optimizer | first and k[:5] != "--rl-"}
    model = parse_flags(recipe.model.split())
    switch: Flags = {"--coverage": []} if coverage else {}

    def flags(criterion: str, own: str, updates: int) -> Flags:
        interval = min(2_000, max(1, updates // 5))
        fixed = (
            f"--task cbsum --criterion {criterion} {own} --save-interval-updates {interval} "
            f"--log-interval {min(100, max(1, updates // 20))} --log-format json --num-workers 0 "
            "--keep-interval-updates 2 --no-epoch-checkpoints --required-batch-size-multiple 1"
        )
        return model | parse_flags(fixed.split())

    xe, extra = recipe.updates.xe, recipe.updates.coverage
    # Without coverage its updates go to the first stage, so that the two systems compare.
    xe, extra = (xe, extra) if coverage else (xe + extra, 0)
    plain = flags("cbsum_xe", recipe.optimizer, xe) | common | optimizer | first
    stages = [Stage("xe", plain, xe, later_updates=extra)]
    if coverage:
        covered = flags("cbsum_xe", recipe.optimizer, extra) | switch | common | optimizer
        stages.append(Stage("coverage", covered, extra, keeps_optimizer=True))
    if rl:
        by_reward = "--best-checkpoint-metric greedy_reward --maximize-best-checkpoint-metric"
        own = flags("cbsum_rl", f"{recipe.rl} {by_reward}", recipe.updates.rl) | switch
        stages.append(Stage("rl", own | common | rl_given, recipe.updates.rl))
    return stages


def _starting_with(flags: Flags, prefixes: tuple[str, ...]) -> Flags:
    return {name: values for name, values in flags.items() if name.startswith(prefixes)}
