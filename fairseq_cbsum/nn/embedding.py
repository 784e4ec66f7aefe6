"""The one embedding that the encoder and both decoders share, and their base class."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

import torch
from torch import Tensor, nn

from fairseq_cbsum.config import ModelConfig
from fairseq_cbsum.symbols import UNK


def in_vocabulary(words: Tensor, vocab_size: int) -> Tensor:
    """``words`` with ``<unk>`` in place of those outside the vocabulary."""
    return torch.where(words < vocab_size, words, UNK)


class Embedding(nn.Embedding):
    """Takes any dictionary id. A word outside the vocabulary gets ``<unk>``'s vector."""

    def __init__(self, vocab_size: int, dim: int, dropout: float) -> None:
        super().__init__(vocab_size, dim)
        self.dropout = nn.Dropout(dropout)

    def forward(self, words: Tensor) -> Tensor:
        embedded: Tensor = self.dropout(super().forward(in_vocabulary(words, self.num_embeddings)))
        return embedded

    @contextmanager
    def detached(self) -> Iterator[None]:
        """What is embedded within the block sends no gradient back."""
        was_trained = self.weight.requires_grad
        self.requires_grad_(False)
        try:
            yield
        finally:
            self.requires_grad_(was_trained)


class Part(nn.Module):
    """The encoder, a decoder or the selector. ``build`` makes its layers.

    Attributes:
        config: The model's settings.
        embedding: The shared embedding, whose weights belong to the model and not to this part.
    """

    embedding: Embedding

    def __init__(self, config: ModelConfig, embedding: nn.Module) -> None:
        super().__init__()
        self.config = config
        self.share(embedding)
        self.build(config)

    def share(self, embedding: nn.Module) -> None:
        """Use ``embedding`` without making it a child of this module."""
        vars(self)["embedding"] = embedding

    def build(self, config: ModelConfig) -> None:
        raise NotImplementedError

    def precision(self) -> AbstractContextManager[object]:
        """The context to compute in: with 16-bit products if asked for, or if the weights are."""
        weight = self.embedding.weight
        if weight.dtype.itemsize == 2:
            return torch.autocast(weight.device.type, weight.dtype)
        if self.config.cbsum_bf16:
            return torch.autocast(weight.device.type, torch.bfloat16)
        return nullcontext()
