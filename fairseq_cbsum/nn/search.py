"""Beam search, sampling, and the scoring of given summaries."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import torch
from torch import Tensor
from torch.nn.functional import pad

from fairseq_cbsum.errors import CbsumError
from fairseq_cbsum.nn import softmax
from fairseq_cbsum.nn.backend import accelerated, approximately, guarded
from fairseq_cbsum.nn.copying import CopySlots
from fairseq_cbsum.nn.encoder import Encoded
from fairseq_cbsum.nn.next_word import NextWord
from fairseq_cbsum.nn.pointer_decoder import PointerDecoder
from fairseq_cbsum.nn.recurrence import State, Step, recurrence
from fairseq_cbsum.nn.targets import Targets
from fairseq_cbsum.symbols import BOS, EOS, PAD, UNK

# Summaries in the making, and the one loop that beam search, sampling and RL's rollouts share.


class Decoding:
    """The decoders' state for G groups of ``group`` neighbouring rows, each group with one article.

    A group's rows stay or leave together, as a beam does.
    """

    def __init__(
        self,
        decoders: Sequence[PointerDecoder],
        encoded: Sequence[Encoded],
        articles: Tensor,
        group: int,
    ) -> None:
        """``encoded`` has each decoder's reading of the batch, and ``articles`` is [G]."""
        self._decoders, self.articles = decoders, articles.repeat_interleave(group)
        self._recurrences, self._states = [], []
        for decoder, read in zip(decoders, encoded, strict=True):
            with decoder.precision():
                self._recurrences.append(recurrence(decoder, read, group).select(articles))
            self._states.append(decoder.start(read).reorder(self.articles))
        source = decoders[0].copyable(encoded[0].words)
        self.slots = CopySlots.of(source, decoders[0].config.vocab_size).reorder(self.articles)

    def next_word(self, previous: Tensor) -> NextWord:
        """Read each row's ``previous`` word, and return the ensemble's P_attn."""
        members = []
        for index, decoder in enumerate(self._decoders):
            unroll, state = self._recurrences[index], self._states[index]
            with decoder.precision():
                step = Step._make(unroll(decoder.embedding(previous), state, [len(previous)]))
                members.append(decoder.next_word(step, self.slots))
            self._states[index] = State(step.h, step.c, step.context, decoder.coverage_after(step))
        return NextWord.mean(members)

    def reorder(self, rows: Tensor, groups: Tensor | None) -> None:
        """Go on with ``rows``. If some groups leave, ``groups`` lists the others."""
        self._states = [state.reorder(rows) for state in self._states]
        if groups is not None:
            self._recurrences = [each.select(groups) for each in self._recurrences]
            self.articles, self.slots = self.articles[rows], self.slots.reorder(rows)


class Predictor(Protocol):
    """What the loop needs of a ``Decoding``."""

    slots: CopySlots

    def next_word(self, previous: Tensor) -> NextWord: ...

    def reorder(self, rows: Tensor, groups: Tensor | None) -> None: ...


class Candidates(NamedTuple):
    """The C words that a strategy has considered at one step, for each of G groups."""

    rows: Tensor  # [G, C], the row that each continues
    columns: Tensor  # [G, C]
    log_probs: Tensor  # [G, C]
    is_final: Tensor  # [G, C], whether it finishes a summary
    kept: Tensor  # [G, group], those that the next rows continue, as indices into all G * C
    is_open: Tensor  # [G], whether the group goes on


class Strategy(Protocol):
    """How words are chosen. A group that is no longer open must finish no further summary."""

    def choose(self, p_attn: NextWord) -> Candidates: ...

    def advance(self, rows: Tensor, columns: Tensor, groups: Tensor | None) -> None:
        """``rows`` have written ``columns``. If some groups left, ``groups`` lists the rest."""


class Finished(NamedTuple):
    """F summaries on the CPU, sorted by the first row of their group."""

    first_rows: Tensor  # [F]
    words: Tensor  # [F, T], padded on the right
    log_probs: Tensor  # [F, T], 0 at padding
    lengths: Tensor  # [F]


@torch.no_grad()
def decode(predictor: Predictor, strategy: Strategy, most_steps: int) -> Finished:
    """Write until every group has finished.

    Each candidate is a node that points to the one before it. The summaries are read from these
    at the end, so a step copies none of them.
    """
    slots, previous = predictor.slots, torch.full_like(predictor.slots.words[:, 0], BOS)
    kept, history = torch.arange(len(previous), device=previous.device), []
    for length in range(1, most_steps + 1):
        found = strategy.choose(predictor.next_word(previous))
        history.append((kept, *found[:4]))
        kept, groups = found.kept, None
        if length % _steps_between_looks(kept) == 0:
            is_open = found.is_open.cpu()
            if not is_open.any():
                break
            if not is_open.all():
                groups = is_open.nonzero()[:, 0].to(kept.device, non_blocking=True)
                kept = kept[groups]
        kept = kept.flatten()
        rows, columns = found.rows.take(kept), found.columns.take(kept)
        predictor.reorder(rows, groups)
        strategy.advance(rows, columns, groups)
        previous = predictor.slots.words_of(columns[:, None])[:, 0]
    return _trace_back(history, slots)


def _steps_between_looks(tensor: Tensor) -> int:
    """To see which groups have finished, the host has to wait for a GPU."""
    return 1 if tensor.is_cpu else 8


def _trace_back(history: Sequence[Sequence[Tensor]], slots: CopySlots) -> Finished:
    """The first nodes are the first rows, which point to themselves. The candidates follow."""
    roots, steps = len(slots.words), len(history)
    fields = (torch.cat([x.flatten() for x in field]).cpu() for field in zip(*history, strict=True))
    kept, rows, *others = fields
    columns, log_probs, is_final = (torch.nn.functional.pad(x, (roots, 0)) for x in others)
    # A step's rows are among its `kept`, and those among the nodes of the step before.
    counts = torch.tensor([[0, roots], *([len(step[0]), step[1].numel()] for step in history)])
    starts = torch.nn.functional.pad(counts.cumsum(dim=0), (0, 0, 1, 0))
    rows += starts[1:-1, 0].repeat_interleave(counts[1:, 1])
    kept += starts[:-2, 1].repeat_interleave(counts[1:, 0])
    parents = torch.cat([torch.arange(roots), kept[rows]])
    path = [is_final.nonzero()[:, 0]]
    for _ in range(steps):
        path.append(parents[path[-1]])
    first_rows, order = path.pop().sort(stable=True)
    backwards = torch.stack(path, dim=1)[order]
    lengths = (backwards >= roots).sum(dim=1)
    places = lengths[:, None] - 1 - torch.arange(steps)
    nodes = backwards.gather(1, places.clamp(min=0))
    article = slots._replace(words=slots.words.cpu()[first_rows])
    words = article.words_of(columns[nodes]).masked_fill(places < 0, PAD)
    return Finished(first_rows, words, log_probs[nodes].masked_fill(places < 0, 0), lengths)


class Independent:
    """A strategy for rows that each are a group, and finish at their end or at the ``limit``."""

    def __init__(self, rows: int, device: torch.device, limit: int) -> None:
        self._is_open, self._left = torch.ones(rows, dtype=torch.bool, device=device), limit

    def pick(self, p_attn: NextWord) -> tuple[Tensor, Tensor, Tensor]:
        """Each row's log-probability, its column, and whether that is the end; all [R, 1]."""
        raise NotImplementedError

    def choose(self, p_attn: NextWord) -> Candidates:
        log_probs, columns, is_end = self.pick(p_attn)
        self._left -= 1
        is_final = self._is_open[:, None] & (is_end | (self._left == 0))
        self._is_open = self._is_open & ~is_final[:, 0]
        rows = torch.arange(len(columns), device=columns.device)[:, None]
        return Candidates(rows, columns, log_probs, is_final, rows, self._is_open)

    def advance(self, rows: Tensor, columns: Tensor, groups: Tensor | None) -> None:
        if groups is not None:
            self._is_open = self._is_open[groups]


# A cost for piecing a sentence together from parts of the article's sentences.


class Splicing(NamedTuple):
    """A *splice* is a word at which a summary does not follow the article.

    To follow it is to start each sentence where one of the article's may start, to go on with
    the next word there, and to end after a full stop.
    """

    penalty: float  # for each splice
    full_stops: tuple[int, ...]
    other_breaks: tuple[int, ...]  # further words after which a sentence may start


class Runs:
    """Where in its article each of R summaries can go on without a splice."""

    def __init__(self, splicing: Splicing, slots: CopySlots) -> None:
        self._penalty, self._stops = splicing.penalty, slots.words.new_tensor(splicing.full_stops)
        breaks = slots.words.new_tensor(splicing.full_stops + splicing.other_breaks)
        self._openings = pad(torch.isin(slots.words, breaks), (1, -1), value=True)  # [R, S]
        self._next = self._openings
        self._may_end = torch.ones_like(self._next[:, :1])

    def penalise(self, allowed: NextWord, slots: CopySlots, end_column: Tensor) -> None:
        """Subtract the penalty from the log-probability of each word that would be a splice."""
        follows = torch.zeros_like(allowed.slots).scatter_add_(1, slots.first, self._next.float())
        allowed.shift = allowed.shift - self._penalty
        allowed.slots = allowed.slots - self._penalty * (follows == 0)
        # The end symbol gets its penalty back. PAD is never written, and stands for no word.
        allowed.penalise(torch.where(self._may_end, end_column, PAD), -self._penalty)

    def advance(self, rows: Tensor, words: Tensor, slots: CopySlots) -> None:
        """``rows`` have written ``words`` [R, 1]. After a splice, a run starts at that word."""
        found = slots.words == words
        followed = found & self._next[rows]
        ends = torch.where(followed.any(dim=1, keepdim=True), followed, found)
        self._openings, self._may_end = self._openings[rows], torch.isin(words, self._stops)
        self._next = torch.where(self._may_end, self._openings, pad(ends, (1, -1)))


# What a search may write: lengths, penalties, blocked n-grams and a given prefix.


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


class Choices(NamedTuple):
    """What each row may write next."""

    allowed: NextWord
    is_forced: Tensor  # [R, 1]; the row has reached its limit, or is inside its prefix
    forced: Tensor  # [R, 1], the column to take then, or if no other is allowed
    forced_log_prob: Tensor  # [R, 1]

    def enforce(self, log_probs: Tensor, columns: Tensor) -> tuple[Tensor, Tensor]:
        """Candidates [R, M], best first, with the forced one alone in rows that have no choice."""
        no_choice = self.is_forced | (log_probs[:, :1] == -math.inf)
        only = torch.nn.functional.pad(
            self.forced_log_prob, (0, log_probs.size(1) - 1), value=-math.inf
        )
        return torch.where(no_choice, only, log_probs), torch.where(no_choice, self.forced, columns)


class Constraints:
    """The settings, applied to the rows of a ``Decoding``. ``prefix`` is [B, P]."""

    def __init__(
        self, decoding: Decoding, encoded: Encoded, settings: SearchSettings, prefix: Tensor | None
    ) -> None:
        self.decoding, self.settings, self.prefix = decoding, settings, prefix
        articles, slots = decoding.articles, decoding.slots
        limits = (settings.max_len_a * encoded.lengths.double() + settings.max_len_b).long()
        self.most_steps = int(settings.max_len_a * encoded.words.size(1) + settings.max_len_b) + 1
        # An empty article is the end symbol alone, and so is its summary.
        self.limits = torch.where(encoded.words[:, 0] == EOS, 0, limits)[articles, None]
        controls = [slots.columns(torch.full_like(articles, word)) for word in (EOS, UNK)]
        never = [torch.full_like(articles, word) for word in (BOS, PAD)]
        self.controls = torch.stack([*never, *controls], dim=1)
        self.runs = Runs(settings.splicing, slots) if settings.splicing else None
        self.written = articles.new_empty(len(articles), 0)

    @property
    def end_column(self) -> Tensor:
        """[R, 1], the column of the end symbol."""
        return self.controls[:, 2:3]

    def apply(self, allowed: NextWord) -> Choices:
        """``allowed`` is P_attn, which this changes."""
        if self.settings.temperature != 1:
            allowed = allowed.with_temperature(self.settings.temperature)
        return Choices(allowed, *self.restrict(allowed))

    @accelerated
    def restrict(self, allowed: NextWord) -> tuple[Tensor, Tensor, Tensor]:
        """Penalise and ban words, and return the other fields of ``Choices``."""
        settings, slots, length = self.settings, self.decoding.slots, self.written.size(1)
        forced, is_forced = self.end_column, self.limits <= length
        if self.prefix is not None and length < self.prefix.size(1):
            given = self.prefix[self.decoding.articles, length]
            follows = (given != PAD)[:, None] & ~is_forced
            forced = torch.where(follows, slots.columns(given)[:, None], forced)
            is_forced = is_forced | follows
        forced_log_prob = allowed.at(forced)
        if settings.unk_penalty:
            allowed.penalise(self.controls[:, 3:], settings.unk_penalty)
        if self.runs:
            self.runs.penalise(allowed, slots, self.end_column)
        banned = self.controls[:, : 3 if length < settings.min_len else 2]
        if 0 < settings.no_repeat_ngram_size <= length:
            repeats = _repeating(self.written, settings.no_repeat_ngram_size)
            banned = torch.cat([banned, repeats], dim=1)
        allowed.penalise(banned)
        return is_forced, forced, forced_log_prob

    def advance(self, rows: Tensor, columns: Tensor, groups: Tensor | None) -> None:
        """As ``Strategy.advance``, once the decoding has been reordered."""
        self.written = torch.cat([self.written[rows], columns[:, None]], dim=1)
        if groups is not None:
            self.limits, self.controls = self.limits[rows], self.controls[rows]
        if self.runs:
            slots = self.decoding.slots
            self.runs.advance(rows, slots.words_of(columns[:, None]), slots)


def _repeating(written: Tensor, n: int) -> Tensor:
    """The columns that would repeat an n-gram of ``written`` [R, t]; PAD fills the other places."""
    ngrams = written.unfold(1, n, 1)
    beginning = written[:, None, written.size(1) - (n - 1) :]
    return torch.where((ngrams[:, :, :-1] == beginning).all(dim=2), ngrams[:, :, -1], PAD)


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
