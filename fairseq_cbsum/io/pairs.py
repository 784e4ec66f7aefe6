"""Articles and their summaries, from users' files."""

import re
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from fairseq_cbsum.errors import CbsumError
from fairseq_cbsum.io.fields import Field, article_text, list_kind, record_id
from fairseq_cbsum.io.formats import parallel, plain
from fairseq_cbsum.io.jsonl import Record
from fairseq_cbsum.io.options import ReadOptions
from fairseq_cbsum.io.order import Order, in_order
from fairseq_cbsum.io.reader import PlainText, Records, read_parts

Wanted = Literal["required", "optional", "ignored"]
Layout = Literal["plain", "field", "list"]

_GUESSED_UNIT = {
    "line": "read as one article a line; --one-per file reads it as one article",
    "file": "read as one article; --one-per line reads one a line",
}
_BETWEEN_TAGS = {tag: re.compile(rf"</{tag}>\s*<{tag}>") for tag in "st"}


class Pair(NamedTuple):
    """One record of a corpus.

    Attributes:
        article: Its text.
        summaries: None, one or several.
        id: Its own id, or its file's name.
        order: Where its file comes among those that are read.
        layout: Whether the article was plain text, a text in a field, or a list of sentences.
    """

    article: str
    summaries: tuple[str, ...]
    id: str | None = None
    order: Order = (0, ())
    layout: Layout = "field"


def read_pairs(paths: Sequence[str], summaries: Wanted, options: ReadOptions) -> Iterator[Pair]:
    """Read a corpus.

    Args:
        paths: Files, folders and archives, or ``-`` for standard input.
        summaries: Whether they are "required", "optional" or "ignored".
        options: Say how to read the files, and collect the notes on how they were read.
    """
    given = options.article_field, options.summary_field
    for part in read_parts(paths, options, given, pair_files=True):
        with options.passing_over(is_within=bool(part.order[1])):
            yield from _pairs(part, summaries, options)


def _pairs(part: Records | PlainText, summaries: Wanted, options: ReadOptions) -> Iterator[Pair]:
    is_plain = isinstance(part, PlainText)
    records = _plain_records(part, summaries) if isinstance(part, PlainText) else part.records
    article_field = Field("article", None if is_plain else options.article_field)
    summary_field = Field("summary", None if is_plain else options.summary_field)
    for record in records:
        key = article_field.require(record)
        article, value = _untagged(article_text(record, key)), record.fields[key]
        is_list = isinstance(value, list) and len(value) > 1
        layout: Layout = "plain" if is_plain else "list" if is_list else "field"
        texts = _summaries(record, summary_field, summaries, options)
        yield Pair(article, texts, record_id(record), part.order, layout)


def read_articles(path: str, options: ReadOptions) -> list[Pair]:
    """All articles at ``path``, read with ``options``, in the order of their files' names.

    Raises:
        CbsumError: If they cannot be read, or there are none.
    """
    pairs = list(in_order((x.order, x) for x in read_pairs([path], "ignored", options)))
    # An empty file of plain text is one empty article, with the file's name as its id.
    if all(pair.layout == "plain" and pair.id and not pair.article for pair in pairs):
        raise CbsumError(f"{path}: is empty")
    return pairs


def _plain_records(part: PlainText, summaries: Wanted) -> Iterator[Record]:
    file, options = part.file, part.file.options
    if part.target and summaries != "ignored":
        return parallel.read_parallel(file, part.target)
    if summaries == "required" or (summaries == "optional" and options.summary_field):
        if not file.stream.head:
            raise CbsumError(f"{file.place}: is empty")
        cure = "" if file.path or not file.within else "; parallel files have to be unpacked"
        raise CbsumError(
            f"{file.place}: is plain text, with no file of summaries beside it, as "
            f"train.target is beside train.source{cure}"
        )
    unit, is_guess = plain.choose_unit(file)
    if is_guess and not options.one_per:
        options.notes.add(_GUESSED_UNIT[unit], file.place)
    return plain.read_plain(file, options.one_per or unit)


def _summaries(
    record: Record, field: Field, wanted: Wanted, options: ReadOptions
) -> tuple[str, ...]:
    find = field.require if wanted == "required" or options.summary_field else field.find
    if wanted == "ignored" or (key := find(record)) is None:
        return ()
    values = [record.fields[key]]
    if isinstance(values[0], list):
        kind = options.summary_lists or list_kind(record, key)
        if kind == "references":
            values = values[0]
        elif not kind:
            options.notes.add(
                f'a list in "{key}" is read as the sentences of one summary; '
                "--summary-lists references reads it as several summaries"
            )
    return tuple(filter(None, (_untagged(record.as_text(key, value)) for value in values)))


def _untagged(text: str) -> str:
    """One sentence a line, if all of ``text`` is wrapped in ``<s>`` or in ``<t>`` tags."""
    text = text.strip()
    for tag, between in _BETWEEN_TAGS.items():
        if text.startswith(f"<{tag}>") and text.endswith(f"</{tag}>"):
            sentences = [sentence.strip() for sentence in between.split(text[3:-4])]
            if not any(f"<{tag}>" in sentence for sentence in sentences):
                return "\n".join(filter(None, sentences))
    return text
