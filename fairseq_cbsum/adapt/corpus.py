"""A small corpus, divided into the pairs to learn from, to fit settings on, and to judge by."""

from collections.abc import Sequence
from itertools import compress, islice
from typing import NamedTuple

import numpy as np

from fairseq_cbsum.data.encoding import article_fingerprint
from fairseq_cbsum.data.folder import SPLITS, divide
from fairseq_cbsum.errors import CbsumError
from fairseq_cbsum.io.lines import ReadOptions
from fairseq_cbsum.io.pairs import Pair, read_pairs

FEWEST_ARTICLES, MOST_PAIRS = 20, 20_000
# Each of the two held-out splits gets this share of the articles, up to this many.
_HELD_OUT_SHARE, _MOST_HELD_OUT = 0.15, 300


class Splits(NamedTuple):
    train: list[Pair]
    valid: list[Pair]
    test: list[Pair]


def read_splits(paths: Sequence[str], options: ReadOptions) -> Splits:
    """The pairs with one article stay in one split, whatever the order of the records."""
    place = ", ".join(paths)
    every = list(islice(read_pairs(paths, "required", options), MOST_PAIRS + 1))
    if len(every) > MOST_PAIRS:
        raise CbsumError(
            f"{place}: over the limit of {MOST_PAIRS:,} pairs; for so many, use cbsum preprocess "
            "and cbsum train"
        )
    pairs = [pair for pair in every if pair.article and pair.summaries]
    if empty := len(every) - len(pairs):
        options.notes.add(f"left out {empty:,} pairs with an empty article or summary")
    pairs.sort(key=lambda pair: (article_fingerprint(pair.article), pair.article, pair.summaries))
    fingerprints = np.frombuffer(b"".join(article_fingerprint(x.article) for x in pairs), "<u8")
    if (count := len(np.unique(fingerprints))) < FEWEST_ARTICLES:
        raise CbsumError(
            f"{place}: has {count} different articles with a summary; adapting needs at least "
            f"{FEWEST_ARTICLES}, and works best with a few hundred"
        )
    share = min(_HELD_OUT_SHARE, _MOST_HELD_OUT / count)
    members = divide(fingerprints, {"train": 1 - 2 * share, "valid": share, "test": share})
    return Splits(*(list(compress(pairs, members[split])) for split in SPLITS))
