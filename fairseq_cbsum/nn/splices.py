"""A cost for piecing a sentence together from parts of the article's sentences."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from fairseq_cbsum.nn.copying import CopySlots
from fairseq_cbsum.nn.next_word import NextWord
from fairseq_cbsum.symbols import PAD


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
