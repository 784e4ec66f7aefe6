"""How much a text repeats itself."""

from collections.abc import Hashable, Sequence


def repeated_share(words: Sequence[Hashable], n: int) -> float:
    """(occurrences - distinct) / occurrences of the n-grams of ``words``; 0 if there are none."""
    ngrams = list(zip(*(words[i:] for i in range(n)), strict=False))
    return 1 - len(set(ngrams)) / len(ngrams) if ngrams else 0.0
