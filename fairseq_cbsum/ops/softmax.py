"""The softmax of a wide linear layer for some rows, and its gradients: by torch, or in C."""

from dataclasses import dataclass
from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from fairseq_cbsum.ops import native
from fairseq_cbsum.precision import precise

# The words whose weights and logits the C kernels keep in the cache at one time.
BLOCK = 192
_LIFT = 2.0**15


@dataclass
class LayerGradients:
    """Sums over the chunks of rows, in at least 32 bits. Unset while ``is_empty``."""

    weight: Tensor
    bias: Tensor
    is_empty: bool = True


class Logits(NamedTuple):
    logits: Tensor  # [R, V]
    log_sum: Tensor  # [R]; log-probabilities are the logits less this
    bounds: Tensor  # [R, blocks], each block's largest, laid out as the logits are


class Softmax(Protocol):
    log_sum: Tensor  # [R]; log-probabilities are the logits less this

    def backward(self, scale: Tensor, sums: LayerGradients) -> Tensor:
        """Once only: add the layer's gradient of ``scale @ log_sum``, and return the features'."""


def softmax(features: Tensor, weight: Tensor, bias: Tensor, for_gradient: bool) -> Softmax:
    """``features`` is [R, H], ``weight`` [V, H] and ``bias`` [V], all of one type."""
    if native.handles(features):
        return FusedSoftmax(features, weight, bias, for_gradient)
    return _TorchSoftmax(features, weight, bias)


class _TorchSoftmax:
    def __init__(self, features: Tensor, weight: Tensor, bias: Tensor) -> None:
        self._features, self._weight = features, weight
        logits = torch.addmm(bias, features, weight.t())
        self._log_probs = torch.log_softmax(logits, dim=1, dtype=precise(bias[:0]).dtype)
        best, word = self._log_probs.max(dim=1, keepdim=True)
        self.log_sum = (logits.gather(1, word) - best)[:, 0]

    def backward(self, scale: Tensor, sums: LayerGradients) -> Tensor:
        if sums.is_empty:
            sums.weight.zero_(), sums.bias.zero_()
            sums.is_empty = False
        probs, dtype = self._log_probs.exp_(), self._weight.dtype
        sums.bias.addmv_(probs.t(), scale)
        # The scale goes into the narrow operands, which saves a pass over the wide one.
        scaled = (scale[:, None] * self._features).to(dtype)
        if dtype == sums.weight.dtype:
            sums.weight.addmm_(probs.t(), scaled)
            return scale[:, None] * (probs @ self._weight)
        # Most probabilities are below fp16's range. The products take the factor out again.
        probs, unused = probs.mul_(_LIFT).to(dtype), scaled.new_empty(())
        sums.weight += torch.addmm(unused, probs.t(), scaled, beta=0, alpha=1 / _LIFT)
        return scale[:, None] * torch.addmm(unused, probs, self._weight, beta=0, alpha=1 / _LIFT)


class FusedSoftmax:
    def __init__(self, features: Tensor, weight: Tensor, bias: Tensor, for_gradient: bool) -> None:
        self._features, (words, width) = features, weight.shape
        packed = native.pack(features.t())
        panels, _, panel = packed.shape
        blocks, rows = -(-words // BLOCK), panels * panel
        self._table = features.new_empty(blocks * BLOCK, rows)
        # The backward pass wants each panel's words side by side; the search wants a plain matrix.
        strides = (BLOCK * panel, panel) if for_gradient else (panel, rows)
        table = (self._table, BLOCK * rows, *strides)
        self._vocabulary = (weight, words, width, BLOCK, panels, *table)
        self._words = words
        self._largest, total = features.new_empty(2, blocks, rows)
        native.call("logits", *self._vocabulary, bias, packed, for_gradient, self._largest, total)
        self._log_sum = (self._largest + total.log_()).logsumexp(dim=0)
        self.log_sum = self._log_sum[: len(features)]

    def logits(self) -> Logits:
        """Only if it was not made ``for_gradient``."""
        logits, bounds = (x.t()[: len(self._features)] for x in (self._table, self._largest))
        return Logits(logits[:, : self._words], self.log_sum, bounds)

    def backward(self, scale: Tensor, sums: LayerGradients) -> Tensor:
        (count, width), rows = self._features.shape, len(self._log_sum)
        scale = torch.nn.functional.pad(scale, (0, rows - count))
        scales = (self._largest - self._log_sum).exp_().mul_(scale)
        packed = native.pack(torch.nn.functional.pad(self._features, (0, 0, 0, rows - count)))
        parts, panel = min(torch.get_num_threads(), len(scales)), native.panel()
        d_features: Tensor = scales.new_zeros(parts, rows // panel, width, panel)
        outputs = (not sums.is_empty, sums.weight, sums.bias, d_features)
        native.call("logits_backward", *self._vocabulary, scales, packed, parts, *outputs)
        sums.is_empty = False
        return d_features.sum(dim=0).transpose(1, 2).reshape(rows, width)[:count]
