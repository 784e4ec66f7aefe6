"""The bidirectional encoder, and the bridge to the decoders' first state."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from fairseq_cbsum.nn.config import ModelConfig
from fairseq_cbsum.nn.kernels.lstm import run_lstm
from fairseq_cbsum.nn.precision import precise


class Encoded(NamedTuple):
    """A batch of articles as the decoders see it."""

    states: Tensor  # [B, S, 2 * encoder_dim], the h_i; meaningless at padding
    lengths: Tensor  # [B]
    h: Tensor  # [B, decoder_dim], both decoders' first hidden state
    c: Tensor  # [B, decoder_dim], both decoders' first cell state


class Encoder(nn.Module):
    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.lstm = nn.LSTM(config.embed_dim, config.encoder_dim, bidirectional=True)
        self.bridge_h = nn.Linear(2 * config.encoder_dim, config.decoder_dim)
        self.bridge_c = nn.Linear(2 * config.encoder_dim, config.decoder_dim)

    def forward(self, embedded: Tensor, lengths: Tensor) -> Encoded:
        """``embedded`` is [B, S, embed_dim], padded on the right; ``lengths`` is [B]."""
        states, final_h, final_c = run_lstm(self.lstm, embedded, lengths)
        h = torch.relu(self.bridge_h(final_h))
        c = torch.relu(self.bridge_c(final_c))
        return Encoded(states, lengths, precise(h), precise(c))
