"""What finished jobs have measured: means over seeds, paired tests, tables and reports."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from fairseq_cbsum.analysis import make_report
from fairseq_cbsum.checkpoints import import_user_dir, metadata
from fairseq_cbsum.errors import CbsumError, at_place
from fairseq_cbsum.experiment import records
from fairseq_cbsum.experiment.jobs import Run, Workspace
from fairseq_cbsum.experiment.plan import TestSet
from fairseq_cbsum.metrics import Seeds
from fairseq_cbsum.metrics.analyses import Abstraction, Memory, Repetition, Saliency
from fairseq_cbsum.metrics.comparison import Result, compare_stored, detail_table, score_table
from fairseq_cbsum.metrics.metric import Measure, is_own
from fairseq_cbsum.metrics.settings import COMPARE_RESAMPLES, score_measures
from fairseq_cbsum.metrics.significance import Difference
from fairseq_cbsum.text.tables import Table, render

_TRAINING = {
    "updates": Measure("updates", None, 0),
    "validation_loss": Measure("pointer decoder's validation loss", "lowest", 3),
    "validation_bits": Measure("validation loss, bits a word", "lowest", 3),
}
# Its start is in every file of tables, also in those of earlier versions.
_NOTE = "Figures are means over the seeds, with their standard deviation in brackets."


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
        differences: For ROUGE, BERTScore, repetition and your own metrics, the gain over the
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


class Gathered:
    """The results of the systems in ``space`` on a ``test`` set, or for None of their training."""

    def __init__(self, space: Workspace, test: TestSet | None) -> None:
        self._test = test
        self.of_unknown_code = []  # the systems whose records do not tell which code made them
        self._records: dict[str, list[records.Record]] = {}
        self._seeds: dict[str, list[int]] = {}
        for name in space.plan.systems:
            # The runs of one system are never those of two versions of its code.
            found = _read(space, name, test, counts_code=True)
            old = {} if found else _read(space, name, test, counts_code=False)
            if old:
                self.of_unknown_code.append(name)
            if found or old:
                self._records[name] = list((found or old).values())
                self._seeds[name] = [seed for seed in found or old if seed is not None]
        self._baselines = {name: x.baseline or "" for name, x in space.plan.systems.items()}
        with at_place(str(space.results)):
            self._results = {name: self._results_of(name) for name in self._records}

    def _results_of(self, name: str) -> dict[str, Result]:
        runs, baseline = self._records[name], self._baselines[name]
        differences = {}
        if self._test and baseline in self._records:
            with at_place(f"the records of {baseline} and {name} on {self._test.name}"):
                differences = _differences(self._records[baseline], runs)
        shared = [x for x in runs[0].figures if all(x in run.figures for run in runs)]
        figures = {measure: [run.figures[measure] for run in runs] for measure in shared}
        return {x: Result.of_runs(figures[x], differences.get(x)) for x in shared}

    def systems(self) -> dict[str, SystemResult]:
        """The results for a program."""
        return {
            name: SystemResult(
                self._seeds[name],
                {k: Figure(x.score.value, x.deviation, x.runs) for k, x in found.items()},
                self._baselines[name] or None,
                {k: x.difference for k, x in found.items() if x.difference},
            )
            for name, found in self._results.items()
        }

    def to_json(self) -> list[dict[str, Any]]:
        """The results for ``tables.json``."""
        systems = []
        for name, found in self._results.items():
            fields: dict[str, Any] = {"name": name, "seeds": self._seeds[name]}
            if any(result.difference for result in found.values()):
                fields["baseline"] = self._baselines[name]
            for measure, result in found.items():
                digits = 8 if is_own(measure) else 4
                fields[measure] = result.to_dict(digits) | {"runs": result.runs}
            systems.append(fields)
        return systems

    def signature(self) -> str:
        """One for all runs. Where they differ, as in their sentences, it lists each value."""
        values: dict[str, dict[str, None]] = {}
        signatures = (x.outputs.score.signature for runs in self._records.values() for x in runs)
        for part in filter(None, "|".join(signatures).split("|")):
            name, _, value = part.partition(":")
            values.setdefault(name, {})[value] = None
        fields = {name: ",".join(found) for name, found in values.items()}
        # Those of the runs are for their own intervals, which the tables do not show.
        fields |= {"resamples": str(COMPARE_RESAMPLES), "seed": "1"}
        if any(len(runs) > 1 for runs in self._records.values()):
            fields["resampled"] = "examples+seeds"
        return "|".join(f"{name}:{value}" for name, value in fields.items())

    def tables(self) -> Iterator[Table]:
        """The tables of the results. Some may have nothing but a header."""
        if not self._test:
            yield self._table("training", "Training.", _TRAINING)
            return
        test, runs = self._test.name, [run for runs in self._records.values() for run in runs]
        names = dict.fromkeys(name for run in runs for name in run.figures)
        scores = score_measures(names, {name for run in runs for name in run.lower_is_better})
        pairs = max((run.outputs.score.pairs for run in runs), default=0)
        about = f"Scores on the {pairs:,} examples of {test}."
        yield self._table(f"{test}: scores", about, scores)._replace(signature=self.signature())
        for analysis in (Memory, Saliency, Repetition, Abstraction):
            kind = analysis.__name__
            yield self._table(f"{test}: {kind.lower()}", f"{kind} on {test}.", analysis.measures)
        tested = {**scores, **Repetition.measures}
        table = detail_table(self._results, tested, self._baselines, COMPARE_RESAMPLES)
        caption = f"Differences on {test}."
        yield table._replace(title=f"{test}: significance", caption=caption, notes=[table.caption])

    def _table(self, title: str, about: str, measures: Mapping[str, Measure]) -> Table:
        seeds = {name: len(seeds) for name, seeds in self._seeds.items()}
        table = score_table(self._results, measures, self._baselines, seeds)
        return table._replace(title=title, caption=f"{about} {table.caption}")


def _read(
    space: Workspace, system: str, test: TestSet | None, counts_code: bool
) -> dict[int | None, records.Record]:
    steps = filter(None, (run.step(test) for run in space.runs(system, counts_code)))
    found = {step.run.seed: step.read() for step in steps}
    return {seed: record for seed, record in found.items() if record}


def _differences(
    baseline: Sequence[records.Record], system: Sequence[records.Record]
) -> dict[str, Difference | None]:
    """The tests of ``cbsum compare`` and ``cbsum analyze repetition``, from the examples' scores.

    Each group of measures is tested apart, since the random draws depend on their number.
    """
    measures = {**score_measures(system[0].per_example), **Repetition.measures}
    groups: dict[str, list[str]] = {}
    for name in system[0].per_example:
        groups.setdefault(measures[name].group if name in measures else "", []).append(name)
    # Records of version 1 have repetition only as a figure.
    if not all(Repetition.measures.keys() <= x.per_example.keys() for x in (*baseline, *system)):
        groups.pop("repetition", None)
    differences: dict[str, Difference | None] = {}
    for names in groups.values():
        stored = {
            side: [{name: run.per_example.get(name, []) for name in names} for run in runs]
            for side, runs in (("baseline", baseline), ("system", system))
        }
        results = compare_stored(stored, COMPARE_RESAMPLES, seed=1)["system"]
        differences |= {name: result.difference for name, result in results.items()}
    return differences


def write_tables(
    title: str, notes: Sequence[str], training: Gathered, tests: dict[str, Gathered], folder: Path
) -> str:
    """Write ``tables.md``, ``.tex`` and ``.json`` in ``folder``, and return a terminal's text."""
    notes = [*notes, _NOTE]
    tables = [x for found in (training, *tests.values()) for x in found.tables() if x.rows[1:]]
    everything = {
        "format_version": records.FORMAT_VERSION,
        "title": title,
        "notes": notes,
        **records.provenance(),
        "training": training.to_json(),
        "tests": {name: found.to_json() for name, found in tests.items()},
        "signatures": {name: found.signature() for name, found in tests.items() if found.systems()},
    }
    files = {
        "tables.md": render(tables, "markdown", title, notes),
        "tables.tex": render(tables, "latex", title, notes),
        "tables.json": records.dump(everything),
    }
    for name in files:
        records.check_replaceable(folder / name, _NOTE[:50])
    for name, text in files.items():
        records.write_lines(folder / name, [text])
    return render(tables, "table", title, notes)


def write_report(space: Workspace, test: TestSet, import_code: bool) -> Path | None:
    """Write the page of the systems whose summaries for ``test`` are at hand.

    A model with a ``--user-dir`` is looked into only with ``import_code``.
    """
    systems, models, logs = {}, {}, {}
    for name, system in space.plan.systems.items():
        steps = [run.step(test) for run in space.runs(name)]
        ready = [step for step in steps if step and step.summaries.exists()]
        if not ready:
            continue
        systems[name], run = Seeds(*(step.summaries for step in ready)), ready[0].run
        if system.has_model and run.checkpoint.exists():
            if system.training:
                logs[name] = run.checkpoint.parent
            if (import_code or not system.user_dir) and _shows_attention(run):
                models[name] = run.checkpoint
    if not systems:
        return None
    # The other metrics may be slow, and are already in the tables.
    settings = replace(test.settings, metrics=("rouge",))
    title, files = f"{space.plan.title}: {test.name}", (space.texts(test), test.references)
    report = make_report(systems, *files, settings, models=models, logs=logs, title=title)
    page = space.output / "reports" / f"{space.plan.name}-{test.name}.html"
    records.check_replaceable(
        page, "This page needs JavaScript. It loads nothing from the network."
    )
    page.parent.mkdir(parents=True, exist_ok=True)
    report.save(page)
    return page


def _shows_attention(run: Run) -> bool:
    """Whether its model is ours, and can read text. Its ``--user-dir`` is imported."""
    from fairseq_cbsum.checkpoints.checkpoint import read_checkpoint

    model = run.checkpoint
    import_user_dir(run.system.user_dir)
    if model.is_dir():
        return (model / metadata.MANIFEST).is_file()
    try:
        return bool(metadata.checkpoint_metadata(read_checkpoint(str(model)), model))
    except CbsumError:
        return False
