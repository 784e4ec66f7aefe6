"""The runs' records, gathered by system: means over seeds, and paired tests."""

import statistics
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from fairseq_cbsum.errors import CbsumError, at_place
from fairseq_cbsum.experiment.jobs import Layout, Run, runs_of
from fairseq_cbsum.experiment.parts import TestSet
from fairseq_cbsum.experiment.records import Record
from fairseq_cbsum.metrics.comparison import Difference, compare_runs
from fairseq_cbsum.metrics.significance import Statistics
from fairseq_cbsum.metrics.tokens import REPETITION_TITLES

RESAMPLES = 10_000


class Figure(NamedTuple):
    """One measure of one system.

    Attributes:
        mean: The mean over the seeds.
        deviation: Their standard deviation, or None for a single run.
        runs: The value for each seed.
    """

    mean: float
    deviation: float | None
    runs: list[float]


class SystemResult(NamedTuple):
    """What was measured of one system, on one test set or in its training.

    Attributes:
        seeds: The seeds that have finished. It is empty for a system without seeds.
        figures: Each measure, under its name in ``tables.json``, such as ``rougeL``.
        baseline: The system that it is tested against.
        differences: For ROUGE, repetition and each metric of your own, the gain over the
            baseline with its interval and p-values. It is empty if the baseline has no result.
    """

    seeds: list[int]
    figures: dict[str, Figure]
    baseline: str | None
    differences: dict[str, Difference]


class Results(NamedTuple):
    """All that a plan's finished jobs have measured. Systems are in the plan's order.

    Attributes:
        title: The plan's title.
        notes: What a reader of the figures has to know, such as which jobs have not finished.
        training: By system, its updates and its validation loss.
        tests: By test set and then by system, its scores and analyses.
    """

    title: str
    notes: list[str]
    training: dict[str, SystemResult]
    tests: dict[str, dict[str, SystemResult]]


class Gathered(NamedTuple):
    """The ``systems`` of one table, and what its caption says of how they were scored."""

    systems: dict[str, SystemResult]
    has_seeds: bool  # whether any system has several runs
    of_unknown_code: list[str]  # the systems with a record that does not tell its code
    lower_is_better: set[str]
    signature: str
    pairs: int


def gather(layout: Layout, test: TestSet | None) -> Gathered:
    """The systems in ``layout`` that have results on ``test``, or of their training."""
    found: dict[str, dict[int | None, Record]] = {}
    of_unknown_code = []
    for name, system in layout.plan.systems.items():
        runs = runs_of(system) if system.has_record(test) else []
        by_seed = _records(layout.read_record, runs, test)
        # The runs of one system are never those of two versions of its code.
        if not by_seed:
            by_seed = _records(layout.record_without_code, runs, test)
            of_unknown_code += [name] if by_seed else []
        if by_seed:
            found[name] = by_seed
    results = {}
    for name, by_seed in found.items():
        records, baseline = list(by_seed.values()), layout.plan.systems[name].baseline
        figures = {
            measure: _figure([record.figures[measure] for record in records])
            for measure in records[0].figures
            if all(measure in record.figures for record in records)
        }
        differences = {}
        if test and baseline in found:
            with at_place(f"{layout.results}: the records of {baseline} and {name} on {test.name}"):
                differences = _differences(list(found[baseline].values()), records)
        seeds = [seed for seed in by_seed if seed is not None]
        results[name] = SystemResult(seeds, figures, baseline, differences)
    records = [record for by_seed in found.values() for record in by_seed.values()]
    lower = {name for record in records for name in record.lower_is_better}
    scores = [record.outputs.score for record in records]
    has_seeds = any(len(by_seed) > 1 for by_seed in found.values())
    signature = _signature([x.signature for x in scores], has_seeds)
    pairs = max((x.pairs for x in scores), default=0)
    return Gathered(results, has_seeds, of_unknown_code, lower, signature, pairs)


def _records(
    read: Callable[[Run, TestSet | None], Record | None], runs: Sequence[Run], test: TestSet | None
) -> dict[int | None, Record]:
    records = {run.seed: read(run, test) for run in runs}
    return {seed: record for seed, record in records.items() if record}


def _signature(signatures: Sequence[str], has_seeds: bool) -> str:
    """One for all runs. Where they differ, as in their sentences, it lists each value."""
    values: dict[str, dict[str, None]] = {}
    for part in filter(None, "|".join(signatures).split("|")):
        name, _, value = part.partition(":")
        values.setdefault(name, {})[value] = None
    fields = {name: ",".join(found) for name, found in values.items()}
    # Those of the runs are for their own intervals, which the tables do not show.
    fields |= {"resamples": str(RESAMPLES), "seed": "1"}
    fields |= {"resampled": "examples+seeds"} if has_seeds else {}
    return "|".join(f"{name}:{value}" for name, value in fields.items())


def _figure(runs: list[float]) -> Figure:
    return Figure(statistics.fmean(runs), statistics.stdev(runs) if runs[1:] else None, runs)


def _differences(baseline: Sequence[Record], system: Sequence[Record]) -> dict[str, Difference]:
    """The tests of ``cbsum compare``, from the examples' scores."""
    scores = [name for name in system[0].per_example if name not in REPETITION_TITLES]
    # Apart, as by their commands, since the random draws depend on the number of measures.
    differences = _test(baseline, system, scores)
    # Records of version 1 have repetition only as a figure.
    if all(REPETITION_TITLES.keys() <= x.per_example.keys() for x in (*baseline, *system)):
        differences |= _test(baseline, system, list(REPETITION_TITLES))
    return differences


def _test(
    baseline: Sequence[Record], system: Sequence[Record], measures: Sequence[str]
) -> dict[str, Difference]:
    if not measures:
        return {}
    sizes = {len(x.per_example.get(name, ())) for x in (*baseline, *system) for name in measures}
    if len(sizes) > 1 or 0 in sizes:
        raise CbsumError("they differ in their examples; delete the damaged one to make it again")
    groups = [
        [Statistics(np.column_stack([x.per_example[name] for name in measures])) for x in runs]
        for runs in (baseline, system)
    ]
    _, results = compare_runs(groups, RESAMPLES, 1)
    return {name: x.difference for name, x in zip(measures, results, strict=True) if x.difference}
