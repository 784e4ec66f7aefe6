"""Systems against a baseline, on the same test set."""

import logging
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, Protocol, TypeVar

import numpy as np

from fairseq_cbsum.errors import check_limit
from fairseq_cbsum.metrics.significance import (
    Estimate,
    SeedVariance,
    Statistics,
    bootstrap,
    bootstrap_p_values,
    estimates,
    randomization_p_values,
    side_by_side,
    widen_for_few,
    with_interval,
)
from fairseq_cbsum.text.tables import (
    Cell,
    Rows,
    latex_file,
    latex_table,
    markdown_table,
    terminal_table,
)

# A row for each system and a column for each measure, as a paper shows its results.


_LEVELS = (0.05, 0.01)
# By the start of a measure's name. Of the others, such as a length, no value is the best.
_HIGHER_IS_BETTER = ("rouge", "meteor", "cosine_gap", "retrieval", "cloze_answers", "keywords")
_LOWER_IS_BETTER = ("repeated_", "validation_")
_DECIMALS = {"updates": 0, "validation_loss": 3, "validation_bits": 3}


class Entry(NamedTuple):
    """A system's mean over its seeds, their deviation, and the p of its test against a baseline."""

    mean: float
    deviation: float | None
    p: float | None


def is_own(measure: str) -> bool:
    """Whether ``measure`` is a user's ``module:function``."""
    return ":" in measure


def decimals(measure: str, scores: Iterable[float]) -> int:
    """How many to show of these ``scores``. A user's ``measure`` may have any scale."""
    if not is_own(measure):
        return _DECIMALS.get(measure, 2)
    exponent = int(f"{max(map(abs, scores)):.3e}".partition("e")[2])
    return min(max(3 - exponent, 2), 8)


def significance_mark(p: float | None) -> str:
    """One asterisk for each level that ``p`` is under."""
    return "" if p is None else "*" * sum(p < level for level in _LEVELS)


def score_column(
    measure: str, entries: Mapping[str, Entry], lower_is_better: Container[str] = ()
) -> dict[str, Cell]:
    """The cells of ``measure`` for the systems' ``entries``. Equals may share the best."""
    places = decimals(measure, (entry.mean for entry in entries.values()))
    shown = {system: f"{entry.mean:.{places}f}" for system, entry in entries.items()}
    best = None
    if measure in lower_is_better or (measure.startswith(_LOWER_IS_BETTER) and not is_own(measure)):
        best = min(shown.values(), key=float)
    elif is_own(measure) or measure.startswith(_HIGHER_IS_BETTER):
        best = max(shown.values(), key=float)
    return {
        system: Cell(
            shown[system],
            "" if deviation is None else f"{deviation:.{places}f}",
            significance_mark(p),
            shown[system] == best and len(set(shown.values())) > 1,
        )
        for system, (_, deviation, p) in entries.items()
    }


def describe_seeds(counts: Mapping[str, int]) -> str:
    """A caption's sentence on the number of runs that ``counts`` gives for each system."""
    by_count: dict[int, list[str]] = {}
    for system, count in counts.items():
        by_count.setdefault(count, []).append(system)
    if max(by_count) == 1:
        return "Each system has one run."
    groups: list[str] = []
    for count, systems in sorted(by_count.items(), key=lambda group: (len(group[1]), -group[0])):
        is_last = len(groups) == len(by_count) - 1
        whose = f" for {'the others' if is_last and systems[1:] else ', '.join(systems)}"
        groups.append(("one run" if count == 1 else f"{count} seeds") + whose * (len(by_count) > 1))
    return f"Means and standard deviations over the seeds ({'; '.join(groups)})."


def describe_bold(rows: Rows) -> str:
    """A caption's sentence on the bold scores in ``rows``, if there are any."""
    has_best = any(isinstance(cell, Cell) and cell.is_best for row in rows for cell in row)
    return "The best is in bold." if has_best else ""


def describe_marks(baseline: str, resample_seeds: bool) -> str:
    """A caption's sentence on the tests against ``baseline``."""
    marks = " and ".join(f"{'*' * n} p < {level}" for n, level in enumerate(_LEVELS, 1))
    return (
        f"Differences from {baseline} are marked {marks}, by two-sided approximate "
        f"randomization. {describe_chance(resample_seeds)}"
    )


def describe_chance(resample_seeds: bool) -> str:
    """A sentence on what intervals and tests resample, if some system has several seeds or not."""
    if resample_seeds:
        return "The tests resample the examples and the seeds."
    return "The tests resample the examples; one run a system shows no seed variance."


logger = logging.getLogger(__name__)

TableFormat = Literal["table", "markdown", "latex"]

# Every resampled score is kept, for the percentiles.
MAX_RESAMPLED_SCORES = 50_000_000

# With fewer examples the plain bootstrap calls too many differences significant.
_FEW_PAIRS = 50


class _FromFile(Protocol):
    @property
    def path(self) -> object: ...


Run = TypeVar("Run", bound=_FromFile)


class Difference(NamedTuple):
    """A system's score less the baseline's, and two two-sided p-values for it."""

    estimate: Estimate
    p_bootstrap: float
    p_randomization: float

    def to_dict(self) -> dict[str, Any]:
        """Its part of a command's JSON."""
        gain, *interval = (round(number, 4) for number in self.estimate)
        return {
            "difference": gain,
            "difference_interval": interval,
            "p_bootstrap": self.p_bootstrap,
            "p_randomization": self.p_randomization,
        }


class Result(NamedTuple):
    """One measure of one system. ``runs`` are its seeds' own scores."""

    score: Estimate
    runs: list[float]
    difference: Difference | None

    @property
    def deviation(self) -> float | None:
        """The sample standard deviation over the seeds, if there are several."""
        return float(np.std(self.runs, ddof=1)) if len(self.runs) > 1 else None

    def entry(self) -> Entry:
        """Its part of a table of scores."""
        p = self.difference.p_randomization if self.difference else None
        return Entry(self.score.value, self.deviation, p)

    def to_dict(self) -> dict[str, Any]:
        """Its part of a command's JSON."""
        score, *interval = (round(number, 4) for number in self.score)
        fields: dict[str, Any] = {"score": score, "interval": interval}
        if self.deviation is not None:
            fields.update(runs=[round(run, 4) for run in self.runs], sd=round(self.deviation, 4))
        return fields | (self.difference.to_dict() if self.difference else {})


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
        rows = self._rows()
        if format == "markdown":
            return "\n\n".join(
                [markdown_table(rows, 2), *self.notes, f"Signature: `{self.signature}`"]
            )
        foot = [*self.notes, f"signature: {self.signature}"]
        if format == "table":
            return "\n".join([terminal_table(rows, 2), "", *foot])
        details = f"Scores with their 95% intervals. {describe_chance(self.resample_seeds)}"
        return latex_file(foot, [self._paper_table(), latex_table(rows, 2, details)])

    def _paper_table(self) -> str:
        columns = {}
        for measure in self.titles:
            entries = {name: found[measure].entry() for name, found in self.results.items()}
            columns[measure] = score_column(measure, entries, self.lower_is_better)
        rows: list[list[str | Cell]] = [["system", *self.titles.values()]]
        rows += [[name, *(column[name] for column in columns.values())] for name in self.results]
        seeds = describe_seeds({name: len(files) for name, files in self.files.items()})
        caption = [f"Scores on {self.pairs:,} examples.", seeds, describe_bold(rows)]
        if len(self.results) > 1:
            caption.append(describe_marks(next(iter(self.results)), self.resample_seeds))
        return latex_table(rows, 1, " ".join(filter(None, caption)), self.signature)

    def _rows(self) -> list[list[str]]:
        """The header and a row for each measure and system, without the columns that stay empty."""
        digits = len(str(self.resamples - 1))
        header = ["measure", "system", "score (95% CI)", "SD over seeds", "difference (95% CI)"]
        rows = [[*header, "p bootstrap", "p randomization"]]
        for measure, title in self.titles.items():
            places = decimals(measure, (x[measure].score.value for x in self.results.values()))
            for name, found in self.results.items():
                result = found[measure]
                spread = "" if result.deviation is None else f"{result.deviation:.{places}f}"
                tests = ["", "", ""]
                if result.difference:
                    gain, *p_values = result.difference
                    tests = [
                        with_interval(gain, "+", places),
                        *(f"{p:.{digits}f}" for p in p_values),
                    ]
                rows.append([title, name, with_interval(result.score, "", places), spread, *tests])
        columns = [column for column in zip(*rows, strict=True) if any(column[1:])]
        return [list(row) for row in zip(*columns, strict=True)]


def compare_by(
    statistics: Callable[[Run], Statistics],
    systems: Mapping[str, Sequence[Run]],
    titles: Mapping[str, str],
    resamples: int,
    seed: int,
    signature: str,
) -> Comparison:
    """Compare each system's runs by their ``statistics``, which give the measures in ``titles``."""
    size, place = len(systems) * len(titles) * resamples, f"{len(systems)} systems"
    check_limit(place, size, MAX_RESAMPLED_SCORES, "resampled scores", "lower --resamples")
    groups = [[statistics(run) for run in runs] for runs in systems.values()]
    pairs = len(groups[0][0].rows)
    results = {
        name: dict(zip(titles, found, strict=True))
        for name, found in zip(systems, compare_runs(groups, resamples, seed), strict=True)
    }
    files = {name: [str(run.path) for run in runs] for name, runs in systems.items()}
    resample_seeds = any(len(runs) > 1 for runs in groups)
    if resample_seeds:
        signature = signature.replace("|resamples:", "|resampled:examples+seeds|resamples:")
        if single := [name for name, runs in systems.items() if len(runs) == 1]:
            logger.info(f"one run tells nothing of the chance of the seeds: {', '.join(single)}")
    return Comparison(results, titles, files, pairs, resamples, signature, {}, (), resample_seeds)


def compare_runs(
    groups: Sequence[Sequence[Statistics]], resamples: int, seed: int
) -> list[list[Result]]:
    """Test each group against the first. A group's runs are averaged example by example."""
    systems = [
        Statistics(np.mean([run.rows for run in runs], axis=0), runs[0].to_scores)
        for runs in groups
    ]
    resampled = np.split(bootstrap(side_by_side(systems), resamples, seed), len(systems), axis=1)
    by_run = [np.array([run.corpus_scores() for run in runs]) for runs in groups]
    size, results = len(systems[0].rows), []
    for i, (system, samples) in enumerate(zip(systems, resampled, strict=True)):
        scores = system.corpus_scores()
        differences: Sequence[Difference | None] = [None] * len(scores)
        if i:
            gains, resampled_gains = scores - systems[0].corpus_scores(), samples - resampled[0]
            if size < _FEW_PAIRS:
                resampled_gains = widen_for_few(resampled_gains, gains, size, seed)
            chance = SeedVariance.draw([by_run[0], by_run[i]], resampled_gains, seed)
            resampled_gains = chance.widen(resampled_gains, gains)
            by_bootstrap = bootstrap_p_values(gains, resampled_gains).tolist()
            by_swaps = randomization_p_values(systems[0], system, resamples, seed, chance).tolist()
            if size < _FEW_PAIRS:
                # A few examples may all differ alike, and then so does every resample.
                by_bootstrap = list(map(max, by_bootstrap, by_swaps))
            intervals = estimates(gains, resampled_gains)
            differences = list(map(Difference, intervals, by_bootstrap, by_swaps))
        samples = SeedVariance.draw([by_run[i]], samples, seed).widen(samples, scores)
        results.append(
            list(map(Result, estimates(scores, samples), by_run[i].T.tolist(), differences))
        )
    return results
