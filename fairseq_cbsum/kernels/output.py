"""The output layer and its softmax, a few rows at a time: never [N, V] at once."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from fairseq_cbsum.kernels import native
from fairseq_cbsum.kernels.softmax import LayerGradients, OutputLayer
from fairseq_cbsum.precision import precise, product_dtype, without_autocast

# About the most logits that exist at one time.
_CHUNK, _GPU_CHUNK = 16_000_000, 32_000_000
# Of these, most are skipped and never stored.
_SPARSE_CHUNK = 80_000_000
# Gradients that differ by less than this share of the largest differ only by rounding.
_ROUNDING = 2e-6

# From the log-probabilities of some rows, and those rows, to a number or a tensor for each.
OfRows = Callable[[Tensor, slice], Tensor]


def word_log_probs(
    layer: nn.Linear,
    features: Tensor,
    words: Tensor,
    loss: OfRows | None = None,
    *,
    skips_small_gradients: bool = False,
) -> Tensor:
    """``log_softmax(layer(features))`` at ``words``; ``features`` is [N, H] and ``words`` [N].

    The backward pass computes the softmax again, unless ``loss`` has foretold its gradient: that
    is then taken while each chunk's softmax is at hand. A wrong ``loss`` only costs time.
    """

    def slope(log_probs: Tensor, rows: slice) -> Tensor:
        assert loss is not None
        with torch.enable_grad():
            log_probs = log_probs.detach().requires_grad_()
            return torch.autograd.grad(loss(log_probs, rows), log_probs)[0]

    # The C kernels take floats, and round them where they multiply in bfloat16.
    is_fused = native.handles(layer.weight)
    dtype = layer.weight.dtype if is_fused else product_dtype(layer.weight)
    operands = features.to(dtype).contiguous(), layer.weight.to(dtype), layer.bias.to(dtype)
    skips = skips_small_gradients and is_fused and native.multiplies(native.BYTES)
    options = native.kind_for(layer.weight), skips
    # To check the forecast a GPU would have to be waited for, and fp16 needs the loss's scale.
    can_foretell = features.is_cpu and dtype != torch.float16
    foretells = loss is not None and can_foretell and torch.is_grad_enabled()
    with without_autocast(features):
        log_probs: Tensor = _LogProbs.apply(*operands, words, slope if foretells else None, options)
    return log_probs


def logit_margin(layer: nn.Linear, features: Tensor, words: Tensor) -> Tensor:
    """[N], how far the logits of ``words`` are above their rows' means."""
    weight, bias = precise(layer.weight), precise(layer.bias)
    rows = weight.index_select(0, words) - weight.mean(dim=0)
    return (precise(features) * rows).sum(dim=1) + bias.index_select(0, words) - bias.mean()


class _Gradients(NamedTuple):
    log_probs: Tensor
    inputs: list[Tensor]  # of the features, the weight and the bias


class _LogProbs(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        features: Tensor,
        weight: Tensor,
        bias: Tensor,
        words: Tensor,
        slope: OfRows | None,
        options: tuple[int, bool],
    ) -> Tensor:
        ctx.save_for_backward(features, weight, bias, words)
        ctx.options = options
        log_probs, ctx.foretold = _sweep(
            features, OutputLayer(weight, bias, *options), words, slope
        )
        return log_probs

    @staticmethod
    def backward(ctx: Any, d_log_probs: Tensor) -> tuple[Tensor | None, ...]:
        # The gradients are handed over, not copied: the layer's is as large as the layer.
        found, ctx.foretold = ctx.foretold, None
        factor = _ratio(d_log_probs, found.log_probs) if found else None
        if factor is None:
            del found
            features, weight, bias, words = ctx.saved_tensors
            layer = OutputLayer(weight, bias, *ctx.options)
            _, found = _sweep(features, layer, words, lambda _, rows: d_log_probs[rows])
        elif factor != 1:
            torch._foreach_mul_(found.inputs, factor)
        return *found.inputs, None, None, None


def _sweep(
    features: Tensor, layer: OutputLayer, words: Tensor, slope: OfRows | None
) -> tuple[Tensor, Any]:
    """The log-probabilities, and the ``_Gradients`` if ``slope`` gives theirs."""
    weight, bias = layer.weight, layer.bias
    chosen_rows = precise(weight[words])
    log_probs = (chosen_rows * features).sum(dim=1) + bias[words]
    if slope:
        d_log_probs, d_features = torch.empty_like(log_probs), torch.empty_like(chosen_rows)
        d_weight, d_bias = (torch.empty_like(x, dtype=log_probs.dtype) for x in (weight, bias))
        sums = LayerGradients(d_weight, d_bias)
    most = _SPARSE_CHUNK if layer.skips_small_gradients else _CHUNK if words.is_cpu else _GPU_CHUNK
    for rows in _chunks(len(words), len(weight), most):
        chunk = layer.softmax(features[rows], for_gradient=bool(slope))
        log_probs[rows] -= chunk.log_sum
        if slope:
            d_log_probs[rows] = slope(log_probs[rows], rows)
            d_features[rows] = chunk.backward(-d_log_probs[rows], sums)
        del chunk
    if not slope:
        return log_probs, None
    d_features += d_log_probs[:, None] * chosen_rows
    sums.weight.index_add_(0, words, d_log_probs[:, None] * features)
    sums.bias.index_add_(0, words, d_log_probs)
    return log_probs, _Gradients(d_log_probs, [d_features, sums.weight, sums.bias])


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
