"""The text that a PDF shows, through PDFium."""

import ctypes
import math
import re
from collections.abc import Iterator
from functools import partial
from itertools import groupby, pairwise
from statistics import median, mode
from typing import NamedTuple

import pypdfium2
from pypdfium2 import raw

from fairseq_cbsum.io.documents import scripted
from fairseq_cbsum.io.files import File, too_large
from fairseq_cbsum.text import sentences
from fairseq_cbsum.text.sentences import UNREADABLE, Line, Mark, Paragraph, is_ended

# A page that is a picture, with fewer letters than this, is a scan with a stamp or a number.
_FEWEST_LETTERS = 100
_PIXELS = 1000
# PDFium gives U+0002 for a hyphen at the end of a line.
_SIGNS = str.maketrans({"\2": "-", "\ufffe": "-", "\xad": "-", "\uf0b7": "•", "\r": "", "\n": ""})
_NO_LETTER = re.compile("[\0-\x08\x0b-\x1f\ue000-\uf8ff]")
_CAPTION = re.compile(r"(?:Figure|Fig\.|Table) \d+[:.] ")
_PAGE_NUMBER = re.compile(r"[-– ]*(?:page )?\d+(?: (?:of|/) \d+)?[-– ]*", re.IGNORECASE)
_NOTE_MARK = re.compile(r"[⁰¹²³⁴-⁹*∗†‡^]")


class _Run(NamedTuple):
    """Text in one size on one baseline, which is at ``top`` from the head of the page."""

    text: str
    top: float
    size: float
    direction: int


def read(file: File) -> list[Paragraph]:
    """Its paragraphs, in the order in which their text is stored."""
    pages, heights, size, scans = [], [], 0, 0
    with file.seekable() as source, pypdfium2.PdfDocument(source) as document:
        for page in document:
            text = page.get_textpage()
            size += text.count_chars()
            if size > file.limit:
                raise too_large(file.place, file.limit)
            page.set_rotation(0)
            runs, unpainted = _runs(page, text)
            if sum(len(run.text) for run in runs) < _FEWEST_LETTERS and _is_picture(page):
                # OCR lays its text over the picture, unpainted.
                scans += not unpainted
                runs = unpainted or [*runs, _Run(UNREADABLE, page.get_height() / 2, 10, 0)]
            pages.append(list(_lines(runs)))
            heights.append(page.get_height())
            page.close()
    # Lines count by their length, so that the cells of tables do not outvote the prose.
    votes = [line for page in pages for line in page for _ in range(1 + len(line.text) // 5)]
    if not votes or 2 * scans > sum(map(bool, pages)) or size < _FEWEST_LETTERS * scans:
        return []
    body = _Run("", 0, median(x.size for x in votes), mode(x.direction for x in votes))
    marked = [_marked(x, height, body) for x, height in zip(pages, heights, strict=True) if x]
    return sentences.page_paragraphs(marked)


def _is_picture(page: pypdfium2.PdfPage) -> bool:
    boxes = [image.get_bounds() for image in page.get_objects([raw.FPDF_PAGEOBJ_IMAGE], 1)]
    area = sum((right - left) * (top - bottom) for left, bottom, right, top in boxes)
    # An image inside a form has no bounds on the page.
    is_nested = any(image.level for image in page.get_objects([raw.FPDF_PAGEOBJ_IMAGE]))
    return bool(is_nested or area > page.get_width() * page.get_height() / 5)


def _runs(page: pypdfium2.PdfPage, text: pypdfium2.PdfTextPage) -> tuple[list[_Run], list[_Run]]:
    """The painted and the unpainted runs, but for those where the page shows no ink."""
    places = range(text.count_chars())
    letters = "".join(chr(raw.FPDFText_GetUnicode(text, i)) for i in places)
    inked = [i for i in places if not letters[i].isspace()]
    painted, unpainted = list[_Run](), list[_Run]()
    if not inked:
        return painted, unpainted
    scale, (left, _, _, head) = _PIXELS / max(page.get_size()), page.get_bbox()
    pixels = page.render(scale=scale, grayscale=True, draw_annots=False).to_numpy()
    x, y, matrix = ctypes.c_double(), ctypes.c_double(), raw.FS_MATRIX()
    objects = groupby(inked, lambda i: bytes(raw.FPDFText_GetTextObject(text, i)))
    spans = [list(group) for _, group in objects]
    for span, (end, *_) in pairwise([*spans, [len(letters)]]):
        first, last = text.get_charbox(span[0]), text.get_charbox(span[-1])
        xs = [max(0, round(scale * (edge - left))) for edge in first[::2] + last[::2]]
        ys = [max(0, round(scale * (head - edge))) for edge in first[1::2] + last[1::2]]
        # A single sign is thinner than a pixel, and a longer run touches its neighbours.
        rim = 1 if max(xs) - min(xs) < 12 else -2
        area = pixels[max(0, min(ys) - 1) : max(ys) + 1, max(0, min(xs) - rim) : max(xs) + rim]
        # Fonts for East Asian scripts may be missing here.
        if letters[span[0]] < "\u2e80" and (not area.size or area.max() - area.min() < 16):
            continue
        raw.FPDFText_GetCharOrigin(text, span[0], x, y)
        raw.FPDFText_GetMatrix(text, span[0], matrix)
        size = raw.FPDFText_GetFontSize(text, span[0]) * math.hypot(matrix.c, matrix.d)
        direction = round(math.atan2(matrix.b, matrix.a) / (math.pi / 6)) % 12
        top = {3: x.value - left, 9: page.get_width() - x.value}.get(direction, head - y.value)
        how = raw.FPDFTextObj_GetTextRenderMode(raw.FPDFText_GetTextObject(text, span[0]))
        runs = unpainted if how == raw.FPDF_TEXTRENDERMODE_INVISIBLE else painted
        own = letters[span[0] : end].encode("utf-16", "surrogatepass").decode("utf-16", "replace")
        if abs(size) >= 2:
            own = _NO_LETTER.sub(UNREADABLE, own.translate(_SIGNS))
            runs.append(_Run(own, top, abs(size), direction))
    return painted, unpainted


def _lines(runs: list[_Run]) -> Iterator[_Run]:
    rows: list[list[_Run]] = []
    last = _Run("", -math.inf, 0, 0)
    for run in runs:
        cap = last.text.strip()
        is_drop_cap = len(cap.lstrip('"“')) == 1 and cap.isupper() and last.size > 1.8 * run.size
        if is_drop_cap and rows[-1][-1] is last:
            # Only "A" and "I" may be words of their own, with a space after them.
            last = rows[-1][-1] = run._replace(text=(last.text if cap in "AI" else cap) + run.text)
        elif abs(run.top - last.top) < 0.6 * max(run.size, last.size):
            rows[-1].append(run)
            last = run if run.size > 0.9 * last.size else last
        else:
            rows.append([run])
            last = run
    for row in rows:
        usual = max(row, key=lambda run: run.size * min(len(run.text), 3))
        text = ""
        for sign, group in groupby(row, partial(_script_sign, usual)):
            piece = "".join(run.text for run in group)
            text += scripted(piece, sign) if sign and len(piece) < 15 else piece
        yield max(row, key=lambda run: len(run.text))._replace(text=" ".join(text.split()))


def _script_sign(usual: _Run, run: _Run) -> str:
    """``^`` for a ``run`` above the ``usual`` one of its line, and ``_`` for one below."""
    rise = (usual.top - run.top) / usual.size
    if rise > 0.2:
        return "^"
    return "_" if rise < -0.1 else ""


def _blocks(lines: list[_Run]) -> list[list[_Run]]:
    """A gap or another size of type starts a block."""
    steps = sorted((b.top - a.top) / b.size for a, b in pairwise(lines) if b.top > a.top)
    leading = min(steps[len(steps) // 4], 2.6) if len(steps) > 2 else 1.6
    blocks = [lines[:1]]
    for above, line in pairwise(lines):
        is_resized = abs(line.size - above.size) > 0.06 * line.size
        goes_on = line.text[:1].isalpha() and sentences.runs_on(above.text, line.text)
        if goes_on and not is_ended(above.text):
            is_resized = not 0.6 < line.size / above.size < 1.7
        is_near = 0 < line.top - above.top < 1.25 * leading * max(line.size, above.size)
        if is_resized or not is_near or line.direction != above.direction:
            blocks.append([])
        blocks[-1].append(line)
    return blocks


def _marked(lines: list[_Run], height: float, body: _Run) -> list[Line]:
    """The lines of a page, with the mark that their block's size and place give them."""
    blocks = _blocks(lines)
    tops, longest = [line.top for line in lines], max(len(line.text) for line in lines)
    edges = min(min(tops), 0.1 * height), max(max(tops), 0.9 * height)
    has_body = any(abs(line.size / body.size - 1) < 0.06 for line in lines)
    marked: list[Line] = []
    is_last, below = True, math.inf
    for previous, block in reversed(list(pairwise([lines[-1:], *blocks]))):
        (text, top, size, direction), share = block[0], block[0].size / body.size
        # Nothing but notes and margins stands below the last block of a column.
        is_last, below = is_last or below < top, top
        is_alone = len(block) == 1 and (share < 0.94 or len(text) < 0.6 * longest)
        is_at_edge = not edges[0] + size < top < edges[1] - size
        is_note = _NOTE_MARK.match(text) or (is_last and (top > 0.7 * height or text[:1].isdigit()))
        is_tiny = share < 0.7 and (is_last or len(block) < 3)
        mark: Mark | None = None
        signs = "".join(line.text for line in block).replace(UNREADABLE, "x")
        if direction != body.direction or (len(block) == 1 and _PAGE_NUMBER.fullmatch(text)):
            mark = "page furniture"
        elif 3 * sum(map(str.isalpha, signs)) < len(signs) and not is_ended(signs):
            mark = "table cell"
        elif share > 1.08 and len(block) < 4 and not is_ended(block[-1].text):
            mark = "heading"
        elif is_alone and is_at_edge and not is_ended(text) and len(lines) > 1:
            mark = "running head"
        elif _CAPTION.match(text):
            mark = "caption"
        elif share < 0.94 and has_body and (is_note or is_tiny):
            mark = "small print"
        is_last = is_last and mark is not None
        # The head of a column is no gap.
        is_spaced = top > previous[-1].top or (mark is not None and block is blocks[0])
        marked += reversed([Line(x.text, x.top, is_spaced and x is block[0], mark) for x in block])
    return marked[::-1]
