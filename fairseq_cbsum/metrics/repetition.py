"""How much a text repeats itself."""

from collections.abc import Hashable, Sequence

import numpy as np

from fairseq_cbsum.metrics.significance import Statistics
from fairseq_cbsum.metrics.tokens import ngrams, tokens

_ORDERS = (3, 4, 5)
TITLES = {
    **{f"repeated_{n}grams": f"repeated {n}-grams, %" for n in _ORDERS},
    "repeated_sentences": "repeated sentences, %",
}


def repeated_share(words: Sequence[Hashable], n: int) -> float:
    """(occurrences - distinct) / occurrences of the n-grams of ``words``; 0 if there are none."""
    found = list(ngrams(words, n))
    return 1 - len(set(found)) / len(found) if found else 0.0


def repetition_statistics(summaries: Sequence[str]) -> Statistics:
    """The measures of ``TITLES``, for summaries with one sentence a line."""
    return Statistics(100 * np.array([_shares(summary) for summary in summaries]))


def _shares(summary: str) -> list[float]:
    sentences = [tokens(line) for line in summary.split("\n")]
    words = [word for sentence in sentences for word in sentence]
    # A summary's last sentence may lack its full stop, and is the same sentence still.
    bare = [tuple(word for word in one if any(map(str.isalnum, word))) for one in sentences]
    return [*(repeated_share(words, n) for n in _ORDERS), repeated_share([*filter(None, bare)], 1)]
