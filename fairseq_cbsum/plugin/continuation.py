"""What our model inherits from the checkpoint or export that it starts from, and if it fits."""

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from fairseq_cbsum.checkpoints.export import is_export
from fairseq_cbsum.checkpoints.model import (
    class_names,
    load_weights,
    read_export_weights,
    with_optional_parts_of,
)
from fairseq_cbsum.config import WIDTHS, ModelConfig, flag_name
from fairseq_cbsum.errors import CbsumError, check_choice
from fairseq_cbsum.nn import ClosedBookSummarizer
from fairseq_cbsum.plugin.architectures import ARCHITECTURES, ModelFlags

logger = logging.getLogger(__name__)

# The switches that stand for trained weights, and the parts whose class a user can replace.
_SWITCHES = ("coverage", "selector", "word_counts", "closed_book_bridge", "share_output_layer")
_CLASSES = ("encoder", "decoder", "selector", "closed_book")


class Start(NamedTuple):
    """The checkpoint or export that a training starts from, and its model."""

    path: str | None
    keeps_optimizer: bool = False
    config: ModelConfig | None = None
    classes: Mapping[str, str] = {}
    architecture: str | None = None

    def pass_on(self, flags: Any) -> None:
        """Complete the model's ``flags``, so that leaving one out discards nothing trained."""
        discarded, saved = discarded_parts(flags), self.config
        if saved is None:
            return
        inherited = [name for name in _SWITCHES if getattr(saved, name) and not flags[name]]
        if saved.selector:
            inherited += [x for x in ("selector_dim", "selector_positions") if flags[x] is None]
        if saved.second_decoder == "pointer" and flags.second_decoder is None:
            inherited.append("second_decoder")
        values = {name: getattr(saved, name) for name in inherited}
        # To name another architecture is to ask for its values.
        asked = ARCHITECTURES.get(flags._name, {}) if flags._name != self.architecture else {}
        for name in (flags.options_left_out or "").split():
            if name in saved.options and name not in asked:
                values[name] = saved.options[name]
        for name, value in values.items():
            if flags[name] != value and name not in discarded:
                logger.info(f"{flag_name(name)} is {value}, as in {self.path}")
                flags[name] = value

    def check(self, config: ModelConfig) -> None:
        """Refuse to go on training the checkpoint as another model than it is."""
        saved, path = self.config, self.path
        if saved is None:
            return
        if saved.frozen_encoder != config.frozen_encoder:
            has, cure = ("a", "give") if saved.frozen_encoder else ("no", "leave out")
            raise CbsumError(f"{path} has {has} fixed encoder; {cure} --fixed-encoder")
        names = ["vocab_size", *WIDTHS, "no_pointer", "layers", "train_embedding"]
        if self.keeps_optimizer:
            names += ["selector", "selector_only", "word_counts"]
        if self.keeps_optimizer and config.has_closed_book:
            names += ["second_decoder", "closed_book_bridge", "share_output_layer"]
        if saved.selector and config.selector:
            names.append("selector_dim")
        if difference := first_difference(saved, config, tuple(names)):
            raise CbsumError(
                f"{path} {difference}; give the flags that it was trained with, or another "
                "--save-dir"
            )
        if self.keeps_optimizer and saved.has_closed_book != config.has_closed_book:
            raise CbsumError(
                f"{path} has {'a' if saved.has_closed_book else 'no'} closed-book decoder, so "
                "its optimizer's state does not fit this --gamma; start from it with "
                "--finetune-from-model and another --save-dir"
            )
        for name, then in saved.options.items():
            if (now := config.options.get(name, then)) != then:
                logger.info(f"{path} has {flag_name(name)} {then}, but this run has {now}")

    def apply(self, summarizer: ClosedBookSummarizer, discarded: set[str]) -> None:
        """Load an export's weights. fairseq loads a checkpoint's, and finds none in a folder."""
        own = class_names(summarizer)
        for part in _CLASSES:
            is_lost = part in self.classes and part not in own and part not in discarded
            if is_lost and getattr(summarizer, part) is not None:
                raise CbsumError(
                    f"{self.path} was trained with the {part} {self.classes[part]}, which this "
                    f"--arch lacks; give its --arch, or --discard {part.replace('_', '-')}"
                )
        if self.path and is_export(self.path):
            weights = with_optional_parts_of(summarizer, read_export_weights(Path(self.path)))
            load_weights(summarizer, weights, Path(self.path))
            logger.info(f"starting from the weights in {self.path}, in place of a checkpoint")


def discarded_parts(flags: Any) -> set[str]:
    """The parts that ``--discard`` names among the model's ``flags``."""
    names = flags.discard.split(",") if flags.discard else []
    options = [name for name in flags if name not in ModelFlags.__dataclass_fields__]
    parts = [name.replace("_", "-") for name in dict.fromkeys([*_SWITCHES, *_CLASSES, *options])]
    for name in names:
        check_choice("--discard", name, parts)
    return {name.replace("-", "_") for name in names}


def first_difference(saved: ModelConfig, config: ModelConfig, names: tuple[str, ...]) -> str | None:
    for name in names:
        if (then := getattr(saved, name)) != (now := getattr(config, name)):
            return f"has {flag_name(name)} {then}, but this run has {now}"
    return None
