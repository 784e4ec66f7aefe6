"""Files of summaries or articles, in every format that the scoring commands read."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain, count, islice
from pathlib import Path, PurePath
from typing import Any, Literal

from fairseq_cbsum.errors import CbsumError, check_limit
from fairseq_cbsum.io import fields, files
from fairseq_cbsum.io.fields import Field, Role
from fairseq_cbsum.io.files import File, Line, Lists, Order, ReadOptions
from fairseq_cbsum.io.reader import read_parts
from fairseq_cbsum.io.records import Record
from fairseq_cbsum.limits import (
    MAX_EXAMPLES,
    MAX_FILE_CHARACTERS,
    MAX_REFERENCES,
    MAX_SUMMARY_CHARACTERS,
)
from fairseq_cbsum.text.sentences import Rule, find_sentences, is_tagged, rule_for_style

_STYLE_SAMPLE = 1000
_WORD_CHARACTER = re.compile(r"[^\W_]")
_FAIRSEQ_RESULT = re.compile(r"([STHD])-(\d{1,18})(?:\t|$)")
_SIGN_OF_FAIRSEQ = re.compile(r"[STHD]-\d+\t|\d{4}-[\d:, -]+\| INFO \| fairseq")
_REFERENCE_LETTER = re.compile(r"(?<=[._-])[A-Z]([._-]|$)")
_LAST_NUMBER = re.compile(r"(\d+)(?=\D*$)")
_HTML_SENTENCE = re.compile(r'<a [^>]*name="\d+">\[\d+\]</a>\s+<a href="#\d+" id=\d+>(.*)</a>')


@dataclass(frozen=True, eq=False)
class Texts:
    """A file's examples. Each is a list of texts, since it may have several references.

    Attributes:
        ids: The examples' own ids, if they have any. fairseq's are positions, from 0.
        listed: Whether the file gives its texts as lists of sentences.
        numbered: Whether the ids are only the numbers in the names of files of one record each.
        id_fields: The values of the records' fields with names such as ``id`` and ``doc_id``.
        rivals: If the texts may be a copy of the references: their field, and then the other
            fields that may hold the system's summaries.
        spare: The fields that may hold its failed or undecoded output.
        columns: What else may tell the records apart, such as their addresses or articles.
    """

    path: str
    format: Literal["text", "records", "fairseq", "folder", "memory"]
    examples: list[list[str]]
    ids: list[str] | None = None
    listed: bool = False
    numbered: bool = False
    id_fields: Mapping[str, Sequence[str | None]] = field(default_factory=dict)
    rivals: Sequence[str] = ()
    spare: Sequence[str] = ()
    columns: Mapping[str, Sequence[str]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if not self.examples:
            raise CbsumError(f"{self.path}: is empty")

    def texts(self) -> Iterator[str]:
        """All examples' texts in a row."""
        return chain.from_iterable(self.examples)

    def with_texts(self, texts: Iterable[str]) -> "Texts":
        """The same examples, with ``texts`` in place of those that ``texts()`` gives."""
        rest = iter(texts)
        return replace(self, examples=[list(islice(rest, len(one))) for one in self.examples])

    def select(self, positions: Iterable[int]) -> "Texts":
        """The examples at ``positions``, in that order."""
        positions = list(positions)
        ids = self.ids and [self.ids[position] for position in positions]
        id_fields = {name: [x[i] for i in positions] for name, x in self.id_fields.items()}
        examples = [self.examples[position] for position in positions]
        columns = {name: [x[i] for i in positions] for name, x in self.columns.items()}
        return replace(self, examples=examples, ids=ids, id_fields=id_fields, columns=columns)

    def count_empty(self) -> int:
        """How many texts have no letter or digit."""
        return sum(not _WORD_CHARACTER.search(text) for text in self.untagged())

    def untagged(self) -> list[str]:
        """Each text as it is, but with newlines for its sentence tags."""
        return [_in_sentences(text, "lines") for text in self.texts()]

    def summaries(self) -> list[str]:
        """Each example's first text, with one sentence a line."""
        return [texts[0] for texts in self.in_sentences()]

    def in_sentences(self, rule: Rule | Literal["auto"] = "auto") -> list[list[str]]:
        """Each example's texts, with one sentence a line."""
        if rule == "auto":
            return self._by_own_rules[0].examples
        return [[_in_sentences(text, rule) for text in texts] for texts in self.examples]

    def sentence_rules(self) -> str:
        """How "auto" finds the sentences, for a signature: such as "prose" or "lines+stops"."""
        return self._by_own_rules[1]

    @cached_property
    def _by_own_rules(self) -> tuple["Texts", str]:
        """Tags and newlines say where a text's sentences end. Else the file's style does."""
        texts = list(self.texts())
        plain = sorted(text for text in texts if not is_tagged(text))
        # A sample tells the style of a large file. Sorted, it is the same in any order of records.
        style = rule_for_style(plain[:: len(plain) // _STYLE_SAMPLE + 1])
        with_lines = [text for text in texts if "\n" in text]
        # A tokenised corpus with a sentence a line, such as CNN/Daily Mail, is taken as it is.
        all_marked = self.listed or (style == "stops" and 2 * len(with_lines) > len(texts))
        has_paragraphs = style == "prose" and _are_paragraphs(with_lines)
        split, used = [], set()
        for text in texts:
            if is_tagged(text):
                split.append(_in_sentences(text, "lines"))
                used.add("tags")
            elif text and (all_marked or ("\n" in text and not has_paragraphs)):
                split.append(text)
                used.add("lines")
            else:
                split.append(_in_sentences(text, style))
                if "\n" in split[-1]:
                    used.add(style)
        names = [name for name in ("tags", "lines", style) if name in used]
        return self.with_texts(split), "+".join(names) or style


def _in_sentences(text: str, rule: Rule) -> str:
    is_split = rule == "lines" and not is_tagged(text)
    return text if is_split else "\n".join(find_sentences(text, rule))


def _are_paragraphs(texts: Iterable[str]) -> bool:
    """Whether the newlines in prose part paragraphs, as in a chat model's answers."""
    lines = [line for text in texts for line in text.split("\n")]
    return 4 * sum(len(find_sentences(line, "prose")) > 1 for line in lines) > len(lines)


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
        options: Give the encoding and the delimiter.

    Raises:
        CbsumError: If the file is empty, ambiguous, damaged or over a limit.
    """
    # fairseq-generate's --results-path is a folder with such a file.
    outputs = sorted(map(str, Path(path).glob("generate-*.txt*")))
    if len(outputs) > 1:
        raise CbsumError(f"{path}: holds both {outputs[0]} and {outputs[1]}; give one of them")
    rest = read_parts(outputs or [path], options or ReadOptions(), [field], "scoring")
    first = next(rest, None)
    if first is None:
        raise CbsumError(f"{path}: is empty")
    parts = chain([first], rest)
    if first.records is not None:
        records = ((part.order, record) for part in parts for record in part.records or ())
        return _from_records(path, records, Field(role, field, lists))
    if first.file.within:
        return _from_folder(path, (part.file for part in parts), role)
    return _from_lines(path, first.file.lines(), role)


def texts_in_memory(values: Iterable[Any], role: Role, name: str, lists: Lists | None) -> Texts:
    """Read a list of texts, or a dictionary of them by id, as the same records in a file."""
    items = values.items() if isinstance(values, Mapping) else ((None, x) for x in values)
    records = (
        Record(f"{name}, item {number}", {"id": key, role: [*x] if isinstance(x, tuple) else x})
        for number, (key, x) in enumerate(items)
    )
    text_field = Field(role, role, lists or "references")
    return replace(
        _from_records(name, (((0, ()), x) for x in records), text_field), format="memory"
    )


class _Examples(list[list[str]]):
    """Collects a file's examples, as long as they are within the limits."""

    def __init__(self, role: Role) -> None:
        self._role, self._size = role, 0

    def add(self, texts: list[str], place: str) -> None:
        self._size += sum(map(len, texts))
        _check_size(place, len(self) + 1, self._size)
        check_limit(place, len(texts), MAX_REFERENCES, "references")
        kept = []
        for text in texts:
            if self._role != "article":
                check_limit(place, len(text), MAX_SUMMARY_CHARACTERS, "characters in a summary")
            # An empty reference beside a real one is a missing one.
            if text and not text.isspace():
                kept.append("\n".join(filter(None, map(str.strip, text.split("\n")))))
        self.append(kept or [""])


def _check_size(place: str, examples: int, characters: int) -> None:
    check_limit(place, examples, MAX_EXAMPLES, "examples in one file")
    check_limit(place, characters, MAX_FILE_CHARACTERS, "characters in one file")


def _from_lines(path: str, lines: Iterator[Line], role: Role) -> Texts:
    examples = _Examples(role)
    for line in lines:
        if _SIGN_OF_FAIRSEQ.match(line.text):
            # The lines before were some program's log.
            examples = _Examples(role)
            by_id = parse_generate_output(path, chain([line], lines), targets=role == "reference")
            for number, text in by_id.values():
                examples.add([text], f"{path}, line {number}")
            return Texts(path, "fairseq", examples, list(map(str, by_id)))
        examples.add([line.text], f"{path}, line {line.number}")
    return Texts(path, "text", examples)


def parse_generate_output(path: str, lines: Iterable[Line], *, targets: bool) -> dict[int, Line]:
    """Each example's hypothesis with the highest score, or its target, in the order of the ids.

    ``fairseq-generate`` prints these shuffled, among log lines. A ``D-`` line, which is detokenised
    like the target, is preferred to its ``H-`` line.
    """
    found: dict[str, dict[int, Line]] = {kind: {} for kind in "STHD"}
    best: dict[tuple[str, int], float] = {}
    apart: dict[int, str] = {}
    previous, size = None, 0
    for number, text in lines:
        match = _FAIRSEQ_RESULT.match(text)
        if not match:
            continue
        kind, example, place = match[1], int(match[2]), f"{path}, line {number}"
        text = text[match.end() :] if kind != "S" else ""
        earlier = found[kind].get(example)
        if earlier and (kind in "ST" or example != previous):
            twice = f"{place}: {kind}-{example} is also on line {earlier.number}; "
            twice += "the file holds more than one run"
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
        size += len(text)
        _check_size(place, len(found[kind]), size)

    # --nbest prints an example's hypotheses together. If they are apart, only a single S- or T-
    # line shows that the file was sorted, and is not two runs.
    for example, twice in apart.items():
        if example not in found["S"] and example not in found["T"]:
            raise CbsumError(twice)
    wanted = "T-" if targets else "H- or D-"
    chosen = found["T"] if targets else found["H"] | found["D"]
    if not chosen:
        raise CbsumError(f"{path}: this output of fairseq has no {wanted} lines")
    missing = set().union(*found.values()) - chosen.keys()
    if missing:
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


def _from_folder(path: str, summaries: Iterable[File], role: Role) -> Texts:
    """One file a summary and one sentence a line, as pyrouge takes them, or in its HTML."""
    texts, size = {}, 0
    for file in summaries:
        lines = file.whole()
        if any(map(_SIGN_OF_FAIRSEQ.match, lines)):
            raise CbsumError(f"{file.place}: is the output of fairseq; give it, and not its folder")
        converted = [match[1] for match in map(_HTML_SENTENCE.match, lines) if match]
        texts[file.id] = "\n".join(converted or lines)
        size += len(texts[file.id])
        check_limit(path, size, MAX_FILE_CHARACTERS, "characters")
    if len({PurePath(name).parent for name in texts}) > 1:
        raise CbsumError(f"{path}: has texts in several folders; give one of them")
    groups, examples = _names_by_id(sorted(texts)), _Examples(role)
    for key, names in groups.items():
        if len(names) > 1 and role != "reference":
            raise CbsumError(f"{path}: {names[0]} and {names[1]} share the id {key!r}")
        examples.add([texts[name] for name in names], f"{path}/{names[0]}")
    return Texts(path, "folder", examples, list(groups), id_fields={"id": list(groups)})


def _names_by_id(names: list[str]) -> dict[str, list[str]]:
    """The ``names`` of files under their ids, in numerical order.

    If the names differ only in their last number, and in a capital letter that tells several
    references apart (``text.A.007.txt``), that number is the id. If not, the id is the name
    without that letter and the extension.
    """
    stems = [x.name if x.suffix[1:].isdigit() else x.stem for x in map(PurePath, names)]
    ids = [_REFERENCE_LETTER.sub("", stem).rstrip("._-") for stem in stems]
    if len({_LAST_NUMBER.sub("#", key) for key in ids}) == 1:
        ids = [(_LAST_NUMBER.findall(key) or [key])[0] for key in ids]
    groups: dict[str, list[str]] = {}
    for key, name in zip(ids, names, strict=True):
        groups.setdefault(key, []).append(name)
    return {key: groups[key] for key in files.by_number(list(groups))}


def _from_records(path: str, records: Iterable[tuple[Order, Record]], text_field: Field) -> Texts:
    examples, listed = _Examples(text_field.role), False
    places: dict[str, str] = {}
    id_fields: dict[str, list[str | None]] = {}
    columns: dict[str, list[str]] = {}
    orders: list[Order] = []
    for order, record in records:
        found = text_field.read(record)
        examples.add(found.texts, record.place)
        listed |= found.has_listed_sentences
        name = fields.record_id(record)
        if orders and (name is not None) != bool(places):
            raise CbsumError(f"{record.place}: some records have an id and some have none")
        if name in places:
            raise CbsumError(f"{record.place}: the id {name!r} is also in {places[name]}")
        if name is not None:
            places[name] = record.place
        if not orders:
            id_fields = {other: [] for other in fields.id_like_names(record) if other != "id"}
            # A system may write another example's reference, as a random baseline does.
            own = found.key if text_field.role == "hypothesis" else None
            columns = {other: [] for other in fields.column_names(record) if other != own}
        for other, column in columns.items():
            column.append(fields.column_value(record, other))
        for other, values in id_fields.items():
            values.append(fields.record_id(record, other))
        orders.append(order)
    if places:
        id_fields["id"] = list(places)
    texts = Texts(path, "records", examples, list(places) or None, listed, columns=columns)
    texts = replace(texts, id_fields=id_fields, rivals=text_field.rivals, spare=text_field.spare)
    if not any(within for _, within in orders):
        return texts
    numbers = files.file_numbers(["/".join(within) for _, within in orders])
    if not places and numbers and len(set(numbers)) == len(numbers) > 1:
        texts = replace(texts, ids=numbers, numbered=True)
    return texts.select(files.in_order(zip(orders, count())))
