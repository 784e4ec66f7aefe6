"""Files of summaries or articles, in every format that the scoring commands read."""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import chain, count
from pathlib import Path
from typing import Any

from fairseq_cbsum.errors import CbsumError, check_limit, file_errors
from fairseq_cbsum.io.fields import Field, Role, article_text, id_like_names, list_kind, record_id
from fairseq_cbsum.io.files import LEFT_BY_THE_DESKTOP, Order, by_number, file_numbers, in_order
from fairseq_cbsum.io.lines import Line, Lists, ReadOptions, read_text
from fairseq_cbsum.io.pairing import Texts as Texts
from fairseq_cbsum.io.reader import PlainText, Records, read_parts
from fairseq_cbsum.io.records import Record

# What ``fairseq-generate`` and ``fairseq-interactive`` print: shuffled lines among log lines.


MAX_IDS = 500_000
MAX_OUTPUT_CHARACTERS = 1_000_000_000

_RESULT = re.compile(r"([STHD])-(\d{1,18})(?:\t|$)")
_SIGN_OF_FAIRSEQ = re.compile(r"[STHD]-\d+\t|\d{4}-[\d:, -]+\| INFO \| fairseq")
_TWO_RUNS = "the file holds more than one run"


def is_generate_output(line: str) -> bool:
    """Whether only fairseq would print ``line``."""
    return bool(_SIGN_OF_FAIRSEQ.match(line))


def find_output(folder: str) -> str | None:
    """The file that ``--results-path`` has put into ``folder``, if it is such a folder."""
    names = sorted(map(str, Path(folder).glob("generate-*.txt*")))
    if len(names) > 1:
        raise CbsumError(f"{folder}: holds both {names[0]} and {names[1]}; give one of them")
    return names[0] if names else None


def parse_generate_output(path: str, lines: Iterable[Line], *, targets: bool) -> dict[int, Line]:
    """Each example's hypothesis with the highest score, or its target, in the order of the ids.

    A ``D-`` line, which is detokenised like the target, is preferred to its ``H-`` line.
    """
    found: dict[str, dict[int, Line]] = {kind: {} for kind in "STHD"}
    best: dict[tuple[str, int], float] = {}
    apart: dict[int, str] = {}
    previous, size = None, 0
    for number, text in lines:
        if not (match := _RESULT.match(text)):
            continue
        kind, example, place = match[1], int(match[2]), f"{path}, line {number}"
        text = text[match.end() :] if kind != "S" else ""
        earlier = found[kind].get(example)
        if earlier and (kind in "ST" or example != previous):
            twice = f"{place}: {kind}-{example} is also on line {earlier.number}; {_TWO_RUNS}"
            if kind in "ST":
                raise CbsumError(twice)
            apart.setdefault(example, twice)
        previous = example
        if kind in "HD":
            score, text = _split_score(text, place)
            if earlier and not score > best[kind, example]:
                continue
            best[kind, example] = score
        found[kind][example] = Line(number, text)
        check_limit(place, len(found[kind]), MAX_IDS, "examples in one output of fairseq")
        check_limit(
            place, size := size + len(text), MAX_OUTPUT_CHARACTERS, "characters in one output"
        )

    # --nbest prints an example's hypotheses together. If they are apart, only a single S- or T-
    # line shows that the file was sorted, and is not two runs.
    for example, twice in apart.items():
        if example not in found["S"] and example not in found["T"]:
            raise CbsumError(twice)
    wanted = "T-" if targets else "H- or D-"
    chosen = found["T"] if targets else found["H"] | found["D"]
    if not chosen:
        raise CbsumError(f"{path}: this output of fairseq has no {wanted} lines")
    if missing := set().union(*found.values()) - chosen.keys():
        raise CbsumError(
            f"{path}: example {min(missing)} has no {wanted} line; is the file cut short?"
        )
    return dict(sorted(chosen.items()))


def _split_score(text: str, place: str) -> tuple[float, str]:
    score, _, words = text.partition("\t")
    try:
        return float(score), words
    except ValueError:
        raise CbsumError(
            f"{place}: expected a score, a tab and the hypothesis, but found {text[:40]!r}"
        ) from None


# Folders with one file a summary and one sentence a line, as pyrouge takes them.


_REFERENCE_LETTER = re.compile(r"(?<=[._-])[A-Z]([._-]|$)")
_LAST_NUMBER = re.compile(r"(\d+)(?=\D*$)")
_HTML_SENTENCE = re.compile(r'<a [^>]*name="\d+">\[\d+\]</a>\s+<a href="#\d+" id=\d+>(.*)</a>')


def files_by_id(folder: str) -> dict[str, list[Path]]:
    """The folder's files under their ids, in numerical order.

    If the names differ only in their last number, and in a capital letter that tells several
    references apart (``text.A.007.txt``), that number is the id. If not, the id is the name
    without that letter and the extension.
    """
    with file_errors(folder):
        files = sorted(
            file for file in Path(folder).iterdir() if not LEFT_BY_THE_DESKTOP.fullmatch(file.name)
        )
    stems = [file.name if file.suffix[1:].isdigit() else file.stem for file in files]
    ids = [_REFERENCE_LETTER.sub("", stem).rstrip("._-") for stem in stems]
    if len({_LAST_NUMBER.sub("#", name) for name in ids}) == 1:
        ids = [number[1] if (number := _LAST_NUMBER.search(name)) else name for name in ids]

    groups: dict[str, list[Path]] = {}
    for name, file in zip(ids, files, strict=True):
        groups.setdefault(name, []).append(file)
    return {name: groups[name] for name in by_number(list(groups))}


def read_summary_file(file: Path, options: ReadOptions) -> str:
    """The file's sentences, one a line, also if pyrouge has converted it to HTML."""
    lines = read_text(file, options.max_record_size, options).split("\n")
    if any(map(is_generate_output, lines)):
        raise CbsumError(f"{file}: is the output of fairseq; give this file, and not its folder")
    converted = [match[1] for line in lines if (match := _HTML_SENTENCE.match(line))]
    return "\n".join(converted or lines)


# ROUGE-L takes quadratic time in the length of a summary, once for each reference.
MAX_SUMMARY_CHARACTERS = 50_000
MAX_REFERENCES = 1000
# A whole file is held in memory.
MAX_EXAMPLES = 500_000
MAX_CHARACTERS = {"summaries": 500_000_000, "articles": 1_250_000_000}

# The names of fields, or of their last part. Data sets keep their references under the first kind.
_MAY_BE_GOLD = re.compile("summary|highlights|abstract|target|tgt|tldr")
_ARTICLE = re.compile("article|document|source|src|story|dialogue")
_SELDOM_A_SUMMARY = re.compile(
    r"article|doc|source|src|story|dialog|^text$|context|body|^content$|input|prompt|instruction|question"
    r"|query|title|headline|gold|truth|human|(?<![a-z])ref|target|abstract|highlights|summaries"
    r"|name|author|date|time|url|path|file|topic|categor|section|keyword|error|warning|note|model$"
)
_SAMPLE_RECORDS = 50


def read_summaries(
    path: str,
    role: Role,
    field: str | None = None,
    lists: Lists | None = None,
    options: ReadOptions | None = None,
) -> Texts:
    """Read records, one text a line, fairseq's output or a folder of texts.

    Args:
        path: A file or folder, or ``-`` for standard input.
        role: Which texts to take: the "article", the "hypothesis" or the "reference".
        field: The records' field with those texts, if it has none of the usual names.
        lists: What a list of strings in a reference's field is.
        options: Give the encoding and the delimiter, and take the notes on how the file was read.

    Raises:
        CbsumError: If the file is empty, ambiguous, damaged or over a limit.
    """
    options = options or ReadOptions()
    if output := find_output(path):
        options.notes.add(f"read {Path(output).name}", path)
    examples = _Examples(path, role, options)
    parts = read_parts([output or path], options, [field])
    first = next(parts, None)
    if isinstance(first, PlainText) and not first.file.within:
        return _from_lines(first.file.lines(), examples)
    if isinstance(first, PlainText) and Path(path).is_dir():
        return _from_folder(examples)
    if isinstance(first, PlainText):
        raise CbsumError(f"{path}: holds plain text files; unpack it, and give one or the folder")
    files = (part for part in chain([first], parts) if isinstance(part, Records))
    return _from_records(files, examples, field, lists)


def texts_in_memory(
    values: Iterable[Any], role: Role, name: str, lists: Lists | None, options: ReadOptions
) -> Texts:
    """Read a list of texts, or a dictionary of them by id, as the same records in a file."""
    items = values.items() if isinstance(values, Mapping) else ((None, x) for x in values)
    records = (
        Record(f"{name}, item {number}", {"id": key, role: [*x] if isinstance(x, tuple) else x})
        for number, (key, x) in enumerate(items)
    )
    examples = _Examples(name, role, options)
    texts = _from_records([Records(records, (0, ()))], examples, role, lists or "references")
    return replace(texts, format="memory")


def check_not_gold(run: Texts, references: Texts) -> None:
    """Refuse a ``run`` that repeats the ``references`` while its file has other texts too."""
    if not run.rivals:
        return
    pairs = zip(run.examples, references.examples, strict=True)
    copies = sum(_letters(ours) in map(_letters, theirs) for (ours,), theirs in pairs)
    if 2 * copies > len(run.examples):
        taken, *others = (f'"{name}"' for name in run.rivals)
        raise CbsumError(
            f"{run.path}: {taken} holds the references of {references.path}; --hypothesis-field "
            f"names the field with the system's summaries, such as {' or '.join(others[:5])}"
        )


class _Examples:
    """Collects a file's examples, as long as they are within the limits."""

    def __init__(self, path: str, role: Role, options: ReadOptions) -> None:
        self.path, self.role, self.options = path, role, options
        self.found: list[list[str]] = []
        self._kind, self._size = "articles" if role == "article" else "summaries", 0

    def add(self, texts: list[str], place: str) -> None:
        self._size += sum(map(len, texts))
        for text in texts if self.role != "article" else ():
            check_limit(place, len(text), MAX_SUMMARY_CHARACTERS, "characters in a summary")
        check_limit(place, len(texts), MAX_REFERENCES, "references")
        check_limit(place, len(self.found) + 1, MAX_EXAMPLES, "examples in one file")
        check_limit(place, self._size, MAX_CHARACTERS[self._kind], f"characters of {self._kind}")
        texts = list(map(_without_blanks, texts))
        if len(texts) > 1 and not all(texts):
            self.options.notes.add("left out empty references beside real ones", self.path)
            texts = list(filter(None, texts))
        self.found.append(texts or [""])

    def all(self) -> list[list[str]]:
        if not self.found:
            raise CbsumError(f"{self.path}: is empty")
        return self.found


def _without_blanks(text: str) -> str:
    if "\n" not in text:
        return text.strip()
    return "\n".join(filter(None, map(str.strip, text.split("\n"))))


def _from_lines(lines: Iterator[Line], examples: _Examples) -> Texts:
    path = examples.path
    for line in lines:
        if is_generate_output(line.text):
            # The lines before were some program's log.
            examples.found.clear()
            targets = examples.role == "reference"
            by_id = parse_generate_output(path, chain([line], lines), targets=targets)
            for number, text in by_id.values():
                examples.add([text], f"{path}, line {number}")
            return Texts(path, "fairseq", examples.all(), list(map(str, by_id)))
        examples.add([line.text], f"{path}, line {line.number}")
    return Texts(path, "text", examples.all())


def _from_folder(examples: _Examples) -> Texts:
    groups = files_by_id(examples.path)
    for name, files in groups.items():
        if len(files) > 1 and examples.role != "reference":
            raise CbsumError(
                f"{examples.path}: {files[0].name} and {files[1].name} share the id {name!r}"
            )
        examples.add([read_summary_file(file, examples.options) for file in files], str(files[0]))
    return Texts(examples.path, "folder", examples.all(), list(groups))


def _from_records(
    files: Iterable[Records], examples: _Examples, field_name: str | None, lists: Lists | None
) -> Texts:
    field, is_guess = Field(examples.role, field_name), not field_name
    places: dict[str, str] = {}
    orders: list[Order] = []
    other_ids: dict[str, list[str | None]] = {}
    sample: list[Record] = []
    key, listed = "", False
    for file in files:
        for record in file.records:
            key = field.require(record)
            values = [record.fields[key]]
            if isinstance(values[0], list):
                if examples.role == "reference" and _holds_references(record, key, lists):
                    values = values[0]
                listed = listed or any(isinstance(x, list) and len(x) > 1 for x in values)
                values = [article_text(record, key)] if examples.role == "article" else values

            name = record_id(record)
            if orders and (name is not None) != bool(places):
                raise CbsumError(f"{record.place}: some records have an id and some have none")
            if name in places:
                raise CbsumError(f"{record.place}: the id {name!r} is also in {places[name]}")
            if name is not None:
                places[name] = record.place
            if not orders:
                other_ids = {other: [] for other in id_like_names(record)}
            if len(sample) < _SAMPLE_RECORDS:
                sample.append(record)
            for other, found in other_ids.items():
                found.append(record_id(record, other))
            examples.add([record.as_text(key, value) for value in values], record.place)
            orders.append(file.order)
    ids = list(places) or None
    rivals = _rivals(sample, key) if examples.role == "hypothesis" and is_guess else []
    texts = Texts(examples.path, "records", examples.all(), ids, listed, False, other_ids, rivals)
    if not any(within for _, within in orders):
        return texts
    numbers = file_numbers(["/".join(within) for _, within in orders])
    if not ids and numbers and len(set(numbers)) == len(numbers) > 1:
        texts = replace(texts, ids=numbers, numbered=True)
    return texts.select(in_order(zip(orders, count())))


def _rivals(sample: list[Record], key: str) -> list[str]:
    """For ``Texts.rivals``, where the hypotheses were guessed to be in the field ``key``.

    Raises:
        CbsumError: If another field with text has no name that says what else it is.
    """
    if not _MAY_BE_GOLD.fullmatch(key.strip().lower().rpartition(".")[2]):
        return []
    columns: dict[str, set[str]] = {}
    longest = 0
    for record in sample:
        own = _letters(" ".join(text for _, text in _strings("", record.fields.get(key))))
        longest = max(longest, len(own))
        for name, text in _strings("", record.fields):
            is_text = len(text.split()) > 1 or not text.isascii()
            if is_text and name != key and _letters(text) != own:
                columns.setdefault(name, set()).add(text)
    # What all records have in common is a label, such as the model's name.
    names = [name for name, texts in columns.items() if len(texts) > 1 or len(sample) == 1]
    longer = {name for name in names if max(map(len, columns[name])) > 2 * longest}
    names = [x for x in names if not (x in longer and _ARTICLE.fullmatch(x.strip().lower()))]
    for name in names:
        if not _SELDOM_A_SUMMARY.search(name.strip().lower()):
            raise CbsumError(
                f'{sample[0].place}: the hypothesis may be "{key}" or "{name}"; '
                "--hypothesis-field names one"
            )
    return [key, *names] if names else []


def _strings(path: str, value: object, depth: int = 6) -> Iterator[tuple[str, str]]:
    """The texts in ``value`` under their dotted paths. A list of strings is one text."""
    if isinstance(value, str):
        yield path, value
    elif isinstance(value, list) and all(isinstance(item, str) for item in value):
        yield path, " ".join(value)
    elif isinstance(value, dict | list) and depth:
        for name, inner in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _strings(f"{path}.{name}" if path else str(name), inner, depth - 1)


def _letters(text: str) -> str:
    """What stays the same if ``text`` is tokenised or lower-cased."""
    return re.sub(r"[\W_]+", "", text[:MAX_SUMMARY_CHARACTERS]).lower()


def _holds_references(record: Record, key: str, lists: Lists | None) -> bool:
    """Whether the list in the field holds several references, and not the sentences of one."""
    nested = any(isinstance(item, list) for item in record.fields[key])
    if kind := "references" if nested else lists or list_kind(record, key):
        return kind == "references"
    raise CbsumError(
        f'{record.place}: "{key}" is a list, which may be several references or the sentences of '
        "one; say which with --reference-lists references or --reference-lists sentences"
    )
