"""Articles and their summaries, from users' files."""

import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from pathlib import Path
from statistics import mean
from typing import Literal, NamedTuple

from fairseq_cbsum.errors import CbsumError
from fairseq_cbsum.io.corpora import read_parallel
from fairseq_cbsum.io.fields import Field, article_text, list_kind, record_id
from fairseq_cbsum.io.files import Order, in_order
from fairseq_cbsum.io.lines import STANDARD_INPUT, ReadOptions, lines_or_errors
from fairseq_cbsum.io.reader import OneSplit, PlainText, read_parts, read_plain
from fairseq_cbsum.io.records import Record, parse_records
from fairseq_cbsum.text.paragraphs import Paragraph

Wanted = Literal["required", "optional", "ignored"]
Layout = Literal["plain", "field", "list"]

# Two sentences of a summary share about a tenth of their words, and two summaries a quarter.
_MOST_SHARED, _CHANCE = 0.15, 0.5
_LONG_WORD = re.compile(r"\w{4,}")
_JSON_OBJECT = re.compile(r'\s*\{\s*["}]')
_BETWEEN_TAGS = {tag: re.compile(rf"</{tag}>\s*<{tag}>") for tag in "st"}


class Pair(NamedTuple):
    """One record of a corpus.

    Attributes:
        article: Its text.
        summaries: None, one or several.
        id: Its own id, or its file's name.
        order: Where its file comes among those that are read.
        layout: Whether the article was plain text, a text in a field, or a list of sentences.
        paragraphs: Those of a document, with their marks. ``article`` is their text.
        error: Why it could not be read. Only ``read_inputs`` and ``read_stream`` give such pairs.
    """

    article: str
    summaries: tuple[str, ...]
    id: str | None = None
    order: Order = (0, ())
    layout: Layout = "field"
    paragraphs: tuple[Paragraph, ...] = ()
    error: str | None = None


def read_pairs(
    paths: Sequence[str], summaries: Wanted, options: ReadOptions, held_out: bool = False
) -> Iterator[Pair]:
    """Read a corpus.

    Args:
        paths: Files, folders and archives, or ``-`` for standard input.
        summaries: Whether they are "required", "optional" or "ignored".
        options: Say how to read the files, and collect the notes on how they were read.
        held_out: Whether the pairs are for validation or testing. Other pairs with required
            summaries are for training, so a held-out split among them is refused.
    """
    given, is_corpus = (options.article_field, options.summary_field), summaries != "ignored"
    one_split = OneSplit(paths, is_training=summaries == "required" and not held_out)
    for part in read_parts(paths, options, given, pair_files=True, every_document=not is_corpus):
        is_plain = isinstance(part, PlainText)
        records = _plain_records(part, summaries) if isinstance(part, PlainText) else part.records
        if is_corpus:
            records = one_split.checked(records, part.order)
        yield from _pairs(records, summaries, options, is_plain, part.order)


def read_inputs(paths: Sequence[str], options: ReadOptions) -> Iterator[Pair]:
    """The articles at ``paths``. A file or record that cannot be read is a pair with an error."""
    return read_pairs(paths, "ignored", replace(options, keep_going=True))


def read_stream(options: ReadOptions) -> Iterator[Pair]:
    """A pair for each line of standard input as soon as it has come, be it text or JSON."""
    place, options = "standard input", replace(options, keep_going=True)
    for line in lines_or_errors(sys.stdin.buffer, place, options):
        if isinstance(line, CbsumError) or _JSON_OBJECT.match(line.text):
            yield from _pairs(parse_records(place, [line]), "ignored", options)
        else:
            yield Pair(line.text, (), layout="plain")


def read_article(path: Path, options: ReadOptions | None = None) -> Pair:
    """The document or text file at ``path`` as one article.

    Raises:
        CbsumError: If it cannot be read, or is a folder or a corpus.
    """
    if path.is_dir():
        raise CbsumError(f"{path}: is a folder; give one of its files")
    name = str(path.absolute() if str(path) == STANDARD_INPUT else path)
    options = replace(options or ReadOptions(), one_per="file")
    pairs = list(islice(read_pairs([name], "ignored", options), 2))
    if len(pairs) != 1:
        raise CbsumError(f"{path}: holds {'several articles' if pairs else 'no article'}, not one")
    return pairs[0]


def _pairs(
    records: Iterable[Record],
    summaries: Wanted,
    options: ReadOptions,
    is_plain: bool = False,
    order: Order = (0, ()),
) -> Iterator[Pair]:
    article_field = Field("article", None if is_plain else options.article_field)
    summary_field = Field("summary", None if is_plain else options.summary_field)
    for record in records:
        try:
            if record.error:
                raise record.error
            key = article_field.require(record)
            article, value = article_text(record, key), record.fields[key]
            is_list = isinstance(value, list) and len(value) > 1
            layout: Layout = "plain" if is_plain else "list" if is_list else "field"
            paragraphs = tuple(record.fields.get("paragraphs", ())) if is_plain else ()
            article = article if paragraphs else _untagged(article)
            texts = _summaries(record, summary_field, summaries, options)
            yield Pair(article, texts, record_id(record), order, layout, paragraphs)
        except CbsumError as error:
            if not options.keep_going:
                raise
            name = None
            with suppress(CbsumError):
                name = record_id(record)
            yield Pair("", (), name, order, error=str(error))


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
        yield from read_parallel(file, part.target)
        return
    if summaries == "required" or (summaries == "optional" and options.summary_field):
        if not file.stream.head:
            raise CbsumError(f"{file.place}: is empty")
        cure = "" if file.path or not file.within else "; parallel files have to be unpacked"
        raise CbsumError(
            f"{file.place}: is plain text, with no file of summaries beside it, as "
            f"train.target is beside train.source{cure}"
        )
    try:
        yield from read_plain(file)
    except CbsumError as error:
        yield Record(file.place, {"id": file.id}, error=error)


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
            _check_sentences(record, key, options)
    return tuple(filter(None, (_untagged(record.as_text(key, value)) for value in values)))


def _check_sentences(record: Record, key: str, options: ReadOptions) -> None:
    """Refuse to join a list's texts if, in the file's first records, they say the same thing."""
    sample = record.origin.sample if record.origin else [record]
    if not any(other.fields is record.fields for other in sample):
        return
    lists = [x.fields[key] for x in sample if isinstance(x.fields.get(key), list)]
    shares = [_shared_words(*x[:2]) for x in lists if len(x) > 1]
    if shares and mean(shares) > _MOST_SHARED + _CHANCE / len(shares):
        raise CbsumError(
            f'{record.place}: the texts in "{key}" may be several summaries or the sentences of '
            "one; say which with --summary-lists references or --summary-lists sentences"
        )
    options.notes.add(
        f'a list in "{key}" is read as the sentences of one summary; '
        "--summary-lists references reads it as several summaries"
    )


def _shared_words(first: object, second: object) -> float:
    ones, others = ({*_LONG_WORD.findall(str(text).lower())} for text in (first, second))
    return len(ones & others) / max(1, min(len(ones), len(others)))


def _untagged(text: str) -> str:
    """One sentence a line, if all of ``text`` is wrapped in ``<s>`` or in ``<t>`` tags."""
    text = text.strip()
    for tag, between in _BETWEEN_TAGS.items():
        if text.startswith(f"<{tag}>") and text.endswith(f"</{tag}>"):
            sentences = [sentence.strip() for sentence in between.split(text[3:-4])]
            if not any(f"<{tag}>" in sentence for sentence in sentences):
                return "\n".join(filter(None, sentences))
    return text
