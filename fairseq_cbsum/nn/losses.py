"""The gamma-mixed cross-entropy loss, with the coverage loss."""

from typing import NamedTuple

import torch
from torch import Tensor

from fairseq_cbsum.nn.batch import Summaries
from fairseq_cbsum.nn.model import Articles, ClosedBookSummarizer
from fairseq_cbsum.nn.precision import precise

# Where the closed-book loss may be kept from sending its gradient: the paper's cuts 1 and 2.
GRADIENT_CUTS = ("encoder", "embedding")


class LossSettings(NamedTuple):
    gamma: float = 2 / 3
    coverage_weight: float = 1.0
    per_token: bool = False
    gradient_cut: str | None = None


class Losses(NamedTuple):
    """Sums over a batch, in nats. Divide by ``size`` for means. Only ``total`` has a gradient."""

    total: Tensor
    pointer: Tensor
    closed_book: Tensor | None
    coverage: Tensor | None
    p_gen: Tensor
    size: int
    second_pointer: Tensor | None = None


def coverage_loss(attention: Tensor, coverage: Tensor) -> Tensor:
    """[N], from ``attention`` and the ``coverage`` before it, both [N, S]."""
    return torch.minimum(attention, coverage).sum(dim=1)


def cross_entropy(
    model: ClosedBookSummarizer, articles: Articles, target: Tensor, settings: LossSettings
) -> Losses:
    """L_XE of ``target`` [B, T]: each summary's mean over its words, summed over the batch.

    With ``per_token`` every word of the batch has the same weight instead.
    """
    gamma, cut = settings.gamma, settings.gradient_cut
    summaries = Summaries.of(target)
    lengths = summaries.lengths[summaries.row].to(articles.encoded.h.dtype)
    weights = torch.ones_like(lengths) if settings.per_token else 1 / lengths

    def report(values: Tensor) -> Tensor:
        return (weights * values.detach()).sum()

    forced = model.force_pointer(articles, summaries, -(1 - gamma) * weights)
    total = forced.likelihood.weighted_sum
    second = coverage = None
    if gamma > 0:
        force = model.force_second_pointer if model.second_pointer else model.force_closed_book
        seen = (
            articles._replace(encoded=articles.encoded.detach()) if cut == "encoder" else articles
        )
        recalled = force(seen, summaries, -gamma * weights, trains_embedding=cut != "embedding")
        total = total + recalled.weighted_sum
        second = -report(recalled.log_probs)
    if forced.steps.coverage is not None:
        repeated = coverage_loss(forced.steps.attention, forced.steps.coverage)
        total = total + settings.coverage_weight * (weights * repeated).sum()
        coverage = report(repeated)
    else:
        # DistributedDataParallel needs a gradient for every parameter, if only a zero one.
        total = total + 0 * precise(model.decoder.w_c).sum()
    size = len(weights) if settings.per_token else len(target)
    pointer = -report(forced.likelihood.log_probs)
    closed_book, second_pointer = (None, second) if model.second_pointer else (second, None)
    return Losses(total, pointer, closed_book, coverage, report(forced.p_gen), size, second_pointer)
