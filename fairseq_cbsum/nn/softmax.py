"""The softmax over the vocabulary, and choosing from it."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from fairseq_cbsum.nn.backend import accelerated
from fairseq_cbsum.precision import precise

# A fast op need not normalise. It then adds each row's logsumexp [R], and bounds for ``top``.
Logits = tuple[Tensor, Tensor | None, Tensor | None]


@accelerated
def vocabulary_logits(layer: nn.Module, features: Tensor) -> Logits:
    """log P_vocab, [R, V]."""
    return torch.log_softmax(precise(layer(features)), dim=1), None, None


@accelerated
def word_log_probs(
    layer: nn.Module,
    features: Tensor,
    words: Tensor,
    loss: Callable[[Tensor, slice], Tensor] | None = None,
) -> Tensor:
    """[N], the log-probabilities of ``words`` [N] under ``softmax(layer(features))``.

    ``loss(log_probs, rows)`` is what the caller will make of some rows. It changes no result, but
    spares the fast op from computing the softmax again in the backward pass.
    """
    return torch.log_softmax(precise(layer(features)), dim=1).gather(1, words[:, None])[:, 0]


@accelerated
def logit_margin(layer: nn.Module, features: Tensor, words: Tensor) -> Tensor:
    """[N], how far the logits of ``words`` are above their rows' means."""
    logits: Tensor = precise(layer(features))
    return logits.gather(1, words[:, None])[:, 0] - logits.mean(dim=1)


def smooth(log_probs: Tensor, margin: Tensor, choices: Tensor | int, epsilon: float) -> Tensor:
    """Label smoothing as in fairseq: the share ``epsilon`` goes evenly to all other ``choices``.

    ``margin`` is how far ``log_probs`` are above the mean log-probability of all choices.
    """
    return log_probs - epsilon * margin * choices / (choices - 1)


@accelerated
def draw_column(log_weights: Tensor) -> Tensor:
    """[R, 1], a column of each row in proportion to its weight; any if there is no weight."""
    return torch.multinomial(torch.softmax(log_weights, dim=1).nan_to_num(1.0), 1)
