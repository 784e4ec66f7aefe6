"""The bidirectional encoder, and the bridge to the decoders' first state."""

from typing import NamedTuple, cast

import torch
from torch import Tensor, nn

from fairseq_cbsum.nn.config import ModelConfig
from fairseq_cbsum.nn.precision import precise
from fairseq_cbsum.ops.lstm import run_lstm


class Encoded(NamedTuple):
    """A batch of articles as the decoders see it."""

    states: Tensor  # [B, S, 2 * encoder_dim], the h_i; meaningless at padding
    lengths: Tensor  # [B]
    h: Tensor  # [B, decoder_dim], both decoders' first hidden state
    c: Tensor  # [B, decoder_dim], both decoders' first cell state

    def detach(self) -> "Encoded":
        return Encoded(*map(Tensor.detach, self))


class Encoder(nn.Module):
    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.lstm = nn.LSTM(config.embed_dim, config.encoder_dim, bidirectional=True)
        self.upper = nn.ModuleList(
            nn.LSTM(2 * config.encoder_dim, config.encoder_dim, bidirectional=True)
            for _ in range(config.layers - 1)
        )
        self.bridge_h = nn.Linear(2 * config.encoder_dim, config.decoder_dim)
        self.bridge_c = nn.Linear(2 * config.encoder_dim, config.decoder_dim)

    def forward(self, embedded: Tensor, lengths: Tensor) -> Encoded:
        """``embedded`` is [B, S, embed_dim], padded on the right; ``lengths`` is [B]."""
        states, final_h, final_c = self.read(embedded, lengths)
        h = torch.relu(self.bridge_h(final_h))
        c = torch.relu(self.bridge_c(final_c))
        return Encoded(states, lengths, precise(h), precise(c))

    def read(self, embedded: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The top layer's states, and its final h and c, each with both directions side by side."""
        states, h, c = run_lstm(self.lstm, embedded, lengths)
        for lstm in self.upper:
            states, h, c = run_lstm(cast(nn.LSTM, lstm), states, lengths)
        return states, h, c
