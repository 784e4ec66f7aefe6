"""Fused linear cross-entropy: the output layer and its softmax, never [N, V] logits at once."""

import math
from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from fairseq_cbsum.kernels import native
from fairseq_cbsum.kernels.native import precise, product_dtype, without_autocast

# About the most logits that exist at one time.
_CHUNK, _GPU_CHUNK = 12_000_000, 32_000_000
# Of these, most are skipped and never stored.
_SPARSE_CHUNK = 80_000_000
# Gradients that differ by less than this share of the largest differ only by rounding.
_ROUNDING = 2e-6
# It lifts probabilities into fp16's range.
_LIFT = 2.0**15
# A tile's gradient is always taken if the norm of its rows' probabilities reaches this.
_SMALL = 1 / 8

# From the log-probabilities of some rows, and those rows, to a number or a tensor for each.
OfRows = Callable[[Tensor, slice], Tensor]


def word_log_probs(
    layer: nn.Linear,
    features: Tensor,
    words: Tensor,
    loss: OfRows | None = None,
    skip_small_gradients: bool = False,
) -> Tensor:
    """``log_softmax(layer(features))`` at ``words``; ``features`` is [N, H] and ``words`` [N].

    With the caller's ``loss``, the gradient is taken in the forward pass, while each chunk's
    softmax is at hand. The backward pass checks it, so a wrong ``loss`` only costs time.
    """

    def gradient(log_probs: Tensor, rows: slice) -> Tensor:
        assert loss is not None
        with torch.enable_grad():
            log_probs = log_probs.detach().requires_grad_()
            return torch.autograd.grad(loss(log_probs, rows), log_probs)[0]

    # The C kernels take floats, and round them where they multiply in bfloat16.
    in_c = native.handles(layer.weight)
    dtype = layer.weight.dtype if in_c else product_dtype(layer.weight)
    operands = features.to(dtype).contiguous(), layer.weight.to(dtype), layer.bias.to(dtype)
    skips = skip_small_gradients and in_c and native.multiplies(native.BYTES)
    options = native.kind_for(layer.weight), skips
    # For the check a GPU would have to be waited for, and fp16 needs the loss's scale.
    is_early = loss and features.is_cpu and dtype != torch.float16 and torch.is_grad_enabled()
    with without_autocast(features):
        log_probs: Tensor = _LogProbs.apply(
            *operands, words, gradient if is_early else None, options
        )
    return log_probs


def logit_margin(layer: nn.Linear, features: Tensor, words: Tensor) -> Tensor:
    """[N], how far the logits of ``words`` are above their rows' means."""
    weight, bias = precise(layer.weight), precise(layer.bias)
    rows = weight.index_select(0, words) - weight.mean(dim=0)
    return (precise(features) * rows).sum(dim=1) + bias.index_select(0, words) - bias.mean()


class _Gradients(NamedTuple):
    log_probs: Tensor
    features: Tensor
    weight: Tensor
    bias: Tensor


class _LogProbs(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, *arguments: Any) -> Tensor:
        features, weight, bias, words, gradient, ctx.options = arguments
        ctx.save_for_backward(features, weight, bias, words)
        log_probs, ctx.early = _sweep(features, _Layer(weight, bias, *ctx.options), words, gradient)
        return log_probs

    @staticmethod
    def backward(ctx: Any, d_log_probs: Tensor) -> tuple[Tensor | None, ...]:
        # The gradients are handed over, not copied: the layer's is as large as the layer.
        found, ctx.early = ctx.early, None
        factor = _ratio(d_log_probs, found.log_probs) if found else None
        if factor is None:
            del found
            features, weight, bias, words = ctx.saved_tensors
            layer = _Layer(weight, bias, *ctx.options)
            _, found = _sweep(features, layer, words, lambda _, rows: d_log_probs[rows])
        elif factor != 1:
            torch._foreach_mul_(found[1:], factor)
        return *found[1:], None, None, None


class _Layer:
    """A layer's tensors for one pass over a batch. ``kind`` is that of the C kernels' products."""

    def __init__(self, weight: Tensor, bias: Tensor, kind: int, skips: bool) -> None:
        self.weight, self.bias, self.kind, self.skips_small_gradients = weight, bias, kind, skips

    @cached_property
    def shortlist(self) -> "Shortlist":
        return Shortlist(self.weight, self.bias)


def _sweep(
    features: Tensor, layer: _Layer, words: Tensor, gradient: OfRows | None
) -> tuple[Tensor, Any]:
    """The log-probabilities, and all ``_Gradients`` if ``gradient`` gives theirs."""
    chosen_rows = precise(layer.weight[words])
    log_probs = (chosen_rows * features).sum(dim=1) + layer.bias[words]
    if gradient:
        like = log_probs, chosen_rows, layer.weight, layer.bias
        d = _Gradients._make(torch.empty_like(x, dtype=log_probs.dtype) for x in like)
    most = _CHUNK if words.is_cpu else _GPU_CHUNK
    if layer.skips_small_gradients:
        most = _SPARSE_CHUNK
    for rows in _chunks(len(words), len(layer.weight), most):
        softmax: _NativeSoftmax | _TorchSoftmax
        if native.handles(features):
            softmax = _NativeSoftmax(features[rows], layer, for_gradient=bool(gradient))
        else:
            softmax = _TorchSoftmax(features[rows], layer)
        log_probs[rows] -= softmax.log_sum
        if gradient:
            d.log_probs[rows] = gradient(log_probs[rows], rows)
            d.features[rows] = softmax.backward(-d.log_probs[rows], d, is_first=rows.start == 0)
        del softmax
    if not gradient:
        return log_probs, None
    d.features.add_(d.log_probs[:, None] * chosen_rows)
    d.weight.index_add_(0, words, d.log_probs[:, None] * features)
    d.bias.index_add_(0, words, d.log_probs)
    return log_probs, d


def _ratio(actual: Tensor, expected: Tensor) -> float | None:
    """The number that turns ``expected`` into ``actual``, if there is one."""
    largest = expected.abs().argmax()
    ratio = float(actual[largest] / expected[largest]) if expected[largest] else 1.0
    fits = (actual - ratio * expected).abs().max() <= _ROUNDING * actual[largest].abs()
    return ratio if fits else None


def _chunks(count: int, width: int, most: int) -> list[slice]:
    """Rows in chunks of nearly equal size, which are multiples of any vector's width."""
    chunks = -(-count * width // most)
    size = -(-count // (32 * chunks)) * 32
    return [slice(start, start + size) for start in range(0, count, size)]


class _TorchSoftmax:
    """Of some rows. Their log-probabilities are the logits less ``log_sum`` [R]."""

    def __init__(self, features: Tensor, layer: _Layer) -> None:
        self._features, self._weight = features, layer.weight
        logits = torch.addmm(layer.bias, features, layer.weight.t())
        self._log_probs = torch.log_softmax(logits, dim=1, dtype=precise(logits[:0]).dtype)
        best, word = self._log_probs.max(dim=1, keepdim=True)
        self.log_sum = (logits.gather(1, word) - best)[:, 0]

    def backward(self, scale: Tensor, sums: _Gradients, is_first: bool) -> Tensor:
        """Once only: add the layer's gradient of ``scale @ log_sum``, and return the features'."""
        if is_first:
            sums.weight.zero_()
            sums.bias.zero_()
        probs, dtype = self._log_probs.exp_(), self._weight.dtype
        sums.bias.addmv_(probs.t(), scale)
        # The scale goes into the narrow operands, which saves a pass over the wide one.
        scaled = (scale[:, None] * self._features).to(dtype)
        if dtype == sums.weight.dtype:
            sums.weight.addmm_(probs.t(), scaled)
            return scale[:, None] * (probs @ self._weight)
        # Most probabilities are below fp16's range. The products take the factor out again.
        probs, unused = probs.mul_(_LIFT).to(dtype), scaled.new_empty(())
        sums.weight.add_(torch.addmm(unused, probs.t(), scaled, beta=0, alpha=1 / _LIFT))
        return scale[:, None] * torch.addmm(unused, probs, self._weight, beta=0, alpha=1 / _LIFT)


class _NativeSoftmax:
    """The same in C, which works on *tiles*: each a block of words for a panel of rows.

    To skip small gradients, the shortlist first estimates each tile's probability. A tile with
    little is kept only by chance, and then counts that much more. So the gradient stays unbiased.
    If small tiles were always skipped, nothing would hold rare words' probability down.
    """

    def __init__(self, features: Tensor, layer: _Layer, for_gradient: bool) -> None:
        self._features, self._layer, panel = features, layer, native.panel()
        (words, width), panels = layer.weight.shape, -(-len(features) // panel)
        if for_gradient and layer.skips_small_gradients:
            self._sums = layer.shortlist.block_sums(features, panels * panel)
            probs = (self._sums.largest - self._sums.log_sum()).exp_().mul_(self._sums.sum)
            probs[:, len(features) :] = 0
            self._chance = probs.view(-1, panels, panel).norm(dim=2).div_(_SMALL).clamp_(1e-9, 1)
        else:
            self._sums = BlockSums.empty(words, panels * panel)
            self._chance = features.new_ones(len(self._sums.sum), panels)
        tiles = table = None
        if for_gradient:
            is_kept = _draw(self._chance) if layer.skips_small_gradients else self._chance > 0
            tiles = is_kept.flatten().cumsum(dim=0).mul_(is_kept.flatten()).sub_(1)
            table = features.new_empty(int(is_kept.sum()), native.BLOCK, panel)
        self._layout = (words, width, panels, tiles, table)
        inputs = (layer.bias, native.pack(features.t(), layer.kind), panels * panel)
        native.call("logits", layer.weight, layer.kind, *self._layout, *inputs, *self._sums)
        self._log_sum = self._sums.log_sum()
        self.log_sum = self._log_sum[: len(features)]

    def backward(self, scale: Tensor, sums: _Gradients, is_first: bool) -> Tensor:
        (count, width), (blocks, panels) = self._features.shape, self._chance.shape
        panel, kind = native.panel(), self._layer.kind
        # Threads end together if there are more parts, but each part has a sum of its own.
        parts = min(
            blocks, torch.get_num_threads() * (1 if self._layer.skips_small_gradients else 4)
        )
        scales = (self._sums.largest - self._log_sum).exp_().mul_(native.padded(scale, panel))
        scales.view(blocks, panels, panel).div_(self._chance[:, :, None])
        packed = native.pack(native.padded(self._features.t(), panel).t(), kind)
        d_features: Tensor = scales.new_zeros(parts, panels, width, panel)
        inputs = (self._layer.weight, kind, *self._layout, scales, packed, parts)
        native.call("logits_backward", *inputs, not is_first, sums.weight, sums.bias, d_features)
        return d_features.sum(dim=0).transpose(1, 2).reshape(-1, width)[:count]


def _draw(chance: Tensor) -> Tensor:
    """Systematic sampling down each column, so that the number of tiles drawn hardly varies."""
    ends = chance.double().cumsum(dim=0) + torch.rand(chance.size(1), dtype=torch.float64)
    return (ends.floor() > (ends - chance).floor()) | (chance == 1)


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


class Shortlist:
    """An int8 shortlist: an output layer in 8 bits, which finds the logits worth computing exactly.

    It holds a copy of the weights, so it is made anew for each update and each search.
    """

    def __init__(self, weight: Tensor, bias: Tensor) -> None:
        weight, (self._words, width) = weight.detach(), weight.shape
        self._bias = native.padded(bias.detach(), native.BLOCK, -math.inf)
        # Rare words have much in common. That part is multiplied exactly, since its rounding
        # errors would add up over the words instead of cancelling.
        centre = weight[:: self._words // 256 + 1].mean(dim=0)
        self._depth, count = -(-width // native.BYTES), len(self._bias)
        quantized = weight.new_empty(count, self._depth), weight.new_empty(count)
        self.fields = (weight, centre, self._words, width, *quantized, self._bias)
        native.call("quantize", *self.fields[:-1])

    def block_sums(self, features: Tensor, count: int) -> BlockSums:
        """Roughly, for ``features`` [R, H]. The rows from R up to ``count`` are uniform."""
        sums = BlockSums.empty(self._words, count)
        sums.largest[:, len(features) :], sums.sum[:, len(features) :] = 0, 1
        self._call(features, sums, None, None)
        return sums

    def __call__(self, features: Tensor) -> Logits:
        """Exact for the likely words. The others' errors are small and mostly cancel in the sum."""
        rows = len(features)
        sums = BlockSums.empty(self._words, rows)
        table, log_sum = features.new_empty(rows, len(self._bias)), features.new_empty(rows)
        self._call(features, sums, table, log_sum)
        return Logits(table[:, : self._words], log_sum, sums.largest.t())

    def _call(self, features: Tensor, sums: BlockSums, *results: Tensor | None) -> None:
        scratch = features.new_empty(len(features), 3 + self._depth)
        rows = (features.contiguous(), len(features), sums.sum.size(1), scratch)
        native.call("screen", *self.fields, *rows, *sums, *results)
