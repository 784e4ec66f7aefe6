"""A document's text as its reader passes it on: paragraphs, and what is known of each."""

import re
from collections.abc import Iterable
from typing import Literal, NamedTuple

Mark = Literal[
    "heading",
    "quoted mail",
    "small print",
    "running head",
    "caption",
    "table cell",
    "code",
    "page furniture",
]

# Stands where a sentence shows something that has no text, such as the picture of a formula.
# A sentence that holds it is never taken.
UNREADABLE = "\ufffd"

_SCRIPTS = {"^": "⁰¹²³⁴⁵⁶⁷⁸⁹⁺⁻⁻⁻⁽⁾", "_": "₀₁₂₃₄₅₆₇₈₉₊₋₋₋₍₎"}
_SAME_ON_THE_LINE = re.compile(r"st|nd|rd|th|\[.*|\W*")


class Paragraph(NamedTuple):
    """``text`` is on one line. Running text has no ``mark``."""

    text: str
    mark: Mark | None = None


def joined(paragraphs: Iterable[Paragraph]) -> str:
    """The whole text, with an empty line between paragraphs."""
    return "\n\n".join(paragraph.text for paragraph in paragraphs)


def main_text(paragraphs: Iterable[Paragraph]) -> str:
    """The same without what surrounds the document, for a caller that cannot weigh marks."""
    return joined(x for x in paragraphs if x.mark not in ("page furniture", "running head"))


def scripted(text: str, sign: str) -> str:
    """``text`` as an exponent, if ``sign`` is ``^``, or as an index, if it is ``_``."""
    core = text.strip()
    if re.fullmatch(r"[-−–+()0-9]+(?:, ?[0-9]+)*", core):
        return text.translate(str.maketrans("0123456789+-−–()", _SCRIPTS[sign]))
    if _SAME_ON_THE_LINE.fullmatch(core):
        return text
    return text.replace(
        core, sign + (core if core.isalnum() or core[0] + core[-1] == "()" else f"({core})")
    )
