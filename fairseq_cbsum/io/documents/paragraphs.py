"""The prose in HTML, which is what the libraries make of web pages, Markdown and Word files."""

import re

import lxml.etree
import lxml.html

from fairseq_cbsum.text.characters import without_controls
from fairseq_cbsum.text.sentences import is_ended

_BLOCKS = ("p", "div", "li", "dt", "dd", "td", "th", "blockquote", *(f"h{n}" for n in range(1, 7)))
_NOT_PROSE = """
    //head | //script | //style | //figure | //caption | //pre | //del | //s
    | //sup[.//a or starts-with(., '[')] | //*[@class = 'footnotes']
    | //li[starts-with(@id, 'footnote-') or starts-with(@id, 'endnote-')]
"""
_LONGEST_HEADING = 60
_BREAK = "\u2029"
_TWO_LINE_BREAKS = re.compile(r"\u2028\s*\u2028")


def paragraphs(html: str) -> str:
    """A paragraph for each block of ``html``, without code, footnotes and the figures of tables."""
    parser = lxml.html.HTMLParser(encoding="utf-8", huge_tree=True)
    root = lxml.html.document_fromstring(f"<html>{without_controls(html)}".encode(), parser)
    for element in root.xpath(_NOT_PROSE):
        element.drop_tree()
    for cell in list(root.iter("td", "th")):
        if not any(map(is_ended, cell.itertext())):
            cell.drop_tree()
    pieces = []
    for event, element in lxml.etree.iterwalk(root, ("start", "end", "comment")):
        pieces.append(_BREAK if element.tag in _BLOCKS else "")
        if event == "start":
            pieces.append("\u2028" if element.tag == "br" else element.text or "")
        else:
            pieces.append(element.tail or "")
    blocks = _TWO_LINE_BREAKS.sub(_BREAK, "".join(pieces)).split(_BREAK)
    return "\n\n".join(line for block in blocks for line in _lines(block))


def _lines(block: str) -> list[str]:
    """A line break parts a heading or a byline from the text, but not a sentence in two."""
    lines: list[str] = []
    for line in filter(None, (" ".join(part.split()) for part in block.split("\u2028"))):
        if lines and (line[0].islower() or len(lines[-1]) > _LONGEST_HEADING):
            lines[-1] += f" {line}"
        else:
            lines.append(line)
    return lines
