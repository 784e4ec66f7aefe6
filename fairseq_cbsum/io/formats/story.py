"""CNN/Daily Mail's ``.story``: the article, then each highlight after an ``@highlight`` line."""

from collections.abc import Iterator
from pathlib import PurePath

from fairseq_cbsum.io.files import File, without_compression_suffix
from fairseq_cbsum.io.jsonl import Record

MARK = "@highlight"


def read_story(file: File) -> Iterator[Record]:
    """The file's one record. Its id is the file's name, which is the SHA-1 of the story's URL."""
    lines = [line for line in map(str.strip, file.whole()) if line]
    end = lines.index(MARK) if MARK in lines else len(lines)
    article, summary = "\n\n".join(lines[:end]), "\n".join(x for x in lines[end:] if x != MARK)
    name = PurePath(without_compression_suffix(file.id)).stem
    yield Record(file.place, {"id": name, "article": article, "summary": summary})
