"""Beam search, sampling and the scoring of given summaries, with the constraints on a search."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from fairseq_cbsum.config import BOS, EOS, PAD, UNK
from fairseq_cbsum.errors import CbsumError
from fairseq_cbsum.kernels import c_ops
from fairseq_cbsum.limits import MAX_GPU_SEARCH_BYTES, MAX_SEARCH_BYTES
from fairseq_cbsum.nn.decoding import Candidates, Decoding, Finished, Independent, decode
from fairseq_cbsum.nn.encoder import Encoded
from fairseq_cbsum.nn.extended_vocabulary import OovMap, OutputDistribution, draw
from fairseq_cbsum.nn.pointer_decoder import PointerDecoder
from fairseq_cbsum.nn.targets import Targets

Ensemble = Sequence[PointerDecoder]


class Splicing(NamedTuple):
    """A cost for piecing a sentence together from parts of the article's sentences.

    A *splice* is a word at which a summary does not follow the article. To follow it is to start
    each sentence where one of the article's may start, to go on with the next word there, and to
    end after a full stop.
    """

    penalty: float  # for each splice
    full_stops: tuple[int, ...]
    other_breaks: tuple[int, ...]  # further words after which a sentence may start


@dataclass(frozen=True)
class SearchSettings:
    """Lengths count words, without the end symbol. The longest is ``max_len_a * S + max_len_b``."""

    beam: int = 4
    min_len: int = 1
    max_len_a: float = 0.0
    max_len_b: int = 120
    length_penalty: float = 1.0
    unk_penalty: float = 0.0
    no_repeat_ngram_size: int = 0
    temperature: float = 1.0
    top_k: int = 0
    top_p: float = 0.0
    splicing: Splicing | None = None
    exact: bool = False  # whether beam search has to score even unlikely words in 32 bits


class Hypothesis(NamedTuple):
    words: Tensor  # [T], with the end symbol
    log_probs: Tensor  # [T]
    score: float  # their sum, divided by T to the power of the length penalty
    attention: Tensor | None = None  # [T, the article's length], only from ``score``


def largest_batch(decoder: PointerDecoder, settings: SearchSettings, source_length: int) -> int:
    """How many articles of ``source_length`` words may be searched at a time."""
    config = decoder.config
    limit = MAX_GPU_SEARCH_BYTES if decoder.embedding.weight.is_cuda else MAX_SEARCH_BYTES
    length = int(settings.max_len_a * source_length + settings.max_len_b)
    ngram = min(settings.no_repeat_ngram_size, length)
    row = 8 * config.vocab_size + 80 * source_length + (120 + ngram) * length
    memory = 8 * source_length * (2 * config.encoder_dim + config.attention_dim)
    article = settings.beam * row + memory
    if article > limit:
        raise CbsumError(
            f"a beam of {settings.beam:,} with up to {source_length:,} words in and {length:,} out "
            f"needs about {article / 1e9:.1f} GB for one article, over {limit / 1e9:.0f} GB; "
            "lower --beam, --max-source-positions, or --max-len (in fairseq --max-len-b)"
        )
    return limit // article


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
    # A prefix or a temperature can make an unlikely word matter.
    is_usual = prefix is None and settings.temperature == 1
    decoding = Decoding(decoders, encoded, articles, settings.beam, is_usual and not settings.exact)
    constraints = Constraints(decoding, encoded[0], settings, prefix)
    beams = Beams(constraints, first.new_zeros(len(first), 1))
    is_alone = len(first) == len(decoders) == 1 and settings.beam < c_ops.MOST_CANDIDATES
    is_in_c = decoding.kernels is c_ops and isinstance(decoding.recurrences[0], c_ops.Recurrence)
    if is_usual and is_alone and is_in_c and decoders[0].has_default_search():
        finished = Finished(*c_ops.beam_search(decoding, constraints, beams.totals, beams.wanted))
    else:
        finished = decode(decoding, beams, constraints.most_steps)
    return _best_first(finished, len(first), settings)


@torch.no_grad()
def sample_summaries(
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


class Choices(NamedTuple):
    """What each row may write next."""

    allowed: OutputDistribution
    is_forced: Tensor  # [R, 1]; the row has reached its limit, or is inside its prefix
    forced: Tensor  # [R, 1], the id to take then, or if no other is allowed
    forced_log_prob: Tensor  # [R, 1]

    def enforce(self, log_probs: Tensor, ids: Tensor) -> tuple[Tensor, Tensor]:
        """Candidates [R, M], best first, with the forced one alone in rows that have no choice."""
        no_choice = self.is_forced | (log_probs[:, :1] == -math.inf)
        only = pad(self.forced_log_prob, (0, log_probs.size(1) - 1), value=-math.inf)
        return torch.where(no_choice, only, log_probs), torch.where(no_choice, self.forced, ids)


class Constraints:
    """The settings, applied to the rows of a ``Decoding``. ``prefix`` is [B, P]."""

    def __init__(
        self, decoding: Decoding, encoded: Encoded, settings: SearchSettings, prefix: Tensor | None
    ) -> None:
        self.decoding, self.settings, self.prefix = decoding, settings, prefix
        articles, oov_map = decoding.articles, decoding.oov_map
        limits = (settings.max_len_a * encoded.lengths.double() + settings.max_len_b).long()
        self.most_steps = int(settings.max_len_a * encoded.words.size(1) + settings.max_len_b) + 1
        # An empty article is the end symbol alone, and so is its summary.
        self.limits = torch.where(encoded.words[:, 0] == EOS, 0, limits)[articles, None]
        controls = [oov_map.ids_of(torch.full_like(articles, word)) for word in (EOS, UNK)]
        never = [torch.full_like(articles, word) for word in (BOS, PAD)]
        self.controls = torch.stack([*never, *controls], dim=1)
        self.runs = Runs(settings.splicing, oov_map) if settings.splicing else None
        self.written = articles.new_empty(len(articles), 0)

    @property
    def end_id(self) -> Tensor:
        """[R, 1], the id of the end symbol."""
        return self.controls[:, 2:3]

    def apply(self, allowed: OutputDistribution) -> Choices:
        """``allowed`` is P_attn, which this changes."""
        if self.settings.temperature != 1:
            allowed = allowed.with_temperature(self.settings.temperature)
        kernels, settings = self.decoding.kernels, self.settings
        if kernels and self.prefix is None and not self.runs and settings.unk_penalty >= 0:
            rows = self.controls, self.limits, self.written
            is_forced, end_log_prob = kernels.constrain(allowed, *rows, settings)
            return Choices(allowed, is_forced, self.end_id, end_log_prob)
        return self.restrict(allowed)

    def restrict(self, allowed: OutputDistribution) -> Choices:
        """Penalise and ban words."""
        settings, oov_map, length = self.settings, self.decoding.oov_map, self.written.size(1)
        forced, is_forced = self.end_id, self.limits <= length
        if self.prefix is not None and length < self.prefix.size(1):
            given = self.prefix[self.decoding.articles, length]
            follows = (given != PAD)[:, None] & ~is_forced
            forced = torch.where(follows, oov_map.ids_of(given)[:, None], forced)
            is_forced = is_forced | follows
        forced_log_prob = allowed.at(forced)
        if settings.unk_penalty:
            allowed.penalise(self.controls[:, 3:], settings.unk_penalty)
        if self.runs:
            self.runs.penalise(allowed, oov_map, self.end_id)
        banned = self.controls[:, : 3 if length < settings.min_len else 2]
        if 0 < settings.no_repeat_ngram_size <= length:
            repeats = _repeating(self.written, settings.no_repeat_ngram_size)
            banned = torch.cat([banned, repeats], dim=1)
        allowed.penalise(banned)
        return Choices(allowed, is_forced, forced, forced_log_prob)

    def advance(self, rows: Tensor, ids: Tensor, groups: Tensor | None) -> None:
        """As ``Strategy.advance``, once the decoding has been reordered."""
        self.written = torch.cat([self.written[rows], ids[:, None]], dim=1)
        if groups is not None:
            self.limits, self.controls = self.limits[rows], self.controls[rows]
        if self.runs:
            oov_map = self.decoding.oov_map
            self.runs.advance(rows, oov_map.words_of(ids[:, None]), oov_map)


def _repeating(written: Tensor, n: int) -> Tensor:
    """The ids that would repeat an n-gram of ``written`` [R, t]; PAD fills the other places."""
    ngrams = written.unfold(1, n, 1)
    beginning = written[:, None, written.size(1) - (n - 1) :]
    return torch.where((ngrams[:, :, :-1] == beginning).all(dim=2), ngrams[:, :, -1], PAD)


class Runs:
    """Where in its article each of R summaries can go on without a splice."""

    def __init__(self, splicing: Splicing, oov_map: OovMap) -> None:
        self.penalty, self.stops = splicing.penalty, oov_map.words.new_tensor(splicing.full_stops)
        breaks = oov_map.words.new_tensor(splicing.full_stops + splicing.other_breaks)
        self.openings = pad(torch.isin(oov_map.words, breaks), (1, -1), value=True)  # [R, S]
        self._next = self.openings
        self._may_end = torch.ones_like(self._next[:, :1])

    def penalise(self, allowed: OutputDistribution, oov_map: OovMap, end_id: Tensor) -> None:
        """Subtract the penalty from the log-probability of each word that would be a splice."""
        follows = torch.zeros_like(allowed.copied)
        follows.scatter_add_(1, oov_map.first, self._next.float())
        allowed.shift = allowed.shift - self.penalty
        allowed.copied = allowed.copied - self.penalty * (follows == 0)
        # The end symbol gets its penalty back. PAD is never written, and stands for no word.
        allowed.penalise(torch.where(self._may_end, end_id, PAD), -self.penalty)

    def advance(self, rows: Tensor, words: Tensor, oov_map: OovMap) -> None:
        """``rows`` have written ``words`` [R, 1]. After a splice, a run starts at that word."""
        found = oov_map.words == words
        followed = found & self._next[rows]
        ends = torch.where(followed.any(dim=1, keepdim=True), followed, found)
        self.openings, self._may_end = self.openings[rows], torch.isin(words, self.stops)
        self._next = torch.where(self._may_end, self.openings, pad(ends, (1, -1)))


class Beams:
    """The strategy of beam search. ``zeros`` [G, 1] are the articles' first totals."""

    def __init__(self, constraints: Constraints, zeros: Tensor) -> None:
        self.constraints, beam = constraints, constraints.settings.beam
        # An article's rows are alike at first, so only one of them counts.
        self.totals = pad(zeros, (0, beam - 1), value=-math.inf)
        self.wanted = torch.full_like(zeros, beam, dtype=torch.long)

    def choose(self, p_attn: OutputDistribution) -> Candidates:
        constraints, kernels = self.constraints, self.constraints.decoding.kernels
        choices, sizes = constraints.apply(p_attn), (self.totals.size(1), p_attn.copied.size(1))
        if kernels and constraints.prefix is None and kernels.can_select(*sizes):
            found = kernels.select(choices, constraints.controls, self.totals, self.wanted)
            return Candidates._make(found)
        return self.select(choices)

    def select(self, choices: Choices) -> Candidates:
        """The 2 * beam best continuations of each article, of which beam go on."""
        beam = self.totals.size(1)
        # One of a row's words may be its end, so beam + 1 of them leave enough to go on with.
        log_probs, ids = choices.enforce(*choices.allowed.top(beam + 1))
        groups, width = torch.arange(len(self.totals), device=ids.device), ids.size(1)
        candidates = (self.totals.view(-1, 1) + log_probs).view(len(groups), -1)
        totals, best = candidates.topk(min(2 * beam, candidates.size(1)))
        best = best.add_(groups[:, None], alpha=candidates.size(1))
        rows, ids, log_probs = best // width, ids.take(best), log_probs.take(best)

        ends = ids == self.constraints.end_id.take(rows)
        is_final = ends & (totals > -math.inf)
        is_final[:, beam:] = False
        is_final &= is_final.cumsum(dim=1) <= self.wanted
        self.wanted = self.wanted - is_final.sum(dim=1, keepdim=True)
        self.totals, kept = totals.masked_fill(ends, -math.inf).topk(beam)
        is_open = (self.wanted[:, 0] > 0) & (self.totals[:, 0] > -math.inf)
        kept = kept.add_(groups[:, None], alpha=totals.size(1))
        return Candidates(rows, ids, log_probs, is_final, kept, is_open)

    def advance(self, rows: Tensor, ids: Tensor, groups: Tensor | None) -> None:
        self.constraints.advance(rows, ids, groups)
        if groups is not None:
            self.totals, self.wanted = self.totals[groups], self.wanted[groups]


class _Sampling(Independent):
    def __init__(self, constraints: Constraints, settings: SearchSettings) -> None:
        ends = constraints.end_id
        super().__init__(len(ends), ends.device, constraints.most_steps)
        self._constraints, self._settings = constraints, settings

    def pick(self, p_attn: OutputDistribution) -> tuple[Tensor, Tensor, Tensor]:
        choices = self._constraints.apply(p_attn)
        ids = _draw(choices.allowed, self._settings)
        log_probs, ids = choices.enforce(choices.allowed.at(ids), ids)
        return log_probs, ids, ids == self._constraints.end_id

    def advance(self, rows: Tensor, ids: Tensor, groups: Tensor | None) -> None:
        super().advance(rows, ids, groups)
        self._constraints.advance(rows, ids, groups)


def _draw(allowed: OutputDistribution, settings: SearchSettings) -> Tensor:
    """One id [R, 1] for each row, in proportion to its probability."""
    if settings.top_k > 0:
        log_probs, ids = allowed.top(settings.top_k)
    elif settings.top_p > 0:
        log_probs, ids = allowed.dense().sort(dim=1, descending=True)
        probs = torch.softmax(log_probs, dim=1)
        log_probs = log_probs.masked_fill(probs.cumsum(dim=1) - probs >= settings.top_p, -math.inf)
    else:
        return allowed.draw()
    return ids.gather(1, draw(log_probs))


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
