"""The one embedding that the encoder and both decoders share."""

import torch
from torch import Tensor, nn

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
