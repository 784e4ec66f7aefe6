"""What a search may write: lengths, penalties, blocked n-grams and a given prefix."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from fairseq_cbsum.nn.backend import accelerated
from fairseq_cbsum.nn.decoding import Decoding
from fairseq_cbsum.nn.encoder import Encoded
from fairseq_cbsum.nn.next_word import NextWord
from fairseq_cbsum.nn.splices import Runs, Splicing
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
