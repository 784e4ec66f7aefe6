"""What the user says about their files, and what they are told about how those were read."""

import argparse
import codecs
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Literal

import webencodings

from fairseq_cbsum.errors import CbsumError

# The default limit of one line, and so of one record in any format.
MAX_LINE_CHARACTERS = 10_000_000

Lists = Literal["references", "sentences"]
Unit = Literal["line", "file"]


class Notes:
    """Messages for the user. One that is about many files is listed once, with their number."""

    def __init__(self) -> None:
        self._places: dict[str, dict[str, None]] = {}

    def add(self, message: str, place: str = "") -> None:
        """Keep ``message``, which is about the file ``place`` if one is given."""
        self._places.setdefault(message, {})[place] = None

    def __iter__(self) -> Iterator[str]:
        for message, places in self._places.items():
            first, *others = places
            more = f" and {len(others):,} others" if len(others) > 2 else ""
            names = first + more if more else ", ".join(places)
            yield f"{names}: {message}" if names else message


@dataclass(frozen=True)
class ReadOptions:
    """How to read a user's files. What is None is found from each file.

    Attributes:
        encoding: A browser's or Python's name for the encoding of the files that have no
            byte-order mark. None is UTF-8.
        delimiter: The character between the cells of a table, or ``tab``.
        max_record_size: The most characters that one record may have.
        article_field: The field, dotted path or column number of the article.
        summary_field: The same for the summary.
        summary_lists: What a list in the summary's field holds.
        one_per: What one article is in plain text.
        notes: Collects each choice that reading makes, such as a field.
        keep_going: Whether a file or record that cannot be read is passed on with its error,
            and not raised. ``read_inputs`` sets it.
    """

    encoding: str | None = None
    delimiter: str | None = None
    max_record_size: int = MAX_LINE_CHARACTERS
    article_field: str | None = None
    summary_field: str | None = None
    summary_lists: Lists | None = None
    one_per: Unit | None = None
    notes: Notes = field(default_factory=Notes, compare=False, repr=False)
    keep_going: bool = False

    def __post_init__(self) -> None:
        try:
            b"a".decode(self.text_encoding.codec_info.name, "ignore")
        except (LookupError, ValueError):
            raise CbsumError(f"--encoding: there is no text encoding {self.encoding!r}") from None
        if self.delimiter and self.delimiter.lower() in ("tab", r"\t"):
            object.__setattr__(self, "delimiter", "\t")
        if self.delimiter is not None and (len(self.delimiter) != 1 or self.delimiter in '"\r\n'):
            raise CbsumError(f"--delimiter must be one character or tab, but is {self.delimiter!r}")

    @property
    def text_encoding(self) -> webencodings.Encoding:
        """``encoding`` as webencodings takes it."""
        name = self.encoding or "utf-8"
        return webencodings.lookup(name) or webencodings.Encoding(name, codecs.lookup(name))


def whole_number(least: int, most: int | None = None) -> Callable[[str], int]:
    """An argparse type."""

    def parse(text: str) -> int:
        digits = text.replace("_", "")
        if digits.isdecimal() and least <= int(digits) <= (most or int(digits)):
            return int(digits)
        span = f"from {least} to {most}" if most else f"of at least {least}"
        raise argparse.ArgumentTypeError(f"must be a whole number {span}, but is {text!r}")

    return parse


def add_text_flags(add: Callable[..., argparse.Action]) -> None:
    """Add ``--encoding`` and ``--delimiter`` by the ``add_argument`` of a parser or a group."""
    add("--encoding", metavar="NAME", help="of the files, such as cp1252 (default: UTF-8)")
    add("--delimiter", metavar="CHAR", help="between a table's cells, such as ';' or tab")
