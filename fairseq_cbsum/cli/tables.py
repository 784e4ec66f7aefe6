"""Tables for a terminal, Markdown, LaTeX or a spreadsheet, in which users' text stays text."""

import csv
import json
import re
import unicodedata
from collections.abc import Sequence
from pathlib import Path

from fairseq_cbsum.errors import CbsumError
from fairseq_cbsum.io.atomic import atomic_file

Rows = Sequence[Sequence[str]]

_MARKDOWN_SPECIAL = re.compile(r"[\\`*_\[\]<>|&~$@#:]")
_LATEX = str.maketrans(
    {
        **{character: f"\\{character}" for character in "&%$#_{}"},
        # After a row's closing backslashes, [ or * would be read as their argument.
        **{character: f"{{{character}}}" for character in "[]*`"},
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
    }
)


def terminal_table(rows: Rows, labels: int) -> str:
    """The first row is the header. The first ``labels`` columns are text, the others numbers."""
    rows = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(_width, column)) for column in zip(*rows, strict=True)]
    lines = []
    for row in rows:
        cells = []
        for column, (cell, width) in enumerate(zip(row, widths, strict=True)):
            padding = " " * (width - _width(cell))
            cells.append(cell + padding if column < labels else padding + cell)
        lines.append("  ".join(cells).rstrip())
    return "\n".join(lines)


def markdown_table(rows: Rows, labels: int) -> str:
    header, *body = [[*map(markdown_text, row[:labels]), *row[labels:]] for row in rows]
    rule = ["---"] * labels + ["--:"] * (len(header) - labels)
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, rule, *body])


def latex_table(rows: Rows, labels: int) -> str:
    """A ``tabular`` that needs no package."""
    header, *body = [
        " & ".join([*map(_latex_text, row[:labels]), *map(_latex_number, row[labels:])]) + r" \\"
        for row in rows
    ]
    columns = "l" * labels + "r" * (len(rows[0]) - labels)
    lines = [rf"\begin{{tabular}}{{{columns}}}", r"\hline", header, r"\hline", *body, r"\hline"]
    return "\n".join([*lines, r"\end{tabular}"])


def check_output_path(path: str, inputs: Sequence[str]) -> None:
    """Refuse, before any work is done, a file that cannot be written or that is an input."""
    target = Path(path).resolve()
    if any(target == Path(name).resolve() for name in inputs):
        raise CbsumError(f"cannot write {path}: it is also an input")
    if not target.parent.is_dir():
        raise CbsumError(f"cannot write {path}: there is no folder {Path(path).parent}")


def write_scores(
    path: str, columns: Sequence[str], ids: Sequence[str], scores: Sequence[Sequence[float]]
) -> None:
    """One row an example: JSON Lines for ``.jsonl``, CSV for ``.csv``, else tab-separated."""
    suffix = Path(path).suffix.lower()
    with atomic_file(path) as stream:
        if suffix in (".jsonl", ".json"):
            for name, row in zip(ids, scores, strict=True):
                numbers = dict(zip(columns, (round(score, 3) for score in row), strict=True))
                print(json.dumps({"id": name, **numbers}), file=stream)
            return
        writer = csv.writer(
            stream, delimiter="," if suffix == ".csv" else "\t", lineterminator="\n"
        )
        writer.writerow(["id", *columns])
        for name, row in zip(ids, scores, strict=True):
            # A spreadsheet would run a cell that starts like a formula.
            guard = "'" if name.lstrip().startswith(("=", "+", "-", "@")) else ""
            writer.writerow([guard + printable(name), *(f"{score:.3f}" for score in row)])


def printable(text: str) -> str:
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def _width(text: str) -> int:
    return sum(
        2 if unicodedata.east_asian_width(c) in "WF" else not unicodedata.combining(c) for c in text
    )


def markdown_text(text: str) -> str:
    return _MARKDOWN_SPECIAL.sub(r"\\\g<0>", printable(text))


def _latex_text(text: str) -> str:
    return re.sub("-(?=-)", "-{}", printable(text).translate(_LATEX))


def _latex_number(text: str) -> str:
    return re.sub(r"-(?=\d)", "$-$", text.replace("%", r"\%"))
