"""Files of summaries or articles, in every format that the scoring commands read."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import Literal

from fairseq_cbsum.errors import CbsumError
from fairseq_cbsum.text.generate_output import is_generate_output, parse_generate_output
from fairseq_cbsum.text.jsonl import Record, parse_records
from fairseq_cbsum.text.lines import STANDARD_INPUT, Line, read_lines
from fairseq_cbsum.text.summary_folder import files_by_id, read_summary_file

# ROUGE-L and METEOR take quadratic time in the length of a summary.
MAX_SUMMARY_CHARACTERS = 50_000

Role = Literal["hypothesis", "reference", "article"]
Lists = Literal["references", "sentences"]

_SUMMARY_FIELDS = ("summary", "highlights", "abstract", "target")
_FIELDS = {
    "hypothesis": ("hypothesis", "prediction", *_SUMMARY_FIELDS),
    "reference": ("references", "reference", "summaries", *_SUMMARY_FIELDS),
    "article": ("article", "document", "text", "source"),
}
_ID_FIELDS = ("id", "paper_id")
_JSON_NAME = re.compile(r"\.(jsonl?|ndjson)(\.\w+)?$", re.IGNORECASE)
_JSON_START = re.compile(r'\s*(\[\s*)?\{\s*"')
_TABLE_NAME = re.compile(r"\.[ct]sv(\.(gz|xz|bz2))?$", re.IGNORECASE)


@dataclass(frozen=True)
class Summaries:
    """A file's examples. Each is a list of texts, since it may have several references.

    Attributes:
        ids: The examples' own ids, if they have any. fairseq's are positions, from 0.
        listed: Whether the file gives its texts as lists of sentences.
    """

    path: str
    format: Literal["text", "jsonl", "fairseq", "folder"]
    examples: list[list[str]]
    ids: list[str] | None = None
    listed: bool = False

    def texts(self) -> Iterator[str]:
        return chain.from_iterable(self.examples)

    def select(self, positions: Iterable[int]) -> "Summaries":
        positions = list(positions)
        ids = self.ids and [self.ids[position] for position in positions]
        return replace(self, examples=[self.examples[position] for position in positions], ids=ids)


def read_summaries(
    path: str, role: Role, field: str | None = None, lists: Lists | None = None
) -> Summaries:
    """Read plain text, JSON Lines, fairseq's output or a folder, whichever ``path`` is.

    ``field`` names the JSON field to read, and ``lists`` says what a list of strings in a
    reference field is.
    """
    if path != STANDARD_INPUT and Path(path).is_dir():
        summaries = _from_folder(path, role)
    else:
        summaries = _from_file(path, role, field, lists)
    if not summaries.examples:
        raise CbsumError(f"{path}: is empty")
    return summaries


def _from_file(path: str, role: Role, field: str | None, lists: Lists | None) -> Summaries:
    if _TABLE_NAME.search(path):
        raise CbsumError(f"{path}: tables are not read here; give one text a line, or JSON Lines")
    rest = read_lines(path)
    lines: list[Line] = []
    for line in rest:
        lines.append(line)
        if line.text.strip():
            break
    if _JSON_NAME.search(path) or (lines and _JSON_START.match(lines[-1].text)):
        return _from_records(path, parse_records(path, chain(lines, rest)), role, field, lists)
    lines.extend(rest)
    ids = None
    if is_generate_output(lines):
        by_id = parse_generate_output(path, lines, targets=role == "reference")
        ids, lines = list(map(str, by_id)), list(by_id.values())
    examples = [[_tidy(text, f"{path}, line {number}", role)] for number, text in lines]
    return Summaries(path, "fairseq" if ids else "text", examples, ids)


def _from_folder(path: str, role: Role) -> Summaries:
    groups = files_by_id(path)
    for name, files in groups.items():
        if len(files) > 1 and role != "reference":
            raise CbsumError(f"{path}: {files[0].name} and {files[1].name} share the id {name!r}")
    examples = [
        [_tidy(read_summary_file(file), str(file), role) for file in files]
        for files in groups.values()
    ]
    return Summaries(path, "folder", examples, list(groups))


def _from_records(
    path: str, records: Iterable[Record], role: Role, field: str | None, lists: Lists | None
) -> Summaries:
    examples: list[list[str]] = []
    places: dict[str, str] = {}
    listed = False
    for record in records:
        key = _text_field(record, role, field)
        # Every record is read by the first one's field, so that none falls back on another.
        field = key.strip()
        values = [record.fields[key]]
        if role == "reference" and _holds_references(record, key, lists):
            values = record.fields[key] or [""]
        elif role == "article" and isinstance(values[0], list):
            # An item is one sentence, even if it runs over several lines.
            values = [[record.as_text(key, item).replace("\n", " ") for item in values[0]]]
        listed = listed or any(isinstance(value, list) and len(value) > 1 for value in values)

        name = _record_id(record)
        if examples and (name is not None) != bool(places):
            raise CbsumError(f"{record.place}: some records have an id and some have none")
        if name is not None and places.setdefault(name, record.place) != record.place:
            raise CbsumError(f"{record.place}: the id {name!r} is also in {places[name]}")
        examples.append([_tidy(record.as_text(key, value), record.place, role) for value in values])
    return Summaries(path, "jsonl", examples, list(places) or None, listed)


def _text_field(record: Record, role: Role, field: str | None) -> str:
    names = (field,) if field else _FIELDS[role]
    if (key := record.find(*names)) is None:
        wanted = " or ".join(f'"{name}"' for name in names)
        present = ", ".join(f'"{name}"' for name in record.fields) or "none"
        raise CbsumError(
            f"{record.place}: no field {wanted} (its fields: {present}); --{role}-field names one"
        )
    return key


def _holds_references(record: Record, key: str, lists: Lists | None) -> bool:
    """Whether the field is a list of references, and not one reference."""
    value = record.fields[key]
    if not isinstance(value, list):
        return False
    if any(isinstance(item, list) for item in value):
        return True
    if lists:
        return lists == "references"
    name = key.strip().lower()
    scitldr = name == "target" and record.find("paper_id") is not None
    if scitldr or name in ("references", "summaries") or len(value) < 2:
        return True
    raise CbsumError(
        f'{record.place}: "{key}" is a list, which may be several references or the sentences of '
        "one; say which with --reference-lists references or --reference-lists sentences"
    )


def _record_id(record: Record) -> str | None:
    key = record.find(*_ID_FIELDS)
    if key is None or (value := record.fields[key]) is None:
        return None
    # pandas writes whole numbers as floats once a column has had a gap.
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return str(value) if isinstance(value, int) else record.as_text(key, value).strip()


def _tidy(text: str, place: str, role: Role) -> str:
    if role != "article" and len(text) > MAX_SUMMARY_CHARACTERS:
        raise CbsumError(
            f"{place}: a summary of {len(text):,} characters is over the limit of "
            f"{MAX_SUMMARY_CHARACTERS:,}"
        )
    return "\n".join(filter(None, map(str.strip, text.split("\n"))))
