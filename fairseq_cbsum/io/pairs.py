"""Articles and their summaries, from users' files."""

import re
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from fairseq_cbsum.errors import CbsumError
from fairseq_cbsum.io.fields import Field, article_text, list_kind, record_id
from fairseq_cbsum.io.formats import parallel, plain
from fairseq_cbsum.io.jsonl import Record
from fairseq_cbsum.io.options import ReadOptions as ReadOptions
from fairseq_cbsum.io.order import Order, in_order
from fairseq_cbsum.io.reader import PlainText, Reader, Records

Wanted = Literal["required", "optional", "ignored"]
Layout = Literal["plain", "field", "list"]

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


class PairReader:
    """``notes`` collects what the user should know about how the files were read."""

    def __init__(self, options: ReadOptions) -> None:
        self._options = options
        self._reader = Reader([options.article_field, options.summary_field], options)
        self.notes = self._reader.notes

    def read(self, paths: Sequence[str], summaries: Wanted) -> Iterator[Pair]:
        """The pairs in ``paths``, whose ``summaries`` are required, optional or ignored."""
        options = self._options
        for part in self._reader.read(paths, pair_files=True):
            is_plain = isinstance(part, PlainText)
            if isinstance(part, PlainText):
                fields = Field("article"), Field("summary")
                part = Records(self._plain_records(part, summaries), part.order)
            else:
                fields = (
                    Field("article", options.article_field),
                    Field("summary", options.summary_field),
                )
            for record in part.records:
                key = fields[0].require(record)
                article, value = _untagged(article_text(record, key)), record.fields[key]
                is_list = isinstance(value, list) and len(value) > 1
                layout: Layout = "plain" if is_plain else "list" if is_list else "field"
                texts = self._summaries(record, fields[1], summaries)
                yield Pair(article, texts, record_id(record), part.order, layout)

    def _plain_records(self, part: PlainText, summaries: Wanted) -> Iterator[Record]:
        file, _, target = part
        if target and summaries != "ignored":
            return parallel.read_parallel(file, target)
        if summaries == "required" or (summaries == "optional" and self._options.summary_field):
            if not file.stream.head:
                raise CbsumError(f"{file.place}: is empty")
            cure = "" if file.path or not file.within else "; parallel files have to be unpacked"
            raise CbsumError(
                f"{file.place}: is plain text, with no file of summaries beside it, as "
                f"train.target is beside train.source{cure}"
            )
        unit, is_guess = plain.choose_unit(file)
        if is_guess and not self._options.one_per:
            self.notes.add(
                "read as one article a line; --one-per file reads it as one article"
                if unit == "line"
                else "read as one article; --one-per line reads one a line",
                file.place,
            )
        return plain.read_plain(file, self._options.one_per or unit)

    def _summaries(self, record: Record, field: Field, wanted: Wanted) -> tuple[str, ...]:
        if wanted == "ignored":
            return ()
        needed = wanted == "required" or self._options.summary_field
        if (key := field.require(record) if needed else field.find(record)) is None:
            return ()
        values = [record.fields[key]]
        if isinstance(values[0], list):
            kind = self._options.summary_lists or list_kind(record, key)
            if kind == "references":
                values = values[0]
            note = (
                f'a list in "{key}" is read as the sentences of one summary; '
                "--summary-lists references reads it as several summaries"
            )
            if not kind:
                self.notes.add(note)
        texts = (_untagged(record.as_text(key, value)) for value in values)
        return tuple(text for text in texts if text)


def read_articles(path: str, options: ReadOptions) -> list[Pair]:
    """All articles at ``path``, read with ``options``, in the order of their files' names.

    Raises:
        CbsumError: If they cannot be read, or there are none.
    """
    pairs = list(in_order((x.order, x) for x in PairReader(options).read([path], "ignored")))
    # An empty file of plain text is one empty article, with the file's name as its id.
    if all(pair.layout == "plain" and pair.id and not pair.article for pair in pairs):
        raise CbsumError(f"{path}: is empty")
    return pairs


def _untagged(text: str) -> str:
    """One sentence a line, if all of ``text`` is wrapped in ``<s>`` or in ``<t>`` tags."""
    text = text.strip()
    for tag, between in _BETWEEN_TAGS.items():
        if text.startswith(f"<{tag}>") and text.endswith(f"</{tag}>"):
            sentences = [sentence.strip() for sentence in between.split(text[3:-4])]
            if not any(f"<{tag}>" in sentence for sentence in sentences):
                return "\n".join(filter(None, sentences))
    return text
