"""Articles and their summaries, from users' files."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from fairseq_cbsum.text.jsonl import parse_records
from fairseq_cbsum.text.lines import read_lines


class Pair(NamedTuple):
    """``summary`` has one sentence a line, and is empty if there is none."""

    article: str
    summary: str


def read_pairs(path: str | Path, need_summary: bool = True) -> Iterator[Pair]:
    """Yield the records of a JSON Lines file with the fields ``article`` and ``summary``."""
    for record in parse_records(path, read_lines(path)):
        article = record.text("article")
        has_summary = need_summary or record.find("summary")
        yield Pair(article, record.text("summary") if has_summary else "")
