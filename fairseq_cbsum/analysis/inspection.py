"""What a model does while it writes a given summary, and what it writes with the book closed."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from fairseq_cbsum.analysis.page import ATTENTION_STEPS
from fairseq_cbsum.analysis.selection import find_taken, scored_passages
from fairseq_cbsum.checkpoints.model import TrainedModel
from fairseq_cbsum.nn import ClosedBookDecoder, Encoded, Targets
from fairseq_cbsum.nn.copying import CopySlots
from fairseq_cbsum.nn.next_word import NextWord
from fairseq_cbsum.nn.search import Independent, decode
from fairseq_cbsum.symbols import BOS, EOS, PAD, UNK
from fairseq_cbsum.text.sentences import split_sentences

MAX_INSPECTED_WORDS = 500
# A page leaves out smaller weights, counted in ATTENTION_STEPS.
_LEAST_ATTENTION = 2
# Of the news model's summaries, its pointer decoder writes three in four as whole sentences too.
_LEAST_WHOLE = 0.9


def inspect(
    model: TrainedModel, articles: Sequence[str], summaries: Sequence[str], tokenised: bool
) -> list[dict[str, Any]]:
    """For a report: how ``model`` came to each summary, and its closed-book decoder's own.

    ``tokenised`` tells whether the ``summaries`` are already split into words.
    """
    pairs = list(zip(articles, summaries, strict=True))
    found = _selections(model, pairs) or [_decoding(model, *pair, tokenised) for pair in pairs]
    return [
        {**shown, "recalled": _recalled(model, article)}
        for shown, article in zip(found, articles, strict=True)
    ]


def _selections(model: TrainedModel, pairs: list[tuple[str, str]]) -> list[dict[str, Any]]:
    """The selector's scores and the sentences that were taken, unless the pointer decoder wrote.

    A model with a selector can do either, and only its summaries tell which it did.
    """
    if model.network.selector is None:
        return []
    found, is_whole = [], []
    for article, summary in pairs:
        passages = scored_passages(model, article)
        taken = find_taken(passages, summary)
        found.append({"passages": passages, "taken": taken})
        is_whole.append(all(part.passage is not None for part in taken))
    least = len(pairs) * (_LEAST_WHOLE if model.description.whole_sentences else 1)
    return found if sum(is_whole) >= least else []


def _recalled(model: TrainedModel, article: str) -> str | None:
    if not (decoder := model.network.closed_book):
        return None
    limit = model.description.config.max_target_positions
    ids = closed_book_summary(decoder, model.encode([article]), limit)
    return "\n".join(map(" ".join, split_sentences([model.vocabulary.symbols[i] for i in ids])))


def _decoding(model: TrainedModel, article: str, summary: str, tokenised: bool) -> dict[str, Any]:
    """Feed ``summary`` to the pointer decoder, which then does as it did when it wrote it."""
    splitter, config = model.splitter(), model.description.config
    source, words = splitter.article(article).words, splitter.summary(summary, tokenised)
    found = model.inspect_words(source[: config.max_source_positions], words[:MAX_INSPECTED_WORDS])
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
