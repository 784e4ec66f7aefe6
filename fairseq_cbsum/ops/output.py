"""The output layer and its softmax, a few rows at a time: never [N, V] at once."""

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from fairseq_cbsum.nn.precision import LOG_ZERO, precise, product_dtype, without_autocast
from fairseq_cbsum.ops.softmax import LayerGradients, Logits, softmax

# About the most logits that exist at one time.
_CHUNK = 16_000_000


class Mixture(NamedTuple):
    """P(word) = share * softmax(word) + rest."""

    log_share: Tensor  # [N]
    log_rest: Tensor  # [N]


class Likelihood(NamedTuple):
    weighted_sum: Tensor  # a scalar, with a gradient
    log_probs: Tensor  # [N], without


def vocabulary_logits(features: Tensor, layer: nn.Linear) -> Logits:
    """``layer(features)`` for decoding."""
    return softmax(*_operands(features, layer), for_gradient=False).logits()


def likelihood(
    features: Tensor,
    layer: nn.Linear,
    words: Tensor,
    weights: Tensor,
    mixture: Mixture | None = None,
) -> Likelihood:
    """log P(``words``) under ``softmax(layer(features))``, and ``(weights * log P).sum()``.

    ``features`` is [N, H]; ``words`` and ``weights`` are [N]. With the weights known, a chunk's
    gradient is taken while its softmax is at hand, which saves keeping or recomputing it.
    """
    if mixture is None:
        mixture = Mixture(torch.zeros_like(weights), torch.full_like(weights, LOG_ZERO))
    inputs = (*_operands(features, layer), *mixture)
    with without_autocast(features):
        return Likelihood(*_Likelihood.apply(*inputs, words, weights, torch.is_grad_enabled()))


class _Likelihood(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        features: Tensor,
        weight: Tensor,
        bias: Tensor,
        log_share: Tensor,
        log_rest: Tensor,
        words: Tensor,
        weights: Tensor,
        differentiate: bool,
    ) -> tuple[Tensor, Tensor]:
        chosen_rows = precise(weight[words])
        chosen = (chosen_rows * features).sum(dim=1) + bias[words]
        log_probs, d_log_share = torch.empty_like(weights), torch.empty_like(weights)
        if differentiate:
            d_features = torch.empty_like(chosen_rows)
            d_weight, d_bias = (torch.empty_like(x, dtype=chosen.dtype) for x in (weight, bias))
            sums = LayerGradients(d_weight, d_bias)
        for rows in _chunks(len(words), len(weight)):
            chunk = softmax(features[rows], weight, bias, for_gradient=differentiate)
            generated = log_share[rows] + chosen[rows] - chunk.log_sum
            log_probs[rows] = torch.logaddexp(generated, log_rest[rows])
            if differentiate:
                d_log_share[rows] = weights[rows] * torch.exp(generated - log_probs[rows])
                d_features[rows] = chunk.backward(-d_log_share[rows], sums)
            del chunk
        if differentiate:
            d_features += d_log_share[:, None] * chosen_rows
            sums.weight.index_add_(0, words, d_log_share[:, None] * features)
            sums.bias.index_add_(0, words, d_log_share)
            d_log_rest = weights * torch.exp(log_rest - log_probs)
            ctx.gradients = [d_features, sums.weight, sums.bias, d_log_share, d_log_rest]
        ctx.mark_non_differentiable(log_probs)
        return (weights * log_probs).sum(), log_probs

    @staticmethod
    def backward(ctx: Any, d_sum: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
        # The gradients are handed over, not copied: the layer's is as large as the layer.
        gradients, ctx.gradients = ctx.gradients, None
        if gradients is None:
            raise RuntimeError("the output layer's backward pass can run only once")
        if not (d_sum.is_cpu and d_sum == 1):
            torch._foreach_mul_(gradients, d_sum)
        return *gradients, None, None, None


def _operands(features: Tensor, layer: nn.Linear) -> tuple[Tensor, Tensor, Tensor]:
    dtype = product_dtype(layer.weight)
    return features.to(dtype), layer.weight.to(dtype), layer.bias.to(dtype)


def _chunks(count: int, width: int) -> list[slice]:
    """Rows in chunks of nearly equal size, which are multiples of any vector's width."""
    chunks = -(-count * width // _CHUNK)
    size = -(-count // (32 * chunks)) * 32
    return [slice(start, start + size) for start in range(0, count, size)]
