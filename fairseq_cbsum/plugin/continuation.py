"""Which checkpoint a training starts from, and whether it fits."""

import logging
import os
from pathlib import Path
from typing import Any

from fairseq_cbsum.config import WIDTHS, ModelConfig, flag_name
from fairseq_cbsum.errors import CbsumError

logger = logging.getLogger(__name__)


def starting_checkpoint(options: Any) -> tuple[str | None, bool]:
    """The checkpoint that training starts from, and whether its optimizer's state is kept.

    This follows ``fairseq.checkpoint_utils.load_checkpoint``, which would start from random
    weights if a checkpoint that the user named is missing, or is a folder.
    """
    suffix = options.checkpoint_suffix or ""
    keeps_optimizer = not options.reset_optimizer
    if options.restore_file != "checkpoint_last.pt":
        path = options.restore_file.replace(".pt", f"{suffix}.pt")
        # Pipelines that restart by themselves name their own last checkpoint before it exists.
        if os.path.exists(path) or Path(path).resolve().parent != Path(options.save_dir).resolve():
            return path, keeps_optimizer
        return None, False
    last = os.path.join(options.save_dir, f"checkpoint_last{suffix}.pt")
    if os.path.exists(last):
        return last, keeps_optimizer
    if options.continue_once:
        return options.continue_once, keeps_optimizer
    return options.finetune_from_model, False


def check_continuation(
    saved: ModelConfig, checkpoint: str, config: ModelConfig, keeps_optimizer: bool
) -> None:
    """Refuse to go on training ``checkpoint`` as another model than it is."""
    if saved.frozen_encoder != config.frozen_encoder:
        has, cure = ("a", "give") if saved.frozen_encoder else ("no", "leave out")
        raise CbsumError(f"{checkpoint} has {has} fixed encoder; {cure} --fixed-encoder")
    second = ["second_decoder"] if keeps_optimizer and config.has_closed_book else []
    names = ("vocab_size", *WIDTHS, "no_pointer", "layers", "train_embedding", *second)
    if difference := first_difference(saved, config, names):
        raise CbsumError(
            f"{checkpoint} {difference}; give the flags that it was trained with, or another "
            "--save-dir"
        )
    if keeps_optimizer and saved.has_closed_book != config.has_closed_book:
        raise CbsumError(
            f"{checkpoint} has {'a' if saved.has_closed_book else 'no'} closed-book decoder, so "
            "its optimizer's state does not fit this --gamma; start from it with "
            "--finetune-from-model and another --save-dir"
        )
    if saved.coverage and not config.coverage:
        logger.warning(f"{checkpoint} was trained with --coverage, and this run goes on without")


def first_difference(saved: ModelConfig, config: ModelConfig, names: tuple[str, ...]) -> str | None:
    for name in names:
        if (then := getattr(saved, name)) != (now := getattr(config, name)):
            return f"has {flag_name(name)} {then}, but this run has {now}"
    return None
