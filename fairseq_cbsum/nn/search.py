"""Beam search, sampling, and the scoring of given summaries."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from fairseq_cbsum.errors import CbsumError
from fairseq_cbsum.nn import softmax
from fairseq_cbsum.nn.backend import accelerated, approximately, guarded
from fairseq_cbsum.nn.constraints import Choices, Constraints, SearchSettings
from fairseq_cbsum.nn.decoding import Candidates, Decoding, Finished, Independent, decode
from fairseq_cbsum.nn.encoder import Encoded
from fairseq_cbsum.nn.next_word import NextWord
from fairseq_cbsum.nn.pointer_decoder import PointerDecoder
from fairseq_cbsum.nn.targets import Targets

Ensemble = Sequence[PointerDecoder]

# About the most memory that one search takes, by device.
_MOST_BYTES = {"cpu": 1_000_000_000, "cuda": 8_000_000_000}


class Hypothesis(NamedTuple):
    words: Tensor  # [T], with the end symbol
    log_probs: Tensor  # [T]
    score: float  # their sum, divided by T to the power of the length penalty
    attention: Tensor | None = None  # [T, the article's length], only from ``score``


def largest_batch(decoder: PointerDecoder, settings: SearchSettings, source_length: int) -> int:
    """How many articles of ``source_length`` words may be searched at a time."""
    config, limit = decoder.config, _MOST_BYTES.get(decoder.embedding.weight.device.type, 10**9)
    length = int(settings.max_len_a * source_length + settings.max_len_b)
    ngram = min(settings.no_repeat_ngram_size, length)
    row = 8 * config.vocab_size + 80 * source_length + (120 + ngram) * length
    article = settings.beam * row + 8 * source_length * (
        2 * config.encoder_dim + config.attention_dim
    )
    if article > limit:
        raise CbsumError(
            f"a beam of {settings.beam:,} with up to {source_length:,} words in and {length:,} out "
            f"needs about {article / 1e9:.1f} GB for one article, over {limit / 1e9:.0f} GB; "
            "lower --beam, --max-source-positions, or --max-len (in fairseq --max-len-b)"
        )
    return limit // article


@guarded
@torch.no_grad()
def beam_search(
    decoders: Ensemble,
    encoded: Sequence[Encoded],
    settings: SearchSettings,
    prefix: Tensor | None = None,
) -> list[list[Hypothesis]]:
    """Up to ``settings.beam`` summaries of each article, best first.

    As in fairseq, a summary is finished when its end symbol is among the beam's best
    continuations, and an article when it has as many summaries as the beam is wide.
    ``encoded`` has each decoder's reading of the batch. ``prefix`` [B, P] has words to start with.
    """
    first = encoded[0].h
    articles = torch.arange(len(first), device=first.device)
    decoding = Decoding(decoders, encoded, articles, settings.beam)
    constraints = Constraints(decoding, encoded[0], settings, prefix)
    beams = Beams(constraints, first.new_zeros(len(first), 1), settings.beam)
    # A prefix or a temperature can make an unlikely word matter.
    with approximately(not settings.exact and prefix is None and settings.temperature == 1):
        finished = decode(decoding, beams, constraints.most_steps)
    return _best_first(finished, len(first), settings)


@guarded
@torch.no_grad()
def sample(
    decoders: Ensemble,
    encoded: Sequence[Encoded],
    settings: SearchSettings,
    prefix: Tensor | None = None,
) -> list[list[Hypothesis]]:
    """``settings.beam`` independent samples for each article, best first."""
    count, device = len(encoded[0].h), encoded[0].h.device
    articles = torch.arange(count, device=device).repeat_interleave(settings.beam)
    decoding = Decoding(decoders, encoded, articles, group=1)
    constraints = Constraints(decoding, encoded[0], settings, prefix)
    sampling = _Sampling(constraints, settings)
    return _best_first(decode(decoding, sampling, constraints.most_steps), count, settings)


@torch.no_grad()
def score(
    decoders: Ensemble, encoded: Sequence[Encoded], targets: Targets, length_penalty: float
) -> list[Hypothesis]:
    """The ensemble's log-probabilities and mean attention, scored as the search scores its own."""
    members = []
    for decoder, read in zip(decoders, encoded, strict=True):
        with decoder.precision():
            members.append(decoder.score(read, targets))
    log_probs = torch.stack([member.log_probs for member in members]).logsumexp(0)
    attention = torch.stack([member.steps.attention for member in members]).mean(0)
    words, log_probs, attention = (
        targets.unpack(x).cpu()
        for x in (members[0].words, log_probs - math.log(len(members)), attention)
    )
    found = _hypotheses(words, log_probs, targets.lengths, length_penalty)
    source_lengths = encoded[0].lengths[targets.articles].tolist()
    return [
        each._replace(attention=attention[i, : len(each.words), : source_lengths[i]])
        for i, each in enumerate(found)
    ]


class Beams:
    def __init__(self, constraints: Constraints, zeros: Tensor, beam: int) -> None:
        self.constraints, self.beam = constraints, beam
        # An article's rows are alike at first, so only one of them counts.
        self.totals = torch.nn.functional.pad(zeros, (0, beam - 1), value=-math.inf)
        self.wanted = torch.full_like(zeros, beam, dtype=torch.long)

    def choose(self, p_attn: NextWord) -> Candidates:
        return Candidates._make(self.select(self.constraints.apply(p_attn)))

    @accelerated
    def select(self, choices: Choices) -> tuple[Tensor, ...]:
        beam = self.beam
        # One of a row's words may be its end, so beam + 1 of them leave enough to go on with.
        log_probs, columns = choices.enforce(*choices.allowed.top(beam + 1))
        groups, width = torch.arange(len(self.totals), device=columns.device), columns.size(1)
        candidates = (self.totals.view(-1, 1) + log_probs).view(len(groups), -1)
        totals, best = candidates.topk(min(2 * beam, candidates.size(1)))
        best = best.add_(groups[:, None], alpha=candidates.size(1))
        rows, columns, log_probs = best // width, columns.take(best), log_probs.take(best)

        ends = columns == self.constraints.end_column.take(rows)
        is_final = ends & (totals > -math.inf)
        is_final[:, beam:] = False
        is_final &= is_final.cumsum(dim=1) <= self.wanted
        self.wanted = self.wanted - is_final.sum(dim=1, keepdim=True)
        self.totals, kept = totals.masked_fill(ends, -math.inf).topk(beam)
        is_open = (self.wanted[:, 0] > 0) & (self.totals[:, 0] > -math.inf)
        kept = kept.add_(groups[:, None], alpha=totals.size(1))
        return Candidates(rows, columns, log_probs, is_final, kept, is_open)

    def advance(self, rows: Tensor, columns: Tensor, groups: Tensor | None) -> None:
        self.constraints.advance(rows, columns, groups)
        if groups is not None:
            self.totals, self.wanted = self.totals[groups], self.wanted[groups]


class _Sampling(Independent):
    def __init__(self, constraints: Constraints, settings: SearchSettings) -> None:
        ends = constraints.end_column
        super().__init__(len(ends), ends.device, constraints.most_steps)
        self._constraints, self._settings = constraints, settings

    def pick(self, p_attn: NextWord) -> tuple[Tensor, Tensor, Tensor]:
        choices = self._constraints.apply(p_attn)
        columns = _draw(choices.allowed, self._settings)
        log_probs, columns = choices.enforce(choices.allowed.at(columns), columns)
        return log_probs, columns, columns == self._constraints.end_column

    def advance(self, rows: Tensor, columns: Tensor, groups: Tensor | None) -> None:
        super().advance(rows, columns, groups)
        self._constraints.advance(rows, columns, groups)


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
    return columns.gather(1, softmax.draw_column(log_probs))


def _hypotheses(
    words: Tensor, log_probs: Tensor, lengths: Tensor, length_penalty: float
) -> list[Hypothesis]:
    rows = zip(words, log_probs, lengths.tolist(), strict=True)
    return [
        Hypothesis(row[:length], each[:length], float(each[:length].sum()) / length**length_penalty)
        for row, each, length in rows
    ]


def _best_first(finished: Finished, count: int, settings: SearchSettings) -> list[list[Hypothesis]]:
    by_article: list[list[Hypothesis]] = [[] for _ in range(count)]
    hypotheses = _hypotheses(*finished[1:], settings.length_penalty)
    for row, hypothesis in zip(finished.first_rows.tolist(), hypotheses, strict=True):
        by_article[row // settings.beam].append(hypothesis)
    if not all(found and all(math.isfinite(h.score) for h in found) for found in by_article):
        raise FloatingPointError("the model's probabilities are not finite; its weights are broken")
    return [sorted(found, key=lambda hypothesis: -hypothesis.score) for found in by_article]
