"""Articles and their summaries from users' files, and the splits that they belong to."""

import os
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from itertools import chain, islice
from pathlib import Path, PurePath
from typing import Literal, NamedTuple

from fairseq_cbsum.errors import CbsumError
from fairseq_cbsum.io.documents import read_document
from fairseq_cbsum.io.fields import Field, record_id
from fairseq_cbsum.io.files import STANDARD_INPUT, File, Order, ReadOptions, buffered, in_order
from fairseq_cbsum.io.reader import Purpose, choose_unit, document_kind, read_parts
from fairseq_cbsum.io.records import Record, parse_records
from fairseq_cbsum.text.sentences import Paragraph, is_wrapped, joined, main_text, plain_paragraphs

Wanted = Literal["required", "optional", "ignored"]
Layout = Literal["plain", "field", "list"]

_READ_ME = re.compile(r"(readme|licen[cs]e|copying)(\.(txt|md|rst))?", re.IGNORECASE)
_JSON_OBJECT = re.compile(r'\s*\{\s*["}]')
_BETWEEN_TAGS = {tag: re.compile(rf"</{tag}>\s*<{tag}>") for tag in "st"}

# A name with the words of several splits counts as the first of these.
_SPLITS = {
    "test": re.compile(r"((dev)?test(s|ing|[ab])?|tst|eval(uation)?|h[eo]ldout)(set|data|split)?"),
    "validation": re.compile(r"(val|vld|valid|validat(e|ion)|dev|devel(opment)?)(set|data|split)?"),
    "training": re.compile(r"(train(ing)?|trn)(set|data|split)?"),
}
_COLUMNS = {"split", "splits", "set", "subset", "dataset", "partition", "fold", "phase", "usage"}
# Not is_valid, which may say that a record is sound.
_FLAG = re.compile(
    r"(?i)(?:is|in|for)?[ _-]?(train(?:ing)?|test|dev|val(?:idation)?|h[eo]ld[ _-]?out)([ _-]?set)?"
)
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_HELD_OUT = re.compile(r"h[eo]ld[ _-]out", re.IGNORECASE)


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
        summaries: Whether they are "required", "optional" or "ignored". Unless they are ignored,
            a document's article is its main text, without menus and running heads.
        options: Say how to read the files.
        held_out: Whether the pairs are for validation or testing. Other pairs with required
            summaries are for training, so a held-out split among them is refused.
    """
    given, is_corpus = (options.article_field, options.summary_field), summaries != "ignored"
    one_split = _OneSplit(paths, is_training=summaries == "required" and not held_out)
    purpose: Purpose = "pairs" if is_corpus else "articles"
    for file, order, records in read_parts(paths, options, given, purpose):
        if records is not None:
            checked = one_split.checked(records, order) if is_corpus else records
            pairs = _record_pairs(checked, summaries, options)
        elif summaries == "required" or (is_corpus and options.summary_field):
            raise _no_summaries(file)
        elif not is_corpus and file.within and _READ_ME.fullmatch(file.name):
            # A baseline has to line up with the references of the same folder.
            file.note(f"skipped {file.id}")
            continue
        else:
            pairs = _plain_pairs(file)
        for pair in pairs:
            if pair.error:
                raise CbsumError(pair.error)
            if is_corpus and pair.paragraphs:
                pair = pair._replace(article=main_text(pair.paragraphs), paragraphs=())
            yield pair._replace(order=order)


def read_inputs(paths: Sequence[str], options: ReadOptions) -> Iterator[Pair]:
    """The articles at ``paths``. A file or record that cannot be read is a pair with an error.

    In a folder or an archive, one without an id is named by its file and position, as "a.csv:2".
    """
    for file, order, records in read_parts(paths, options, [options.article_field], "articles"):
        pairs = (
            _plain_pairs(file) if records is None else _record_pairs(records, "ignored", options)
        )
        number = 0
        for number, pair in enumerate(pairs, 1):
            name = f"{file.id}:{number}" if file.within and not pair.id else pair.id
            yield pair._replace(id=name, order=order)
        if not number and records is not None:
            yield Pair("", (), file.id, order, error=f"{file.place}: holds no record")


def read_stream(options: ReadOptions) -> Iterator[Pair]:
    """A pair for each line of standard input as soon as it has come, be it text or JSON."""
    file = File("standard input", buffered(sys.stdin.buffer.read1), options)  # type: ignore[union-attr]
    for line in file.lines_or_errors("\n"):
        if isinstance(line, CbsumError) or _JSON_OBJECT.match(line.text):
            yield from _record_pairs(parse_records(file.place, [line]), "ignored", options)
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


def _plain_pairs(file: File) -> Iterator[Pair]:
    """The articles of a document or a text file."""
    try:
        kind = document_kind(file)
        unit = file.options.one_per or ("file" if kind else choose_unit(file))
        if unit == "line" and kind not in ("pdf", "word"):
            for line in file.lines_or_errors():
                if isinstance(line, CbsumError):
                    yield Pair("", (), error=str(line))
                else:
                    yield Pair(_untagged(line.text), (), layout="plain")
            return
        typed = [] if kind else file.whole()
        lines = [line.strip() for line in typed]
        if kind or is_wrapped(lines):
            found = read_document(file, kind) if kind else plain_paragraphs("\n".join(typed))
            yield Pair(joined(found), (), file.id, layout="plain", paragraphs=tuple(found))
        else:
            yield Pair(_untagged("\n".join(lines)), (), file.id, layout="plain")
    except CbsumError as error:
        yield Pair("", (), file.id, error=str(error))


def _no_summaries(file: File) -> CbsumError:
    if not file.start:
        return CbsumError(f"{file.place}: is empty")
    cure = "" if file.path or not file.within else "; parallel files have to be unpacked"
    return CbsumError(
        f"{file.place}: is plain text, with no file of summaries beside it, as train.target is "
        f"beside train.source{cure}"
    )


def _record_pairs(
    records: Iterable[Record], wanted: Wanted, options: ReadOptions
) -> Iterator[Pair]:
    articles = Field("article", options.article_field)
    summaries = Field("summary", options.summary_field, options.summary_lists, wanted == "required")
    for record in records:
        try:
            _, (article,), is_listed = articles.read(record)
            texts = [] if wanted == "ignored" else summaries.read(record).texts
            kept = tuple(filter(None, map(_untagged, texts)))
            layout: Layout = "list" if is_listed else "field"
            yield Pair(_untagged(article), kept, record_id(record), layout=layout)
        except CbsumError as error:
            name = None
            with suppress(CbsumError):
                name = record_id(record)
            yield Pair("", (), name, error=str(error))


def _untagged(text: str) -> str:
    """One sentence a line, if all of ``text`` is wrapped in ``<s>`` or in ``<t>`` tags."""
    text = text.strip()
    for tag, between in _BETWEEN_TAGS.items():
        if text.startswith(f"<{tag}>") and text.endswith(f"</{tag}>"):
            sentences = [sentence.strip() for sentence in between.split(text[3:-4])]
            if not any(f"<{tag}>" in sentence for sentence in sentences):
                return "\n".join(filter(None, sentences))
    return text


class _OneSplit:
    """Checks that the records at some paths are of one split.

    A split is named by a file, a folder, a sheet or a column such as ``split``. A held-out one
    is trained on only if it is all that is read, and the paths themselves have its name.
    """

    def __init__(self, paths: Sequence[str], is_training: bool) -> None:
        self._is_training = is_training
        # Each path's name, after that of its folder if the paths are in sibling folders.
        parts = [PurePath(os.path.abspath(path)).parts for path in paths]
        are_siblings = len({x[:-1] for x in parts}) > 1 and len({x[:-2] for x in parts}) == 1
        self._typed = [x[-2:] if are_siblings and len(x) > 3 else x[-1:] for x in parts]
        typed = {_innermost_split(names) for names in self._typed}
        self._asked_for = typed.pop() if len(typed) == 1 else None
        self._seen: dict[str | None, str] = {}

    def checked(self, records: Iterator[Record], order: Order) -> Iterator[Record]:
        position, within = order
        typed = self._typed[position] if position < len(self._typed) else ()
        names = within if within and len(self._typed) == 1 else (*typed, *within)
        first = list(islice(records, 1))
        if first and not first[0].error:
            first += islice(records, 1)
        # The file of a single article may be named by its title, as in blood-test-results.story.
        if names and len(first) == 1 and len(_words(PurePath(names[-1]).stem) - {"of"}) > 2:
            names = names[:-1]
        for record in chain(first, records):
            split = _innermost_split((*names, record.sheet, *_split_labels(record.fields)))
            if split not in self._seen:
                self._seen[split] = record.place
                self._check()
            yield record

    def _check(self) -> None:
        for split in ("test", "validation"):
            if split not in self._seen:
                continue
            is_alone = len(self._seen) == 1 and split == self._asked_for
            if self._is_training and not is_alone:
                raise CbsumError(
                    f"{self._seen[split]}: is marked as {split} data, which must not be trained "
                    "on; give the training files or rows alone, or rename it if it is not held out"
                )
            if "training" in self._seen:
                raise CbsumError(
                    f"{self._seen['training']} is marked as training data, and "
                    f"{self._seen[split]} as {split} data; give each split alone"
                )


def _split_labels(fields: dict[str, object], depth: int = 1) -> Iterator[str]:
    for name, value in fields.items():
        flag = _FLAG.fullmatch(name)
        if isinstance(value, str) and len(value) < 40 and not _COLUMNS.isdisjoint(_words(name)):
            yield value
        elif isinstance(value, dict) and depth:
            yield from _split_labels(value, depth - 1)
        elif flag:
            split, answer = flag[1].lower(), str(value).lower()
            if answer in ("true", "yes", "1", "1.0"):
                yield split
            elif answer in ("false", "no", "0", "0.0") and split.startswith("train"):
                yield "heldout"


@lru_cache(1024)
def _innermost_split(names: tuple[str, ...]) -> str | None:
    """The last name that has a split's word decides: a row's, then its sheet's, then its file's."""
    for name in reversed(names):
        for split, pattern in _SPLITS.items():
            if any(map(pattern.fullmatch, _words(name))):
                return split
    return None


@lru_cache(1024)
def _words(name: str) -> frozenset[str]:
    return frozenset(word.lower() for word in _WORD.findall(_HELD_OUT.sub("heldout", name)))
