"""CNN/Daily Mail's ``.story``: the article, then each highlight after an ``@highlight`` line."""

from collections.abc import Iterator
from pathlib import PurePath

from fairseq_cbsum.io.files import File
from fairseq_cbsum.io.jsonl import Record
from fairseq_cbsum.io.lines import as_one_record
from fairseq_cbsum.io.streams import without_compression_suffix

MARK = "@highlight"


def read_story(file: File) -> Iterator[Record]:
    """The file's one record. Its id is the file's name, which is the SHA-1 of the story's URL."""
    article: list[str] = []
    highlights: list[str] = []
    part = article
    for line in map(str.strip, as_one_record(file.lines(), file.place, file.limit)):
        if line == MARK:
            part = highlights
        elif line:
            part.append(line)
    name = PurePath(without_compression_suffix(file.id)).stem
    yield Record(
        file.place, {"id": name, "article": "\n\n".join(article), "summary": "\n".join(highlights)}
    )
