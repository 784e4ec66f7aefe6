"""An experiment's results as tables, for a terminal, Markdown, LaTeX and JSON."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from fairseq_cbsum.cli.comparisons import difference_as_json
from fairseq_cbsum.cli.scoring_options import TITLES, with_interval
from fairseq_cbsum.cli.tables import (
    Rows,
    latex_table,
    markdown_table,
    markdown_text,
    printable,
    terminal_table,
)
from fairseq_cbsum.experiment.jobs import Layout
from fairseq_cbsum.experiment.records import FORMAT_VERSION, dump, provenance
from fairseq_cbsum.experiment.results import RESAMPLES, Spread, SystemResult, gather
from fairseq_cbsum.io.atomic import atomic_file
from fairseq_cbsum.metrics import abstraction, memory, repetition, saliency

_TRAINING = {"updates": "updates", "validation_loss": "pointer decoder's validation loss"}
_OF_A_TEST = {
    "scores": TITLES,
    "memory": memory.memory_titles(memory.CANDIDATES) | {"retrieval": "own summary picked, %"},
    "saliency": saliency.TITLES,
    "repetition": repetition.TITLES,
    "abstraction": abstraction.TITLES,
}
_DECIMALS = {"updates": 0, "validation_loss": 3}
_NOTE = (
    "Figures are means over the seeds, with their standard deviation in brackets. The tests "
    f"resample the examples {RESAMPLES:,} times, so they do not count the chance of the seeds."
)


class Table(NamedTuple):
    title: str
    rows: Rows
    labels: int


def write_tables(layout: Layout, notes: Sequence[str]) -> str:
    """Write ``tables.md``, ``.tex`` and ``.json``, and return the tables for a terminal."""
    training = gather(layout, None)
    tests = {name: gather(layout, test) for name, test in layout.plan.tests.items()}
    tables = [table for table in _tables(training, tests) if table.rows[1:]]
    title, notes = layout.plan.title, [*notes, _NOTE]
    markdown = [f"# {markdown_text(title)}", *map(markdown_text, notes)]
    latex = ["\n".join(f"% {printable(line)}" for line in (title, *notes))]
    for name, rows, labels in tables:
        markdown += [f"## {markdown_text(name)}", markdown_table(rows, labels)]
        latex.append(f"% {name}\n{latex_table(rows, labels)}")
    everything = {
        **{"format_version": FORMAT_VERSION, "title": title, "notes": notes, **provenance()},
        "training": [*map(_as_json, training)],
        "tests": {name: [*map(_as_json, results)] for name, results in tests.items()},
    }
    layout.results.mkdir(parents=True, exist_ok=True)
    for suffix, parts in (("md", markdown), ("tex", latex), ("json", [dump(everything)])):
        with atomic_file(layout.results / f"tables.{suffix}") as file:
            print(*parts, sep="\n\n", file=file)
    return "\n\n".join(
        [*(f"{x.title}\n{terminal_table(x.rows, x.labels)}" for x in tables), *notes]
    )


def _tables(
    training: Sequence[SystemResult], tests: Mapping[str, Sequence[SystemResult]]
) -> Iterator[Table]:
    yield _figures("training", _TRAINING, training)
    for test, results in tests.items():
        for kind, titles in _OF_A_TEST.items():
            yield _figures(f"{test}: {kind}", titles, results)
        rows = [["system", "against", "measure", "difference (95% CI)"]]
        rows[0] += ["p bootstrap", "p randomization"]
        for result in results:
            for measure, (gain, *p_values) in result.differences.items():
                names = [result.name, result.baseline or "", TITLES[measure]]
                rows.append([*names, with_interval(gain, "+"), *(f"{p:.4f}" for p in p_values)])
        yield Table(f"{test}: significance", rows, 3)


def _figures(title: str, titles: Mapping[str, str], results: Sequence[SystemResult]) -> Table:
    measures = [name for name in titles if any(name in x.figures for x in results)]
    rows = [["system", "seeds", *(titles[name] for name in measures)]]
    for result in results:
        cells = [_cell(result.figures.get(name), _DECIMALS.get(name, 2)) for name in measures]
        if any(cells):
            rows.append([result.name, str(len(result.seeds) or ""), *cells])
    return Table(title, rows, 1)


def _cell(spread: Spread | None, decimals: int) -> str:
    if spread is None:
        return ""
    deviation = "" if spread.deviation is None else f" ({spread.deviation:.{decimals}f})"
    return f"{spread.mean:.{decimals}f}{deviation}"


def _as_json(result: SystemResult) -> dict[str, Any]:
    fields: dict[str, Any] = {"name": result.name, "seeds": result.seeds}
    if result.differences:
        fields["baseline"] = result.baseline
    for name, (mean, deviation, runs) in result.figures.items():
        fields[name] = {"score": round(mean, 4), "runs": runs}
        if deviation is not None:
            fields[name]["sd"] = round(deviation, 4)
        if name in result.differences:
            fields[name] |= difference_as_json(result.differences[name])
    return fields
