"""The closed-book decoder beside any encoder-decoder model, which it knows by one vector."""

import torch
from torch import Tensor, nn

from fairseq_cbsum.config import ModelConfig
from fairseq_cbsum.nn.closed_book import ClosedBookDecoder, WordScores
from fairseq_cbsum.nn.encoder import Encoded
from fairseq_cbsum.nn.init import initialise
from fairseq_cbsum.nn.targets import Targets
from fairseq_cbsum.precision import precise


def mean_state(states: Tensor, is_word: Tensor) -> Tensor:
    """[B, C], the mean of ``states`` [B, S, C] where ``is_word`` [B, S]."""
    words = precise(states).masked_fill(~is_word[:, :, None], 0)
    return words.sum(dim=1) / is_word.sum(dim=1, keepdim=True)


class BridgedDecoder(nn.Module):
    """A bridge from the encoder's vector, and the closed-book decoder that starts from it."""

    def __init__(self, memory_dim: int, config: ModelConfig) -> None:
        super().__init__()
        self.bridge = nn.Linear(memory_dim, 2 * config.decoder_dim)
        nn.init.zeros_(self.bridge.bias)
        self.decoder = ClosedBookDecoder(config, embedding=nn.Identity())
        initialise(self.decoder, "scaled")

    def forward(
        self, memory: Tensor, embedded: Tensor, targets: Targets, weights: Tensor, smoothing: float
    ) -> WordScores:
        """``memory`` is [B, memory_dim]. The rest is as in ``ClosedBookDecoder.score``."""
        start = torch.relu(self.bridge(memory.to(self.bridge.weight.dtype)))
        nothing = memory.new_empty(len(memory), 0)
        encoded = Encoded(nothing, nothing, nothing, *precise(start).chunk(2, dim=1))
        return self.decoder.score(encoded, targets, weights, smoothing, embedded)
