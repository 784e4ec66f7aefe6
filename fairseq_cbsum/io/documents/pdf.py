"""The text of a PDF, through PDFium."""

import re
from collections.abc import Iterator
from statistics import median, mode
from typing import NamedTuple

import pypdfium2

from fairseq_cbsum.io.files import File
from fairseq_cbsum.io.lines import too_large
from fairseq_cbsum.text.wrapping import PAGE_BREAK, unwrapped

# PDFium marks a hyphen at the end of a line, and then gives no line end.
_HYPHEN = "\ufffe"
_LINE = re.compile(f"[^\r\n{_HYPHEN}]+{_HYPHEN}?")
# Footnotes and the printer's marks are smaller than this share of the body's type.
_SMALL_PRINT = 0.85
_FOOTNOTE_MARK = re.compile(r"(?<=[a-z)”’]{2}[.,;])\d{1,2}(?!\S)|(?<=[a-z]{2})\d{0,2}\n(?=[.,])")


class _Line(NamedTuple):
    text: str
    height: float
    is_upright: bool


def read(file: File) -> str:
    """Its paragraphs, without running heads, small print and stamps up the margin."""
    pages, size = [], 0
    with file.seekable() as source, pypdfium2.PdfDocument(source) as document:
        for page in document:
            pages.append(list(_lines(page.get_textpage())))
            page.close()
            if (size := size + sum(len(line.text) for line in pages[-1])) > file.limit:
                raise too_large(file.place, file.limit)
    # Lines count by their length, so that the cells of tables do not outvote the prose.
    votes = [line for page in pages for line in page for _ in range(1 + len(line.text) // 5)]
    if not votes:
        return ""
    least = _SMALL_PRINT * median(line.height for line in votes)
    is_upright = mode(line.is_upright for line in votes)
    text = PAGE_BREAK.join(
        "\n".join(x.text for x in page if x.height >= least and x.is_upright == is_upright)
        for page in pages
    )
    return unwrapped(_FOOTNOTE_MARK.sub("", text.replace(_HYPHEN, "-")))


def _lines(page: pypdfium2.PdfTextPage) -> Iterator[_Line]:
    """Each line's height is that of its tallest type, but for stray signs."""
    last = page.count_chars() - 1
    for match in _LINE.finditer(page.get_text_range()):
        places = range(*match.span(), 1 + len(match[0]) // 8)
        boxes = [page.get_charbox(min(place, last), loose=True) for place in places]
        (left, bottom, *_), (right, top, *_) = boxes[0], boxes[-1]
        is_upright = abs(right - left) >= abs(top - bottom)
        heights = sorted(box[3] - box[1] if is_upright else box[2] - box[0] for box in boxes)
        # Small capitals belong to the body.
        scale = 1.25 if match[0][:12].isupper() else 1
        yield _Line(match[0], scale * heights[len(heights) * 3 // 4], is_upright)
