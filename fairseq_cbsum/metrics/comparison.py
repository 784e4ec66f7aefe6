"""Systems against a baseline on the same test set: their results, and the tables of them."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from fairseq_cbsum.errors import CbsumError
from fairseq_cbsum.metrics import significance
from fairseq_cbsum.metrics.metric import Measure
from fairseq_cbsum.metrics.settings import score_measures
from fairseq_cbsum.metrics.significance import Difference, Estimate, Statistics, with_interval
from fairseq_cbsum.text.tables import Cell, Table, TableFormat, render

_LEVELS = (0.05, 0.01)
_DETAILS = ["score (95% CI)", "SD over seeds", "difference (95% CI)"]
_DETAILS += ["p bootstrap", "p randomization"]


class Result(NamedTuple):
    """One measure of one system. ``runs`` are its seeds' own scores."""

    score: Estimate
    runs: list[float]
    difference: Difference | None

    @classmethod
    def of_runs(cls, runs: Sequence[float], difference: Difference | None = None) -> "Result":
        """The mean of ``runs``, without an interval."""
        mean = math.fsum(runs) / len(runs)
        return cls(Estimate(mean, math.nan, math.nan), list(runs), difference)

    @property
    def deviation(self) -> float | None:
        """The sample standard deviation over the seeds, if there are several."""
        return float(np.std(self.runs, ddof=1)) if len(self.runs) > 1 else None

    @property
    def mark(self) -> str:
        """One asterisk for each level at which it differs from the baseline."""
        p = self.difference.p_randomization if self.difference else 1
        return "".join("*" for level in _LEVELS if p < level)

    def to_dict(self, digits: int = 4) -> dict[str, Any]:
        """Its part of a command's JSON."""
        fields: dict[str, Any] = {"score": round(self.score.value, digits)}
        if not math.isnan(self.score.low):
            fields["interval"] = [round(end, digits) for end in self.score[1:]]
        if self.deviation is not None:
            fields["runs"] = [round(run, digits) for run in self.runs]
            fields["sd"] = round(self.deviation, digits)
        if self.difference:
            gain, *interval = (round(number, digits) for number in self.difference.estimate)
            fields["difference"], fields["difference_interval"] = gain, interval
            fields["p_bootstrap"], fields["p_randomization"] = self.difference[1:]
        return fields


# By system, and then by measure.
Results = Mapping[str, Mapping[str, Result]]


@dataclass(frozen=True)
class Comparison:
    """Several systems' results on one test set, each tested against the first system's.

    Attributes:
        results: ``results[system][measure]`` has the ``score`` (``value``, ``low`` and ``high``),
            the seeds' own ``runs``, their standard ``deviation``, and the ``difference`` from the
            baseline (``estimate``, ``p_bootstrap`` and ``p_randomization``).
        titles: Each measure's heading in a table.
        files: Each system's files.
        pairs: The number of examples.
        resamples: How often they were resampled.
        signature: Every setting that can change a result, to quote beside it.
        details: What else an analysis found, such as its tagger's precision.
        notes: The same in words, for the foot of a table.
        resample_seeds: Whether a system has several seeds, whose variance the tests then count.
        lower_is_better: The user's own metrics of which the lowest score is the best.
        measures: How tables show each measure.
        statistics: What the metrics gave for each system's runs.
    """

    results: dict[str, dict[str, Result]]
    titles: Mapping[str, str]
    files: dict[str, list[str]]
    pairs: int
    resamples: int
    signature: str
    details: Mapping[str, Any] = field(default_factory=dict)
    notes: Sequence[str] = ()
    resample_seeds: bool = False
    lower_is_better: Sequence[str] = ()
    measures: Mapping[str, Measure] = field(default_factory=dict, repr=False)
    statistics: Mapping[str, Sequence[Statistics]] = field(default_factory=dict, repr=False)

    def per_example(self, system: str, run: int = 0) -> dict[str, significance.Array]:
        """Each example's own scores, by measure.

        Args:
            system: The system's name.
            run: Which of its seeds, from 0.
        """
        rows, to_scores = self.statistics[system][run]
        return dict(zip(self.measures, to_scores(rows).T, strict=True))

    def to_dict(self) -> dict[str, Any]:
        """The JSON object that the command prints with ``--json``."""
        systems = [
            {"name": name, "files": self.files[name]} | {k: x.to_dict() for k, x in found.items()}
            for name, found in self.results.items()
        ]
        rest = {"pairs": self.pairs, **self.details, "signature": self.signature}
        return {"systems": systems, **rest}

    def to_table(self, format: TableFormat = "table") -> str:
        """The text that the command prints.

        Args:
            format: "table" for a terminal, "markdown", or "latex", which starts with a table for a
                paper.
        """
        baseline, *others = self.results
        baselines = dict.fromkeys(others, baseline)
        details = detail_table(self.results, self.measures, baselines, self.resamples)
        if format != "latex":
            return details._replace(notes=self.notes, signature=self.signature).render(format)
        scores = score_table(self.results, self.measures, baselines)
        caption = f"Scores on {self.pairs:,} examples. {scores.caption}"
        tables = [scores._replace(caption=caption, signature=self.signature), details]
        return render(tables, format, notes=[*self.notes, f"signature: {self.signature}"])


def compare_statistics(
    systems: Mapping[str, Sequence[Statistics]],
    measures: Mapping[str, Measure],
    resamples: int,
    seed: int,
) -> dict[str, dict[str, Result]]:
    """The results of the ``systems``, each of which is tested against the first."""
    resampled = significance.resample_systems(list(systems.values()), resamples, seed)
    results: dict[str, dict[str, Result]] = {system: {} for system in systems}
    for (system, runs), (scores, differences) in zip(systems.items(), resampled, strict=True):
        by_run = np.array([run.corpus_scores() for run in runs]).T.tolist()
        for i, (name, score) in enumerate(zip(measures, scores, strict=True)):
            if measures[name].is_percent:
                # The seeds' variance may widen an interval past the measure's range.
                score = Estimate(score.value, max(score.low, 0.0), min(score.high, 100.0))
            results[system][name] = Result(score, by_run[i], differences[i])
    return results


def compare_stored(
    systems: Mapping[str, Sequence[Mapping[str, Sequence[float]]]], resamples: int, seed: int
) -> dict[str, dict[str, Result]]:
    """The same from each run's ``per_example`` scores, as a plan stores them."""
    all_runs = [run for runs in systems.values() for run in runs]
    measures = {name: Measure(name) for name in all_runs[0]} | score_measures(all_runs[0])
    sizes = {len(run.get(measure, ())) for run in all_runs for measure in measures}
    if len(sizes) != 1 or 0 in sizes:
        raise CbsumError("they differ in their examples; delete the damaged one to make it again")
    statistics = {
        name: [Statistics(np.column_stack([run[measure] for measure in measures])) for run in runs]
        for name, runs in systems.items()
    }
    return compare_statistics(statistics, measures, resamples, seed)


def score_table(
    results: Results,
    measures: Mapping[str, Measure],
    baselines: Mapping[str, str],
    seeds: Mapping[str, int] | None = None,
) -> Table:
    """A row for each system and a column for each measure, as a paper shows its results.

    Args:
        results: A system may lack some measures.
        measures: Those to show.
        baselines: The system that each system was tested against.
        seeds: Each system's number of seeds, for a column of them.
    """
    columns = _columns(results, measures)
    shown = [system for system in results if results[system].keys() & columns.keys()]
    tested = _tested(columns, baselines)
    labels = {"system": {system: system for system in shown}}
    if len(set(tested.values())) > 1:
        labels["against"] = tested
    cells: list[tuple[str, Mapping[str, str | Cell]]] = list(labels.items())
    if seeds is not None:
        cells.append(("seeds", {system: str(count or "") for system, count in seeds.items()}))
    cells += [(measures[name].title, _cells(measures[name], x)) for name, x in columns.items()]
    rows = [[column.get(system, "") for _, column in cells] for system in shown]

    runs = {system: len(x.runs) for column in columns.values() for system, x in column.items()}
    caption, notes = _describe_seeds(runs), []
    if any(isinstance(cell, Cell) and cell.is_best for row in rows for cell in row):
        caption += " The best is in bold."
    if tested:
        baseline = "the system under “against”" if "against" in labels else min(tested.values())
        marks = " and ".join(f"{'*' * n} p < {level}" for n, level in enumerate(_LEVELS, 1))
        notes.append(
            f"Differences from {baseline} are marked {marks}, by two-sided approximate "
            f"randomization. {describe_chance(max(runs.values()) > 1)}"
        )
    return Table([[title for title, _ in cells], *rows], len(labels), notes=notes, caption=caption)


def detail_table(
    results: Results, measures: Mapping[str, Measure], baselines: Mapping[str, str], resamples: int
) -> Table:
    """A row for each measure and system, with its intervals and tests from so many ``resamples``.

    The other arguments are those of ``score_table``. Empty columns are left out.
    """
    columns, digits = _columns(results, measures), len(str(resamples - 1))
    tested = _tested(columns, baselines)
    labels = ["measure", "system"]
    if len(set(tested.values())) > 1:
        labels.append("against")
    rows = []
    for name, column in columns.items():
        places = measures[name].places(result.score.value for result in column.values())
        for system, result in column.items():
            row = {"measure": measures[name].title, "system": system}
            row["against"] = tested.get(system, "")
            if not math.isnan(result.score.low):
                row["score (95% CI)"] = with_interval(result.score, "", places)
                row["SD over seeds"] = _spread(result, places)
            if result.difference:
                row["difference (95% CI)"] = with_interval(result.difference.estimate, "+", places)
                row["p bootstrap"] = f"{result.difference.p_bootstrap:.{digits}f}"
                row["p randomization"] = f"{result.difference.p_randomization:.{digits}f}"
            if row.keys() & _DETAILS:
                rows.append(row)
    header = [*labels, *(title for title in _DETAILS if any(row.get(title) for row in rows))]
    has_seeds = any(len(x.runs) > 1 for column in columns.values() for x in column.values())
    caption = f"Intervals and tests from {resamples:,} resamples. {describe_chance(has_seeds)}"
    body = [[row.get(title, "") for title in header] for row in rows]
    return Table([header, *body], len(labels), caption=caption)


def describe_chance(has_seeds: bool) -> str:
    """A sentence on what intervals and tests resample, if some system has several seeds or not."""
    if has_seeds:
        return "The tests resample the examples and the seeds."
    return "The tests resample the examples; one run a system shows no seed variance."


def _describe_seeds(runs: Mapping[str, int]) -> str:
    systems_with: dict[str, list[str]] = {}
    for system, count in runs.items():
        systems_with.setdefault("one run" if count == 1 else f"{count} seeds", []).append(system)
    if systems_with.keys() <= {"one run"}:
        return "Each system has one run."
    groups = [f"{count} for {', '.join(systems)}" for count, systems in systems_with.items()]
    counts = "; ".join(groups if len(groups) > 1 else systems_with)
    return f"Means and standard deviations over the seeds ({counts})."


def _columns(results: Results, measures: Mapping[str, Measure]) -> dict[str, dict[str, Result]]:
    """The results by measure and then by system, for those ``measures`` that any system has."""
    columns = {
        name: {system: found[name] for system, found in results.items() if name in found}
        for name in measures
    }
    return {name: column for name, column in columns.items() if column}


def _tested(columns: Results, baselines: Mapping[str, str]) -> dict[str, str]:
    """The baseline of each system that has a test in ``columns``."""
    entries = (entry for column in columns.values() for entry in column.items())
    return {system: baselines[system] for system, result in entries if result.difference}


def _cells(measure: Measure, column: Mapping[str, Result]) -> dict[str, Cell]:
    """Scores that are shown alike may share the best."""
    places = measure.places(result.score.value for result in column.values())
    shown = {system: f"{result.score.value:.{places}f}" for system, result in column.items()}
    best = None
    if measure.best and len(set(shown.values())) > 1:
        in_order = sorted(shown.values(), key=float)
        best = in_order[-1] if measure.best == "highest" else in_order[0]
    return {
        system: Cell(shown[system], _spread(result, places), result.mark, shown[system] == best)
        for system, result in column.items()
    }


def _spread(result: Result, places: int) -> str:
    return "" if result.deviation is None else f"{result.deviation:.{places}f}"
