"""The keyword tagger: how likely each word of a text is to lie in the answer to some question.

It is a logistic regression over a window of words. That learns from a few hundred paragraphs,
takes seconds, and has a single optimum, so the same file always gives the same keywords. It sees
lower-cased words alone, as the usual summarization corpora have no capitals.
"""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import chain
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from fairseq_cbsum.analysis.squad import Paragraph, read_squad
from fairseq_cbsum.errors import CbsumError
from fairseq_cbsum.io.lines import ReadOptions
from fairseq_cbsum.metrics.tokens import tokens

THRESHOLD = 0.2
_HELD_OUT_EVERY = 5
_WINDOW = 2
# The best of 1, 3, 10, 30 and 100 in a cross-validation within the training part of XQuAD.
_PENALTY = 30.0
_EDGE = ""


class HeldOut(NamedTuple):
    """Percentages over the words of the paragraphs that the tagger was not trained on.

    ``chance`` is the share of those words that lie in an answer: a blind tagger's precision.
    """

    precision: float
    recall: float
    chance: float
    paragraphs: int
    training_paragraphs: int


class KeywordTagger:
    def __init__(self, articles: Sequence[Sequence[Paragraph]]) -> None:
        """Learn from each article's paragraphs."""
        self._spread = Counter(
            word for article in articles for word in {w for words, _ in article for w in words}
        )
        self._features: dict[tuple[str, object], int] = {}
        paragraphs = list(chain.from_iterable(articles))
        table, kinds = self._describe([words for words, _ in paragraphs], training=True)
        labels = torch.tensor([x for _, marks in paragraphs for x in marks], dtype=torch.float64)
        # One row for each feature, and a row of zeros for those not seen in training.
        self._weights = labels.new_zeros(len(self._features) + 1, 2 * _WINDOW + 1)
        self._bias = labels.new_zeros(())
        self._fit(table, kinds, labels)

    def probabilities(self, texts: Sequence[Sequence[str]]) -> list[list[float]]:
        """For each word of each text."""
        found = torch.sigmoid(self._logits(*self._describe(texts, training=False)))
        return [part.tolist() for part in found.split([len(words) for words in texts])]

    def keywords(self, texts: Iterable[str]) -> list[list[str]]:
        """Each text's distinct words with a probability over the threshold. Never punctuation."""
        split = [tokens(text) for text in texts]
        return [
            sorted({w for w, p in zip(words, found, strict=True) if p > THRESHOLD and _is_word(w)})
            for words, found in zip(split, self.probabilities(split), strict=True)
        ]

    def _describe(self, texts: Sequence[Sequence[str]], training: bool) -> tuple[Tensor, Tensor]:
        """The features [K, F] of K distinct words, and the words as one stream of rows of those.

        Edges, which are row 0, keep each text's window away from its neighbours.
        """
        edges = [_EDGE] * _WINDOW
        rows = {_EDGE: 0}
        stream = chain(edges, *(chain(words, edges) for words in texts))
        kinds = [rows.setdefault(word, len(rows)) for word in stream]
        known = self._features
        table = []
        for word in rows:
            # In training a word's own article does not count, so that rare words look unseen.
            features = _features(word, max(self._spread[word] - training, 0))
            if training:
                table.append([known.setdefault(feature, len(known)) for feature in features])
            else:
                table.append([known.get(feature, len(known)) for feature in features])
        return torch.tensor(table), torch.tensor(kinds)

    def _logits(self, table: Tensor, kinds: Tensor) -> Tensor:
        by_word = self._weights.index_select(0, table.flatten()).view(*table.shape, -1).sum(dim=1)
        centres = kinds.nonzero()[:, 0]
        logits = self._bias
        for shift, column in enumerate(by_word.unbind(dim=1), start=-_WINDOW):
            logits = logits + column.index_select(0, kinds[centres + shift])
        return logits

    def _fit(self, table: Tensor, kinds: Tensor, labels: Tensor) -> None:
        parameters = [self._weights.requires_grad_(), self._bias.requires_grad_()]
        optimizer = torch.optim.LBFGS(
            parameters, max_iter=500, history_size=20, line_search_fn="strong_wolfe"
        )

        def loss() -> Tensor:
            optimizer.zero_grad()
            value = binary_cross_entropy_with_logits(self._logits(table, kinds), labels)
            value = value + _PENALTY / 2 * self._weights.square().sum() / len(labels)
            value.backward()
            return value.detach()

        optimizer.step(loss)
        self._weights, self._bias = self._weights.detach(), self._bias.detach()


def train_tagger(path: str, options: ReadOptions) -> tuple[KeywordTagger, HeldOut]:
    """Train on a SQuAD file, and test on every fifth article, or paragraph if it has few."""
    articles = read_squad(path, options)
    if len(articles) < _HELD_OUT_EVERY:
        articles = [[paragraph] for paragraph in chain.from_iterable(articles)]
    if len(articles) < _HELD_OUT_EVERY:
        raise CbsumError(
            f"{path}: has {len(articles)} paragraphs with answers; "
            f"the tagger needs at least {_HELD_OUT_EVERY}, and learns little from under 100"
        )
    every_fifth = slice(_HELD_OUT_EVERY - 1, None, _HELD_OUT_EVERY)
    held_out = list(chain.from_iterable(articles[every_fifth]))
    del articles[every_fifth]
    tagger = KeywordTagger(articles)
    found = tagger.probabilities([words for words, _ in held_out])
    counts = Counter(
        (probability > THRESHOLD, in_answer)
        for paragraph, probabilities in zip(held_out, found, strict=True)
        for word, in_answer, probability in zip(*paragraph, probabilities, strict=True)
        if _is_word(word)
    )
    right = counts[True, True]
    marked, answers = right + counts[True, False], right + counts[False, True]
    return tagger, HeldOut(
        precision=100 * right / max(marked, 1),
        recall=100 * right / max(answers, 1),
        chance=100 * answers / max(counts.total(), 1),
        paragraphs=len(held_out),
        training_paragraphs=sum(map(len, articles)),
    )


def _features(word: str, other_articles: int) -> list[tuple[str, object]]:
    shape = re.sub(r"\d", "0", re.sub(r"[^\W\d]+", "a", word))[:6]
    return [
        ("word", word if other_articles else None),
        ("ending", word[-2:]),
        ("shape", shape),
        ("rarity", other_articles.bit_length()),
    ]


def _is_word(token: str) -> bool:
    return any(map(str.isalnum, token))
