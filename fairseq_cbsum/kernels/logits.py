"""The logits of a wide linear layer, with sums by blocks of words that make its softmax cheap."""

from typing import NamedTuple

import torch
from torch import Tensor

from fairseq_cbsum.kernels import native


class BlockSums(NamedTuple):
    """Both are [blocks, rows], where the rows are filled up for the kernels."""

    largest: Tensor  # of each block's logits
    sum: Tensor  # of exp(logit - largest)

    @classmethod
    def empty(cls, words: int, rows: int) -> "BlockSums":
        return cls(*torch.empty(2, -(-words // native.BLOCK), rows, dtype=torch.float32))

    def log_sum(self) -> Tensor:
        """[rows]; log-probabilities are the logits less this."""
        largest = self.largest.amax(dim=0)
        return (self.largest - largest).exp_().mul_(self.sum).sum(dim=0).log_().add_(largest)


class Logits(NamedTuple):
    logits: Tensor  # [R, V]
    log_sum: Tensor  # [R]
    bounds: Tensor  # [R, blocks], each block's largest, with a row's entries far apart


def logits(features: Tensor, weight: Tensor, bias: Tensor) -> Logits:
    """``features`` is [R, H], ``weight`` [V, H] and ``bias`` [V]."""
    (words, width), rows = weight.shape, len(features)
    count = rows + -rows % (native.panel() // 2)
    packed, sums = native.pack(features.t()), BlockSums.empty(words, count)
    table = features.new_empty(words, count)
    vocabulary = (weight, native.FLOATS, words, width, len(packed), None, table)
    native.call("logits", *vocabulary, bias, packed, count, *sums)
    return Logits(table.t()[:rows], sums.log_sum()[:rows], sums.largest.t()[:rows])
