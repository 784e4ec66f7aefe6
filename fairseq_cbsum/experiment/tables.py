"""An experiment's results as tables, for a terminal, Markdown, LaTeX and JSON."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from fairseq_cbsum.experiment import records
from fairseq_cbsum.experiment.results import RESAMPLES, Figure, Results, SystemResult
from fairseq_cbsum.metrics import abstraction, memory, repetition, saliency
from fairseq_cbsum.metrics.scoring import TITLES
from fairseq_cbsum.metrics.significance import with_interval
from fairseq_cbsum.text.tables import latex_table, markdown_table, markdown_text, terminal_table
from fairseq_cbsum.text.terminal import printable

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


class _Table(NamedTuple):
    title: str
    rows: list[list[str]]
    labels: int


def write_tables(results: Results, folder: Path) -> str:
    """Write ``results`` to ``tables.*`` in ``folder``, and return the tables for a terminal."""
    title, notes = results.title, [*results.notes, _NOTE]
    markdown = [f"# {markdown_text(title)}", *map(markdown_text, notes)]
    latex, terminal = ["\n".join(f"% {printable(line)}" for line in (title, *notes))], []
    for name, rows, labels in _tables(results):
        if rows[1:]:
            markdown += [f"## {markdown_text(name)}", markdown_table(rows, labels)]
            latex.append(f"% {name}\n{latex_table(rows, labels)}")
            terminal.append(f"{name}\n{terminal_table(rows, labels)}")
    head = {"format_version": records.FORMAT_VERSION, "title": title, "notes": notes}
    training = [_as_json(*x) for x in results.training.items()]
    tests = {name: [_as_json(*x) for x in found.items()] for name, found in results.tests.items()}
    everything = head | records.provenance() | {"training": training, "tests": tests}
    files = {"tables.md": markdown, "tables.tex": latex, "tables.json": [records.dump(everything)]}
    for name in files:
        records.check_replaceable(folder / name, _NOTE[:50])
    for name, parts in files.items():
        records.write_lines(folder / name, ["\n\n".join(parts)])
    return "\n\n".join([*terminal, *map(printable, notes)])


def _tables(everything: Results) -> Iterator[_Table]:
    yield _figures("training", _TRAINING, everything.training)
    for test, results in everything.tests.items():
        for kind, titles in _OF_A_TEST.items():
            yield _figures(f"{test}: {kind}", titles, results)
        rows = [["system", "against", "measure", "difference (95% CI)"]]
        rows[0] += ["p bootstrap", "p randomization"]
        for system, result in results.items():
            for measure, (gain, *p_values) in result.differences.items():
                names = [system, result.baseline or "", TITLES[measure]]
                rows.append([*names, with_interval(gain, "+"), *(f"{p:.4f}" for p in p_values)])
        yield _Table(f"{test}: significance", rows, 3)


def _figures(title: str, titles: Mapping[str, str], results: Mapping[str, SystemResult]) -> _Table:
    measures = [name for name in titles if any(name in x.figures for x in results.values())]
    rows = [["system", "seeds", *(titles[name] for name in measures)]]
    for system, result in results.items():
        cells = [_cell(result.figures.get(name), _DECIMALS.get(name, 2)) for name in measures]
        if any(cells):
            rows.append([system, str(len(result.seeds) or ""), *cells])
    return _Table(title, rows, 1)


def _cell(figure: Figure | None, decimals: int) -> str:
    if figure is None:
        return ""
    deviation = "" if figure.deviation is None else f" ({figure.deviation:.{decimals}f})"
    return f"{figure.mean:.{decimals}f}{deviation}"


def _as_json(system: str, result: SystemResult) -> dict[str, Any]:
    fields: dict[str, Any] = {"name": system, "seeds": result.seeds}
    if result.differences:
        fields["baseline"] = result.baseline
    for name, (mean, deviation, runs) in result.figures.items():
        fields[name] = {"score": round(mean, 4), "runs": runs}
        if deviation is not None:
            fields[name]["sd"] = round(deviation, 4)
        if name in result.differences:
            fields[name] |= result.differences[name].to_dict()
    return fields
