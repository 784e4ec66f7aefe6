"""Checks of ``fairseq-train``'s own flags, before any work starts."""

from typing import Any

import torch

from fairseq_cbsum.errors import CbsumError
from fairseq_cbsum.plugin.rouge import MEASURES

CRITERIA = ("cbsum_xe", "cbsum_rl")


def check_training(config: Any) -> None:
    """Refuse what would fail late, or be ignored, with this task."""
    if config.criterion._name not in CRITERIA:
        raise CbsumError(
            f"--task cbsum needs --criterion {' or '.join(CRITERIA)}, not {config.criterion._name}"
        )
    if not config.optimizer:
        raise CbsumError("choose an --optimizer, such as adam or cbsum_adagrad")
    if config.optimization.sentence_avg:
        raise CbsumError("--sentence-avg does not work with --task cbsum; see --loss-average")
    if config.common.bf16 or config.common.tpu:
        raise CbsumError("fairseq's --bf16 and --tpu are for TPUs; use --cbsum-bf16")
    metric = config.checkpoint.best_checkpoint_metric
    if metric in MEASURES and not config.task.eval_rouge:
        raise CbsumError(f"--best-checkpoint-metric {metric} needs --eval-rouge")
    if config.task.eval_rouge_args != "{}" and not config.task.eval_rouge:
        raise CbsumError("--eval-rouge-args needs --eval-rouge")
    higher_is_better = metric in MEASURES or metric.endswith("_reward")
    if higher_is_better and not config.checkpoint.maximize_best_checkpoint_metric:
        raise CbsumError(
            f"--best-checkpoint-metric {metric} needs --maximize-best-checkpoint-metric, "
            "or the worst checkpoint would be kept"
        )
    if config.common.cpu or not torch.cuda.is_available():
        _check_on_cpu(config)


def _check_on_cpu(config: Any) -> None:
    if config.common.fp16 or config.common.amp:
        raise CbsumError("--fp16 and --amp need a GPU; on a CPU use --cbsum-bf16")
    if getattr(config.model, "cbsum_cuda_graphs", False):
        raise CbsumError("--cbsum-cuda-graphs needs a GPU")
    processes = config.distributed_training
    if processes.distributed_world_size > 1 and processes.ddp_backend in ("pytorch_ddp", "c10d"):
        raise CbsumError("on a CPU, fairseq trains several processes with --ddp-backend legacy_ddp")
