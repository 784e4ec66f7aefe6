"""Padded batches of summaries, and the layout that leaves their padding out."""

from typing import NamedTuple

import torch
from torch import Tensor

from fairseq_cbsum.symbols import BOS, PAD


def pad_right(words: Tensor) -> Tensor:
    """``words`` [B, L] with all padding after the words."""
    return words.gather(1, torch.argsort((words == PAD).to(torch.uint8), dim=1, stable=True))


class Targets(NamedTuple):
    """Summaries for teacher forcing, with their N real words listed step by step.

    Within a step the longest summary comes first, so those that go on are always a prefix.

    Attributes:
        words: [M, T], padded on the right.
        lengths: [M].
        articles: [M], the article that each one summarizes.
        order: [M], the summaries from the longest to the shortest.
        rows_at_step: How many summaries have a word at each position.
        row: [N], the summary of each word.
        position: [N], its position in that summary.
    """

    words: Tensor
    lengths: Tensor
    articles: Tensor
    order: Tensor
    rows_at_step: list[int]
    row: Tensor
    position: Tensor

    @classmethod
    def of(
        cls, words: Tensor, articles: Tensor | None = None, lengths: Tensor | None = None
    ) -> "Targets":
        """Lay out a batch.

        Args:
            words: [M, T], padded on either side.
            articles: [M]. By default summary i belongs to article i.
            lengths: [M]. If given, each row's first entries are its words, whatever they are.
        """
        if lengths is None:
            words, lengths = pad_right(words), (words != PAD).sum(dim=1)
        if articles is None:
            articles = torch.arange(len(words), device=words.device)
        # The only value that the host needs from the device.
        rows_at_step = lengths.cpu().bincount().flip(0).cumsum(0).flip(0)[1:].tolist()
        words, order = words[:, : len(rows_at_step)], lengths.argsort(descending=True, stable=True)
        real = torch.arange(words.size(1), device=words.device)[:, None] < lengths[order]
        places = (~real).flatten().to(torch.uint8).argsort(stable=True)[: sum(rows_at_step)]
        row, position = order[places % len(words)], places // len(words)
        return cls(words, lengths, articles, order, rows_at_step, row, position)

    def to(self, device: torch.device) -> "Targets":
        """The same on ``device``."""
        moved = (
            x.to(device, non_blocking=device.type != "cpu") if isinstance(x, Tensor) else x
            for x in self
        )
        return Targets._make(moved)

    def previous_words(self) -> Tensor:
        """[M, T], the decoders' input."""
        return torch.nn.functional.pad(self.words[:, :-1], (1, 0), value=BOS)

    def article_of_word(self) -> Tensor:
        """[N], the article that each word belongs to."""
        return self.articles[self.row]

    def pack(self, padded: Tensor) -> Tensor:
        """From ``padded`` [M, T, ...] to [N, ...]."""
        return padded.flatten(0, 1).index_select(0, self.row * padded.size(1) + self.position)

    def unpack(self, packed: Tensor) -> Tensor:
        """From ``packed`` [N, ...] to [M, T, ...], with zeros as padding."""
        padded = packed.new_zeros(*self.words.shape, *packed.shape[1:])
        return padded.index_put((self.row, self.position), packed)
