"""Tables for a terminal or Markdown, in which users' text stays text."""

import re
import textwrap
import unicodedata
from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple

from fairseq_cbsum.text.characters import printable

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


TableFormat = Literal["table", "markdown", "latex"]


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
            caption = " ".join([self.caption, *self.notes]).strip()
            return latex_table(self.rows, self.labels, caption, self.signature)
        if format == "markdown":
            heading = self.title and f"## {markdown_text(self.title)}"
            signature = self.signature and f"Signature: `{printable(self.signature)}`"
            grid, notes = markdown_table(self.rows, self.labels), map(markdown_text, self.notes)
            return _paragraphs(heading, grid, *notes, signature)
        head = f"{printable(self.title)}\n" if self.title else ""
        foot = [*self.notes, f"signature: {self.signature}"] if self.signature else self.notes
        grid = terminal_table(self.rows, self.labels)
        return _paragraphs(head + grid, "\n".join(map(printable, foot)))


def render(
    tables: Iterable[Table], format: TableFormat, title: str = "", notes: Sequence[str] = ()
) -> str:
    """A whole file of ``tables``. In LaTeX its ``title`` and ``notes`` are comments."""
    texts = [table.render(format) for table in tables]
    if format == "latex":
        return latex_file([title, *notes] if title else notes, texts)
    if format == "markdown":
        return _paragraphs(
            title and f"# {markdown_text(title)}", *map(markdown_text, notes), *texts
        )
    return _paragraphs(*texts, *map(printable, notes))


def _paragraphs(*texts: str) -> str:
    return "\n\n".join(text for text in texts if text)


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


# Tables for a paper. They need only ``booktabs``, and compile whatever text they hold.


_HEADER_WIDTH = 12
_GREEK = r"""alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi pi rho sigma
tau upsilon phi chi psi omega Gamma Delta Theta Lambda Xi Pi Sigma Phi Psi Omega
pm times leq geq neq approx rightarrow infty"""
_SYMBOLS = dict(zip("αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΦΨΩ±×≤≥≠≈→∞", _GREEK.split(), strict=True))
_ESCAPES = {
    **{character: f"\\{character}" for character in "&%$#_{}"},
    # After a row's closing backslashes, [ or * would be read as their argument.
    **{character: f"{{{character}}}" for character in "[]*`"},
    **{character: f"$\\{name}$" for character, name in _SYMBOLS.items()},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "−": "$-$",
}
# What pdfLaTeX's standard fonts have, beside ASCII.
_IN_THE_FONTS = (
    "ÀÁÂÃÄÅÆÇÈÉÊËÌÍÎÏÑÒÓÔÕÖØÙÚÛÜÝßàáâãäåæçèéêëìíîïñòóôõöøùúûüýÿ"
    "ĂăĆćČčĎďĚěĞğİıŁłŃńŇňŐőŒœŘřŚśŞşŠšŤťŮůŰűŹźŻżŽž–—‘’“”†‡…§°"
)
_NOT_IN_THE_FONTS = re.compile(f"[^ -~{_IN_THE_FONTS}]+")
_FIT_TO_THE_LINE = r"""% With graphicx, a table that is too wide shrinks.
\ifdefined\resizebox\ifdim\wd0>\linewidth\sbox0{\resizebox{\linewidth}{!}{\usebox0}}\fi\fi
\usebox0"""
# \@nodocument is \relax only inside a document.
_OPENING = r"""% \input this into a document with \usepackage{booktabs}, or compile it by itself.
\expandafter\ifx\csname @nodocument\endcsname\relax \def\cbsumend{}\else
  \documentclass{article}\usepackage{booktabs,graphicx}\addtolength\textwidth{4cm}\hoffset=-2cm
  \begin{document}\def\cbsumend{\end{document}}
\fi"""


def latex_text(text: str) -> str:
    """``text`` as LaTeX prints it. pdfLaTeX prints the code of a character that its fonts lack."""

    def by_engine(match: re.Match[str]) -> str:
        codes = " ".join(f"U+{ord(character):04X}" for character in match[0])
        return rf"\ifdefined\Umathcode {match[0]}\else {{[{codes}]}}\fi{{}}"

    plain = unicodedata.normalize("NFC", printable(text)).translate(str.maketrans(_ESCAPES))
    return _NOT_IN_THE_FONTS.sub(by_engine, re.sub("-(?=-)", "-{}", plain))


def latex_table(rows: Rows, labels: int, caption: str, signature: str = "") -> str:
    """A floating table. The first of the ``rows`` is the header, and ``labels`` columns are text.

    The ``caption`` is plain text, and is followed by the ``signature`` if there is one.
    """
    header, *body = rows
    # A score's mark and deviation have a column of their own, so that the scores line up.
    doubled = [any(map(_scripts, column)) for column in zip(*rows, strict=True)]
    columns = ["l" if i < labels else "r@{}l" if x else "r" for i, x in enumerate(doubled)]
    lines = [[*map(_heading, header, columns)], *([*map(_cell, row, columns)] for row in body)]
    first, *others = (" & ".join(line) + r" \\" for line in lines)
    text = latex_text(caption)
    if signature:
        breakable = latex_text(signature).replace(r"\textbar{}", r"\textbar\allowbreak{}")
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


def latex_file(comments: Iterable[str], tables: Iterable[str]) -> str:
    """A file that starts with ``comments``, and holds ``tables`` of ``latex_table``."""
    head = "\n".join([*(f"% {printable(line)}" for line in comments), _OPENING])
    return "\n\n".join([head, *tables, r"\cbsumend"])


def _heading(title: str | Cell, column: str) -> str:
    lines = textwrap.wrap(str(title), _HEADER_WIDTH, break_long_words=False, break_on_hyphens=False)
    text = r"\\".join(map(latex_text, lines))
    if len(lines) > 1:
        alignment = column if len(column) == 1 else "c"
        text = rf"\begin{{tabular}}[b]{{@{{}}{alignment}@{{}}}}{text}\end{{tabular}}"
    return text if len(column) == 1 else rf"\multicolumn{{2}}{{c}}{{{text}}}"


def _cell(cell: str | Cell, column: str) -> str:
    if isinstance(cell, str):
        text = latex_text(cell) if column == "l" else _number(cell)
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
    return latex_text(text).replace("-", "$-$")
