"""What the log says about a split: how much is truncated, and how much is unknown."""

import logging

import numpy as np

from fairseq_cbsum.data.report import SUSPICIOUS_UNKNOWN
from fairseq_cbsum.errors import CbsumError
from fairseq_cbsum.plugin.dataset import SummaryDataset
from fairseq_cbsum.symbols import UNK

logger = logging.getLogger(__name__)

# Rates come from evenly spaced articles, so that start-up does not grow with the corpus.
_SAMPLE = 500
_ENOUGH_WORDS = 10


def report_truncation(name: str, dataset: SummaryDataset) -> None:
    text = f"{name}: {len(dataset.used):,} examples; "
    long_articles = np.mean(dataset.articles.sizes - 1 > dataset.max_lengths.source)
    text += f"{long_articles:.1%} of articles are truncated to {dataset.max_lengths.source} words"
    if dataset.summaries is not None:
        long_summaries = np.mean(dataset.summaries.sizes > dataset.max_lengths.target)
        text += (
            f", and for the loss {long_summaries:.1%} of summaries to {dataset.max_lengths.target}"
        )
    logger.info(text)
    if dropped := len(dataset) - len(dataset.used):
        logger.info(f"{name}: {dropped:,} pairs with an empty side are left out")


def report_unknown(
    name: str, dataset: SummaryDataset, vocab_size: int, dictionary_size: int
) -> None:
    sample = range(0, len(dataset), -(-len(dataset) // _SAMPLE))
    words = np.concatenate([dataset[index].source for index in sample])
    if words.max() >= dictionary_size:
        raise CbsumError(
            f"{name} holds word id {words.max():,}, but the dictionary has {dictionary_size:,} "
            "entries; the data was made with another dictionary"
        )
    lost = np.mean(words == UNK)
    unknown = lost + np.mean(words >= vocab_size)
    if lost:
        logger.warning(
            f"{name}: {lost:.2%} of the articles' words are <unk> in the data and cannot be "
            "copied, because the dictionary lacks them; `cbsum preprocess` keeps every word"
        )
    if unknown > SUSPICIOUS_UNKNOWN and len(words) >= _ENOUGH_WORDS:
        logger.warning(
            f"{name}: {unknown:.0%} of the articles' words are outside the model's vocabulary of "
            f"{vocab_size:,}; is the text cased and tokenised as the training data was?"
        )
