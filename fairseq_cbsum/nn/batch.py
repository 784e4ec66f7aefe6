"""Padded batches of words, and the layout that leaves their padding out."""

from typing import NamedTuple

import torch
from torch import Tensor

from fairseq_cbsum.symbols import BOS, PAD


def pad_right(words: Tensor) -> Tensor:
    """``words`` [B, L] with all padding after the words, and no column of padding alone."""
    padding = words == PAD
    order = torch.argsort(padding.to(torch.uint8), dim=1, stable=True)
    return words.gather(1, order[:, : int((~padding).sum(dim=1).max())])


class Summaries(NamedTuple):
    """Summaries for teacher forcing, with their N real words listed step by step.

    Within a step the longest summary comes first, so those that go on are always a prefix.
    """

    words: Tensor  # [M, T], padded on the right
    lengths: Tensor  # [M]
    articles: Tensor  # [M], the article that each one summarizes
    order: Tensor  # [M], from the longest to the shortest
    rows_at_step: list[int]
    row: Tensor  # [N], the summary of each word
    position: Tensor  # [N], its position in that summary

    @classmethod
    def of(cls, words: Tensor, articles: Tensor | None = None) -> "Summaries":
        """``words`` is [M, T]. By default summary i belongs to article i."""
        words = pad_right(words)
        if articles is None:
            articles = torch.arange(len(words), device=words.device)
        return cls.with_lengths(words, (words != PAD).sum(dim=1), articles)

    @classmethod
    def with_lengths(cls, words: Tensor, lengths: Tensor, articles: Tensor) -> "Summaries":
        """Each row's first ``lengths`` entries are its words, whatever they are."""
        words = words[:, : int(lengths.max())]
        real = torch.arange(words.size(1), device=words.device) < lengths[:, None]
        order = torch.argsort(lengths, descending=True, stable=True)
        position, rank = real[order].t().nonzero(as_tuple=True)
        return cls(words, lengths, articles, order, real.sum(dim=0).tolist(), order[rank], position)

    def previous_words(self) -> Tensor:
        """[M, T], the decoders' input."""
        return torch.nn.functional.pad(self.words[:, :-1], (1, 0), value=BOS)

    def pack(self, padded: Tensor) -> Tensor:
        """From [M, T, ...] to [N, ...]."""
        return padded.flatten(0, 1).index_select(0, self.row * padded.size(1) + self.position)

    def unpack(self, packed: Tensor) -> Tensor:
        """From [N, ...] to [M, T, ...], with zeros as padding."""
        padded = packed.new_zeros(*self.words.shape, *packed.shape[1:])
        return padded.index_put((self.row, self.position), packed)
