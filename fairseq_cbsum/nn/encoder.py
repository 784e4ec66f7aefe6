"""The bidirectional encoder, and the bridge to the decoders' first state."""

from collections.abc import Sequence
from typing import NamedTuple, cast

import torch
from torch import Tensor, nn

from fairseq_cbsum.config import ModelConfig
from fairseq_cbsum.nn.layers import CountEmbedding, Part
from fairseq_cbsum.nn.lstm import run_lstm
from fairseq_cbsum.nn.targets import pad_right
from fairseq_cbsum.precision import precise
from fairseq_cbsum.symbols import PAD


class EncoderStates(NamedTuple):
    """What an encoder makes of some articles, before the bridge.

    Attributes:
        states: [B, S, 2 * encoder_dim], the h_i. Their values at padding do not matter.
        h: [B, 2 * encoder_dim], the final hidden state.
        c: [B, 2 * encoder_dim], the final cell state.
    """

    states: Tensor
    h: Tensor
    c: Tensor


class Encoded(NamedTuple):
    """A batch of articles as the decoders see it.

    Attributes:
        words: [B, S], padded on the right.
        lengths: [B].
        states: [B, S, 2 * encoder_dim], the h_i.
        h: [B, decoder_dim], both decoders' first hidden state.
        c: [B, decoder_dim], both decoders' first cell state.
    """

    words: Tensor
    lengths: Tensor
    states: Tensor
    h: Tensor
    c: Tensor

    def detach(self) -> "Encoded":
        """The same, through which no gradient reaches the encoder."""
        return Encoded(*map(Tensor.detach, self))


class Encoder(Part):
    """A bidirectional LSTM and the bridge. For another encoder, override ``build`` and ``read``.

    Attributes:
        dictionary: The spelling of each id, for calls that give none. fairseq's task sets it.
    """

    dictionary: Sequence[str] = ()

    def __init__(self, config: ModelConfig, embedding: nn.Module) -> None:
        super().__init__(config, embedding)
        self.bridge_h = nn.Linear(2 * config.encoder_dim, config.decoder_dim)
        self.bridge_c = nn.Linear(2 * config.encoder_dim, config.decoder_dim)

    def build(self, config: ModelConfig) -> None:
        """Make the layers that ``read`` uses, with the sizes in ``config``."""
        if config.word_counts:
            self.counts = CountEmbedding(config.embed_dim)
        self.lstm = nn.LSTM(config.embed_dim, config.encoder_dim, bidirectional=True)
        self.upper = nn.ModuleList(
            nn.LSTM(2 * config.encoder_dim, config.encoder_dim, bidirectional=True)
            for _ in range(config.layers - 1)
        )

    def read(self, words: Tensor, lengths: Tensor, dictionary: Sequence[str]) -> EncoderStates:
        """Compute a state for each word, and the final state.

        Args:
            words: [B, S], padded on the right.
            lengths: [B].
            dictionary: The spelling of each id, for an encoder with a tokenizer of its own.
        """
        embedded = self.embedding(words)
        if self.config.word_counts:
            embedded = embedded + self.counts(words)
        states, h, c = run_lstm(self.lstm, embedded, lengths)
        for lstm in self.upper:
            states, h, c = run_lstm(cast(nn.LSTM, lstm), states, lengths)
        return EncoderStates(states, h, c)

    def forward(
        self, src_tokens: Tensor, src_lengths: Tensor | None = None, dictionary: Sequence[str] = ()
    ) -> Encoded:
        """Read some articles, and bridge their final state to the decoders.

        Args:
            src_tokens: [B, S], padded on either side, with at least one word in each row.
            src_lengths: [B]. By default it is counted.
            dictionary: Goes to ``read``.
        """
        words = pad_right(src_tokens)
        lengths = (words != PAD).sum(dim=1) if src_lengths is None else src_lengths
        with self.precision():
            states, h, c = self.read(words, lengths, dictionary or self.dictionary)
            h, c = torch.relu(self.bridge_h(h)), torch.relu(self.bridge_c(c))
        return Encoded(words, lengths, states, precise(h), precise(c))
