"""An experiment's results as tables, for a terminal, Markdown, LaTeX and JSON."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from fairseq_cbsum.experiment import records
from fairseq_cbsum.experiment.results import RESAMPLES, Gathered, SystemResult
from fairseq_cbsum.metrics import memory, saliency
from fairseq_cbsum.metrics.comparison import (
    Entry,
    decimals,
    describe_bold,
    describe_chance,
    describe_marks,
    describe_seeds,
    is_own,
    score_column,
)
from fairseq_cbsum.metrics.settings import measure_titles
from fairseq_cbsum.metrics.significance import with_interval
from fairseq_cbsum.metrics.tokens import ABSTRACTION_TITLES, REPETITION_TITLES
from fairseq_cbsum.text.characters import printable
from fairseq_cbsum.text.tables import (
    Cell,
    Rows,
    latex_file,
    latex_table,
    markdown_table,
    markdown_text,
    terminal_table,
)

_TRAINING = {
    "updates": "updates",
    "validation_loss": "pointer decoder's validation loss",
    "validation_bits": "validation loss, bits a word",
}
_ANALYSES = {
    "memory": memory.memory_titles(memory.CANDIDATES) | {"retrieval": "own summary picked, %"},
    "saliency": saliency.TITLES,
    "repetition": REPETITION_TITLES,
    "abstraction": ABSTRACTION_TITLES,
}
# Its start is in every file of tables, also in those of earlier versions.
_NOTE = "Figures are means over the seeds, with their standard deviation in brackets."


class _Table(NamedTuple):
    title: str
    rows: Rows
    labels: int
    caption: str = ""  # for every format
    in_paper: str = ""  # what comes before it in LaTeX, which has no heading
    signature: str = ""


def write_tables(
    title: str,
    notes: Sequence[str],
    training: Gathered,
    tests: Mapping[str, Gathered],
    folder: Path,
) -> str:
    """Write ``tables.*`` in ``folder``, and return the tables for a terminal.

    Args:
        title: Their heading.
        notes: What their reader has to know.
        training: The results of the training.
        tests: Those on each test set.
        folder: It is made if missing.
    """
    notes = [*notes, _NOTE]
    markdown, latex, terminal = [f"# {markdown_text(title)}", *map(markdown_text, notes)], [], []
    for table in _tables(training, tests):
        foot = [table.caption] if table.caption else []
        markdown += [f"## {markdown_text(table.title)}", markdown_table(table.rows, table.labels)]
        markdown += map(markdown_text, foot)
        if table.signature:
            markdown.append(f"Signature: {markdown_text(table.signature)}")
        caption = " ".join([table.in_paper, *foot])
        latex.append(latex_table(table.rows, table.labels, caption, table.signature))
        lines = [table.title, terminal_table(table.rows, table.labels), *map(printable, foot)]
        terminal.append("\n".join(lines))
    everything = {
        **{"format_version": records.FORMAT_VERSION, "title": title, "notes": notes},
        **records.provenance(),
        "training": [_as_json(*x) for x in training.systems.items()],
        "tests": {
            name: [_as_json(*x) for x in found.systems.items()] for name, found in tests.items()
        },
        "signatures": {name: found.signature for name, found in tests.items() if found.systems},
    }
    files = {
        "tables.md": "\n\n".join(markdown),
        "tables.tex": latex_file([title, *notes], latex),
        "tables.json": records.dump(everything),
    }
    for name in files:
        records.check_replaceable(folder / name, _NOTE[:50])
    for name, text in files.items():
        records.write_lines(folder / name, [text])
    return "\n\n".join([*terminal, *map(printable, notes)])


def _tables(training: Gathered, tests: Mapping[str, Gathered]) -> Iterator[_Table]:
    yield from _figures("training", "Training.", _TRAINING, training)
    for test, found in tests.items():
        scores = measure_titles([name for x in found.systems.values() for name in x.figures])
        about = f"Scores on the {found.pairs:,} examples of {test}."
        for table in _figures(f"{test}: scores", about, scores, found):
            yield table._replace(signature=found.signature)
        for kind, titles in _ANALYSES.items():
            yield from _figures(f"{test}: {kind}", f"{kind.capitalize()} on {test}.", titles, found)
        yield from _significance(test, scores | REPETITION_TITLES, found)


def _figures(
    title: str, about: str, titles: Mapping[str, str], found: Gathered
) -> Iterator[_Table]:
    """A table of the measures in ``titles``, unless no system has any."""
    columns = {}
    for measure in titles:
        entries = {k: _entry(x, measure) for k, x in found.systems.items() if measure in x.figures}
        if entries:
            columns[measure] = score_column(measure, entries, found.lower_is_better)
    shown = {k: x for k, x in found.systems.items() if x.figures.keys() & columns.keys()}
    if not shown:
        return
    tested = {
        k: x.baseline or "" for k, x in shown.items() if x.differences.keys() & columns.keys()
    }
    baselines = list(dict.fromkeys(tested.values()))
    against = len(baselines) > 1
    header = [
        "system",
        *(["against"] if against else []),
        "seeds",
        *(titles[name] for name in columns),
    ]
    rows: list[Sequence[str | Cell]] = [header]
    for name, result in shown.items():
        labels = [name, tested.get(name, "")] if against else [name]
        labels.append(str(len(result.seeds) or ""))
        rows.append([*labels, *(column.get(name, "") for column in columns.values())])
    baseline = "the system under “against”" if against else "".join(baselines)
    marks = describe_marks(baseline, found.has_seeds) if tested else ""
    seeds = describe_seeds({name: len(x.seeds) or 1 for name, x in shown.items()})
    in_paper = " ".join(filter(None, [about, seeds, describe_bold(rows)]))
    yield _Table(title, rows, 1 + against, marks, in_paper)


def _entry(result: SystemResult, measure: str) -> Entry:
    test = result.differences.get(measure)
    return Entry(*result.figures[measure][:2], test.p_randomization if test else None)


def _significance(test: str, titles: Mapping[str, str], found: Gathered) -> Iterator[_Table]:
    rows = [
        ["system", "against", "measure", "difference (95% CI)", "p bootstrap", "p randomization"]
    ]
    for system, result in found.systems.items():
        for measure, (gain, *p_values) in result.differences.items():
            means = (
                x.figures[measure].mean for x in found.systems.values() if measure in x.figures
            )
            interval = with_interval(gain, "+", decimals(measure, means))
            names = [system, result.baseline or "", titles[measure]]
            rows.append([*names, interval, *(f"{p:.4f}" for p in p_values)])
    if rows[1:]:
        chance = describe_chance(found.has_seeds)
        caption = f"Each test has {RESAMPLES:,} resamples. {chance}"
        yield _Table(f"{test}: significance", rows, 3, caption, f"Differences on {test}.")


def _as_json(system: str, result: SystemResult) -> dict[str, Any]:
    fields: dict[str, Any] = {"name": system, "seeds": result.seeds}
    if result.differences:
        fields["baseline"] = result.baseline
    for name, (mean, deviation, runs) in result.figures.items():
        places = 8 if is_own(name) else 4
        fields[name] = {"score": round(mean, places), "runs": runs}
        if deviation is not None:
            fields[name]["sd"] = round(deviation, places)
        if name in result.differences:
            fields[name] |= result.differences[name].to_dict()
    return fields
