"""Padded batches of texts, and the layout that leaves their padding out."""

from dataclasses import dataclass

import torch
from torch import Tensor

from fairseq_cbsum.nn.oracle import Selection
from fairseq_cbsum.symbols import BOS, PAD


def pad_right(words: Tensor) -> Tensor:
    """``words`` [B, L] with all padding after the words."""
    return words.gather(1, torch.argsort((words == PAD).to(torch.uint8), dim=1, stable=True))


@dataclass(frozen=True)
class Packing:
    """The N real words of M texts, listed position by position.

    At each position the longest text comes first, so those that go on are always a prefix.

    Attributes:
        lengths: [M], on the CPU.
        order: [M], the texts from the longest to the shortest.
        rows_at_step: How many texts have a word at each position.
        row: [N], the text of each word.
        position: [N], its position in that text.
    """

    lengths: Tensor
    order: Tensor
    rows_at_step: list[int]
    row: Tensor
    position: Tensor

    @staticmethod
    def by_length(lengths: Tensor, device: torch.device) -> "Packing":
        """For texts of these ``lengths`` on ``device``. Only here is a GPU waited for."""
        lengths = lengths.cpu()
        order = lengths.argsort(descending=True, stable=True)
        is_word = torch.arange(int(lengths.max()))[:, None] < lengths[order]
        position, rank = is_word.nonzero(as_tuple=True)
        order, row, position = (
            x.to(device, non_blocking=True) for x in (order, order[rank], position)
        )
        return Packing(lengths, order, is_word.sum(dim=1).tolist(), row, position)

    def pack(self, padded: Tensor) -> Tensor:
        """From ``padded`` [M, T, ...] to [N, ...]."""
        return padded.flatten(0, 1).index_select(0, self.row * padded.size(1) + self.position)

    def unpack(self, packed: Tensor, length: int | None = None) -> Tensor:
        """From ``packed`` [N, ...] to [M, T, ...], with zeros as padding, up to any ``length``."""
        size = len(self.lengths), length or len(self.rows_at_step), *packed.shape[1:]
        return packed.new_zeros(size).index_put((self.row, self.position), packed)


@dataclass(frozen=True)
class Targets(Packing):
    """Summaries for teacher forcing, with the ``Packing`` of their N real words.

    Attributes:
        words: [M, T], padded on the right.
        articles: [M], the article that each one summarizes.
        selection: The selector's input and labels, if it is to be trained.
    """

    words: Tensor
    articles: Tensor
    selection: Selection | None = None

    @classmethod
    def of(
        cls,
        words: Tensor,
        articles: Tensor | None = None,
        lengths: Tensor | None = None,
        selection: Selection | None = None,
    ) -> "Targets":
        """Lay out a batch.

        Args:
            words: [M, T], padded on either side.
            articles: [M]. By default summary i belongs to article i.
            lengths: [M]. If given, each row's first entries are its words, whatever they are.
            selection: The selector's input and labels.
        """
        if lengths is None:
            words, lengths = pad_right(words), (words != PAD).sum(dim=1)
        if articles is None:
            articles = torch.arange(len(words), device=words.device)
        packing = cls.by_length(lengths, words.device)
        words = words[:, : len(packing.rows_at_step)]
        return cls(**vars(packing), words=words, articles=articles, selection=selection)

    def previous_words(self) -> Tensor:
        """[M, T], the decoders' input."""
        return torch.nn.functional.pad(self.words[:, :-1], (1, 0), value=BOS)

    def article_of_word(self) -> Tensor:
        """[N], the article that each word belongs to."""
        return self.articles[self.row]
