"""The summarizer as a fairseq model."""

import logging
import os
from collections.abc import Callable, Mapping
from typing import Any

import torch
from fairseq import hub_utils
from fairseq.models import ARCH_MODEL_REGISTRY, BaseFairseqModel, register_model
from torch import Tensor

from fairseq_cbsum.checkpoints.checkpoint import Checkpoint, Metadata, read_checkpoint
from fairseq_cbsum.checkpoints.model import (
    find_classes,
    import_user_dir,
    missing_module,
    with_optional_parts_of,
)
from fairseq_cbsum.config import ModelConfig
from fairseq_cbsum.errors import CbsumError
from fairseq_cbsum.nn import ClosedBookSummarizer, Encoder, PointerDecoder
from fairseq_cbsum.nn.copying import CopySlots
from fairseq_cbsum.nn.model import OPTIONAL_PARTS
from fairseq_cbsum.plugin import compat
from fairseq_cbsum.plugin.architectures import (
    ARCHITECTURES,
    PARTS,
    ModelFlags,
    model_config,
    register_stock_architectures,
)
from fairseq_cbsum.plugin.generator import SummaryHub
from fairseq_cbsum.symbols import PAD

logger = logging.getLogger(__name__)


@register_model("cbsum", dataclass=ModelFlags)
class CbsumModel(BaseFairseqModel):
    """``--arch cbsum`` and its kin. Register a subclass with ``dataclass=ModelFlags``.

    Attributes:
        summarizer: The model itself, in plain torch.
    """

    def __init__(self, summarizer: ClosedBookSummarizer) -> None:
        super().__init__()
        self.summarizer = summarizer

    @classmethod
    def build_model(cls, flags: Any, task: Any) -> "CbsumModel":
        """Called by fairseq with the model's ``flags``, which the ``task`` has completed."""
        if not hasattr(type(task), "max_lengths"):
            raise CbsumError(f"a model of --arch {flags._name} needs --task cbsum")
        architecture = ARCHITECTURES.get(flags._name, {})
        parts = {name: x for name in PARTS if callable(x := architecture.get(name))}
        model = cls(cls.build_summarizer(model_config(flags), **parts))
        model.encoder.dictionary = task.source_dictionary.symbols
        return model

    @classmethod
    def build_summarizer(cls, config: ModelConfig, **parts: Any) -> ClosedBookSummarizer:
        """Make the torch module from ``config`` and the classes of its ``parts``."""
        return ClosedBookSummarizer(config, **parts)

    @classmethod
    def from_pretrained(
        cls,
        model_name_or_path: str | os.PathLike[str],
        checkpoint_file: str = "checkpoint_best.pt",
        data_name_or_path: str | os.PathLike[str] = ".",
        **overrides: Any,
    ) -> SummaryHub:
        """Load fairseq's hub interface, whose ``translate`` summarizes and whose ``score`` scores.

        Args:
            model_name_or_path: The folder with the checkpoint.
            checkpoint_file: Its name there, or several joined by colons for an ensemble.
            data_name_or_path: The folder with the dictionary. As in fairseq, a path that starts
                with a dot is taken from the checkpoint's folder.
            **overrides: fairseq's flags, such as ``user_dir`` or ``batch_size``.
        """
        compat.install()
        if user_dir := overrides.pop("user_dir", None):
            import_user_dir(user_dir)
        folder, data = os.fspath(model_name_or_path), os.fspath(data_name_or_path)
        if os.path.isdir(folder):
            for name in checkpoint_file.split(os.pathsep):
                path = os.path.join(folder, name)
                check_code(read_checkpoint(path), path)
        for path in (folder, os.path.join(folder, data) if data.startswith(".") else data):
            if "://" not in path and not os.path.exists(path):
                raise CbsumError(f"{path}: no such folder")
        loaded = hub_utils.from_pretrained(folder, checkpoint_file, data, **overrides)
        return SummaryHub(loaded["args"], loaded["task"], loaded["models"])

    @property
    def encoder(self) -> Encoder:
        """The summarizer's encoder."""
        return self.summarizer.encoder

    @property
    def decoder(self) -> PointerDecoder:
        """The summarizer's pointer decoder."""
        return self.summarizer.decoder

    def forward(
        self,
        src_tokens: Tensor,
        src_lengths: Tensor | None = None,
        prev_output_tokens: Tensor | None = None,
        objective: Callable[..., Any] | None = None,
    ) -> Any:
        """Encode a batch, and return what ``PointerDecoder.forward`` gives.

        Args:
            src_tokens: [B, S].
            src_lengths: [B].
            prev_output_tokens: [B, T].
            objective: Return ``objective(summarizer, encoded)`` instead. A criterion's work has to
                pass through here for the sake of distributed training.
        """
        encoded = self.encoder(src_tokens, src_lengths)
        if objective is not None:
            return objective(self.summarizer, encoded)
        return self.decoder(prev_output_tokens, encoded)

    def get_normalized_probs(self, net_output: Any, log_probs: bool, sample: Any = None) -> Tensor:
        """[B, T, V + S], P_attn from ``net_output``, or with ``log_probs`` its log."""
        found: Tensor = net_output[0]
        return found if log_probs else found.exp()

    def get_targets(self, sample: Mapping[str, Any], net_output: Any) -> Tensor:
        """[B, T], the places of the ``sample``'s summary words in ``net_output``, or PAD."""
        words, size = sample["truncated_target"], self.summarizer.config.vocab_size
        rows = torch.arange(len(words), device=words.device).repeat_interleave(words.size(1))
        slots = CopySlots.of(net_output[1]["source"], size).reorder(rows)
        columns = slots.columns(words.flatten())[:, None]
        is_known = slots.words_of(columns) < size
        found = torch.where(is_known, slots.words_of(columns), columns).view_as(words)
        return found.masked_fill(words == PAD, PAD)

    def upgrade_state_dict_named(self, state_dict: dict[str, Tensor], name: str) -> None:
        """A run's optional parts need not be those of its checkpoint."""
        fitted = with_optional_parts_of(self.summarizer, state_dict, "summarizer.")
        new = [key for key, x in fitted.items() if x is not state_dict.get(key)]
        for part, title in OPTIONAL_PARTS.items():
            if any(f".{part}." in key for key in new):
                logger.info(f"the checkpoint lacks this {title}, so it starts from new weights")
        state_dict.clear()
        state_dict.update(fitted)

    def prepare_for_inference_(self, cfg: Any) -> None:
        self.summarizer.closed_book = self.summarizer.second_pointer = None
        super().prepare_for_inference_(cfg)


def check_code(state: Checkpoint, path: str) -> None:
    """Refuse a checkpoint that fairseq can build only with a ``--user-dir`` that it lacks."""
    flags, user_dir = state["cfg"]["model"], state["cfg"]["common"].get("user_dir") or "?"
    find_classes(Metadata.of(flags, path).classes, path)
    if flags["_name"] not in ARCH_MODEL_REGISTRY:
        module = os.path.basename(user_dir.rstrip("/"))
        raise missing_module(path, f"its architecture is {flags['_name']}", module)


register_stock_architectures()
