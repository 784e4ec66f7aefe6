"""The one check of ``fairseq-train``'s flags. It opens no data, so a dry run can call it too."""

from argparse import Namespace
from typing import Any

import torch
from fairseq.criterions import CRITERION_REGISTRY
from fairseq.models import ARCH_MODEL_REGISTRY
from fairseq.tasks import TASK_REGISTRY
from omegaconf import OmegaConf

from fairseq_cbsum.errors import CbsumError
from fairseq_cbsum.plugin.architectures import ARCHITECTURES
from fairseq_cbsum.plugin.compat import require_dataclass
from fairseq_cbsum.plugin.criterion import CbsumCrossEntropy
from fairseq_cbsum.plugin.model import CbsumModel
from fairseq_cbsum.plugin.reinforcement import Reinforcement, reinforcement_settings
from fairseq_cbsum.plugin.scoring import MEASURES
from fairseq_cbsum.plugin.stock.encoders import is_stock

# By the last word of a metric's name. The direction of any other metric is the user's to know.
_HIGHER_IS_BETTER = (*MEASURES, "reward", "bleu", "accuracy")
_LOWER_IS_BETTER = ("loss", "ppl", "repetition", "wer")
# This is the size of a trained weight, so such a first step leaves nothing of the model.
_DIVERGENT_ADAGRAD_RATE = 0.1


def command_flags(config: Any) -> Namespace:
    """fairseq's nested ``config`` in the flat form that its parser gives."""
    if issubclass(CRITERION_REGISTRY[config.criterion._name], CbsumCrossEntropy):
        require_dataclass(config.criterion, "criterion", "CrossEntropyFlags or ReinforcementFlags")
    sections: Any = OmegaConf.to_container(config)
    flags: dict[str, Any] = {}
    for part in ("model", "task", "criterion", "optimizer", "lr_scheduler"):
        section = sections[part] or {}
        given = vars(section) if isinstance(section, Namespace) else section
        flags |= {name: value for name, value in given.items() if not flags.get(name)}
    for part in ("common", "distributed_training", "dataset", "optimization", "checkpoint"):
        flags |= sections[part]
    for part in ("task", "criterion", "optimizer"):
        flags[part] = getattr(config[part], "_name", None)
    return Namespace(**flags | {"arch": config.model._name})


def check_flags(flags: Namespace, keeps_optimizer: bool = False) -> None:
    """Refuse the ``flags`` with which a training would fail late, or end with the wrong model.

    Args:
        flags: All of the command's, for any task and model.
        keeps_optimizer: Whether the optimizer's state comes from a checkpoint.
    """
    criterion = CRITERION_REGISTRY[flags.criterion]
    if issubclass(ARCH_MODEL_REGISTRY.get(flags.arch, object), CbsumModel):
        _check_for_our_model(flags, criterion)
    if issubclass(criterion, Reinforcement):
        criterion.check_flags(flags)
    _check_best_metric(flags, criterion)
    _check_splits(flags)
    if not keeps_optimizer:
        _check_adagrad(flags)


def check_architecture(flags: Any) -> None:
    """Refuse a model's ``flags`` if they do not suit ``--task cbsum``."""
    if not issubclass(ARCH_MODEL_REGISTRY.get(flags._name, object), CbsumModel):
        message = f"--task cbsum needs --arch {' or '.join(ARCHITECTURES)}, not {flags._name}"
        if is_stock(flags._name):
            message += (
                "; for it give --task cbsum_stock, with --criterion closed_book in place of "
                "cbsum_xe or closed_book_rl in place of cbsum_rl"
            )
        raise CbsumError(message)
    require_dataclass(flags, "model", "ModelFlags")


def best_metric(flags: Namespace) -> tuple[str, bool]:
    """The metric that chooses ``checkpoint_best.pt``, and whether it is maximized.

    Reinforcement learning trades cross-entropy for reward, so by the loss it would never improve.
    """
    if flags.best_checkpoint_metric:
        return flags.best_checkpoint_metric, flags.maximize_best_checkpoint_metric
    if reinforcement_settings(flags).share:
        return "greedy_reward", True
    return "loss", flags.maximize_best_checkpoint_metric


def _check_best_metric(flags: Namespace, criterion: type) -> None:
    metric, maximize = best_metric(flags)
    # A user's own task or criterion may log anything.
    if _is_built_in(TASK_REGISTRY[flags.task]) and _is_built_in(criterion):
        if metric in MEASURES and not getattr(flags, "eval_rouge", False):
            raise CbsumError(f"--best-checkpoint-metric {metric} needs --eval-rouge")
        if metric.endswith("_reward") and getattr(flags, "rl_lambda", None) is None:
            raise CbsumError(f"--best-checkpoint-metric {metric} needs --rl-lambda")
    if getattr(flags, "eval_rouge_args", "{}") != "{}" and not flags.eval_rouge:
        raise CbsumError("--eval-rouge-args needs --eval-rouge")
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


def _check_adagrad(flags: Namespace) -> None:
    first_rate = flags.lr[0] / max(getattr(flags, "warmup_updates", 0), 1)
    if flags.optimizer == "adagrad" and first_rate >= _DIVERGENT_ADAGRAD_RATE:
        raise CbsumError(
            "fairseq's --optimizer adagrad starts its sums at 0, so its first step would move "
            f"every weight by the whole --lr of {first_rate:g}; use --optimizer cbsum_adagrad, "
            "which starts them at 0.1 as the paper does, or an --lr below "
            f"{_DIVERGENT_ADAGRAD_RATE}"
        )


def _check_for_our_model(flags: Namespace, criterion: type) -> None:
    if _is_built_in(criterion) and not issubclass(criterion, CbsumCrossEntropy):
        raise CbsumError(
            f"--task cbsum needs --criterion cbsum_xe or cbsum_rl, not {flags.criterion}"
        )
    if not flags.optimizer:
        raise CbsumError("choose an --optimizer, such as adam or cbsum_adagrad")
    if flags.sentence_avg:
        raise CbsumError("--sentence-avg does not work with --task cbsum; see --loss-average")
    if flags.bf16 or flags.tpu:
        raise CbsumError("fairseq's --bf16 and --tpu are for TPUs; use --cbsum-bf16")
    if flags.memory_efficient_fp16 and flags.optimizer == "cbsum_adagrad":
        raise CbsumError(
            "--memory-efficient-fp16 keeps no 32-bit weights, which cbsum_adagrad's small steps "
            "need; use --fp16, or --optimizer adam"
        )
    if getattr(flags, "selector_only", False) and getattr(flags, "rl_lambda", None) is not None:
        raise CbsumError("--selector-only needs --criterion cbsum_xe")


def check_device(flags: Namespace) -> None:
    """Apart from ``check_flags``, since a job may be planned on another machine than runs it."""
    if torch.cuda.is_available() and not flags.cpu:
        return
    if flags.fp16 or flags.amp:
        raise CbsumError("--fp16 and --amp need a GPU; on a CPU use --cbsum-bf16")
    if flags.cbsum_cuda_graphs:
        raise CbsumError("--cbsum-cuda-graphs needs a GPU")
    if flags.distributed_world_size > 1 and flags.ddp_backend in ("pytorch_ddp", "c10d"):
        raise CbsumError("on a CPU, fairseq trains several processes with --ddp-backend legacy_ddp")


def _is_built_in(component: type) -> bool:
    return component.__module__.partition(".")[0] in ("fairseq", "fairseq_cbsum")
