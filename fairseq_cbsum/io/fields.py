"""Which of a record's fields are its article, its summary and its id."""

from decimal import Decimal
from numbers import Number
from typing import Literal

from fairseq_cbsum.errors import CbsumError
from fairseq_cbsum.io.jsonl import Record
from fairseq_cbsum.io.options import Lists as Lists

Role = Literal["article", "summary", "hypothesis", "reference"]

_ARTICLES = ("article", "document", "text", "source", "src", "body", "content", "story", "dialogue")
_SUMMARIES = ("summary", "highlights", "abstract", "target", "tgt", "tldr")
_REFERENCES = ("references", "reference", "summaries")
# A name of an earlier group wins. Two names of one group are ambiguous.
_NAMES: dict[Role, list[tuple[str, ...]]] = {
    "article": [_ARTICLES],
    "summary": [_REFERENCES, _SUMMARIES],
    "reference": [_REFERENCES, _SUMMARIES],
    "hypothesis": [("hypothesis", "prediction"), _SUMMARIES],
}
_LONGEST_LABEL = 60
_IDS = ("id", "paper_id")
KNOWN_NAMES = frozenset(
    {*_IDS, "title", "headline", "url", "date"}.union(*(x for y in _NAMES.values() for x in y))
)


class Field:
    """One role's field in one file. Every record is read by the first one's name for it."""

    def __init__(self, role: Role, name: str | None = None) -> None:
        self._role, self._name = role, name

    def find(self, record: Record) -> str | None:
        """The record's own spelling of the field's name."""
        if self._name:
            return record.find(self._name)
        for names in _NAMES[self._role]:
            keys = [key for key in record.fields if key.strip().lower() in names]
            keys += _rivals(self._role, record, keys[0]) if keys else []
            if len(keys) > 1:
                problem = f'the {self._role} may be "{keys[0]}" or "{keys[1]}"'
                raise self._error(record, problem)
            if keys:
                self._name = keys[0].strip()
                return keys[0]
        return None

    def require(self, record: Record) -> str:
        if (key := self.find(record)) is None:
            usual = f'"{_NAMES[self._role][-1][0]}", nor another usual name for the {self._role}'
            raise self._error(
                record, f'no field "{self._name}"' if self._name else f"no field {usual}"
            )
        return key

    def _error(self, record: Record, problem: str) -> CbsumError:
        present = ", ".join(f'"{name[:40]}"' for name in list(record.fields)[:30]) or "none"
        return CbsumError(
            f"{record.place}: {problem} (its fields: {present}); --{self._role}-field names one"
        )


def _rivals(role: Role, record: Record, key: str) -> list[str]:
    """In a spreadsheet, "Source" may name a newspaper and "Reference" hold a number."""
    value = record.fields[key]
    if not isinstance(value, str):
        return []
    if role == "article" and 0 < len(value) < _LONGEST_LABEL:
        return [
            name
            for name, text in record.fields.items()
            if name.strip().lower() not in KNOWN_NAMES
            and isinstance(text, str)
            and len(text.split()) > 5 * len(value.split()) + 10
        ]
    # Without an article beside them, a summary and its reference are a system's output.
    if key.strip().lower() in _REFERENCES and record.find(*_ARTICLES):
        return [name for name in record.fields if name.strip().lower() in _SUMMARIES]
    return []


def list_kind(record: Record, key: str) -> Lists | None:
    """What the list in a field of summaries holds, if the record shows that."""
    value, name = record.fields[key], key.strip().lower()
    is_scitldr = name == "target" and record.find("paper_id") is not None
    if is_scitldr or name in ("references", "summaries") or any(type(x) is list for x in value):
        return "references"
    return "sentences" if name == "highlights" or len(value) < 2 else None


def article_text(record: Record, key: str) -> str:
    value = record.fields[key]
    if isinstance(value, list):
        # An item is one sentence, even if it runs over several lines.
        value = [record.as_text(key, item).replace("\n", " ") for item in value]
    return record.as_text(key, value)


def record_id(record: Record) -> str | None:
    key = record.find(*_IDS)
    if key is None or (value := record.fields[key]) is None:
        return None
    # pandas writes whole numbers as floats once a column has had a gap.
    if isinstance(value, float | Decimal) and float(value).is_integer():
        value = int(value)
    return str(value) if isinstance(value, Number) else record.as_text(key, value).strip()
