"""Intervals and paired tests over a test set, from each example's statistics.

A corpus score is a function of the mean of its examples' statistics. Resampling the examples
is then one matrix product, with no text scored twice.
"""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from itertools import accumulate, pairwise
from math import comb
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]

RESAMPLES = 1000

# Small enough to stay in the processor's cache.
_BLOCK_CELLS = 1 << 17
# Sums of the same numbers in another order must still count as a tie.
_TIE = 1e-9
# With fewer examples the plain bootstrap calls too many differences significant.
_FEW_PAIRS = 50


class Statistics(NamedTuple):
    """``rows`` is (examples, k); ``to_scores`` takes means (..., k) to scores (..., measures).

    By default the statistics are the examples' scores, and the corpus score is their mean.
    """

    rows: Array
    to_scores: Callable[[Array], Array] = np.asarray

    def corpus_scores(self) -> Array:
        """The whole test set's score for each measure."""
        return self.to_scores(self.rows.mean(axis=0))


class Estimate(NamedTuple):
    """A value and its 95% interval."""

    value: float
    low: float
    high: float


class Difference(NamedTuple):
    """A system's score less the baseline's, and two two-sided p-values for it."""

    estimate: Estimate
    p_bootstrap: float
    p_randomization: float


def with_interval(estimate: Estimate, sign: str = "", decimals: int = 2) -> str:
    """Such as "39.53 (39.31, 39.75)". With the ``sign`` "+", positive numbers show theirs."""
    value, low, high = (f"{number:{sign}.{decimals}f}" for number in estimate)
    return f"{value} ({low}, {high})"


def ratio_statistics(examples: Sequence[Sequence[tuple[float, float]]]) -> Statistics:
    """From each example's numerator and denominator for each measure. 0 / 0 is 0.

    An example whose denominator is 0 is thus left out of that measure, in every resample too.
    """

    def divide(means: Array) -> Array:
        above, below = means[..., 0::2], means[..., 1::2]
        return np.divide(above, below, out=np.zeros_like(above), where=below > 0)

    return Statistics(np.array(examples, dtype=np.float64).reshape(len(examples), -1), divide)


def side_by_side(parts: Sequence[Statistics]) -> Statistics:
    """Join the measures of several metrics or systems, so that one resampling serves them all."""
    edges = accumulate((part.rows.shape[1] for part in parts), initial=0)
    pieces = [(part, slice(*span)) for part, span in zip(parts, pairwise(edges), strict=True)]

    def to_scores(means: Array) -> Array:
        return np.concatenate([part.to_scores(means[..., span]) for part, span in pieces], axis=-1)

    return Statistics(np.hstack([part.rows for part in parts]), to_scores)


def resample_systems(
    systems: Sequence[Sequence[Statistics]], resamples: int, seed: int
) -> Iterator[tuple[list[Estimate], Sequence[Difference | None]]]:
    """Each system's scores, and their differences from the first system's.

    A system's runs are averaged example by example, and their variance counts too.
    """
    means = [
        Statistics(np.mean([run.rows for run in runs], axis=0), runs[0].to_scores)
        for runs in systems
    ]
    resampled = np.split(bootstrap(side_by_side(means), resamples, seed), len(means), axis=1)
    by_run = [np.array([run.corpus_scores() for run in runs]) for runs in systems]
    for i, system in enumerate(means):
        scores = system.corpus_scores()
        differences: Sequence[Difference | None] = [None] * len(scores)
        if i:
            gains = resampled[i] - resampled[0]
            differences = _differences(means[0], system, gains, [by_run[0], by_run[i]], seed)
        variance = resampled[i].var(axis=0)
        widened = scores + _add_seed_variance(resampled[i] - scores, variance, [by_run[i]], seed)
        yield _estimates(scores, widened), differences


def _differences(
    baseline: Statistics, system: Statistics, resampled: Array, by_run: list[Array], seed: int
) -> list[Difference]:
    """Both paired tests, from the ``resampled`` gains and the two systems' scores ``by_run``."""
    gains, size = system.corpus_scores() - baseline.corpus_scores(), len(system.rows)
    if size < _FEW_PAIRS:
        resampled = _widen_for_few(resampled, gains, size, seed)
    variance = resampled.var(axis=0)
    # Centred on zero, the resampled gains stand for the null hypothesis, as the swapped ones do.
    centred = _add_seed_variance(resampled - gains, variance, by_run, seed)
    swapped = _randomize(baseline, system, len(resampled), seed)
    by_bootstrap = _p_values(centred, gains)
    by_swaps = _p_values(_add_seed_variance(swapped, variance, by_run, seed), gains)
    if size < _FEW_PAIRS:
        # A few examples may all differ alike, and then so does every resample.
        by_bootstrap = np.maximum(by_bootstrap, by_swaps)
    intervals = _estimates(gains, gains + centred)
    return list(map(Difference, intervals, by_bootstrap.tolist(), by_swaps.tolist()))


def bootstrap(statistics: Statistics, resamples: int, seed: int) -> Array:
    """The scores (resamples, measures) of test sets that are drawn with replacement."""
    size = len(statistics.rows)
    generator = np.random.SFC64([seed, 0])
    scores = []
    for block in _blocks(resamples, size):
        for counts in block:
            counts[:] = np.bincount(_draw_examples(generator, size), minlength=size)
        scores.append(statistics.to_scores(block @ statistics.rows / size))
    return np.concatenate(scores)


def _add_seed_variance(draws: Array, variance: Array, systems: Sequence[Array], seed: int) -> Array:
    """Widen ``draws`` round zero by the seeds of ``systems``, whose scores are (runs, measures).

    A mean over seeds has the variance s^2 / runs, which adds to the ``variance`` over test sets. A
    few runs tell s^2 only roughly, so the sum is spread as in Student's t, with Welch and
    Satterthwaite's degrees of freedom. Resampling the runs themselves would be far too bold: it
    never leaves their range.
    """
    repeated = [runs for runs in systems if len(runs) > 1]
    if not repeated:
        return draws
    variances = np.array([runs.var(axis=0, ddof=1) / len(runs) for runs in repeated])
    shares = variances / (variances.sum(axis=0) + variance + _TIE**2)
    freedom = 1 / (np.array([1 / (len(runs) - 1) for runs in repeated]) @ shares**2 + _TIE)
    generator = np.random.Generator(np.random.SFC64([seed, 2]))
    shifts = generator.normal(0, np.sqrt(variances.sum(axis=0)), draws.shape)
    widened: Array = (draws + shifts) * np.sqrt(freedom / generator.chisquare(freedom, draws.shape))
    return widened


def _widen_for_few(resampled: Array, center: Array, size: int, seed: int) -> Array:
    """Spread scores as in Student's t, since ``size`` examples tell their variance only roughly."""
    generator = np.random.Generator(np.random.SFC64([seed, 3]))
    scales = np.sqrt(size / generator.chisquare(max(size - 1, 1), (len(resampled), 1)))
    widened: Array = center + (resampled - center) * scales
    return widened


def _estimates(values: Array, resampled: Array) -> list[Estimate]:
    """Percentile intervals for ``values`` (measures,), from ``resampled`` (resamples, measures)."""
    # As np.percentile, whose imports take longer than resampling a small test set does.
    shares = np.linspace(0, 1, len(resampled))
    ends = (np.interp([0.025, 0.975], shares, np.sort(column)) for column in resampled.T)
    return [Estimate(float(x), *both.tolist()) for x, both in zip(values, ends, strict=True)]


def mean_interval(values: Array, resamples: int = RESAMPLES, seed: int = 1) -> Estimate:
    """The mean of ``values`` (examples,), with an interval that is widened if they are few."""
    mean = np.array([np.mean(values)])
    resampled = bootstrap(Statistics(np.asarray(values)[:, None]), resamples, seed)
    return _estimates(mean, _widen_for_few(resampled, mean, len(values), seed))[0]


def _randomize(first: Statistics, second: Statistics, trials: int, seed: int) -> Array:
    """The gains (trials, measures) when the systems swap their results on half of the examples."""
    size = len(first.rows)
    generator = np.random.SFC64([seed, 1])
    first_means, second_means = first.rows.mean(axis=0), second.rows.mean(axis=0)
    gaps = (second.rows - first.rows) / size
    null = []
    for swaps in _blocks(trials, size):
        coins = generator.random_raw((len(swaps), (size + 63) // 64)).view(np.uint8)
        swaps[:] = np.unpackbits(coins, axis=1, count=size)
        moved = swaps @ gaps
        null.append(second.to_scores(second_means - moved) - first.to_scores(first_means + moved))
    return np.concatenate(null)


def _draw_examples(generator: np.random.SFC64, size: int) -> NDArray[np.int64]:
    """``size`` numbers below ``size``, each equally likely to within ``size / 2**32``.

    Scaling raw bits is twice as fast as ``Generator.integers``, and numpy keeps the raw stream
    the same from one version to the next.
    """
    bits = generator.random_raw((size + 1) // 2).view(np.uint32)[:size]
    numbers: NDArray[np.int64] = np.multiply(bits, size, dtype=np.int64)
    numbers >>= 32
    return numbers


def _blocks(count: int, size: int) -> Iterator[Array]:
    """Views of one buffer, ``count`` rows of ``size`` in all, so that memory stays flat."""
    buffer = np.empty((min(count, max(1, _BLOCK_CELLS // size)), size))
    for start in range(0, count, len(buffer)):
        yield buffer[: count - start]


def _p_values(null: Array, observed: Array) -> Array:
    """Two-sided. The observed test set counts as one more trial, so that p is never 0."""
    as_extreme: Array = (np.abs(null) >= np.abs(observed) - _TIE).sum(axis=0)
    return (as_extreme + 1) / (len(null) + 1)


class Agreement(NamedTuple):
    """How far raters agree, over the ``items`` that have two or more ratings.

    Attributes:
        observed: How often two ratings of one item are the same, from 0 to 1.
        alpha: Krippendorff's alpha for nominal data; None if all ratings are the same.
    """

    items: int
    observed: float
    alpha: float | None


def sign_test(wins: int, losses: int) -> float:
    """The exact two-sided p-value of raters' votes. Ties are left out."""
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
