"""What a model does while it writes a given summary, and what it writes with the book closed."""

import math
from typing import Any

import torch
from torch import Tensor

from fairseq_cbsum.analysis.page import ATTENTION_STEPS
from fairseq_cbsum.model.trained import TrainedModel
from fairseq_cbsum.nn import ClosedBookDecoder, Encoded, Targets
from fairseq_cbsum.nn.copying import CopySlots
from fairseq_cbsum.nn.decoding import Independent, decode
from fairseq_cbsum.nn.next_word import NextWord
from fairseq_cbsum.symbols import BOS, EOS, PAD, UNK
from fairseq_cbsum.text.sentences import split_sentences

MAX_INSPECTED_WORDS = 500
# A page leaves out smaller weights, counted in ATTENTION_STEPS.
_LEAST_ATTENTION = 2


def inspect(model: TrainedModel, article: str, summary: str, tokenised: bool) -> dict[str, Any]:
    """Feed ``summary`` to the pointer decoder, which then does as it did when it wrote it.

    Returns:
        For a report: the words of ``article`` that ``model`` reads, its steps, and the closed-book
        decoder's own summary. ``tokenised`` tells whether ``summary`` is already split into words.
    """
    splitter, config, recalled = model.splitter(), model.description.config, None
    source, words = splitter.article(article).words, splitter.summary(summary, tokenised)
    found = model.inspect_words(source[: config.max_source_positions], words[:MAX_INSPECTED_WORDS])
    if decoder := model.network.closed_book:
        ids = closed_book_summary(decoder, model.encode([article]), config.max_target_positions)
        sentences = split_sentences([model.vocabulary.symbols[i] for i in ids])
        recalled = "\n".join(map(" ".join, sentences))
    steps, read = [], found.attention.size(1)
    rows = (found.attention * ATTENTION_STEPS).round().long().tolist()
    probabilities = found.pointer_log_probs.exp().tolist()
    for p_gen, p, row in zip(found.p_gen.tolist(), probabilities, rows, strict=True):
        weights = [[position, a] for position, a in enumerate(row) if a >= _LEAST_ATTENTION]
        steps.append({"pGen": round(p_gen, 3), "p": round(p, 3), "attention": weights})
    return {
        "read": source[:read],
        "unread": " ".join(source[read:]),
        "sentences": split_sentences(words),
        "steps": steps[:-1],  # the last one writes the end symbol
        "recalled": recalled,
    }


def closed_book_summary(decoder: ClosedBookDecoder, encoded: Encoded, limit: int) -> list[int]:
    """The greedy summary of one article, without its end symbol."""
    found = decode(_Prefix(decoder, encoded), _Greedy(1, encoded.h.device, limit), limit)
    return [word for word in found.words[0].tolist() if word not in (EOS, PAD)]


class _Prefix:
    """Runs any second decoder on all the words so far, which is quick enough for a report."""

    def __init__(self, decoder: ClosedBookDecoder, encoded: Encoded) -> None:
        self._decoder, self._encoded, self._words = decoder, encoded, encoded.words[:, :0]
        self.slots = CopySlots.of(torch.full_like(encoded.words, PAD), decoder.config.vocab_size)

    def next_word(self, previous: Tensor) -> NextWord:
        decoder, self._words = self._decoder, torch.cat([self._words, previous[:, None]], dim=1)
        features = decoder(decoder.embedding(self._words), self._encoded, Targets.of(self._words))
        log_probs = torch.log_softmax(decoder.vocabulary(features[-1:]), dim=1)
        return NextWord(log_probs, torch.zeros_like(log_probs[:, :1]), log_probs[:, :0])

    def reorder(self, rows: Tensor, groups: Tensor | None) -> None:
        """Its one row stays."""


class _Greedy(Independent):
    def pick(self, p_attn: NextWord) -> tuple[Tensor, Tensor, Tensor]:
        """``<unk>`` stands for every rare word at once, so on real text it would win nearly each
        step. It is written only where it is likelier than all other words together."""
        log_probs = p_attn.logits
        log_probs[0, [BOS, PAD] if log_probs[0, UNK].exp() > 0.5 else [BOS, PAD, UNK]] = -math.inf
        best, words = log_probs.max(dim=1, keepdim=True)
        return best, words, words == EOS
