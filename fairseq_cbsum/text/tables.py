"""Tables for a terminal, Markdown or LaTeX, in which users' text stays text."""

import re
from collections.abc import Sequence

from fairseq_cbsum.text.terminal import printable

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
    return _tabulate([[*map(printable, row)] for row in rows], labels, "plain")


def markdown_table(rows: Rows, labels: int) -> str:
    """The same table in Markdown."""
    cells = [[*map(markdown_text, row[:labels]), *row[labels:]] for row in rows]
    return _tabulate(cells, labels, "pipe")


def latex_table(rows: Rows, labels: int) -> str:
    """The same table as a ``tabular`` that needs no package."""
    cells = [[*map(_latex_text, row[:labels]), *map(_latex_number, row[labels:])] for row in rows]
    return _tabulate(cells, labels, "latex_raw")


def markdown_text(text: str) -> str:
    """``text`` with Markdown's special characters escaped."""
    return _MARKDOWN_SPECIAL.sub(r"\\\g<0>", printable(text))


def _tabulate(rows: Rows, labels: int, style: str) -> str:
    from tabulate import tabulate

    alignment = ["left"] * labels + ["right"] * (len(rows[0]) - labels)
    # A header is padded more than a cell, and in a terminal has no rule that sets it apart.
    header = () if style == "plain" else "firstrow"
    return tabulate(rows, header, style, disable_numparse=True, colalign=alignment)


def _latex_text(text: str) -> str:
    return re.sub("-(?=-)", "-{}", printable(text).translate(_LATEX))


def _latex_number(text: str) -> str:
    return re.sub(r"-(?=\d)", "$-$", text.replace("%", r"\%"))
