"""The closed-book decoder: no attention and no pointer, so the encoder has to remember."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from fairseq_cbsum.config import ModelConfig
from fairseq_cbsum.kernels.native import precise
from fairseq_cbsum.nn.encoder import Encoded, Part, in_vocabulary, run_lstm
from fairseq_cbsum.nn.targets import Targets, logit_margin, smooth, word_log_probs


class WordScores(NamedTuple):
    """A decoder's log-probabilities of N words, without and with label smoothing."""

    log_probs: Tensor
    smoothed: Tensor


class ClosedBookDecoder(Part):
    """Predicts a summary from one fixed-size state and the summary so far. Training only.

    For another second decoder, override ``build`` and ``forward``.
    """

    def build(self, config: ModelConfig) -> None:
        """Make the layers, with the sizes in ``config``. One of them has to be ``vocabulary``."""
        self.lstm = nn.LSTM(config.embed_dim, config.decoder_dim)
        width = config.output_dim if config.share_output_layer else config.decoder_dim
        self.vocabulary = nn.Linear(width, config.vocab_size)
        if config.share_output_layer:
            self.output = nn.Linear(config.decoder_dim, width)
        if config.closed_book_bridge:
            self.bridge = nn.Linear(2 * config.encoder_dim, 2 * config.decoder_dim)

    def share_vocabulary(self, layer: nn.Module) -> None:
        """Use the pointer decoder's output ``layer``, whose weights go on belonging to that."""
        del self.vocabulary
        vars(self)["vocabulary"] = layer

    def _start(self, encoded: Encoded) -> tuple[Tensor, Tensor]:
        """The first h and c for each of the ``encoded`` articles, both [B, decoder_dim]."""
        if not self.config.closed_book_bridge:
            return encoded.h, encoded.c
        forward, backward = encoded.states.chunk(2, dim=2)
        rows = torch.arange(len(forward), device=forward.device)
        final = torch.cat([forward[rows, encoded.lengths - 1], backward[:, 0]], dim=1)
        h, c = precise(torch.relu(self.bridge(final))).chunk(2, dim=1)
        return h, c

    def forward(self, embedded: Tensor, encoded: Encoded, targets: Targets) -> Tensor:
        """Features [N, width] for each word, of which P_cbdec = softmax(vocabulary(features)).

        Args:
            embedded: [M, T, embed_dim], the word before each position.
            encoded: The articles.
            targets: The summaries.
        """
        h, c = (x[targets.articles] for x in self._start(encoded))
        states, _, _ = run_lstm(self.lstm, embedded, targets.lengths, self.kernels, (h, c))
        features = targets.pack(states)
        return self.output(features) if self.config.share_output_layer else features

    def score(
        self,
        encoded: Encoded,
        targets: Targets,
        weights: Tensor | None = None,
        smoothing: float = 0.0,
        embedded: Tensor | None = None,
    ) -> WordScores:
        """log P_cbdec of each word of ``targets``; one outside the vocabulary counts as ``<unk>``.

        Args:
            encoded: The articles.
            targets: The summaries.
            weights: [N], each result's factor in the loss, if it is known. It only saves time.
            smoothing: The share of label smoothing.
            embedded: The input of ``forward``. By default it comes from the shared embedding.
        """
        if embedded is None:
            embedded = self.embedding(targets.previous_words())
        features, size = self(embedded, encoded, targets), self.config.vocab_size
        words = in_vocabulary(targets.pack(targets.words), size)
        loss = None if weights is None else lambda found, rows: torch.dot(weights[rows], found)
        log_probs = word_log_probs(self.vocabulary, features, words, self.kernels, loss)
        if not smoothing:
            return WordScores(log_probs, log_probs)
        margin = logit_margin(self.vocabulary, features, words, self.kernels)
        return WordScores(log_probs, smooth(log_probs, margin, size, smoothing))


def mean_state(states: Tensor, is_word: Tensor) -> Tensor:
    """[B, C], the mean of ``states`` [B, S, C] where ``is_word`` [B, S]."""
    words = precise(states).masked_fill(~is_word[:, :, None], 0)
    return words.sum(dim=1) / is_word.sum(dim=1, keepdim=True)
