"""The runs' records, gathered by system: means over seeds, and paired tests."""

import statistics
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fairseq_cbsum.experiment.jobs import Layout, runs_of
from fairseq_cbsum.experiment.plan import System, TestSet
from fairseq_cbsum.experiment.records import Record, read_record
from fairseq_cbsum.metrics.comparison import Difference, compare_runs
from fairseq_cbsum.metrics.significance import Statistics

RESAMPLES = 10_000


class Spread(NamedTuple):
    mean: float
    deviation: float | None
    runs: list[float]

    @classmethod
    def of(cls, runs: list[float]) -> "Spread":
        return cls(statistics.fmean(runs), statistics.stdev(runs) if runs[1:] else None, runs)


class SystemResult(NamedTuple):
    """``differences`` are from the ``baseline``, and empty if that has no results."""

    name: str
    seeds: list[int]
    figures: dict[str, Spread]
    baseline: str | None
    differences: dict[str, Difference]


def gather(layout: Layout, test: TestSet | None) -> list[SystemResult]:
    """The systems that have results on ``test``, or of their training, with the finished seeds."""
    systems = layout.plan.systems.values()
    found = {x.name: some for x in systems if (some := _records(layout, x, test))}
    results = []
    for name, by_seed in found.items():
        records, baseline = list(by_seed.values()), layout.plan.systems[name].baseline
        figures = {
            measure: Spread.of([record["figures"][measure] for record in records])
            for measure in records[0]["figures"]
            if all(measure in record["figures"] for record in records)
        }
        differences = {}
        if test and baseline in found:
            differences = _differences(list(found[baseline].values()), records)
        seeds = [seed for seed in by_seed if seed is not None]
        results.append(SystemResult(name, seeds, figures, baseline, differences))
    return results


def _records(layout: Layout, system: System, test: TestSet | None) -> dict[int | None, Record]:
    if not (system.has_summaries_for(test) if test else system.train):
        return {}
    return {
        run.seed: record
        for run in runs_of(system)
        if (record := read_record(layout.record(run, test), layout.record_key(run, test)))
    }


def _differences(baseline: Sequence[Record], system: Sequence[Record]) -> dict[str, Difference]:
    """The tests of ``cbsum compare``, from the examples' scores."""
    if not (measures := list(system[0]["per_example"])):
        return {}
    groups = [
        [Statistics(np.column_stack([x["per_example"][name] for name in measures])) for x in runs]
        for runs in (baseline, system)
    ]
    _, results = compare_runs(groups, RESAMPLES, seed=1)
    return {name: x.difference for name, x in zip(measures, results, strict=True) if x.difference}
