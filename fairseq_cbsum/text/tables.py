"""Tables for a terminal or Markdown, in which users' text stays text."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from fairseq_cbsum.text.terminal import printable

_MARKDOWN_SPECIAL = re.compile(r"[\\`*_\[\]<>|&~$@#:]")


class Cell(NamedTuple):
    """A score, with its standard deviation and its mark of significance if it has them."""

    score: str
    deviation: str = ""
    mark: str = ""
    is_best: bool = False

    def __str__(self) -> str:
        return self.score + self.mark + (self.deviation and f" ({self.deviation})")


Rows = Sequence[Sequence[str | Cell]]


def terminal_table(rows: Rows, labels: int) -> str:
    """The first row is the header. The first ``labels`` columns are text, the others numbers."""
    return _tabulate([[printable(str(cell)) for cell in row] for row in rows], labels, "plain")


def markdown_table(rows: Rows, labels: int) -> str:
    """The same table in Markdown, with the best scores in bold."""
    return _tabulate([[*map(_markdown_cell, row)] for row in rows], labels, "pipe")


def markdown_text(text: str) -> str:
    """``text`` with Markdown's special characters escaped."""
    return _MARKDOWN_SPECIAL.sub(r"\\\g<0>", printable(text))


def _markdown_cell(cell: str | Cell) -> str:
    if isinstance(cell, str):
        return markdown_text(cell)
    score = f"**{cell.score}**" if cell.is_best else cell.score
    return str(cell._replace(score=score, mark=markdown_text(cell.mark)))


def _tabulate(rows: Sequence[Sequence[str]], labels: int, style: str) -> str:
    from tabulate import tabulate

    alignment = ["left"] * labels + ["right"] * (len(rows[0]) - labels)
    # A header is padded more than a cell, and in a terminal has no rule that sets it apart.
    header = () if style == "plain" else "firstrow"
    return tabulate(rows, header, style, disable_numparse=True, colalign=alignment)
