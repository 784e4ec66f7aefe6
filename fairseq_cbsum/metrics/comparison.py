"""Systems against a baseline, on the same test set."""

from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from fairseq_cbsum.metrics.evaluation import MEASURES, Evaluation
from fairseq_cbsum.metrics.significance import (
    Estimate,
    Statistics,
    bootstrap,
    bootstrap_p_values,
    estimates,
    randomization_p_values,
    side_by_side,
)


class Difference(NamedTuple):
    """A system's score less the baseline's, and two two-sided p-values for it."""

    estimate: Estimate
    p_bootstrap: float
    p_randomization: float


class Result(NamedTuple):
    """One measure of one system. ``runs`` are its seeds' own scores."""

    score: Estimate
    runs: list[float]
    difference: Difference | None

    @property
    def deviation(self) -> float | None:
        """The sample standard deviation over the seeds, if there are several."""
        return float(np.std(self.runs, ddof=1)) if len(self.runs) > 1 else None


def compare_systems(
    evaluation: Evaluation, groups: Mapping[str, Sequence[int]], resamples: int, seed: int
) -> dict[str, dict[str, Result]]:
    """Results by system and measure. ``groups`` gives each system's runs, the baseline first."""
    measures = [name for metric in evaluation.settings.metrics for name in MEASURES[metric]]
    statistics = partial(_headline_statistics, evaluation)
    return compare_by(statistics, measures, groups, resamples, seed)


def compare_by(
    statistics: Callable[[int], Statistics],
    measures: Collection[str],
    groups: Mapping[str, Sequence[int]],
    resamples: int,
    seed: int,
) -> dict[str, dict[str, Result]]:
    """The same for any ``measures``, given a function from a run to its ``statistics``."""
    runs = [[statistics(run) for run in group] for group in groups.values()]
    return {
        name: dict(zip(measures, results, strict=True))
        for name, results in zip(groups, compare_runs(runs, resamples, seed), strict=True)
    }


def compare_runs(
    groups: Sequence[Sequence[Statistics]], resamples: int, seed: int
) -> list[list[Result]]:
    """Test each group against the first. A group's runs are averaged example by example."""
    systems = [
        Statistics(np.mean([run.rows for run in runs], axis=0), runs[0].to_scores)
        for runs in groups
    ]
    resampled = np.split(bootstrap(side_by_side(systems), resamples, seed), len(systems), axis=1)
    results = []
    for runs, system, samples in zip(groups, systems, resampled, strict=True):
        scores = system.corpus_scores()
        differences: Sequence[Difference | None] = [None] * len(scores)
        if system is not systems[0]:
            gains, resampled_gains = scores - systems[0].corpus_scores(), samples - resampled[0]
            by_bootstrap = bootstrap_p_values(gains, resampled_gains).tolist()
            by_swaps = randomization_p_values(systems[0], system, resamples, seed).tolist()
            intervals = estimates(gains, resampled_gains)
            differences = list(map(Difference, intervals, by_bootstrap, by_swaps))
        own_scores = np.column_stack([run.corpus_scores() for run in runs]).tolist()
        results.append(list(map(Result, estimates(scores, samples), own_scores, differences)))
    return results


def _headline_statistics(evaluation: Evaluation, system: int) -> Statistics:
    """F1 of each ROUGE, and METEOR."""
    parts = []
    for metric in evaluation.settings.metrics:
        statistics = evaluation.statistics(system, metric)
        parts.append(Statistics(statistics.rows[:, 2::3]) if metric == "rouge" else statistics)
    return side_by_side(parts)
