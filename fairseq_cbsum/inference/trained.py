"""A trained model with all that it needs, from a checkpoint, a training run or an export."""

import dataclasses
import os
from pathlib import Path
from typing import NamedTuple

import safetensors.torch
import torch

from fairseq_cbsum.data import exported
from fairseq_cbsum.data.exported import Description
from fairseq_cbsum.errors import CbsumError
from fairseq_cbsum.nn.config import ModelConfig
from fairseq_cbsum.nn.model import ClosedBookSummarizer
from fairseq_cbsum.weights import CLOSED_BOOK, load_weights, read_weights


class Trained(NamedTuple):
    """``model`` is on the CPU, in 32 bits, and by default without the closed-book decoder."""

    model: ClosedBookSummarizer
    description: Description
    source: Path

    @classmethod
    def load(cls, path: str | os.PathLike[str], closed_book: bool = False) -> "Trained":
        source = Path(path).expanduser()
        if source.name in exported.FILES:
            source = source.parent
        if exported.is_export(source):
            description, file = Description.read(source), source / exported.WEIGHTS
            weights = read_weights(file)
        elif source.exists():
            from fairseq_cbsum.inference.checkpoint import find_checkpoint, unpack_checkpoint

            source = file = find_checkpoint(source)
            description, weights = unpack_checkpoint(file)
        else:
            raise CbsumError(f"{path}: no such checkpoint or folder")
        shape = dataclasses.asdict(description.shape)
        same = {field.name for field in dataclasses.fields(ModelConfig)} & shape.keys()
        config = ModelConfig(
            **{name: shape[name] for name in same},
            closed_book=closed_book and any(name.startswith(CLOSED_BOOK) for name in weights),
            pointer=not shape["no_pointer"],
        )
        # The first weights are drawn at random, which the caller's seed should not notice.
        with torch.random.fork_rng(devices=[]):
            model = ClosedBookSummarizer(config)
        load_weights(model, weights, file)
        return cls(model.eval().requires_grad_(False), description, source)

    def export(self, folder: Path) -> None:
        """Fill the empty ``folder``."""
        self.description.write(folder)
        # `save_file` would make a file that only its owner can read, and hide a full disk's error.
        (folder / exported.WEIGHTS).write_bytes(safetensors.torch.save(self.model.state_dict()))
