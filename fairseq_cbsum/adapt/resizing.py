"""A copy of a model that has room for a corpus: its frequent words and its lengths."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import chain
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fairseq_cbsum.checkpoints.metadata import Lengths
from fairseq_cbsum.checkpoints.model import TrainedModel, build
from fairseq_cbsum.data.dictionary import WordList
from fairseq_cbsum.data.encoding import article_fingerprint
from fairseq_cbsum.io.pairs import Pair
from fairseq_cbsum.symbols import UNK
from fairseq_cbsum.text.subwords import JOINER

# A word that fewer articles have is more likely a name, which the pointer copies.
_FEWEST_ARTICLES, _MOST_NEW_WORDS = 5, 5_000
_LONGEST_SOURCE, _LONGEST_TARGET, _CHARACTERS_READ = 400, 200, 5_000
# Letters that stand between spaces, with at most a hyphen among them and punctuation round them.
_PLAIN_WORD = re.compile(r"""(?<!\S)[("'“‘]*([^\W\d_]+(?:-[^\W\d_]+)?)[.,;:!?)"'”’]*(?!\S)""")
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


def resized(model: TrainedModel, train: Sequence[Example], new: Mapping[str, int]) -> TrainedModel:
    """Each ``new`` word starts as ``<unk>``, which is what ``model`` takes it for."""
    old, config = model.description.vocabulary, model.description.config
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
        vocabulary=WordList([*old.words, *new], [*old.counted().counts, *new.values()]),
        lengths=Lengths.of(target + 1),
        # The selector learns where this corpus has its point, which need not be at the start.
        lead_bias=False,
    )

    def grown(name: str, weight: Tensor) -> Tensor:
        # As an output it starts as the rarest word, since the model often expects <unk>.
        row = weight[old.public_size() - 1 if "vocabulary" in name else UNK]
        return torch.cat([weight, row.expand(len(new), *row.shape)])

    weights = model.network.state_dict()
    weights |= {name: grown(name, x) for name, x in weights.items() if name.endswith(_BY_WORD)}
    network = build(description, weights, model.path).to(model.network.embedding.weight.device)
    return TrainedModel(network.eval(), description, model.path)


def new_words(model: TrainedModel, train: Sequence[Pair]) -> dict[str, int]:
    """The words to add, with the number of articles that have each, or whose summaries do.

    Beside single signs and letters, these are only what most of those articles show to be ordinary
    words. So no name, number, address or part of one is added, however often it occurs.
    """
    splitter = model.splitter()
    words: dict[bytes, dict[str, None]] = defaultdict(dict)
    ordinary: dict[bytes, set[str]] = defaultdict(set)
    for pair in train:
        article = article_fingerprint(pair.article)
        for text in (pair.article[:_CHARACTERS_READ], *pair.summaries):
            words[article].update(dict.fromkeys(splitter.article(text).words))
            # Where nothing has a capital, a name looks like any word.
            if not text.islower():
                ordinary[article].update(filter(str.islower, _PLAIN_WORD.findall(text)))
    counts = Counter(chain.from_iterable(words.values()))
    as_ordinary = Counter(chain.from_iterable(ordinary.values()))

    def is_wanted(word: str, count: int) -> bool:
        if count < _FEWEST_ARTICLES or word in model.vocabulary.ids:
            return False
        if len(word.removesuffix(JOINER)) == 1:
            return not word[0].isdigit()
        return as_ordinary[word.lower()] >= max(_FEWEST_ARTICLES, count / 2)

    wanted = [entry for entry in counts.most_common() if is_wanted(*entry)]
    return dict(wanted[:_MOST_NEW_WORDS])


def _usual(sizes: NDArray[np.int64], most: int) -> int:
    return min(most, int(np.percentile(sizes, 95)) + 1)
