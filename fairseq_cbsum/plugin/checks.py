"""The one check of fairseq's flags. It opens no data, so dry runs and plans call it too."""

import math
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Sequence
from typing import Any

import torch
from fairseq import options, utils
from fairseq.criterions import CRITERION_REGISTRY
from fairseq.models import ARCH_MODEL_REGISTRY
from fairseq.tasks import TASK_REGISTRY
from omegaconf import OmegaConf

from fairseq_cbsum.config import RANGES
from fairseq_cbsum.errors import CbsumError, check_bounds, parse_share
from fairseq_cbsum.options import FlagParser, flag_name
from fairseq_cbsum.plugin.criteria import CbsumCrossEntropy, Criterion
from fairseq_cbsum.plugin.fairseq_models import is_fairseq_model
from fairseq_cbsum.plugin.generator import Generator, validation_search
from fairseq_cbsum.plugin.model import CbsumModel
from fairseq_cbsum.plugin.scoring import MEASURES

# The least and the greatest value of each size under our tasks.
_RANGES = {**RANGES, "upsample_primary": (1, 1000), "extra_updates": (0, math.inf)}
# fairseq's flags that cannot work with our model, and ours that do their job.
_REPLACED = {"sentence_avg": "--loss-average", "bf16": "--cbsum-bf16", "tpu": "--cbsum-bf16"}
_NEED_A_GPU = ("fp16", "amp", "cbsum_cuda_graphs")
# By the last word of a metric's name. The direction of any other metric is the user's to know.
_HIGHER_IS_BETTER = (*MEASURES, "reward", "bleu", "accuracy")
_LOWER_IS_BETTER = ("loss", "ppl", "repetition", "wer")
# This is the size of a trained weight, so such a first step leaves nothing of the model.
_DIVERGENT_RATE = 0.1
_FAMILIES = "the encoder-decoder architectures transformer*, bart*, lstm* and hf_seq2seq"


def parse_training(words: Sequence[str]) -> tuple[Namespace, list[str]]:
    """The flags that ``fairseq-train`` makes of ``words``, and the words that it does not know."""
    return _parse(options.get_training_parser, list(words))


def parse_decoding(words: Sequence[str]) -> tuple[Namespace, list[str]]:
    """The same for ``fairseq-generate``."""
    return _parse(options.get_generation_parser, list(words))


def _parse(make: Callable[[], ArgumentParser], words: list[str]) -> tuple[Namespace, list[str]]:
    early = FlagParser()
    early.allow_abbrev = False
    early.add_argument("--user-dir")
    early.add_argument("--arch", "-a", default="")
    first, _ = early.parse_known_args(words)
    try:
        utils.import_user_module(first)
    except FileNotFoundError as error:
        raise CbsumError(f"--user-dir {first.user_dir}: no such file or folder: {error}") from None
    except (ImportError, SyntaxError, ValueError) as error:
        raise CbsumError(f"--user-dir {first.user_dir}: {error}") from None
    # This registers fairseq's pointer-generator, so it comes before the parser is made.
    is_fairseq_model(first.arch)
    parser = make()
    parser.error = early.error  # type: ignore[method-assign]
    # Before their own flags are parsed, since fairseq's other models evaluate some of theirs.
    chosen, _ = parser.parse_known_args(words)
    if "arch" in chosen:
        check_architecture(chosen.task, chosen.arch)
        check_criterion(chosen.criterion, chosen.arch)
    flags, unknown = options.parse_args_and_arch(parser, words, parse_known=True)
    return flags, unknown


def flags_of(config: Any) -> Namespace:
    """A training's nested ``config`` in the flat form that fairseq's parser gives."""
    sections: Any = OmegaConf.to_container(config)
    flags: dict[str, Any] = {}
    for part in ("model", "task", "criterion", "optimizer", "lr_scheduler"):
        flags |= {name: x for name, x in as_dict(sections[part]).items() if not flags.get(name)}
    for part in ("common", "distributed_training", "dataset", "optimization", "checkpoint"):
        flags |= sections[part]
    for part in ("task", "criterion", "optimizer"):
        flags[part] = getattr(config[part], "_name", None)
    return Namespace(**flags | {"arch": config.model._name})


def as_dict(section: Any) -> dict[str, Any]:
    """A part without a dataclass, as most of fairseq's models are, has its flags in a namespace."""
    return vars(section) if isinstance(section, Namespace) else dict(section or {})


def check_training(flags: Namespace, keeps_optimizer: bool = False) -> None:
    """Refuse the ``flags`` with which a training would fail late, or end with the wrong model.

    Args:
        flags: All of ``fairseq-train``'s, for any task and model.
        keeps_optimizer: Whether the optimizer's state comes from a checkpoint.
    """
    check_architecture(flags.task, flags.arch)
    check_criterion(flags.criterion, flags.arch)
    if _is_ours(flags.arch):
        _check_for_our_model(flags)
    if _is_task(flags.task, "cbsum") or _is_task(flags.task, "cbsum_stock"):
        check_sizes(flags)
    criterion = CRITERION_REGISTRY[flags.criterion]
    if issubclass(criterion, Criterion):
        if "rl_lambda" not in flags:
            base = "CrossEntropyFlags" if _is_ours(flags.arch) else "ClosedBookFlags"
            raise CbsumError(f"register the criterion {flags.criterion} with dataclass={base}")
        criterion.check_flags(flags)
    _check_validation(flags)
    _check_splits(flags)
    first_rate = flags.lr[0] / max(getattr(flags, "warmup_updates", 0), 1)
    if flags.optimizer == "adagrad" and first_rate >= _DIVERGENT_RATE and not keeps_optimizer:
        raise CbsumError(
            "fairseq's --optimizer adagrad starts its sums at 0, so its first step would move "
            f"every weight by the whole --lr of {first_rate:g}; use --optimizer cbsum_adagrad, "
            f"or an --lr below {_DIVERGENT_RATE}"
        )


def check_decoding(flags: Any) -> None:
    """Refuse the ``flags`` of ``fairseq-generate`` that our search does not honour."""
    if _is_task(flags.task, "cbsum"):
        Generator(flags)


def check_sizes(flags: Any) -> None:
    """Refuse the ``flags`` of one of our tasks, or of its model, that are out of range."""
    for name, bounds in _RANGES.items():
        check_bounds(flag_name(name), getattr(flags, name, None), *bounds)


def check_architecture(task: str, arch: str) -> None:
    """Refuse a ``task`` and an ``arch`` that do not go together."""
    if _is_ours(arch) and not _is_task(task, "cbsum"):
        raise CbsumError(f"a model of --arch {arch} needs --task cbsum, not {task}")
    if _is_task(task, "cbsum") and not _is_ours(arch):
        raise CbsumError(
            f"--task cbsum needs a cbsum architecture, not --arch {arch}; a Transformer, BART, "
            "LSTM or pretrained model needs --task cbsum_stock, with --criterion closed_book in "
            "place of cbsum_xe or closed_book_rl in place of cbsum_rl"
        )
    if _is_task(task, "cbsum_stock") and not is_fairseq_model(arch):
        raise CbsumError(f"--task {task} is for {_FAMILIES}, but --arch is {arch}")


def check_criterion(name: str, arch: str) -> None:
    """Refuse the criterion ``name`` if it cannot train ``arch``. One of a user's own may."""
    criterion = CRITERION_REGISTRY[name]
    if issubclass(criterion, CbsumCrossEntropy):
        if not _is_ours(arch):
            other = "closed_book_rl" if criterion.NEEDS_LAMBDA else "closed_book"
            raise CbsumError(f"--criterion {name} cannot train {arch}; give --criterion {other}")
    elif _is_ours(arch):
        if _is_built_in(criterion) or issubclass(criterion, Criterion):
            raise CbsumError(f"--task cbsum needs --criterion cbsum_xe or cbsum_rl, not {name}")
    elif issubclass(criterion, Criterion) and not is_fairseq_model(arch):
        raise CbsumError(f"--criterion {name} is for {_FAMILIES}, but --arch is {arch}")


def check_device(flags: Namespace) -> None:
    """Apart from ``check_training``, since a job may be planned on another machine than runs it."""
    if torch.cuda.is_available() and not flags.cpu:
        return
    for name in _NEED_A_GPU:
        if getattr(flags, name):
            raise CbsumError(f"{flag_name(name)} needs a GPU; on a CPU, --cbsum-bf16 saves time")
    if flags.distributed_world_size > 1 and flags.ddp_backend in ("pytorch_ddp", "c10d"):
        raise CbsumError("on a CPU, fairseq trains several processes with --ddp-backend legacy_ddp")


def best_metric(flags: Namespace) -> tuple[str, bool]:
    """The metric that chooses ``checkpoint_best.pt``, and whether it is maximized.

    Reinforcement learning trades cross-entropy for reward, so by the loss it would never improve.
    """
    if not flags.best_checkpoint_metric and parse_share("--rl-lambda", flags.rl_lambda or 0):
        return "greedy_reward", True
    return flags.best_checkpoint_metric or "loss", flags.maximize_best_checkpoint_metric


def _check_for_our_model(flags: Namespace) -> None:
    for name, ours in _REPLACED.items():
        if getattr(flags, name):
            raise CbsumError(f"{flag_name(name)} does not work with --task cbsum; see {ours}")
    if not flags.optimizer:
        raise CbsumError("choose an --optimizer, such as adam or cbsum_adagrad")
    if flags.memory_efficient_fp16 and flags.optimizer == "cbsum_adagrad":
        raise CbsumError(
            "--memory-efficient-fp16 keeps no 32-bit weights, which cbsum_adagrad's small steps "
            "need; use --fp16, or --optimizer adam"
        )
    if getattr(flags, "selector_only", False) and getattr(flags, "rl_lambda", None) is not None:
        raise CbsumError("--selector-only needs --criterion cbsum_xe")


def _check_validation(flags: Namespace) -> None:
    metric, maximize = best_metric(flags)
    # Which of these flags exist depends on the task and the criterion.
    has_rouge, search = getattr(flags, "eval_rouge", False), getattr(flags, "eval_rouge_args", "{}")
    validation_search(search)
    if search != "{}" and not has_rouge:
        raise CbsumError("--eval-rouge-args needs --eval-rouge")
    # A user's own task or criterion may log anything.
    task, criterion = TASK_REGISTRY[flags.task], CRITERION_REGISTRY[flags.criterion]
    if _is_built_in(task) and _is_built_in(criterion):
        if metric in MEASURES and not has_rouge:
            raise CbsumError(f"--best-checkpoint-metric {metric} needs --eval-rouge")
        if metric.endswith("_reward") and getattr(flags, "rl_lambda", None) is None:
            raise CbsumError(f"--best-checkpoint-metric {metric} needs --rl-lambda")
    kind = metric.rpartition("_")[2]
    if kind in _HIGHER_IS_BETTER and not maximize:
        raise CbsumError(
            f"--best-checkpoint-metric {metric} needs --maximize-best-checkpoint-metric, "
            "or the worst checkpoint would be kept"
        )
    if kind in _LOWER_IS_BETTER and maximize:
        raise CbsumError(
            f"--maximize-best-checkpoint-metric would keep the checkpoint with the worst {metric}; "
            "leave it out, or name another --best-checkpoint-metric"
        )


def _check_splits(flags: Namespace) -> None:
    """Only the first validation split chooses checkpoints. The others are merely logged."""
    if flags.train_subset.startswith("test"):
        raise CbsumError(
            f"--train-subset {flags.train_subset} would train on the test split, and so make its "
            "scores too high; to train on those pairs, preprocess them as --train"
        )
    if flags.valid_subset.startswith("test") and not flags.disable_validation:
        raise CbsumError(
            f"--valid-subset {flags.valid_subset} would choose the checkpoint by the test split, "
            "and so make its scores too high; to only log them, give --valid-subset valid,test"
        )
    if flags.num_shards > 1:
        raise CbsumError("--num-shards is for fairseq-generate; see --distributed-world-size")


def _is_ours(arch: str) -> bool:
    return issubclass(ARCH_MODEL_REGISTRY.get(arch, object), CbsumModel)


def _is_task(task: str, base: str) -> bool:
    return issubclass(TASK_REGISTRY[task], TASK_REGISTRY[base])


def _is_built_in(component: type) -> bool:
    return component.__module__.partition(".")[0] in ("fairseq", "fairseq_cbsum")
