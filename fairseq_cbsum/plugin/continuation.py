"""Which checkpoint a training starts from, and whether it fits."""

import logging
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from fairseq_cbsum.config import WIDTHS, ModelConfig, flag_name
from fairseq_cbsum.errors import CbsumError
from fairseq_cbsum.model.exported import is_export
from fairseq_cbsum.model.extensions import class_names
from fairseq_cbsum.model.weights import load_weights, read_export_weights, with_optional_parts_of
from fairseq_cbsum.nn import ClosedBookSummarizer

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


class Start(NamedTuple):
    """The checkpoint or export that a training starts from, and its model as far as it is known."""

    path: str | None
    keeps_optimizer: bool = False
    config: ModelConfig | None = None
    classes: Mapping[str, str] | None = None

    def check(self, config: ModelConfig) -> None:
        if self.path and self.config:
            _check_continuation(self.config, self.path, config, self.keeps_optimizer)

    def apply(self, summarizer: ClosedBookSummarizer) -> None:
        """Load an export's weights. fairseq loads a checkpoint's, and finds none in a folder."""
        own = class_names(summarizer)
        for part in ("encoder", "decoder"):
            if self.classes is not None and self.classes.get(part) != own.get(part):
                logger.warning(
                    f"{self.path} was trained with another class of {part} than this run's"
                )
        if self.path and is_export(self.path):
            weights = with_optional_parts_of(summarizer, read_export_weights(Path(self.path)))
            load_weights(summarizer, weights, Path(self.path))
            logger.info(f"starting from the weights in {self.path}, in place of a checkpoint")


def _check_continuation(
    saved: ModelConfig, checkpoint: str, config: ModelConfig, keeps_optimizer: bool
) -> None:
    """Refuse to go on training ``checkpoint`` as another model than it is."""
    if saved.frozen_encoder != config.frozen_encoder:
        has, cure = ("a", "give") if saved.frozen_encoder else ("no", "leave out")
        raise CbsumError(f"{checkpoint} has {has} fixed encoder; {cure} --fixed-encoder")
    variants = ["second_decoder", "closed_book_bridge", "share_output_layer"]
    second = variants if keeps_optimizer and config.has_closed_book else []
    selector = ["selector", "selector_only"] if keeps_optimizer else []
    selector += ["selector_dim"] if saved.selector and config.selector else []
    counts = ["word_counts"] if keeps_optimizer or saved.word_counts else []
    names = ("vocab_size", *WIDTHS, "no_pointer", "layers", "train_embedding")
    if difference := first_difference(saved, config, (*names, *second, *selector, *counts)):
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
    for name, then in saved.options.items():
        if (now := config.options.get(name, then)) != then:
            logger.warning(f"{checkpoint} has {flag_name(name)} {then}, but this run has {now}")
    if saved.coverage and not config.coverage:
        logger.warning(f"{checkpoint} was trained with --coverage, and this run goes on without")


def first_difference(saved: ModelConfig, config: ModelConfig, names: tuple[str, ...]) -> str | None:
    for name in names:
        if (then := getattr(saved, name)) != (now := getattr(config, name)):
            return f"has {flag_name(name)} {then}, but this run has {now}"
    return None
