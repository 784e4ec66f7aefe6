"""The cross-entropy loss, in which gamma mixes the two decoders; coverage and selector losses."""

from contextlib import nullcontext
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from fairseq_cbsum.config import PAD
from fairseq_cbsum.nn.encoder import Encoded
from fairseq_cbsum.nn.model import ClosedBookSummarizer
from fairseq_cbsum.nn.targets import Selection, Targets

# Where the closed-book loss may be kept from sending its gradient: the paper's cuts 1 and 2.
GRADIENT_CUTS = ("encoder", "embedding")


class LossSettings(NamedTuple):
    """The flags of ``--criterion cbsum_xe``.

    Attributes:
        gamma: The share of the second decoder's loss.
        coverage_weight: The weight of the coverage loss.
        per_token: Whether every word of a batch has the same weight, and not every summary.
        gradient_cut: ``encoder`` or ``embedding``, which the second decoder then does not train.
        label_smoothing: The share of each word's target that goes to all other words.
        selector_weight: The weight of the selector's loss.
    """

    gamma: float = 2 / 3
    coverage_weight: float = 1.0
    per_token: bool = False
    gradient_cut: str | None = None
    label_smoothing: float = 0.0
    selector_weight: float = 1.0


class Losses(NamedTuple):
    """Sums over a batch, in nats. Divide by ``size`` for means.

    Attributes:
        total: L_XE. It alone has label smoothing.
        size: The number of summaries, or of words with ``per_token``.
        parts: ``pointer_loss`` and ``p_gen``, and as far as the model has them
            ``closed_book_loss``, ``second_pointer_loss``, ``coverage_loss`` and ``selector_loss``.
    """

    total: Tensor
    size: int
    parts: dict[str, Tensor]


def coverage_loss(attention: Tensor, coverage: Tensor) -> Tensor:
    """[N], from ``attention`` and the ``coverage`` before it, both [N, S]."""
    return torch.minimum(attention, coverage).sum(dim=1)


def selector_loss(
    model: ClosedBookSummarizer, labels: Selection, encoded: Encoded | None = None
) -> Tensor:
    """Each article's mean binary cross-entropy of its sentences plus that of its words, summed.

    If the decoders' articles in ``encoded`` are the selector's too, they are not read again.
    """
    if model.selector is None:
        raise ValueError("there are labels for a selector, but the model has none")
    if encoded is not None and torch.equal(encoded.words, labels.words):
        with model.selector.precision():
            scores = model.selector(encoded.states, labels.words, labels.sentence)
    else:
        scores = model.selector.score(model.encoder, labels.words, labels.sentence)
    numbers = torch.arange(labels.is_chosen.size(1), device=labels.words.device)
    is_sentence = numbers <= labels.sentence.amax(dim=1, keepdim=True)

    def summed_means(logits: Tensor, wanted: Tensor, is_real: Tensor) -> Tensor:
        weights = is_real / is_real.sum(dim=1, keepdim=True)
        return binary_cross_entropy_with_logits(logits, wanted.to(logits), weights, reduction="sum")

    of_words = summed_means(scores.words, labels.is_in_summary, labels.words != PAD)
    return summed_means(scores.sentences, labels.is_chosen, is_sentence) + of_words


def cross_entropy(
    model: ClosedBookSummarizer, encoded: Encoded, targets: Targets, settings: LossSettings
) -> Losses:
    """L_XE = (1 - gamma) * the pointer decoder's loss + gamma * the closed-book decoder's.

    Each is a summary's mean over its words, summed over the batch.

    Args:
        model: The summarizer. It needs a second decoder if gamma is above 0.
        encoded: The articles, from ``model.encoder``.
        targets: The summaries, each with its end symbol unless it was truncated. If they have a
            ``selection``, the selector's loss is added.
        settings: Gamma and the other weights.
    """
    gamma, cut, smoothing = settings.gamma, settings.gradient_cut, settings.label_smoothing
    lengths = targets.lengths.to(encoded.h, non_blocking=True)[targets.row]
    weights = torch.ones_like(lengths) if settings.per_token else 1 / lengths

    with model.decoder.precision():
        pointer = model.decoder.score(encoded, targets, -(1 - gamma) * weights, smoothing)
    loss = -(1 - gamma) * pointer.smoothed
    parts = {"pointer_loss": -pointer.log_probs}
    if gamma > 0:
        second = model.closed_book or model.second_pointer
        if second is None:
            raise ValueError(f"gamma is {gamma}, but the model has no second decoder")
        seen = encoded.detach() if cut == "encoder" else encoded
        with (
            second.precision(),
            model.embedding.detached() if cut == "embedding" else nullcontext(),
        ):
            scores = second.score(seen, targets, -gamma * weights, smoothing)
        loss = loss - gamma * scores.smoothed
        name = "closed_book_loss" if model.closed_book else "second_pointer_loss"
        parts[name] = -scores.log_probs
    if model.config.coverage:
        parts["coverage_loss"] = coverage_loss(pointer.steps.attention, pointer.steps.coverage)
        loss = loss + settings.coverage_weight * parts["coverage_loss"]

    sums = {name: (weights * x).sum() for name, x in (parts | {"p_gen": pointer.p_gen}).items()}
    size = len(weights) if settings.per_token else len(targets.words)
    total = (weights * loss).sum()
    if targets.selection is not None:
        of_articles = selector_loss(model, targets.selection, encoded)
        sums["selector_loss"] = of_articles * size / len(targets.words)
        total = total + settings.selector_weight * sums["selector_loss"]
    return Losses(total, size, sums)
