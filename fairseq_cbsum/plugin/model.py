"""The summarizer as a fairseq model."""

import logging
import os
from collections.abc import Callable
from typing import Any, TypeVar

from fairseq.models import BaseFairseqModel, register_model, register_model_architecture
from torch import Tensor

from fairseq_cbsum.errors import CbsumError
from fairseq_cbsum.nn.model import ClosedBookSummarizer
from fairseq_cbsum.plugin.checkpoints import read_checkpoint
from fairseq_cbsum.plugin.fixed_encoder import take_fixed_encoder
from fairseq_cbsum.plugin.model_flags import ARCHITECTURES, ModelFlags, model_config

logger = logging.getLogger(__name__)

Result = TypeVar("Result")
_SECOND_DECODERS = {"closed_book": "closed-book", "second_pointer": "second pointer"}


@register_model("cbsum", dataclass=ModelFlags)
class CbsumModel(BaseFairseqModel):
    def __init__(self, summarizer: ClosedBookSummarizer) -> None:
        super().__init__()
        self.summarizer = summarizer

    @classmethod
    def build_model(cls, flags: Any, task: Any) -> "CbsumModel":
        if getattr(task.cfg, "_name", None) != "cbsum":
            raise CbsumError(f"a model of --arch {flags._name} needs --task cbsum")
        summarizer = ClosedBookSummarizer(model_config(flags))
        if getattr(flags, "fixed_encoder", None):
            take_fixed_encoder(summarizer, flags)
        return cls(summarizer)

    @classmethod
    def from_pretrained(
        cls,
        model_name_or_path: str | os.PathLike[str],
        checkpoint_file: str = "checkpoint_best.pt",
        data_name_or_path: str | os.PathLike[str] = ".",
        **overrides: Any,
    ) -> Any:
        """fairseq's hub interface to the checkpoint: ``.translate(articles)`` summarizes.

        ``data_name_or_path`` is the folder with the dictionary. As in fairseq, a path that starts
        with a dot is taken from the checkpoint's folder.
        """
        folder, data = os.fspath(model_name_or_path), os.fspath(data_name_or_path)
        if os.path.isdir(folder):
            for name in checkpoint_file.split(os.pathsep):
                read_checkpoint(os.path.join(folder, name))
        for path in (folder, os.path.join(folder, data) if data.startswith(".") else data):
            if "://" not in path and not os.path.exists(path):
                raise CbsumError(f"{path}: no such folder")
        hub = super().from_pretrained(folder, checkpoint_file, data, **overrides)
        hub.tokenizer = hub.task.build_tokenizer(hub.cfg.tokenizer)
        return hub

    def forward(self, objective: Callable[[ClosedBookSummarizer], Result]) -> Result:
        """Compute a criterion's ``objective``. It passes through here for the sake of DDP."""
        with self.summarizer.precision():
            return objective(self.summarizer)

    def upgrade_state_dict_named(self, state_dict: dict[str, Tensor], name: str) -> None:
        """A run may add, drop or swap the second decoder when it starts from a checkpoint."""
        for attribute, title in _SECOND_DECODERS.items():
            decoder, prefix = getattr(self.summarizer, attribute), f"summarizer.{attribute}."
            saved = [key for key in state_dict if key.startswith(prefix)]
            if decoder is None:
                for key in saved:
                    del state_dict[key]
            elif not saved:
                logger.info(f"the checkpoint has no {title} decoder, so it starts from new weights")
                state_dict.update(decoder.state_dict(prefix=prefix))

    def prepare_for_inference_(self, cfg: Any) -> None:
        self.summarizer.closed_book = self.summarizer.second_pointer = None
        super().prepare_for_inference_(cfg)


for _name in ARCHITECTURES.keys() - {"cbsum"}:
    # The task fills in the sizes. Hydra's defaults would come before an architecture function's.
    register_model_architecture("cbsum", _name)(lambda flags: None)
