"""Summaries in the making: the state and the rules that beam search and sampling share."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from fairseq_cbsum.nn.model import Articles, ClosedBookSummarizer
from fairseq_cbsum.nn.next_word import CopySlots, NextWord
from fairseq_cbsum.nn.splices import Runs, Splicing
from fairseq_cbsum.ops.output import vocabulary_logits
from fairseq_cbsum.symbols import BOS, EOS, PAD, UNK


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


class Hypothesis(NamedTuple):
    words: Tensor  # [T], with the end symbol
    log_probs: Tensor  # [T]
    score: float  # their sum, divided by T to the power of the length penalty

    @classmethod
    def scored(cls, words: Tensor, log_probs: Tensor, length_penalty: float) -> "Hypothesis":
        return cls(words, log_probs, float(log_probs.sum()) / len(words) ** length_penalty)


class Choices(NamedTuple):
    """What each row may write next."""

    allowed: NextWord
    is_forced: Tensor  # [R, 1]; the row has reached its limit, or is inside its prefix
    forced: Tensor  # [R, 1], the column to take then, or if no other is allowed
    forced_log_prob: Tensor  # [R, 1]

    def enforce(self, log_probs: Tensor, columns: Tensor) -> tuple[Tensor, Tensor]:
        """Candidates [R, M], best first, with the forced one alone in rows that have no choice."""
        no_choice = self.is_forced | (log_probs[:, :1] == -math.inf)
        only = torch.full_like(log_probs, -math.inf)
        only[:, :1] = self.forced_log_prob
        return torch.where(no_choice, only, log_probs), torch.where(no_choice, self.forced, columns)


class Decoding:
    """R unfinished summaries of the same length, from an ensemble of models.

    They start as ``copies`` neighbouring rows for each article. With ``together`` the rows of an
    article have to stay or leave as one group, as a beam does.
    """

    def __init__(
        self,
        models: Sequence[ClosedBookSummarizer],
        articles: Sequence[Articles],
        settings: SearchSettings,
        copies: int,
        together: bool,
        prefix: Tensor | None = None,
    ) -> None:
        self._models, self._settings, self._prefix = models, settings, prefix
        source, lengths = articles[0].words, articles[0].encoded.lengths
        self.article = torch.arange(len(source), device=source.device).repeat_interleave(copies)
        self._states = []
        for model, read in zip(models, articles, strict=True):
            with model.precision():
                state = model.decoder.start(read.encoded, copies if together else 1)
            self._states.append(state if together else state.reorder(self.article, self.article))
        config = models[0].config
        copyable = source if config.pointer else torch.full_like(source, PAD)
        self._slots = CopySlots.of(copyable, config.vocab_size).reorder(self.article)
        limits = (settings.max_len_a * lengths.double() + settings.max_len_b).long()
        # An empty article is the end symbol alone, and so is its summary.
        self._limits = torch.where(source[:, 0] == EOS, 0, limits)
        self._controls = torch.stack(
            [self._slots.columns(torch.full_like(self.article, word)) for word in (EOS, UNK)], 1
        )
        self._runs = Runs(settings.splicing, self._slots) if settings.splicing else None
        self.columns = self.article.new_empty(len(self.article), 0)
        self.log_probs = articles[0].encoded.h.new_empty(len(self.article), 0)

    @property
    def end_column(self) -> Tensor:
        """[R, 1], the column of the end symbol."""
        return self._controls[:, :1]

    def words_of(self, columns: Tensor) -> Tensor:
        """The words in ``columns`` [R, M]."""
        return self._slots.words_of(columns)

    def choices(self) -> Choices:
        """Run one decoder step, and apply the settings to its distribution."""
        settings, length = self._settings, self.columns.size(1)
        allowed = self.step()
        if settings.temperature != 1:
            allowed = allowed.with_temperature(settings.temperature)
        forced, is_forced = self.end_column, self._limits[self.article, None] <= length
        if self._prefix is not None and length < self._prefix.size(1):
            given = self._prefix[self.article, length]
            follows = (given != PAD)[:, None] & ~is_forced
            forced = torch.where(follows, self._slots.columns(given)[:, None], forced)
            is_forced = is_forced | follows
        forced_log_prob = allowed.at(forced)
        if settings.unk_penalty:
            allowed.penalise(self._controls[:, 1:], settings.unk_penalty)
        if self._runs:
            self._runs.penalise(allowed, self._slots, self.end_column)
        banned = [torch.full_like(forced, BOS), torch.full_like(forced, PAD)]
        if length < settings.min_len:
            banned.append(self.end_column)
        if 0 < settings.no_repeat_ngram_size <= length:
            banned.append(_repeating(self.columns, settings.no_repeat_ngram_size))
        allowed.penalise(torch.cat(banned, dim=1))
        return Choices(allowed, is_forced, forced, forced_log_prob)

    def step(self) -> NextWord:
        """Run one decoder step, and return the ensemble's P_attn as it is."""
        if self.columns.size(1):
            previous = self.words_of(self.columns[:, -1:])[:, 0]
        else:
            previous = torch.full_like(self.article, BOS)
        members = []
        for index, model in enumerate(self._models):
            decoder = model.decoder
            with model.precision():
                step, self._states[index] = decoder.step(
                    model.embedding(previous), self._states[index]
                )
                logits = vocabulary_logits(decoder.features(step), decoder.vocabulary)
            gate_logit = decoder.gate_logit(step)
            members.append(NextWord.mix(logits, gate_logit, step.attention, self._slots))
        return NextWord.mean(members)

    def finish(self, rows: Tensor, log_probs: Tensor) -> list[tuple[int, Hypothesis]]:
        """Each of ``rows``' article, and its summary with an end symbol of ``log_probs``."""
        words = self._slots.reorder(rows).words_of(self.columns[rows])
        words = torch.nn.functional.pad(words, (0, 1), value=EOS).cpu()
        log_probs = torch.cat([self.log_probs[rows], log_probs[:, None]], dim=1).cpu()
        return [
            (article, Hypothesis.scored(words[i], log_probs[i], self._settings.length_penalty))
            for i, article in enumerate(self.article[rows].tolist())
        ]

    def advance(
        self, rows: Tensor, columns: Tensor, log_probs: Tensor, staying: Tensor | None
    ) -> None:
        """Append ``columns`` to ``rows``. If some groups leave, ``staying`` lists the others."""
        self._states = [state.reorder(rows, staying) for state in self._states]
        self.columns = torch.cat([self.columns[rows], columns[:, None]], dim=1)
        self.log_probs = torch.cat([self.log_probs[rows], log_probs[:, None]], dim=1)
        if staying is not None:
            self.article, self._controls = self.article[rows], self._controls[rows]
            self._slots = self._slots.reorder(rows)
        if self._runs:
            self._runs.advance(rows, self.words_of(columns[:, None]), self._slots)


def _repeating(written: Tensor, n: int) -> Tensor:
    """The columns that would repeat an n-gram of ``written`` [R, t]; PAD fills the other places."""
    ngrams = written.unfold(1, n, 1)
    beginning = written[:, None, written.size(1) - (n - 1) :]
    return torch.where((ngrams[:, :, :-1] == beginning).all(dim=2), ngrams[:, :, -1], PAD)
