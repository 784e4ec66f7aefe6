"""The statistics of a comparison by raters."""

from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from math import comb
from typing import NamedTuple


class Agreement(NamedTuple):
    """Over the ``items`` that have two or more ratings.

    Attributes:
        observed: How often two ratings of one item are the same, from 0 to 1.
        alpha: Krippendorff's alpha for nominal data; None if all ratings are the same.
    """

    items: int
    observed: float
    alpha: float | None


def sign_test(wins: int, losses: int) -> float:
    """The exact two-sided p-value. Ties are left out."""
    trials = wins + losses
    tail = sum(comb(trials, k) for k in range(min(wins, losses) + 1))
    return min(1.0, 2 * tail / (1 << trials))


def agreement(items: Iterable[Sequence[Hashable]]) -> Agreement | None:
    """From each item's ratings. Raters may have skipped items."""
    shared = [Counter(ratings) for ratings in items if len(ratings) > 1]
    if not shared:
        return None
    pooled = sum(shared, Counter())
    observed = sum(item.total() * _same(item) for item in shared) / pooled.total()
    by_chance = _same(pooled)
    alpha = (observed - by_chance) / (1 - by_chance) if len(pooled) > 1 else None
    return Agreement(len(shared), observed, alpha)


def _same(ratings: Counter[Hashable]) -> float:
    """The chance that two of the ratings, drawn without replacement, are the same."""
    return sum(comb(count, 2) for count in ratings.values()) / comb(ratings.total(), 2)
