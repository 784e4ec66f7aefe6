"""Checks of ``fairseq-train``'s own flags, before any work starts."""

from typing import Any

import torch

from fairseq_cbsum.errors import CbsumError

CRITERIA = ("cbsum_xe",)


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
    if (config.common.fp16 or config.common.amp) and (
        config.common.cpu or not torch.cuda.is_available()
    ):
        raise CbsumError("--fp16 and --amp need a GPU; on a CPU use --cbsum-bf16")
