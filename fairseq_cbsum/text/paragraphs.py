"""A document's text as its reader passes it on: paragraphs, and what is known of each."""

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


class Paragraph(NamedTuple):
    """``text`` is on one line. Running text has no ``mark``."""

    text: str
    mark: Mark | None = None


def joined(paragraphs: Iterable[Paragraph]) -> str:
    """The whole text, with an empty line between paragraphs."""
    return "\n\n".join(paragraph.text for paragraph in paragraphs)
