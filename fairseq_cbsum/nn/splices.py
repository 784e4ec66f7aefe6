"""A cost for piecing a sentence together from several places of the article."""

from typing import NamedTuple

import torch
from torch import Tensor

from fairseq_cbsum.nn.next_word import CopySlots, NextWord


class Runs(NamedTuple):
    """The run of the article's words that each of R summaries is copying.

    A *splice* is a word inside a sentence that does not lengthen that run. It starts a new one.
    """

    following: Tensor  # [R, S], the positions just after each occurrence of the run
    is_inside: Tensor  # [R, 1]; false before a sentence's first word

    @classmethod
    def start(cls, slots: CopySlots) -> "Runs":
        nowhere = torch.zeros_like(slots.is_slot)
        return cls(nowhere, nowhere[:, :1])

    def penalise(self, allowed: NextWord, slots: CopySlots, penalty: float) -> None:
        """Subtract ``penalty`` from the log-probability of each word that would be a splice."""
        goes_on = torch.zeros_like(allowed.slots).scatter_add_(
            1, slots.first, self.following.to(allowed.slots.dtype)
        )
        allowed.shift = allowed.shift - penalty * self.is_inside
        allowed.slots = allowed.slots - penalty * (self.is_inside & (goes_on == 0))

    def advance(self, rows: Tensor, words: Tensor, slots: CopySlots, stops: Tensor) -> "Runs":
        """After ``rows`` have written ``words`` [R, 1]. The words ``stops`` end a sentence."""
        found = slots.words == words
        longer = found & self.following[rows] & self.is_inside[rows]
        ends = torch.where(longer.any(dim=1, keepdim=True), longer, found)
        return Runs(torch.nn.functional.pad(ends, (1, -1)), ~torch.isin(words, stops))
