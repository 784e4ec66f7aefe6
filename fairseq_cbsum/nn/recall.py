"""The closed-book decoder beside any encoder-decoder model, which it knows by one vector."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from fairseq_cbsum.nn.batch import Summaries
from fairseq_cbsum.nn.closed_book import ClosedBookDecoder
from fairseq_cbsum.nn.init import initialise
from fairseq_cbsum.nn.precision import precise, without_autocast
from fairseq_cbsum.ops.output import likelihood


class Recalled(NamedTuple):
    """Sums over a batch's words, in nats."""

    loss: Tensor  # with label smoothing and a gradient
    nll: Tensor  # with neither


def mean_state(states: Tensor, is_word: Tensor) -> Tensor:
    """[B, C], the mean of ``states`` [B, S, C] where ``is_word`` [B, S]."""
    words = precise(states).masked_fill(~is_word[:, :, None], 0)
    return words.sum(dim=1) / is_word.sum(dim=1, keepdim=True)


class Recall(nn.Module):
    """A bridge from the encoder's vector, and the closed-book decoder that starts from it."""

    def __init__(self, memory_dim: int, embed_dim: int, hidden_dim: int, vocab_size: int) -> None:
        super().__init__()
        self.bridge = nn.Linear(memory_dim, 2 * hidden_dim)
        self.decoder = ClosedBookDecoder(embed_dim, hidden_dim, vocab_size)
        initialise(self, "scaled")

    def forward(
        self,
        memory: Tensor,
        embedded: Tensor,
        summaries: Summaries,
        smoothing: float = 0.0,
        skipped: int = 0,
    ) -> Recalled:
        """The loss of all but the first ``skipped`` words of each of the ``summaries``.

        ``memory`` is [B, memory_dim], and ``embedded`` [B, T, embed_dim] the previous words.
        """
        start = torch.relu(self.bridge(memory.to(self.bridge.weight.dtype)))
        h, c = precise(start).chunk(2, dim=1)
        features = summaries.pack(self.decoder(embedded, summaries.lengths, h, c))
        words, counts = summaries.pack(summaries.words), (summaries.position >= skipped).to(h.dtype)
        found = likelihood(features, self.decoder.vocabulary, words, -counts)
        loss = found.weighted_sum
        if smoothing:
            loss = loss + smoothing * (counts * self._lead(features, words)).sum()
        return Recalled(loss, -(counts * found.log_probs).sum())

    def _lead(self, features: Tensor, words: Tensor) -> Tensor:
        """[N], how far the logits of ``words`` are above the mean of the other words' logits.

        Label smoothing adds epsilon times this to the loss, so it needs no [N, V] matrix either.
        """
        layer = self.decoder.vocabulary
        weight, bias, size = precise(layer.weight), precise(layer.bias), layer.out_features
        with without_autocast(features):
            rows = weight.index_select(0, words) - weight.mean(dim=0)
            biases = bias.index_select(0, words) - bias.mean()
            above_mean = (precise(features) * rows).sum(dim=1) + biases
        return above_mean * (size / (size - 1))
