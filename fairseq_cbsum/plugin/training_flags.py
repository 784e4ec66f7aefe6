"""Checks of ``fairseq-train``'s own flags, before any work starts."""

import logging
from typing import Any

import torch
from fairseq.criterions import CRITERION_REGISTRY
from fairseq.models import ARCH_MODEL_REGISTRY

from fairseq_cbsum.errors import CbsumError
from fairseq_cbsum.plugin.architectures import ARCHITECTURES
from fairseq_cbsum.plugin.compat import require_dataclass
from fairseq_cbsum.plugin.criterion import CbsumCrossEntropy, loss_settings
from fairseq_cbsum.plugin.model import CbsumModel
from fairseq_cbsum.plugin.reinforcement import Reinforcement, warn_of_random_start
from fairseq_cbsum.plugin.rouge import check_best_metric
from fairseq_cbsum.plugin.stock.encoders import is_stock

logger = logging.getLogger(__name__)


def check_architecture(flags: Any) -> None:
    if not issubclass(ARCH_MODEL_REGISTRY.get(flags._name, object), CbsumModel):
        cure = (
            "; for it give --task cbsum_stock, with --criterion closed_book in place of cbsum_xe "
            "or closed_book_rl in place of cbsum_rl"
        ) * is_stock(flags._name)
        raise CbsumError(
            f"--task cbsum needs --arch {' or '.join(ARCHITECTURES)}, not {flags._name}{cure}"
        )
    require_dataclass(flags, "model", "ModelFlags")


def warn_of_start(config: Any, has_new_weights: bool) -> None:
    if has_new_weights and issubclass(CRITERION_REGISTRY[config.criterion._name], Reinforcement):
        warn_of_random_start()
    if config.optimizer._name == "adagrad":
        logger.warning(
            "fairseq's --optimizer adagrad starts its sums at 0, so its first step moves every "
            "weight by the whole --lr, and the paper's 0.15 soon ends in NaN; use --optimizer "
            "cbsum_adagrad, which starts them at 0.1 as the paper does"
        )


def check_training(config: Any) -> None:
    """Refuse what would fail late, or be ignored, with this task."""
    name = config.criterion._name
    if issubclass(criterion := CRITERION_REGISTRY[name], CbsumCrossEntropy):
        require_dataclass(config.criterion, "criterion", "CrossEntropyFlags or ReinforcementFlags")
        loss_settings(config.criterion)
    elif criterion.__module__.partition(".")[0] in ("fairseq", "fairseq_cbsum"):
        raise CbsumError(f"--task cbsum needs --criterion cbsum_xe or cbsum_rl, not {name}")
    if not config.optimizer:
        raise CbsumError("choose an --optimizer, such as adam or cbsum_adagrad")
    if config.optimization.sentence_avg:
        raise CbsumError("--sentence-avg does not work with --task cbsum; see --loss-average")
    if config.common.bf16 or config.common.tpu:
        raise CbsumError("fairseq's --bf16 and --tpu are for TPUs; use --cbsum-bf16")
    if config.common.memory_efficient_fp16 and config.optimizer._name == "cbsum_adagrad":
        raise CbsumError(
            "--memory-efficient-fp16 keeps no 32-bit weights, which cbsum_adagrad's small steps "
            "need; use --fp16, or --optimizer adam"
        )
    check_best_metric(config.checkpoint, config.task)
    if config.common.cpu or not torch.cuda.is_available():
        _check_on_cpu(config)


def _check_on_cpu(config: Any) -> None:
    if config.common.fp16 or config.common.amp:
        raise CbsumError("--fp16 and --amp need a GPU; on a CPU use --cbsum-bf16")
    if config.model.cbsum_cuda_graphs or config.task.cbsum_cuda_graphs:
        raise CbsumError("--cbsum-cuda-graphs needs a GPU")
    processes = config.distributed_training
    if processes.distributed_world_size > 1 and processes.ddp_backend in ("pytorch_ddp", "c10d"):
        raise CbsumError("on a CPU, fairseq trains several processes with --ddp-backend legacy_ddp")
