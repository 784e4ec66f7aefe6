"""Making room in a model for a corpus's words and lengths, and fine-tuning it in plain torch."""

import copy
import logging
import math
import random
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain, count, islice
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from fairseq_cbsum.checkpoints.metadata import Lengths
from fairseq_cbsum.checkpoints.model import TrainedModel
from fairseq_cbsum.config import EOS, PAD, UNK
from fairseq_cbsum.data.dictionary import WordList
from fairseq_cbsum.data.encoding import article_fingerprint
from fairseq_cbsum.io.pairs import Pair
from fairseq_cbsum.nn import ClosedBookDecoder, Targets
from fairseq_cbsum.nn.losses import LossSettings, cross_entropy, selector_loss
from fairseq_cbsum.nn.model import initialize
from fairseq_cbsum.nn.targets import Selection, SentenceEnds, selection
from fairseq_cbsum.text.sentences import listed_words
from fairseq_cbsum.text.subwords import JOINER

logger = logging.getLogger(__name__)

# A word that fewer articles have is more likely a name, which the pointer copies.
_FEWEST_ARTICLES, _MOST_NEW_WORDS = 5, 5_000
_LONGEST_SOURCE, _LONGEST_TARGET, _CHARACTERS_READ = 400, 200, 5_000
# Letters that stand between spaces, with at most a hyphen among them and punctuation round them.
_PLAIN_WORD = re.compile(r"""(?<!\S)[("'“‘]*([^\W\d_]+(?:-[^\W\d_]+)?)[.,;:!?)"'”’]*(?!\S)""")
_BY_WORD = ("embedding.weight", "selector.word.weight", "vocabulary.weight", "vocabulary.bias")

_BATCH_SIZE, _CLIP_NORM, _DROPOUT, _COVERAGE_WEIGHT = 16, 2.0, 0.2, 0.1
_LEARNING_RATE, _SELECTOR_LEARNING_RATE = 2e-3, 3e-3
# It validates after each epoch, or after this many updates, and stops after so many in vain.
_MOST_UPDATES_A_ROUND, _PATIENCE, _MOST_ROUNDS = 100, 2, 30


class WordPair(NamedTuple):
    """An article and one of its summaries, in the model's words."""

    article: list[str]
    summary: list[str]


class _Batch(NamedTuple):
    source: Tensor
    dictionary: list[str]
    target: Tensor
    labels: Selection | None


def examples(model: TrainedModel, pairs: Sequence[Pair]) -> list[WordPair]:
    """One for each summary. An article is read as far as any part of the model may read it."""
    splitter, config = model.splitter(), model.metadata.config
    limit = max(_LONGEST_SOURCE, config.max_source_positions, config.selector_positions)
    found = []
    for pair in pairs:
        article = splitter.article(pair.article, limit).words
        found += [WordPair(article, splitter.summary(summary)) for summary in pair.summaries]
    return [example for example in found if example.article and example.summary]


def new_words(model: TrainedModel, train: Sequence[Pair]) -> dict[str, int]:
    """The words to add, with the number of articles that have each, or whose summaries do.

    Beside single signs and letters, these are only words of the language's word list that most of
    those articles write in lower case. So names, logins, numbers and addresses stay out.
    """
    splitter, listed = model.splitter(), listed_words(model.metadata.text.lang)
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

    def is_wanted(word: str, articles: int) -> bool:
        if articles < _FEWEST_ARTICLES or word in model.vocabulary.ids:
            return False
        if len(word.removesuffix(JOINER)) == 1:
            return not word[0].isdigit()
        is_listed = all(part in listed for part in word.lower().split("-"))
        return is_listed and as_ordinary[word.lower()] >= max(_FEWEST_ARTICLES, articles / 2)

    return dict([entry for entry in counts.most_common() if is_wanted(*entry)][:_MOST_NEW_WORDS])


def resized(model: TrainedModel, train: Sequence[WordPair], new: Mapping[str, int]) -> TrainedModel:
    """A copy of ``model`` with the ``new`` words, which reads and writes as much as ``train``."""
    old, config = model.metadata.vocabulary, model.metadata.config
    sizes = np.array([(len(article), len(summary)) for article, summary in train])
    source, target = (int(size) + 1 for size in np.percentile(sizes, 95, axis=0))
    config = replace(
        config,
        vocab_size=config.vocab_size + len(new),
        max_source_positions=max(config.max_source_positions, min(source, _LONGEST_SOURCE)),
        max_target_positions=max(config.max_target_positions, min(target, _LONGEST_TARGET)),
    )
    metadata = replace(
        model.metadata,
        config=config,
        vocabulary=WordList([*old.words, *new], [*old.counted().counts, *new.values()]),
        lengths=Lengths.of(sizes[:, 1] + 1),
        # The selector learns where this corpus has its point, which need not be at the start.
        lead_bias=False,
    )
    weights = model.network.state_dict()
    for name, weight in weights.items():
        if name.endswith(_BY_WORD):
            # A new word is read as <unk>, as before. As an output it starts as the rarest word,
            # since the model often expects <unk>.
            row = weight[old.public_size() - 1 if "vocabulary" in name else UNK]
            weights[name] = torch.cat([weight, row.expand(len(new), *row.shape)])
    return model.rebuilt(metadata, weights)


def fine_tune(
    model: TrainedModel,
    train: Sequence[WordPair],
    valid: Sequence[WordPair],
    seed: int,
    gamma: float,
) -> None:
    """Train the encoder and the pointer decoder, then the selector on what the encoder now says."""
    network, rng = model.network, random.Random(seed)
    batches = list(_batches(model, rng.sample(train, len(train))))
    held_out = list(_batches(model, valid))

    def pointer_loss(batch: _Batch) -> Tensor:
        encoded = network.encoder(batch.source, None, batch.dictionary)
        # Validation leaves the closed-book decoder out, as summarizing does.
        share = gamma if network.training else 0
        settings = LossSettings(share, _COVERAGE_WEIGHT * (1 - share))
        return cross_entropy(network, encoded, Targets.of(batch.target), settings).total

    def selection_loss(batch: _Batch) -> Tensor:
        assert batch.labels is not None
        return selector_loss(network, batch.labels)

    def fit(name: str, part: nn.Module, loss: Callable[[_Batch], Tensor], rate: float) -> None:
        """Train until the validation loss stops falling, and leave ``part`` at its best."""
        optimizer = torch.optim.Adam(part.requires_grad_().parameters(), rate, fused=True)
        stream = chain.from_iterable(rng.sample(batches, len(batches)) for _ in count())
        updates = min(len(batches), _MOST_UPDATES_A_ROUND)
        best, best_round, best_weights = math.inf, 0, part.state_dict()
        for number in range(_MOST_ROUNDS + 1):
            part.train()
            for batch in islice(stream, updates if number else 0):
                optimizer.zero_grad()
                (loss(batch) / len(batch.target)).backward()
                nn.utils.clip_grad_norm_(part.parameters(), _CLIP_NORM)
                optimizer.step()
            part.eval()
            with torch.no_grad():
                value = sum(float(loss(batch)) for batch in held_out) / len(valid)
            logger.info(f"{name}: validation loss {value:.3f} after {number * updates:,} updates")
            if value < best:
                best, best_round, best_weights = value, number, copy.deepcopy(part.state_dict())
            if number == best_round + _PATIENCE:
                break
        part.load_state_dict(best_weights)
        part.requires_grad_(False).zero_grad()

    network.embedding.dropout.p = _DROPOUT
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        if gamma:
            # An export has none. It shares the pointer decoder's output layer, which knows words.
            config = replace(network.config, share_output_layer=True)
            decoder = ClosedBookDecoder(config, network.embedding)
            initialize(decoder, "scaled")
            decoder.share_vocabulary(network.decoder.vocabulary)
            decoder.kernels = network.kernels
            network.closed_book = decoder.to(network.embedding.weight.device)
        fit("pointer", network, pointer_loss, _LEARNING_RATE)
        if network.selector:
            fit("selector", network.selector, selection_loss, _SELECTOR_LEARNING_RATE)


def _batches(model: TrainedModel, pairs: Sequence[WordPair]) -> Iterator[_Batch]:
    config, ends = model.metadata.config, SentenceEnds.of(model.vocabulary.ids)
    for start in range(0, len(pairs), _BATCH_SIZE):
        # In one call, so that a new word has one id in an article and in its summary.
        ids, dictionary = model.batch(chain(*pairs[start : start + _BATCH_SIZE]))
        rows = [row[row != PAD] for row in ids.cpu()]
        articles, summaries = rows[::2], rows[1::2]
        sources = [x[: config.max_source_positions] for x in articles]
        ended = [torch.cat([x, x.new_tensor([EOS])]) for x in summaries]
        targets = [x[: config.max_target_positions] for x in ended]
        labels = None
        if model.network.selector:
            read = [x[: config.selector_positions].numpy() for x in articles]
            labels = selection(read, [x.numpy() for x in summaries], ends)
            labels = Selection(*(x.to(ids.device) for x in labels))
        source, target = (pad_sequence(x, True, PAD).to(ids.device) for x in (sources, targets))
        yield _Batch(source, dictionary, target, labels)
