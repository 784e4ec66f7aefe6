"""An output layer in 8 bits, which finds the few logits that are worth computing exactly."""

import math

from torch import Tensor

from fairseq_cbsum.kernels import native
from fairseq_cbsum.kernels.logits import BlockSums, Logits


class Screen:
    """It holds a copy of the weights, so it is made anew for each update and each search."""

    def __init__(self, weight: Tensor, bias: Tensor) -> None:
        weight, (self._words, width) = weight.detach(), weight.shape
        self._bias = native.padded(bias.detach(), native.BLOCK, -math.inf)
        # Rare words have much in common. That part is multiplied exactly, since its rounding
        # errors would add up over the words instead of cancelling.
        centre = weight[:: self._words // 256 + 1].mean(dim=0)
        self._depth, count = -(-width // native.BYTES), len(self._bias)
        quantized = weight.new_empty(count, self._depth), weight.new_empty(count)
        self._layer = (weight, centre, self._words, width, *quantized)
        native.call("quantize", *self._layer)

    def block_sums(self, features: Tensor, count: int) -> BlockSums:
        """Roughly, for ``features`` [R, H]. The rows from R up to ``count`` are uniform."""
        sums = BlockSums.empty(self._words, count)
        sums.largest[:, len(features) :], sums.sum[:, len(features) :] = 0, 1
        self._call(features, sums)
        return sums

    def logits(self, features: Tensor) -> Logits:
        """Exact for the likely words. The others' errors are small and mostly cancel in the sum."""
        rows = len(features)
        sums = BlockSums.empty(self._words, rows)
        table, log_sum = features.new_empty(rows, len(self._bias)), features.new_empty(rows)
        self._call(features, sums, table, log_sum)
        return Logits(table[:, : self._words], log_sum, sums.largest.t())

    def _call(
        self,
        features: Tensor,
        sums: BlockSums,
        table: Tensor | None = None,
        log_sum: Tensor | None = None,
    ) -> None:
        rows = (
            features.contiguous(),
            len(features),
            sums.sum.size(1),
            features.new_empty(len(features), 3 + self._depth),
        )
        native.call("screen", *self._layer, self._bias, *rows, *sums, table, log_sum)
