"""The softmax of a wide linear layer for some rows, and its gradients: by torch, or in C."""

from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import torch
from torch import Tensor

from fairseq_cbsum.kernels import native
from fairseq_cbsum.kernels.logits import BlockSums
from fairseq_cbsum.kernels.screen import Screen
from fairseq_cbsum.precision import precise

_LIFT = 2.0**15
# A tile's gradient is always taken if the norm of its rows' probabilities reaches this.
_SMALL = 1 / 8


@dataclass
class LayerGradients:
    """Sums over the chunks of rows, in at least 32 bits. Unset while ``is_empty``."""

    weight: Tensor
    bias: Tensor
    is_empty: bool = True


class Softmax(Protocol):
    log_sum: Tensor  # [R]; log-probabilities are the logits less this

    def backward(self, scale: Tensor, sums: LayerGradients) -> Tensor:
        """Once only: add the layer's gradient of ``scale @ log_sum``, and return the features'."""


@dataclass
class OutputLayer:
    """A layer's tensors for one pass over a batch. ``weight`` is [V, H] and ``bias`` [V]."""

    weight: Tensor
    bias: Tensor
    kind: int  # of the C kernels' products
    skips_small_gradients: bool

    def softmax(self, features: Tensor, for_gradient: bool) -> Softmax:
        """``features`` is [R, H], of the weight's type."""
        if native.handles(features):
            return _FusedSoftmax(features, self, for_gradient)
        return _TorchSoftmax(features, self.weight, self.bias)

    @cached_property
    def units(self) -> Tensor:
        return native.in_units(self.weight, self.kind)

    @cached_property
    def screen(self) -> Screen:
        return Screen(self.weight, self.bias)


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


class _FusedSoftmax:
    """It works on *tiles*, each a block of words for a panel of rows.

    To skip small gradients, a screen first estimates how much probability each tile has. A tile
    with little is kept only by chance, and then counts that much more. So the gradient stays
    unbiased. If small tiles were always skipped, nothing would hold rare words' probability down.
    """

    def __init__(self, features: Tensor, layer: OutputLayer, for_gradient: bool) -> None:
        self._features, self._layer, panel = features, layer, native.panel()
        (words, width), panels = layer.weight.shape, -(-len(features) // panel)
        self._tiles = self._table = None
        if for_gradient and layer.skips_small_gradients:
            self._sums, weight, kind = (
                layer.screen.block_sums(features, panels * panel),
                layer.weight,
                native.FLOATS,
            )
            probs = (self._sums.largest - self._sums.log_sum()).exp_().mul_(self._sums.sum)
            probs[:, len(features) :] = 0
            self._chance = probs.view(-1, panels, panel).norm(dim=2).div_(_SMALL).clamp_(1e-9, 1)
        else:
            self._sums, weight, kind = (
                BlockSums.empty(words, panels * panel),
                layer.units,
                layer.kind,
            )
            self._chance = features.new_ones(len(self._sums.sum), panels)
        if for_gradient:
            is_kept = _draw(self._chance) if layer.skips_small_gradients else self._chance > 0
            self._tiles = is_kept.flatten().cumsum(dim=0).mul_(is_kept.flatten()).sub_(1)
            self._table = features.new_empty(int(is_kept.sum()), native.BLOCK, panel)
        self._layout = (words, width, panels, self._tiles, self._table)
        inputs = (layer.bias, native.pack(features.t(), kind), panels * panel)
        native.call("logits", weight, kind, *self._layout, *inputs, *self._sums)
        self._log_sum = self._sums.log_sum()
        self.log_sum = self._log_sum[: len(features)]

    def backward(self, scale: Tensor, sums: LayerGradients) -> Tensor:
        (count, width), (blocks, panels), kind = (
            self._features.shape,
            self._chance.shape,
            self._layer.kind,
        )
        panel, parts = native.panel(), min(torch.get_num_threads(), blocks)
        scales = (self._sums.largest - self._log_sum).exp_().mul_(native.padded(scale, panel))
        scales.view(blocks, panels, panel).div_(self._chance[:, :, None])
        packed = native.pack(native.padded(self._features.t(), panel).t(), kind)
        d_features: Tensor = scales.new_zeros(parts, panels, width, panel)
        outputs = (not sums.is_empty, sums.weight, sums.bias, d_features)
        native.call(
            "logits_backward",
            self._layer.weight,
            kind,
            *self._layout,
            scales,
            packed,
            parts,
            *outputs,
        )
        sums.is_empty = False
        return d_features.sum(dim=0).transpose(1, 2).reshape(-1, width)[:count]


def _draw(chance: Tensor) -> Tensor:
    """Systematic sampling down each column, so that the number of tiles drawn hardly varies."""
    ends = chance.double().cumsum(dim=0) + torch.rand(chance.size(1), dtype=torch.float64)
    return (ends.floor() > (ends - chance).floor()) | (chance == 1)
