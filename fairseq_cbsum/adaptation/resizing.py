"""A copy of a model that has room for a corpus: its frequent words and its lengths."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fairseq_cbsum.data.vocabulary import WordList
from fairseq_cbsum.io.pairs import Pair
from fairseq_cbsum.model.description import Lengths
from fairseq_cbsum.model.trained import TrainedModel
from fairseq_cbsum.model.weights import build
from fairseq_cbsum.symbols import CONTROL_SYMBOLS, UNK

# A word that fewer articles have is more likely a name, which the pointer copies.
_FEWEST_ARTICLES, _MOST_NEW_WORDS = 5, 5_000
_LONGEST_SOURCE, _LONGEST_TARGET = 400, 200
_BY_WORD = ("embedding.weight", "selector.word.weight", "vocabulary.weight", "vocabulary.bias")


class Example(NamedTuple):
    """An article and one of its summaries, in the model's words."""

    article: list[str]
    summary: list[str]


def examples(model: TrainedModel, pairs: Sequence[Pair]) -> list[Example]:
    """One for each summary. An article is read as far as any part of the model may read it."""
    splitter, config = model.splitter(), model.description.config
    limit = max(_LONGEST_SOURCE, config.max_source_positions, config.selector_positions)
    articles = (splitter.article(pair.article, limit).words for pair in pairs)
    return [
        Example(article, words)
        for article, pair in zip(articles, pairs, strict=True)
        for words in map(splitter.summary, pair.summaries)
        if article and words
    ]


def resized(model: TrainedModel, train: Sequence[Example]) -> TrainedModel:
    """Each new word starts as ``<unk>``, which is what ``model`` takes it for."""
    old, config = model.description.vocabulary, model.description.config
    new = _new_words(model, train)
    source, target = (np.array([len(words) for words in side]) for side in zip(*train, strict=True))
    config = replace(
        config,
        vocab_size=config.vocab_size + len(new),
        max_source_positions=max(config.max_source_positions, _usual(source, _LONGEST_SOURCE)),
        max_target_positions=max(config.max_target_positions, _usual(target, _LONGEST_TARGET)),
    )
    description = replace(
        model.description,
        config=config,
        vocabulary=WordList([*old.words, *new], [*old.counts, *new.values()]),
        lengths=Lengths.of(target + 1),
        # The selector learns where this corpus has its point, which need not be at the start.
        lead_bias=False,
    )

    def grown(name: str, weight: Tensor) -> Tensor:
        # As an output it starts as the rarest word, since the model often expects <unk>.
        row = weight[-1 if "vocabulary" in name else UNK]
        return torch.cat([weight, row.expand(len(new), *row.shape)])

    weights = model.network.state_dict()
    weights |= {name: grown(name, x) for name, x in weights.items() if name.endswith(_BY_WORD)}
    network = build(description, weights, model.path).to(model.network.embedding.weight.device)
    return TrainedModel(network.eval(), description, model.path)


def _new_words(model: TrainedModel, train: Sequence[Example]) -> dict[str, int]:
    """With the number of articles that have each, in themselves or in a summary."""
    by_article: dict[tuple[str, ...], dict[str, None]] = {}
    for article, summary in train:
        by_article.setdefault(tuple(article), {}).update(dict.fromkeys([*article, *summary]))
    known = {*model.vocabulary.ids, *CONTROL_SYMBOLS}
    counts = Counter(word for words in by_article.values() for word in words if word not in known)
    return {x: n for x, n in counts.most_common(_MOST_NEW_WORDS) if n >= _FEWEST_ARTICLES}


def _usual(sizes: NDArray[np.int64], most: int) -> int:
    return min(most, int(np.percentile(sizes, 95)) + 1)
