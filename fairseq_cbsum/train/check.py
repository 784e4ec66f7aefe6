"""fairseq's flags are checked before the first command starts, since it may take days.

The checks import the ``--user-dir`` and the reward functions that the flags name.
"""

import argparse
import inspect
from collections.abc import Container, Sequence

from fairseq import options, utils
from fairseq.criterions import CRITERION_REGISTRY
from fairseq.models import ARCH_MODEL_REGISTRY
from fairseq.tasks import TASK_DATACLASS_REGISTRY, TASK_REGISTRY

from fairseq_cbsum import plugin
from fairseq_cbsum.checkpoints.checkpoint import is_ours, load_safely
from fairseq_cbsum.config import RANGES, check_range, flag_name
from fairseq_cbsum.errors import CbsumError, FlagParser
from fairseq_cbsum.plugin.checks import check_training
from fairseq_cbsum.plugin.closed_book import ClosedBookCriterion
from fairseq_cbsum.plugin.criteria import loss_settings
from fairseq_cbsum.plugin.generator import Generator
from fairseq_cbsum.plugin.stock.encoders import is_stock, require_stock
from fairseq_cbsum.plugin.stock.metadata import TASK
from fairseq_cbsum.train.flags import Flags, first_value, flag_words
from fairseq_cbsum.train.stages import COVERAGE_WEIGHT, Stage
from fairseq_cbsum.train.user_code import UserCode


def check_stages(
    data: str, stages: Sequence[Stage], rl_flags: Flags, scaled: Container[str]
) -> list[Stage]:
    """Refuse a flag of one of the ``stages`` with which training on ``data`` would fail.

    Returns:
        The stages. That of RL is without the flags that only the earlier stages' criterion or
        optimizer has, unless they are among the ``rl_flags``. Those whose names are among
        the ``scaled`` weigh the coverage loss by 1 - gamma, unless they have a weight.
    """
    checked = []
    for stage in stages:
        is_rl = stage.name == "rl"
        flags, unknown = _parse(options.get_training_parser(), data, stage.flags)
        earlier = (stages[0].flags.keys() - rl_flags.keys()) & set(unknown) if is_rl else set()
        if earlier:
            stage = stage._replace(flags={k: x for k, x in stage.flags.items() if k not in earlier})
            flags, unknown = _parse(options.get_training_parser(), data, stage.flags)
        if unknown:
            raise CbsumError(f"fairseq-train has no flag {unknown[0]} in the {stage.name} stage")
        if (getattr(flags, "rl_lambda", None) is not None) != is_rl:
            raise CbsumError(
                f"--criterion {flags.criterion} does not suit the {stage.name} stage: one for RL "
                'alone is given as --rl-args="--criterion NAME"'
            )
        if is_rl:
            _check_own_loss(stages[0].flags["--criterion"][0], flags.criterion)
        if "gamma" not in flags:
            raise CbsumError(f"register {flags.criterion} with dataclass=CrossEntropyFlags")
        for name in RANGES:
            if (size := getattr(flags, name, None)) is not None:
                check_range(name, size)
        check_training(flags, stage.keeps_optimizer)
        if is_rl:
            UserCode.of(stage.flags).try_functions("reward")
        if stage.name in scaled:
            before = stages[0].updates if stage.keeps_optimizer else 0
            weight = _scaled_coverage(flags, before + stage.updates / 2)
            stage = stage._replace(flags=weight | stage.flags)
        checked.append(stage)
    return checked


def _check_own_loss(first: str, of_rl: str) -> None:
    """Refuse a user's criterion for RL that lacks the loss of their ``first`` criterion.

    Whoever names one of ours for RL asks for just that.
    """
    loss, reinforced = CRITERION_REGISTRY[first], CRITERION_REGISTRY[of_rl]
    if reinforced.__module__.startswith("fairseq_cbsum.") or issubclass(reinforced, loss):
        return
    own = [vars(x) for x in loss.__mro__ if x not in reinforced.__mro__]
    if any(inspect.isroutine(member) for members in own for member in members.values()):
        raise CbsumError(
            f"--criterion {of_rl} would drop the loss of {first} in the rl stage; "
            f"make {reinforced.__name__} a subclass of {loss.__name__}"
        )


def _scaled_coverage(flags: argparse.Namespace, update: float) -> Flags:
    """The weight that coverage has beside the pointer's loss without a closed-book decoder.

    A gamma that decays counts with its value at ``update``.
    """
    gamma = loss_settings(flags).gamma
    if flags.gamma_decay:
        gamma *= max(0, 1 - update / flags.gamma_decay)
    return {COVERAGE_WEIGHT: [f"{flags.coverage_weight * (1 - gamma):g}"]} if gamma else {}


def check_decoding(data: str, given: Flags) -> None:
    """Refuse one of the ``given`` flags with which ``fairseq-generate`` would fail on ``data``."""
    flags, unknown = _parse(options.get_generation_parser(), data, {"--task": ["cbsum"]} | given)
    if unknown:
        raise CbsumError(f"fairseq-generate has no flag {unknown[0]}")
    if flags.task != TASK:
        Generator(flags)


def checkpoint_task(path: str) -> Flags:
    """The task with which ``fairseq-generate`` decodes the checkpoint at ``path``."""
    return {"--task": ["cbsum" if is_ours(load_safely(path)) else TASK]}


def embedding_width(data: str, given: Flags) -> int:
    """That of the stock model that the ``given`` flags make for training on ``data``."""
    needed = {"--task": [TASK], "--criterion": ["closed_book"]}
    width = _parse(options.get_training_parser(), data, needed | given)[0].encoder_embed_dim
    check_range("encoder_embed_dim", width, like="embed_dim")
    return int(width)


def task_flags(stage: Stage) -> Flags:
    """The flags of a checked ``stage`` that set up the user's task, which decoding needs too."""
    theirs = TASK_DATACLASS_REGISTRY.get(stage.flags["--task"][0], plugin.TaskFlags)
    own = theirs.__dataclass_fields__.keys() - plugin.TaskFlags.__dataclass_fields__.keys()
    names = {"--user-dir", "--task", *map(flag_name, own)}
    return {name: values for name, values in stage.flags.items() if name in names}


def _parse(
    parser: argparse.ArgumentParser, data: str, given: Flags
) -> tuple[argparse.Namespace, list[str]]:
    folder = first_value(given, "--user-dir")
    try:
        utils.import_user_module(argparse.Namespace(user_dir=folder))
    except FileNotFoundError as error:
        raise CbsumError(f"--user-dir {folder}: no such file or folder: {error}") from None
    except (ImportError, SyntaxError, ValueError) as error:
        raise CbsumError(f"--user-dir {folder}: {error}") from None
    words = [data, *flag_words(given)]
    # This also registers fairseq's pointer-generator, so it comes before any parsing.
    has_stock_model = is_stock(first_value(given, "--arch", "-a") or "")
    parser.error = FlagParser().error  # type: ignore[method-assign]
    # Before their own flags are parsed, since fairseq's other models evaluate some of theirs.
    chosen, _ = parser.parse_known_args(words)
    _check_classes(chosen, has_stock_model)
    flags, unknown = options.parse_args_and_arch(parser, words, parse_known=True)
    return flags, unknown


def _check_classes(chosen: argparse.Namespace, has_stock_model: bool) -> None:
    if chosen.task == TASK:
        if "arch" in chosen:
            require_stock(chosen.arch, f"--task {TASK}", "--task cbsum")
            if not issubclass(CRITERION_REGISTRY[chosen.criterion], ClosedBookCriterion):
                raise CbsumError(
                    f"--criterion {chosen.criterion} does not suit --arch {chosen.arch}, which "
                    "is trained with closed_book, and in RL with closed_book_rl"
                )
        return
    if has_stock_model:
        raise CbsumError(f"--arch {chosen.arch} needs --task {TASK}, not {chosen.task}")
    bases: dict[str, tuple[dict[str, type], type]] = {"task": (TASK_REGISTRY, plugin.CbsumTask)}
    if "arch" in chosen:
        bases["arch"] = ARCH_MODEL_REGISTRY, plugin.CbsumModel
        bases["criterion"] = CRITERION_REGISTRY, plugin.CbsumCrossEntropy
    for kind, (registry, base) in bases.items():
        if not issubclass(registry[name := getattr(chosen, kind)], base):
            raise CbsumError(f"--{kind} {name} is not {base.__name__} or a subclass of it")
