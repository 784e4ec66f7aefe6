"""Files of summaries or articles, in every format that the scoring commands read."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any, Literal

from fairseq_cbsum.errors import CbsumError
from fairseq_cbsum.io.fields import Field, Lists, Role, article_text, list_kind, record_id
from fairseq_cbsum.io.files import File
from fairseq_cbsum.io.generate_output import is_generate_output, parse_generate_output
from fairseq_cbsum.io.jsonl import Record
from fairseq_cbsum.io.reader import PlainText, Reader, Records, in_order
from fairseq_cbsum.io.summary_folder import files_by_id, read_summary_file
from fairseq_cbsum.text.boundaries import Rule, find_sentences, is_tagged, rule_for_style

# ROUGE-L and METEOR take quadratic time in the length of a summary.
MAX_SUMMARY_CHARACTERS = 50_000


@dataclass(frozen=True)
class Texts:
    """A file's examples. Each is a list of texts, since it may have several references.

    Attributes:
        ids: The examples' own ids, if they have any. fairseq's are positions, from 0.
        listed: Whether the file gives its texts as lists of sentences.
    """

    path: str
    format: Literal["text", "records", "fairseq", "folder", "memory"]
    examples: list[list[str]]
    ids: list[str] | None = None
    listed: bool = False

    def texts(self) -> Iterator[str]:
        return chain.from_iterable(self.examples)

    def select(self, positions: Iterable[int]) -> "Texts":
        positions = list(positions)
        ids = self.ids and [self.ids[position] for position in positions]
        return replace(self, examples=[self.examples[position] for position in positions], ids=ids)

    @cached_property
    def sentence_rule(self) -> Rule:
        """Trust a file that marks its boundaries, and find them in one that cannot or does not."""
        if self.listed or any("\n" in text for text in self.texts()):
            return "lines"
        rule = rule_for_style(self.texts())
        # Finding sentences in prose is a guess, which a format that can hold newlines is spared.
        return "lines" if rule == "prose" and self.format in ("records", "folder") else rule

    def in_sentences(self, rule: Rule | Literal["auto"] = "auto") -> list[list[str]]:
        """Each example's texts, with one sentence a line."""
        plain: Rule = self.sentence_rule if rule == "auto" else rule
        tagged: Rule = "lines" if rule == "auto" else rule
        return [
            ["\n".join(find_sentences(text, tagged if is_tagged(text) else plain)) for text in one]
            for one in self.examples
        ]

    def summaries(self) -> list[str]:
        """Each example's first text, with one sentence a line."""
        return [texts[0] for texts in self.in_sentences()]

    def untagged(self) -> list[str]:
        """Each text as it is, but with newlines for its sentence tags."""
        return ["\n".join(find_sentences(x, "lines")) if is_tagged(x) else x for x in self.texts()]


def read_summaries(
    path: str, role: Role, field: str | None = None, lists: Lists | None = None
) -> Texts:
    """Read whatever ``path`` is: records, one text a line, fairseq's output or a folder of texts.

    ``field`` names the records' field to read, and ``lists`` says what a list of strings in a
    reference field is.
    """
    parts = Reader([field]).read([path])
    first = next(parts, None)
    if isinstance(first, PlainText) and not first.file.within:
        summaries = _from_lines(first.file, role)
    elif isinstance(first, PlainText) and Path(path).is_dir():
        summaries = _from_folder(path, role)
    elif isinstance(first, PlainText):
        raise CbsumError(f"{path}: holds plain text files; unpack it, and give one or the folder")
    else:
        every = (part for part in chain([first], parts) if isinstance(part, Records))
        records = in_order((part.order, record) for part in every for record in part.records)
        summaries = _from_records(path, records, role, Field(role, field), lists)
    if not summaries.examples:
        raise CbsumError(f"{path}: is empty")
    return summaries


def texts_in_memory(values: Iterable[Any], role: Role, name: str, lists: Lists | None) -> Texts:
    """Read a list of texts, or a dictionary of them by id, as the same records in a file."""
    items = values.items() if isinstance(values, Mapping) else ((None, x) for x in values)
    records = (
        Record(f"{name}, item {number}", {"id": key, role: [*x] if isinstance(x, tuple) else x})
        for number, (key, x) in enumerate(items)
    )
    texts = _from_records(name, records, role, Field(role, role), lists or "references")
    if not texts.examples:
        raise CbsumError(f"{name}: is empty")
    return replace(texts, format="memory")


def _from_lines(file: File, role: Role) -> Texts:
    lines, ids = list(file.lines()), None
    if is_generate_output(lines):
        by_id = parse_generate_output(file.place, lines, targets=role == "reference")
        ids, lines = list(map(str, by_id)), list(by_id.values())
    examples = [[_tidy(text, f"{file.place}, line {number}", role)] for number, text in lines]
    return Texts(file.place, "fairseq" if ids else "text", examples, ids)


def _from_folder(path: str, role: Role) -> Texts:
    groups = files_by_id(path)
    for name, files in groups.items():
        if len(files) > 1 and role != "reference":
            raise CbsumError(f"{path}: {files[0].name} and {files[1].name} share the id {name!r}")
    examples = [
        [_tidy(read_summary_file(file), str(file), role) for file in files]
        for files in groups.values()
    ]
    return Texts(path, "folder", examples, list(groups))


def _from_records(
    path: str, records: Iterable[Record], role: Role, field: Field, lists: Lists | None
) -> Texts:
    examples: list[list[str]] = []
    places: dict[str, str] = {}
    listed = False
    for record in records:
        key = field.require(record)
        values = [record.fields[key]]
        if role == "reference" and _holds_references(record, key, lists):
            values = record.fields[key] or [""]
        listed = listed or any(isinstance(value, list) and len(value) > 1 for value in values)
        if role == "article":
            values = [article_text(record, key)]

        name = record_id(record)
        if examples and (name is not None) != bool(places):
            raise CbsumError(f"{record.place}: some records have an id and some have none")
        if name is not None and places.setdefault(name, record.place) != record.place:
            raise CbsumError(f"{record.place}: the id {name!r} is also in {places[name]}")
        examples.append([_tidy(record.as_text(key, value), record.place, role) for value in values])
    return Texts(path, "records", examples, list(places) or None, listed)


def _holds_references(record: Record, key: str, lists: Lists | None) -> bool:
    """Whether the field is a list of references, and not one reference."""
    value = record.fields[key]
    if not isinstance(value, list):
        return False
    nested = any(isinstance(item, list) for item in value)
    if kind := "references" if nested else lists or list_kind(record, key):
        return kind == "references"
    raise CbsumError(
        f'{record.place}: "{key}" is a list, which may be several references or the sentences of '
        "one; say which with --reference-lists references or --reference-lists sentences"
    )


def _tidy(text: str, place: str, role: Role) -> str:
    if role != "article" and len(text) > MAX_SUMMARY_CHARACTERS:
        raise CbsumError(
            f"{place}: a summary of {len(text):,} characters is over the limit of "
            f"{MAX_SUMMARY_CHARACTERS:,}"
        )
    return "\n".join(filter(None, map(str.strip, text.split("\n"))))
