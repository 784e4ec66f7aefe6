"""Beam search, sampling, and the scoring of given summaries."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from fairseq_cbsum.nn.batch import Summaries
from fairseq_cbsum.nn.decoding import Decoding, Hypothesis, SearchSettings
from fairseq_cbsum.nn.model import Articles, ClosedBookSummarizer
from fairseq_cbsum.nn.next_word import NextWord
from fairseq_cbsum.ops.wide_rows import wide_draw

Ensemble = Sequence[ClosedBookSummarizer]


class Scored(NamedTuple):
    hypothesis: Hypothesis
    attention: Tensor  # [T, the article's length], the ensemble's mean


@torch.no_grad()
def encode(models: Ensemble, source: Tensor) -> list[Articles]:
    """Each model's reading of ``source`` [B, S]."""
    articles = []
    for model in models:
        with model.precision():
            articles.append(model.encode(source))
    return articles


@torch.no_grad()
def beam_search(
    models: Ensemble,
    articles: Sequence[Articles],
    settings: SearchSettings,
    prefix: Tensor | None = None,
) -> list[list[Hypothesis]]:
    """Up to ``settings.beam`` summaries of each article, best first.

    As in fairseq, a summary is finished when its end symbol is among the beam's best
    continuations, and an article when it has as many summaries as the beam is wide.
    ``prefix`` [B, P] gives words to start with.
    """
    beam = settings.beam
    decoding = Decoding(models, articles, settings, beam, together=True, prefix=prefix)
    finished: list[list[Hypothesis]] = [[] for _ in articles[0].words]
    # An article's rows are alike at first, so only one of them counts.
    totals = decoding.log_probs.new_full((len(finished), beam), -math.inf)
    totals[:, 0] = 0
    wanted = totals.new_full((len(finished),), beam, dtype=torch.long)
    while len(totals):
        choices = decoding.choices()
        # One of a row's words may be its end, so beam + 1 of them leave enough to go on with.
        log_probs, columns = choices.enforce(*choices.allowed.top(beam + 1))
        groups, width = len(totals), log_probs.size(1)
        candidates = (totals.view(-1, 1) + log_probs).view(groups, -1)
        totals, best = candidates.topk(min(2 * beam, candidates.size(1)))
        best = best + torch.arange(groups, device=best.device)[:, None] * candidates.size(1)
        rows, columns, log_probs = best // width, columns.take(best), log_probs.take(best)

        ends = columns == decoding.end_column[rows, 0]
        done = (ends & (totals > -math.inf))[:, :beam]
        done &= done.cumsum(dim=1) <= wanted[:, None]
        wanted = wanted - done.sum(dim=1)
        if done.any():
            for article, ended in decoding.finish(rows[:, :beam][done], log_probs[:, :beam][done]):
                finished[article].append(ended)

        totals, going_on = totals.masked_fill(ends, -math.inf).topk(beam)
        rows, columns, log_probs = (x.gather(1, going_on) for x in (rows, columns, log_probs))
        stays, staying = (wanted > 0) & (totals[:, 0] > -math.inf), None
        if not stays.all():
            staying = stays.nonzero()[:, 0]
            totals, wanted, rows, columns, log_probs = (
                x[staying] for x in (totals, wanted, rows, columns, log_probs)
            )
        decoding.advance(rows.flatten(), columns.flatten(), log_probs.flatten(), staying)
    return _best_first(finished)


@torch.no_grad()
def sample(
    models: Ensemble,
    articles: Sequence[Articles],
    settings: SearchSettings,
    prefix: Tensor | None = None,
) -> list[list[Hypothesis]]:
    """``settings.beam`` independent samples for each article, best first."""
    decoding = Decoding(models, articles, settings, settings.beam, together=False, prefix=prefix)
    finished: list[list[Hypothesis]] = [[] for _ in articles[0].words]
    while len(decoding.article):
        choices = decoding.choices()
        columns = _draw(choices.allowed, settings)
        log_probs, columns = choices.enforce(choices.allowed.at(columns), columns)
        ends = (columns == decoding.end_column)[:, 0]
        rows, staying = (~ends).nonzero()[:, 0], None
        if len(rows) < len(ends):
            staying = rows
            for article, ended in decoding.finish(ends.nonzero()[:, 0], log_probs[ends, 0]):
                finished[article].append(ended)
        decoding.advance(rows, columns[rows, 0], log_probs[rows, 0], staying)
    return _best_first(finished)


@torch.no_grad()
def score(
    models: Ensemble, articles: Sequence[Articles], summaries: Summaries, length_penalty: float
) -> list[Scored]:
    """The ensemble's log-probabilities of ``summaries``, scored as the search scores its own."""
    members = []
    for model, read in zip(models, articles, strict=True):
        with model.precision():
            weights = read.encoded.h.new_zeros(len(summaries.row))
            members.append(model.force_pointer(read, summaries, weights))
    log_probs = torch.stack([member.likelihood.log_probs for member in members]).logsumexp(0)
    attention = torch.stack([member.steps.attention for member in members]).mean(0)
    words, log_probs, attention = (
        summaries.unpack(x).cpu()
        for x in (members[0].words, log_probs - math.log(len(models)), attention)
    )
    source_lengths = articles[0].encoded.lengths[summaries.articles].tolist()
    return [
        Scored(
            Hypothesis.scored(words[i, :length], log_probs[i, :length], length_penalty),
            attention[i, :length, : source_lengths[i]],
        )
        for i, length in enumerate(summaries.lengths.tolist())
    ]


def _draw(allowed: NextWord, settings: SearchSettings) -> Tensor:
    """One column [R, 1] for each row, in proportion to its probability."""
    if settings.top_k > 0:
        log_probs, columns = allowed.top(settings.top_k)
    elif settings.top_p > 0:
        log_probs, columns = allowed.dense().sort(dim=1, descending=True)
        probs = torch.softmax(log_probs, dim=1)
        log_probs = log_probs.masked_fill(probs.cumsum(dim=1) - probs >= settings.top_p, -math.inf)
    else:
        return allowed.draw()
    return columns.gather(1, wide_draw(log_probs)[1])


def _best_first(finished: list[list[Hypothesis]]) -> list[list[Hypothesis]]:
    if not all(found and all(math.isfinite(h.score) for h in found) for found in finished):
        raise FloatingPointError("the model's probabilities are not finite; its weights are broken")
    return [sorted(found, key=lambda hypothesis: -hypothesis.score) for found in finished]
