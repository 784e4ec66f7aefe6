"""The selector: which sentences and words of an article belong in its summary."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from fairseq_cbsum.config import EOS, PAD, ModelConfig
from fairseq_cbsum.kernels.native import precise
from fairseq_cbsum.nn.encoder import (
    COUNT_KINDS,
    Encoder,
    Part,
    in_vocabulary,
    occurrences,
    project,
    run_lstm,
)

# Larger positions and lengths share the last embedding.
_MOST_POSITIONS, _MOST_WORDS = 40, 60


class SelectorScores(NamedTuple):
    """Logits. Their values at padding do not matter.

    Attributes:
        sentences: [B, the most sentences], that each sentence belongs in the summary.
        words: [B, S], that each word does.
    """

    sentences: Tensor
    words: Tensor


class Selector(Part):
    """Scores an article's sentences and words. For another one, override ``build`` and ``forward``.

    A word is its encoder state, an embedding of the selector's own, and how often it and its
    bigram occur. A sentence is the mean of its words after a convolution, with its position and
    length. A bidirectional LSTM over the sentences scores them.
    """

    def build(self, config: ModelConfig) -> None:
        """Make the layers, with the sizes in ``config``."""
        width = config.selector_dim
        self.state = nn.Linear(2 * config.encoder_dim, width)
        self.word = nn.Embedding(config.vocab_size, width)
        self.word_count = nn.Embedding(COUNT_KINDS, width)
        self.bigram_count = nn.Embedding(COUNT_KINDS, width)
        self.convolution = nn.Linear(3 * width, width)
        self.position = nn.Embedding(_MOST_POSITIONS, width)
        self.length = nn.Embedding(_MOST_WORDS, width)
        self.lstm = nn.LSTM(width, width, bidirectional=True)
        self.sentence_score = nn.Linear(3 * width, 2)
        self.word_score = nn.Linear(width, 1)
        for layer in self.children():
            if isinstance(layer, nn.Embedding):
                nn.init.normal_(layer.weight, std=0.03)

    def forward(self, states: Tensor, words: Tensor, sentence: Tensor) -> SelectorScores:
        """Score some articles.

        Args:
            states: [B, S, 2 * encoder_dim], the encoder's.
            words: [B, S], padded on the right.
            sentence: [B, S], the sentence of each word, from 0.
        """
        of_words, of_bigrams = occurrences(words)
        x = project(self.state, states, self.kernels)
        x = x + self.word(in_vocabulary(words, self.config.vocab_size))
        x = x + self.word_count(of_words) + self.bigram_count(of_bigrams)
        x = torch.relu(x) * (words != PAD)[:, :, None]
        x = pad(x, (0, 0, 1, 1))
        trigrams = torch.cat([x[:, :-2], x[:, 1:-1], x[:, 2:]], dim=2)
        x = x[:, 1:-1] + project(self.convolution, trigrams, self.kernels).relu()

        numbers = torch.arange(int(sentence.max()) + 1, device=words.device)
        has_word = (sentence[:, None] == numbers[:, None]) & (words != PAD)[:, None]
        lengths = has_word.sum(dim=2)
        y = has_word.to(x.dtype) @ x / lengths.clamp(min=1)[:, :, None]
        y = y + self.position(numbers.clamp(max=_MOST_POSITIONS - 1))
        y = y + self.length(lengths.clamp(max=_MOST_WORDS - 1))
        in_context = run_lstm(self.lstm, y, (lengths > 0).sum(dim=1), self.kernels)[0]
        own, for_words = precise(self.sentence_score(torch.cat([y, in_context], dim=2))).unbind(2)
        word_logits = precise(self.word_score(x))[:, :, 0] + for_words.gather(1, sentence)
        return SelectorScores(own, word_logits)

    def score(
        self, encoder: Encoder, words: Tensor, sentence: Tensor, dictionary: Sequence[str] = ()
    ) -> SelectorScores:
        """Let the encoder read articles of any length, ``max_source_positions`` words at a time.

        Args:
            encoder: The shared encoder.
            words: [B, S], padded on the right, with at least one word in each row.
            sentence: [B, S], the sentence of each word, from 0.
            dictionary: Goes to the encoder.
        """
        size = min(self.config.max_source_positions, words.size(1))
        windows = pad(words, (0, -words.size(1) % size), value=PAD).view(-1, size)
        # A window past its article's end holds the end symbol alone, as an empty text does.
        windows[:, 0].masked_fill_(windows[:, 0] == PAD, EOS)
        with torch.set_grad_enabled(torch.is_grad_enabled() and not self.config.selector_only):
            states = encoder(windows, None, dictionary).states
        with self.precision():
            states = states.reshape(len(words), -1, states.size(2))[:, : words.size(1)]
            scores: SelectorScores = self(states, words, sentence)
        return scores
