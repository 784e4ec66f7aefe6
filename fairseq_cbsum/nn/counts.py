"""How often an article has each of its words, which an LSTM can hardly work out for itself."""

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from fairseq_cbsum.symbols import PAD

# Larger counts share the last embedding.
_MOST_COUNTED = 10
KINDS = 2 * _MOST_COUNTED


def occurrences(words: Tensor) -> tuple[Tensor, Tensor]:
    """For each of the ``words`` [B, S], and for the bigram that it ends, a number below KINDS.

    It tells how often the row has that word or bigram, and whether this is the first time.
    """
    return _kinds(words), _kinds(pad(words, (1, -1), value=PAD) * 2**32 + words)


def _kinds(keys: Tensor) -> Tensor:
    ordered, order = keys.sort(dim=1, stable=True)
    start, end = (torch.searchsorted(ordered, ordered, right=x) for x in (False, True))
    is_first = start == torch.arange(keys.size(1), device=keys.device)
    found = 2 * ((end - start).clamp(max=_MOST_COUNTED) - 1) + is_first
    return torch.empty_like(found).scatter_(1, order, found)


class CountEmbedding(nn.Module):
    """It starts at zero, so that a trained encoder can take it on and lose nothing."""

    def __init__(self, dim: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.zeros(2, KINDS, dim))

    def forward(self, words: Tensor) -> Tensor:
        of_words, of_bigrams = map(nn.functional.embedding, occurrences(words), self.weight)
        return of_words + of_bigrams
