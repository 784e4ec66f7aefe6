"""Tables for a terminal, Markdown and LaTeX, in which users' text stays text."""

import re
import textwrap
import unicodedata
from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple

from fairseq_cbsum.text import printable

TableFormat = Literal["table", "markdown", "latex"]

_MARKDOWN_SPECIAL = re.compile(r"[\\`*_\[\]<>|&~$@#:]")
_HEADER_WIDTH = 12
# After a row's closing backslashes, [ or * would be read as their argument. With pylatexenc's
# spelling, the others would be printed as something else.
_LATEX_ESCAPES = {character: f"{{{character}}}" for character in "[]*`"}
_LATEX_ESCAPES |= {"|": r"\textbar{}", "−": "$-$", "Ű": r"\H{U}", "ű": r"\H{u}"}
# All but what pdfLaTeX can print without a package.
_NOT_IN_THE_FONTS = re.compile(
    "([^ -~ÀÁÂÃÄÅÆÇÈÉÊËÌÍÎÏÑÒÓÔÕÖØÙÚÛÜÝßàáâãäåæçèéêëìíîïñòóôõöøùúûüýÿ"
    "ĂăĆćČčĎďĚěĞğİıŁłŃńŇňŐőŒœŘřŚśŞşŠšŤťŮůŰűŹźŻżŽž–—‘’“”†‡…§°"
    "αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΦΨΩ−±×≤≥≠≈→∞]+)"
)
_FIT_TO_THE_LINE = r"""% With graphicx, a table that is too wide shrinks.
\ifdefined\resizebox\ifdim\wd0>\linewidth\sbox0{\resizebox{\linewidth}{!}{\usebox0}}\fi\fi
\usebox0"""
# \@nodocument is \relax only inside a document.
_OPENING = r"""% \input this into a document with \usepackage{booktabs}, or compile it by itself.
\expandafter\ifx\csname @nodocument\endcsname\relax \def\cbsumend{}\else
  \documentclass{article}\usepackage{booktabs,graphicx}\addtolength\textwidth{4cm}\hoffset=-2cm
  \begin{document}\def\cbsumend{\end{document}}
\fi"""


class Cell(NamedTuple):
    """A score, with its standard deviation and its mark of significance if it has them."""

    score: str
    deviation: str = ""
    mark: str = ""
    is_best: bool = False

    def __str__(self) -> str:
        return self.score + self.mark + (self.deviation and f" ({self.deviation})")


Rows = Sequence[Sequence[str | Cell]]


class Table(NamedTuple):
    """Rows of cells, with the text that goes with them.

    Attributes:
        rows: The first is the header.
        labels: How many columns, from the left, are text. The others are numbers.
        title: Its heading in a terminal and in Markdown.
        notes: The lines under it.
        caption: In LaTeX, which has no heading, what comes before the notes.
        signature: The settings behind its scores.
    """

    rows: Rows
    labels: int = 1
    title: str = ""
    notes: Sequence[str] = ()
    caption: str = ""
    signature: str = ""

    def render(self, format: TableFormat = "table") -> str:
        """The text for a terminal ("table"), in Markdown, or as a floating table in LaTeX."""
        if format == "latex":
            return _latex_table(self)
        if format == "markdown":
            heading = self.title and f"## {_markdown_text(self.title)}"
            # A backtick, as in an --eos token, would end the code span.
            code = printable(self.signature).replace("`", "'")
            signature = code and f"Signature: `{code}`"
            grid, notes = _markdown_grid(self), map(_markdown_text, self.notes)
            return _paragraphs(heading, grid, *notes, signature)
        head = f"{printable(self.title)}\n" if self.title else ""
        foot = [*self.notes, f"signature: {self.signature}"] if self.signature else self.notes
        grid = _terminal_grid(self)
        return _paragraphs(head + grid, "\n".join(map(printable, foot)))


def render(
    tables: Iterable[Table], format: TableFormat, title: str = "", notes: Sequence[str] = ()
) -> str:
    """A whole file of ``tables``. In LaTeX its ``title`` and ``notes`` are comments."""
    texts = [table.render(format) for table in tables]
    if format == "latex":
        comments = [f"% {printable(line)}" for line in (title, *notes) if line]
        return _paragraphs("\n".join([*comments, _OPENING]), *texts, r"\cbsumend")
    if format == "markdown":
        heading = title and f"# {_markdown_text(title)}"
        return _paragraphs(heading, *map(_markdown_text, notes), *texts)
    return _paragraphs(*texts, *map(printable, notes))


def _paragraphs(*texts: str) -> str:
    return "\n\n".join(text for text in texts if text)


def _terminal_grid(table: Table) -> str:
    # Importing tabulate would add a sixth to the time of scoring a small test set.
    columns = []
    for number, column in enumerate(zip(*table.rows, strict=True)):
        texts = [printable(str(cell)) for cell in column]
        width = max(map(_width, texts))
        pad = str.ljust if number < table.labels else str.rjust
        columns.append([pad(text, len(text) + width - _width(text)) for text in texts])
    return "\n".join("  ".join(row).rstrip() for row in zip(*columns, strict=True))


def _width(text: str) -> int:
    """In a terminal a Chinese character takes two places, and an accent none."""
    letters = (x for x in text if not unicodedata.combining(x))
    return sum(2 if unicodedata.east_asian_width(x) in "WF" else 1 for x in letters)


def _markdown_grid(table: Table) -> str:
    from tabulate import tabulate

    rows = [[_markdown_cell(cell) for cell in row] for row in table.rows]
    alignment = ["left"] * table.labels + ["right"] * (len(rows[0]) - table.labels)
    return tabulate(rows, "firstrow", "pipe", disable_numparse=True, colalign=alignment)


def _markdown_text(text: str) -> str:
    return _MARKDOWN_SPECIAL.sub(r"\\\g<0>", printable(text))


def _markdown_cell(cell: str | Cell) -> str:
    if isinstance(cell, str):
        return _markdown_text(cell)
    score = f"**{cell.score}**" if cell.is_best else cell.score
    return str(cell._replace(score=score, mark=_markdown_text(cell.mark)))


def _latex_text(text: str) -> str:
    """pdfLaTeX prints the code of a character that its fonts lack, and other engines the letter."""
    from pylatexenc.latexencode import unicode_to_latex

    parts = _NOT_IN_THE_FONTS.split(unicodedata.normalize("NFC", printable(text)))
    for i, part in enumerate(parts):
        if i % 2:
            codes = " ".join(f"U+{ord(character):04X}" for character in part)
            parts[i] = rf"\ifdefined\Umathcode {part}\else {{[{codes}]}}\fi{{}}"
        else:
            parts[i] = "".join(_LATEX_ESCAPES.get(x) or unicode_to_latex(x) for x in part)
    return re.sub("-(?=-)", "-{}", "".join(parts))


def _latex_table(table: Table) -> str:
    """It needs only ``booktabs``, and compiles whatever text it holds."""
    header, *body = table.rows
    # A score's mark and deviation have a column of their own, so that the scores line up.
    doubled = [any(map(_scripts, column)) for column in zip(*table.rows, strict=True)]
    columns = ["r@{}l" if is_doubled else "r" for is_doubled in doubled]
    columns[: table.labels] = ["l"] * table.labels
    first = " & ".join(map(_heading, header, columns)) + r" \\"
    others = [" & ".join(map(_cell, row, columns)) + r" \\" for row in body]
    text = _latex_text(" ".join([table.caption, *table.notes]).strip())
    if table.signature:
        breakable = _latex_text(table.signature).replace(r"\textbar{}", r"\textbar\allowbreak{}")
        text += rf" Signature: \texttt{{{breakable}}}"
    return "\n".join(
        [
            r"\begin{table}[htbp]",
            r"\centering\small\sloppy",
            rf"\sbox0{{\begin{{tabular}}{{{' '.join(columns)}}}",
            *(r"\toprule", first, r"\midrule", *others, r"\bottomrule"),
            r"\end{tabular}}",
            _FIT_TO_THE_LINE,
            rf"\caption{{{text}}}",
            r"\end{table}",
        ]
    )


def _heading(title: str | Cell, column: str) -> str:
    lines = textwrap.wrap(str(title), _HEADER_WIDTH, break_long_words=False, break_on_hyphens=False)
    text = r"\\".join(map(_latex_text, lines))
    if len(lines) > 1:
        alignment = column if len(column) == 1 else "c"
        text = rf"\begin{{tabular}}[b]{{@{{}}{alignment}@{{}}}}{text}\end{{tabular}}"
    return text if len(column) == 1 else rf"\multicolumn{{2}}{{c}}{{{text}}}"


def _cell(cell: str | Cell, column: str) -> str:
    if isinstance(cell, str):
        text = _latex_text(cell) if column == "l" else _number(cell)
    else:
        text = rf"\textbf{{{_number(cell.score)}}}" if cell.is_best else _number(cell.score)
    return text if len(column) == 1 else f"{text} & {_scripts(cell)}"


def _scripts(cell: str | Cell) -> str:
    if isinstance(cell, str) or not (cell.mark or cell.deviation):
        return ""
    above = cell.mark and f"^{{{cell.mark}}}"
    below = cell.deviation and rf"_{{\,\pm {cell.deviation}}}"
    return f"${{}}{above}{below}$"


def _number(text: str) -> str:
    return _latex_text(text).replace("-", "$-$")
