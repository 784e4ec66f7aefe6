"""The output layer and its softmax, a few rows at a time: never [N, V] at once."""

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from fairseq_cbsum.nn.kernels import native
from fairseq_cbsum.nn.precision import LOG_ZERO, precise, product_dtype, without_autocast

# The most logits that exist at one time.
_CHUNK = 16_000_000


class Logits(NamedTuple):
    logits: Tensor  # [R, V]
    log_sum: Tensor  # [R]; log-probabilities are the logits less this


class Mixture(NamedTuple):
    """P(word) = share * softmax(word) + rest."""

    log_share: Tensor  # [N]
    log_rest: Tensor  # [N]


class Likelihood(NamedTuple):
    weighted_sum: Tensor  # a scalar, with a gradient
    log_probs: Tensor  # [N], without


def vocabulary_logits(features: Tensor, layer: nn.Linear) -> Logits:
    """``layer(features)`` for decoding."""
    logits = precise(layer(features))
    if not native.handles(logits):
        return Logits(logits, logits.logsumexp(dim=1))
    log_sum = logits.new_empty(len(logits))
    native.call("log_sum_exp", logits, *logits.shape, False, log_sum)
    return Logits(logits, log_sum)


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
    dtype = product_dtype(layer.weight)
    inputs = (features.to(dtype), layer.weight.to(dtype), layer.bias.to(dtype), *mixture)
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
        count, chunks = len(words), -(-len(words) * len(weight) // _CHUNK)
        size = -(-count // chunks)
        log_probs, d_log_share = torch.empty_like(weights), torch.empty_like(weights)
        if differentiate:
            d_features = torch.empty_like(features, dtype=weights.dtype)
            d_weight, d_bias = (torch.zeros_like(x, dtype=weights.dtype) for x in (weight, bias))
        buffer = features.new_empty(size, len(weight))
        for start in range(0, count, size):
            rows, n = slice(start, start + size), min(size, count - start)
            logits = precise(torch.addmm(bias, features[rows], weight.t(), out=buffer[:n]))
            column = words[rows, None]
            chosen = logits.gather(1, column)[:, 0]
            generated = log_share[rows] + chosen - _softmax_(logits)
            log_probs[rows] = torch.logaddexp(generated, log_rest[rows])
            if not differentiate:
                continue
            d_log_share[rows] = weights[rows] * torch.exp(generated - log_probs[rows])
            # The logits' gradient is `scale * error`. The scale goes into the narrow operands,
            # which saves a pass over the wide one and keeps 16-bit values from underflowing.
            scale = -d_log_share[rows, None]
            error = logits.scatter_add_(1, column, -torch.ones_like(scale))
            d_bias.addmv_(error.t(), scale[:, 0])
            error = error.to(weight.dtype)
            d_features[rows] = scale * (error @ weight)
            scaled = (scale * features[rows]).to(weight.dtype)
            if weight.dtype == d_weight.dtype:
                d_weight.addmm_(error.t(), scaled)
            else:
                d_weight += error.t() @ scaled
        if differentiate:
            d_log_rest = weights * torch.exp(log_rest - log_probs)
            ctx.save_for_backward(d_features, d_weight, d_bias, d_log_share, d_log_rest)
        ctx.mark_non_differentiable(log_probs)
        return (weights * log_probs).sum(), log_probs

    @staticmethod
    def backward(ctx: Any, d_sum: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
        return *(gradient * d_sum for gradient in ctx.saved_tensors), None, None, None


def _softmax_(logits: Tensor) -> Tensor:
    """Turn ``logits`` [R, V] into probabilities in place, and return their ``logsumexp`` [R]."""
    if native.handles(logits):
        log_sum = logits.new_empty(len(logits))
        native.call("log_sum_exp", logits, *logits.shape, True, log_sum)
        return log_sum
    largest = logits.amax(dim=1, keepdim=True)
    total = logits.sub_(largest).exp_().sum(dim=1, keepdim=True)
    logits.div_(total)
    return (largest + total.log())[:, 0]
