"""The one reader of users' files: a table from each format to the function that reads it."""

import logging
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from itertools import chain, pairwise
from pathlib import Path
from statistics import median
from typing import Literal, NamedTuple

from fairseq_cbsum.errors import CbsumError
from fairseq_cbsum.io import corpora, files, records, tables
from fairseq_cbsum.io.documents import FORMATS, Kind
from fairseq_cbsum.io.fields import KNOWN_NAMES, OTHER_NAMES
from fairseq_cbsum.io.files import File, Order, ReadOptions, Unit
from fairseq_cbsum.io.records import Origin, Record
from fairseq_cbsum.text.sentences import is_ended, is_wrapped

logger = logging.getLogger(__name__)

# A reader takes a file and the known names of fields. It may raise any error for a damaged file.
Reader = Callable[[File, Collection[str]], Iterator[Record]]
# Articles alone, articles with their summaries, or the texts of one side of a comparison.
Purpose = Literal["articles", "pairs", "scoring"]

TABLE_READERS: dict[str, Reader] = {
    **dict.fromkeys((".csv", ".tsv", ".tab"), tables.read_delimited),
    **dict.fromkeys((".xlsx", ".xlsm"), tables.read_excel),
    **dict.fromkeys((".parquet", ".arrow", ".feather"), tables.read_arrow),
}
_READERS: dict[str, Reader] = {
    **TABLE_READERS,
    **dict.fromkeys((".jsonl", ".ndjson"), records.read_json_lines),
    ".json": records.read_json,
    ".story": corpora.read_story,
    ".bin": corpora.read_bin,
    "duc": corpora.read_duc,
}
_REFUSALS = {
    "other document": "this kind of document is not read; save it as .docx, PDF, text or CSV",
    "splits": "the data set has several splits; give the folder of one, such as its train",
}
# The format of a file whose name tells nothing, by the start of its bytes or of its text.
_BINARY_STARTS = {
    ".parquet": re.compile(b"PAR1\x15|" + tables.ARROW_FILE + b"|" + tables.ARROW_STREAM),
    ".xlsx": re.compile(rb"PK\x03\x04.*xl/work", re.DOTALL),
    ".bin": re.compile(rb".{4}\0{4}\n", re.DOTALL),
    "other document": re.compile(rb"PK\x03\x04|\xd0\xcf\x11\xe0|\{\\rtf"),
}
_TEXT_STARTS = {
    ".jsonl": re.compile(r'\s*(\[\s*)?\{\s*"'),
    ".json": re.compile(r'\s*\[\s*"[^"\\\n]*(\\.[^"\\\n]*)*"\s*(,|\]\s*\Z)'),
    "duc": re.compile(r"\s*(<[?!][^<>]*>\s*)*<(DOC|SUM)[\s>]", re.IGNORECASE),
    ".story": re.compile(r".*?[\r\n]@highlight[ \t]*[\r\n]", re.DOTALL),
}
_HTML_START = re.compile(r"\s*(<\?xml[^>]*>\s*|<!--[^>]*-->\s*)*<(!doctype html|html)\b", re.I)
_MAIL_HEADER = re.compile(r"(?:[!-9;-~]+:.*\n(?:[ \t].*\n)*){2,}")
_MAIL_FIELD = re.compile(r"^(mime-version|message-id|received):", re.I | re.M)

_SCRIPT_OR_IMAGE = re.compile(
    r".*\.(m?js|css|map|wasm|download|svg|png|jpe?g|gif|webp|ico|woff2?|ttf|webmanifest)", re.I
)
# Browsers save all that a page loads in a folder beside it, whose name ends in their language.
_PAGE_FOLDER = re.compile(r"(.+)[_.-](files|Dateien|fichiers|archivos|arquivos|bestanden|pliki)")
_HUGGING_FACE_METADATA = re.compile(r"dataset_infos?\.json|cache-.*\.arrow")
_SHARD = re.compile(r"(.*[-_.])\d{3,9}-of-(\d{3,9})(?!\d)")
# `article.txt` is a likely name for one whole article, which `train.src` is not.
_SOURCE_NAME = re.compile(r"\.(source|src)(\.txt)?$|^src[-_.]", re.IGNORECASE)

_SAMPLE_RECORDS = 20
# In characters: few articles are shorter than the first, and few paragraphs longer than the last.
_SHORT, _LONG = 200, 2000
# An article with more lines than this has a title, a blank line or wrapped lines.
_MOST_BARE_LINES = 100
_LINE_END = re.compile(r"\r*\n|\r")
_INNER_SENTENCE_END = re.compile(r"""[.!?]["'”’)]*\s|[。！？].""")


class Part(NamedTuple):
    """A file and its records. Plain text and documents have None, and are left to the caller."""

    file: File
    order: Order
    records: Iterator[Record] | None


def read_parts(
    paths: Sequence[str], options: ReadOptions, fields: Iterable[str | None], purpose: Purpose
) -> Iterator[Part]:
    """Open one file after another. Each has to be read before the next is asked for.

    A file or a line that cannot be read becomes a record with an error.

    Args:
        paths: Files, folders and archives, or ``-`` for standard input.
        options: Say how to decode the files.
        fields: The names that the user gave, which help to find a table's header.
        purpose: Decides what becomes of parallel files, and of plain files beside records.
    """
    known = KNOWN_NAMES | {name.strip().lower() for name in fields if name}
    taken = {target for path in paths for target in _targets(Path(path), purpose)}
    # DUC's documents and references come in different files, so they wait until all are read.
    duc: list[Record] = []
    duc_files: list[File] = []
    for position, path in enumerate(paths):
        source = path if len(paths) < 4 else f"among the {len(paths):,} inputs"
        for file, kind in _files(path, options, source, known, purpose, taken):
            order = (position, file.within)
            targets = _targets(file.path, purpose) if kind == "text" else []
            taken.update(targets)
            if targets and purpose == "pairs":
                yield Part(file, order, corpora.read_parallel(file, targets, paths))
            elif kind == "text":
                yield Part(file, order, None)
            elif kind == "duc":
                duc += _records(file, kind, known)
                duc_files.append(file)
            else:
                found = _records(file, kind, known)
                # A story's fields have our own names, so there is no choice to check or to tell.
                yield Part(file, order, found if kind == ".story" else _with_origin(file, found))
    if duc:
        is_packed = any(file.within for file in duc_files)
        yield Part(duc_files[0], (len(paths), ()), corpora.join_duc(duc, is_packed))


def _targets(source: Path | None, purpose: Purpose) -> list[Path]:
    """The files that may hold the summaries of ``source``, and so are not read by themselves."""
    if purpose == "scoring" or not source or not source.is_file():
        return []
    name = files.without_compression_suffix(source.name)
    if Path(name).suffix in _READERS or (purpose == "articles" and not _SOURCE_NAME.search(name)):
        return []
    return corpora.find_targets(source)


def _files(
    path: str,
    options: ReadOptions,
    source: str,
    known: Collection[str],
    purpose: Purpose,
    taken: Collection[Path],
) -> Iterator[tuple[File, str]]:
    """The files at ``path`` that are to be read, each with its format."""
    if any(Path(path).glob("*.idx")) and any(Path(path).glob("dict.*.txt")):
        raise CbsumError(f"{path}: is a data folder; give the file that it was made from")
    skipped: dict[str, str] = {}
    names = []
    for file in files.walk(path, options, source):
        if file.path in taken or (file.within and _is_dataset_metadata(file)):
            continue
        kind = _format(file, known)
        if file.within and not _is_wanted(file, kind, purpose):
            skipped[file.place] = kind
        else:
            names.append("" if kind == "text" else "/".join(file.within))
            yield file, kind
    if purpose != "articles":
        _check_shards(path, names)
    # Plain files beside records are such as a README. Without records they are the corpus.
    if not names and "text" in skipped.values():
        if path == files.STANDARD_INPUT or Path(path).is_fifo():
            raise CbsumError(f"{path}: give an archive of plain text as a file, not through a pipe")
        for file in files.walk(path, options, source):
            if skipped.get(file.place) == "text":
                yield file, skipped.pop(file.place)
    if skipped:
        what = "that are no articles" if purpose == "articles" else "without records"
        logger.info(f"note: {path}: skipped {len(skipped):,} files {what}, such as {min(skipped)}")


def _is_wanted(file: File, kind: str, purpose: Purpose) -> bool:
    if purpose == "articles":
        return kind != "no document"
    if kind == "text":
        return bool(_targets(file.path, purpose))
    return kind not in ("no document", "other document")


def _check_shards(path: str, names: list[str]) -> None:
    shards = Counter(match.groups() for match in map(_SHARD.match, names) if match)
    for (start, total), found in shards.items():
        if found < int(total):
            raise CbsumError(
                f"{path}: has only {found} of the {int(total)} shards {start}*-of-{total}; "
                "add the others, or name the files themselves to read only these"
            )


def _records(file: File, kind: str, known: Collection[str]) -> Iterator[Record]:
    """Any error of a reader becomes a last record, which stands for the rest of the file."""
    done = 0
    try:
        if kind not in _READERS:
            raise file.error or CbsumError(f"{file.place}: {_REFUSALS[kind]}")
        for record in _READERS[kind](file, known):
            yield record
            done += 1
        return
    except CbsumError as error:
        failure = error
    except ModuleNotFoundError as error:
        failure = CbsumError(f"{file.place}: this format needs: pip install {error.name}")
    # The libraries have no error of their own for a broken file.
    except Exception as error:
        failure = files.damaged(f"{file.place}, record {done + 1}", error)
    yield Record(file.place, {"id": file.id}, error=failure)


def _with_origin(file: File, found: Iterator[Record]) -> Iterator[Record]:
    origin = Origin(file, [])
    for record in found:
        origin.sample.append(record)
        # Most commands stop at an error, and reading past a line that is too long takes time.
        if record.error or len(origin.sample) == _SAMPLE_RECORDS:
            break
    if not origin.sample:
        file.note("holds no record" if file.source == file.place else "a file holds no record")
    for record in chain(origin.sample, found):
        yield record._replace(origin=origin)


def document_kind(file: File) -> Kind | None:
    """The kind of document that ``file`` is by its content or else its name, if it is one."""
    if file.start.startswith(b"%PDF-"):
        return "pdf"
    if file.start.startswith(b"PK\3\4") and b"word/document" in file.start:
        return "word"
    for kind, known in FORMATS.items():
        if file.suffix in known.suffixes:
            return kind
    if _HTML_START.match(file.head):
        return "html"
    header = _MAIL_HEADER.match(file.head)
    return "mail" if header and _MAIL_FIELD.search(header[0]) else None


def _format(file: File, known: Collection[str]) -> str:
    """A key of ``_READERS`` or ``_REFUSALS``, or else "text", "no document" or "error"."""
    if file.error:
        return "error"
    if file.name == "dataset_dict.json":
        return "splits"
    if file.within and _is_part_of_a_page(file):
        return "no document"
    if file.suffix in _READERS:
        return file.suffix
    if document_kind(file):
        return "text"
    for kind, start in _BINARY_STARTS.items():
        if start.match(file.start):
            return kind
    if file.within and "\0" in file.head and file.suffix != ".txt":
        return "no document"
    for kind, text_start in _TEXT_STARTS.items():
        if text_start.match(file.head):
            return kind
    return ".csv" if _is_table(file, known) else "text"


def _is_table(file: File, known: Collection[str]) -> bool:
    """Whether columns are asked for, or one of the first lines names several ``known`` ones."""
    options = file.options
    is_named = options.article_field or options.summary_field or known != KNOWN_NAMES
    if not file.within and (any(map(str.isdecimal, known)) or (is_named and options.delimiter)):
        return True
    for line in _LINE_END.split(file.head, tables.FIRST_ROWS)[: tables.FIRST_ROWS]:
        for delimiter in options.delimiter or ",\t;|":
            names = {cell.strip().strip('"').strip().lower() for cell in line.split(delimiter)}
            if len(names.intersection(known)) > 1 and all(map(tables.COLUMN_NAME.fullmatch, names)):
                return True
    return False


def _is_part_of_a_page(file: File) -> bool:
    if _SCRIPT_OR_IMAGE.fullmatch(file.name):
        return True
    is_own_document = file.suffix in (".txt", ".md", ".pdf", ".docx", ".eml")
    if not file.path or is_own_document or len(file.within) < 2:
        return False
    match = _PAGE_FOLDER.fullmatch(file.path.parent.name)
    pages = [match[1] + suffix for suffix in (".html", ".htm")] if match else []
    return any((file.path.parent.parent / page).is_file() for page in pages)


def _is_dataset_metadata(file: File) -> bool:
    """Whether Hugging Face keeps ``file`` beside the records of a saved data set."""
    is_state = file.name == "state.json" and '"_data_files"' in file.head
    return is_state or bool(_HUGGING_FACE_METADATA.fullmatch(file.name))


def choose_unit(file: File) -> Unit:
    """What one article is in a ``file`` of plain text.

    Raises:
        CbsumError: If its shape leaves that open.
    """
    if _SOURCE_NAME.search(file.name):
        return "line"
    # Reading refuses what is not text, and does so once for a whole file.
    if file.within or "\0" in file.head:
        return "file"
    lines = [line.strip() for line in _LINE_END.split(file.head.strip())]
    if len(lines) == 1:
        return "file" if file.path and len(file.start) < files.BLOCK else "line"
    unit = _unit_by_shape(lines)
    if unit:
        return unit
    raise CbsumError(
        f"{file.place}: its lines may be the paragraphs of one article, or an article each; "
        "say which with --one-per file or --one-per line"
    )


def _unit_by_shape(lines: list[str]) -> Unit | None:
    texts = [line for line in lines if line]
    length = median(map(len, texts))
    has_title = _is_title(texts[0]) and any(map(is_ended, texts))
    # A line of one sentence is no article, and one of several may be.
    may_be_articles = 2 * sum(bool(_INNER_SENTENCE_END.search(x)) for x in texts) > len(texts)
    gaps = [not second for first, second in pairwise(lines) if first]
    if sum(gaps) > len(gaps) / (2 if length > _SHORT else 6):
        return "file" if length < _LONG or has_title else None
    # Only a corpus is tokenised.
    if 2 * sum(text.endswith(" .") for text in texts) > len(texts):
        return "line" if may_be_articles else None
    if length >= _LONG:
        return None if not is_ended(texts[0]) and len(texts[0]) < _SHORT else "line"
    if has_title or is_wrapped(lines):
        return "file"
    is_brief = length <= 2 * _SHORT and len(texts) <= _MOST_BARE_LINES
    return "file" if is_brief and not may_be_articles else None


def _is_title(line: str) -> bool:
    """A name such as "text" or "Full text" may be the header of a list."""
    words, names = re.findall(r"[^\W_]+", line.lower()), KNOWN_NAMES - OTHER_NAMES
    is_header = len(words) < 3 and any(x in names or x.removesuffix("s") in names for x in words)
    return len(line) < _SHORT and not is_ended(line) and not is_header
