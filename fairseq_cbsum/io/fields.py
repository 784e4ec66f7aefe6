"""Which of a record's fields are its article, its summary and its id."""

import contextlib
import itertools
import math
import re
from collections.abc import Iterator
from decimal import Decimal
from typing import Any, Literal

from fairseq_cbsum.errors import CbsumError
from fairseq_cbsum.io.lines import Lists
from fairseq_cbsum.io.records import ONLY_TEXT, Origin, Record

# Texts that are stored as lists of tokens, as PreSumm stores them.


_PRESUMM_FIELDS = ("src", "tgt")
_MARKS = frozenset(".,!?。，")


class Sentences(list[str]):
    """A list that is known to hold the sentences of one text."""


def joined_tokens(items: list[Any], name: str) -> list[Any] | str:
    """Join the tokens in the field ``name``. Any other list of ``items`` is returned as it is.

    A list of tokens gives one text, and a list of such lists its ``Sentences``. Tokens are known
    by their lack of spaces, and by a mark that stands alone or by PreSumm's names for the fields.
    """
    is_nested = all(isinstance(item, list) for item in items)
    sentences = items if is_nested else [items]
    has_mark = False
    for sentence in sentences:
        if not all(isinstance(token, str) and " " not in token for token in sentence):
            return items
        has_mark = has_mark or (len(sentence) > 1 and not _MARKS.isdisjoint(sentence))
    if not (has_mark or (items and is_nested and name.strip().lower() in _PRESUMM_FIELDS)):
        return items
    return Sentences(map(" ".join, items)) if is_nested else " ".join(items)


Role = Literal["article", "summary", "hypothesis", "reference"]

_ARTICLES = ("article", "document", "text", "source", "src", "body", "content", "story", "dialogue")
_SUMMARIES = ("summary", "highlights", "abstract", "target", "tgt", "tldr")
_REFERENCES = ("references", "reference", "summaries")
_HYPOTHESES = ("hypothesis", "prediction")
_GENERATED = ("generated_summary", "predicted_summary", "predictions", "pred", "hyp")
# A name of an earlier group wins. Two names of one group are ambiguous.
_NAMES: dict[Role, list[tuple[str, ...]]] = {
    "article": [_ARTICLES],
    "summary": [_REFERENCES, _SUMMARIES],
    "reference": [_REFERENCES, _SUMMARIES],
    "hypothesis": [_HYPOTHESES, _SUMMARIES, _GENERATED],
}
_IDS = ("id", "paper_id")
_ID_LIKE = re.compile(r"(?i:(^|[ _.-])(id|idx|index|g?uid|uuid))$|[a-z](Id|ID)$")
OTHER_NAMES = frozenset({*_IDS, "title", "headline", "url", "date"})
KNOWN_NAMES = OTHER_NAMES.union(*(names for groups in _NAMES.values() for names in groups))

# Parts of the names under which people keep a system's summaries, and the right ones.
_OF_A_SYSTEM = re.compile(
    r"pred|generat|hyp|cand|decod|output|sys|model|summ|(?<![a-z])gen(?![a-z])"
)
_OF_PEOPLE = re.compile(r"gold|truth|human|(?<![a-z])ref(erence)?s?(?![a-z])")
_OF_THE_CORPUS = re.compile(r"input|prompt|source|article|doc|name|true|target|orig|summaries")
_NOT_TEXT = {
    "addresses": re.compile(r"(?:[a-z]+://|www\.)\S*", re.IGNORECASE),
    "numbers or labels": re.compile(r"[-+]?\d[\d.]*|true|false", re.IGNORECASE),
}
_LONGEST_LABEL = 60
_LABEL = re.compile(r"[A-Za-z][\w/-]{2,59}", re.ASCII)
_MOST_NESTED = 200


class Field:
    """One role's field in one file. Every record is read by the first one's name for it."""

    def __init__(self, role: Role, name: str | None = None) -> None:
        """``name`` is the user's choice: a name, a dotted path, or a column's number from 1."""
        self._role, self._name, self._is_given = role, name, bool(name)
        self._origin: Origin | None = None
        self.rivals: list[str] = []

    def find(self, record: Record) -> str | None:
        """The key under which ``record.fields`` has the field, or None if it has none.

        A nested value is put there under its dotted path, and lists of tokens are joined there.
        The first record of a file also leaves a note that says which field was taken.

        Raises:
            CbsumError: If two fields may be meant, or the one with the usual name holds no text.
        """
        if ONLY_TEXT in record.fields and self._role != "summary" and not self._is_given:
            return ONLY_TEXT
        self._name = self._name or self._choose(record)
        if not self._name or (key := _look_up(record, self._name)) is None:
            return None
        if record.origin and record.origin is not self._origin:
            self._check_and_note(record.origin, record)
            self._origin = record.origin
        # GEM's training splits have a target, and no references.
        if not self._is_given and key.strip().lower() == "references" and not record.fields[key]:
            if (target := record.find("target")) and record.origin:
                message = f'took "{target}" as the {self._role} where "{key}" is empty'
                record.origin.notes.add(message, record.origin.place)
            key = target or key
        if isinstance(record.fields[key], list):
            record.fields[key] = joined_tokens(record.fields[key], key)
        return key

    def require(self, record: Record) -> str:
        """As ``find``, but a ``record`` without the field is an error."""
        if (key := self.find(record)) is None:
            usual = "article" if self._role == "article" else "summary"
            usual = f'"{usual}", nor another usual name for the {self._role}'
            raise self._error(
                record, f'no field "{self._name}"' if self._name else f"no field {usual}"
            )
        return key

    def _choose(self, record: Record) -> str | None:
        # An object is no text, whatever it is called. A path is known by its last name.
        outer = {x: x for x, value in record.fields.items() if not isinstance(value, dict)}
        inner = {path: path.rpartition(".")[2] for path in _paths(record)}
        for found, names in itertools.product((outer, inner), _NAMES[self._role]):
            keys: list[str] = [key for key, name in found.items() if name.strip().lower() in names]
            keys += _rivals(self._role, record, keys[0]) if keys else []
            if len(keys) > 1:
                raise self._error(record, f'the {self._role} may be "{keys[0]}" or "{keys[1]}"')
            if keys:
                return keys[0].strip()
        return None

    def _check_and_note(self, origin: Origin, record: Record) -> None:
        key = _look_up(record, self._name or "")
        values = (x.fields[found] for x in origin.sample if (found := _look_up(x, key or "")))
        texts = [x.strip() for x in values if isinstance(x, str) and x.strip()]
        problem = None
        for kind, pattern in _NOT_TEXT.items():
            if 2 * sum(bool(pattern.fullmatch(text)) for text in texts) > len(texts):
                problem = f'"{key}" must be text, but holds {kind} such as {texts[0][:60]!r}'
        if not problem and _are_labels(texts):
            problem = f'"{key}" must be text, but holds labels such as {texts[0]!r}'
        if problem and not self._is_given:
            raise self._error(record, problem)
        origin.notes.add(f'took "{key}" as the {self._role}', origin.place)
        if problem:
            origin.notes.add(problem, origin.place)

    def _error(self, record: Record, problem: str) -> CbsumError:
        names = list(dict.fromkeys(itertools.islice(record.fields, 30)) | _paths(record))[:30]
        present = ", ".join(f'"{name[:40]}"' for name in names) or "none"
        return CbsumError(
            f"{record.place}: {problem} (its fields: {present}); --{self._role}-field names one"
        )


def is_id_like(name: str) -> bool:
    """Whether a field of this ``name``, such as ``id`` or ``gem_id``, may hold ids."""
    return bool(_ID_LIKE.search(name.strip()))


def list_kind(record: Record, key: str) -> Lists | None:
    """What the list in the field ``key`` holds, if ``record`` shows that."""
    value, name = record.fields[key], key.strip().lower()
    if isinstance(value, Sentences):
        return "sentences"
    is_scitldr = name == "target" and record.find("paper_id") is not None
    if is_scitldr or name in ("references", "summaries") or any(type(x) is list for x in value):
        return "references"
    return "sentences" if name == "highlights" or len(value) < 2 else None


def article_text(record: Record, key: str) -> str:
    """The article in the field ``key`` of ``record``, with a line for each item of a list."""
    value = record.fields[key]
    if isinstance(value, list):
        # An item is one sentence, even if it runs over several lines.
        value = [record.as_text(key, item).replace("\n", " ") for item in value]
    return record.as_text(key, value)


def id_like_names(record: Record) -> list[str]:
    """The fields of ``record`` that may hold ids under other names, such as ``gem_id``."""
    simple = (
        name for name, x in record.fields.items() if isinstance(x, str | int | float | Decimal)
    )
    return list(filter(is_id_like, simple))


def record_id(record: Record, *names: str) -> str | None:
    """The id of ``record`` as text, if it has one in the usual fields or else in ``names``."""
    key = record.find(*names or _IDS)
    if key is None or (value := record.fields[key]) is None:
        return None
    if isinstance(value, int):
        return str(value)
    if not isinstance(value, (float, Decimal)):
        return record.as_text(key, value).strip()
    # pandas writes whole numbers as floats once a column has had a gap.
    return None if math.isnan(value) else str(int(value) if float(value).is_integer() else value)


def _look_up(record: Record, name: str) -> str | None:
    """The key for a name, a column's number or a dotted path."""
    if (key := record.find(name)) is not None:
        return key
    value: Any = record.fields
    with contextlib.suppress(LookupError, TypeError, ValueError):
        if name.isdecimal():
            return list(value)[int(name) - 1] if int(name) else None
        for part in name.split("."):
            if isinstance(value, dict):
                value = value[Record("", value).find(part)]
            elif value is not None:
                value = list.__getitem__(value, int(part))
        record.fields[name] = value
        return name
    return None


def _paths(record: Record) -> dict[str, None]:
    """The dotted paths of the first fields inside the record's objects."""

    def inside(prefix: str, value: object, depth: int) -> Iterator[str]:
        for name, inner in value.items() if isinstance(value, dict) and depth else ():
            yield f"{prefix}.{name}"
            yield from inside(f"{prefix}.{name}", inner, depth - 1)

    paths = (path for name, value in record.fields.items() for path in inside(name, value, 4))
    return dict.fromkeys(itertools.islice(paths, _MOST_NESTED))


def _rivals(role: Role, record: Record, key: str) -> list[str]:
    """Other fields that are as likely to be meant as ``key``, which has a usual name."""
    name, value = key.strip().lower(), record.fields.get(_look_up(record, key) or key)
    others = {x: x.strip().lower() for x in record.fields if x != key}
    if role == "article":
        # In a spreadsheet, "Source" may name a newspaper.
        if not isinstance(value, str) or not 0 < len(value) < _LONGEST_LABEL:
            return []
        words = len(value.split())
        most = 2 * words + 3 if name.endswith("source") else 5 * words + 10
        unknown = (x for x in others if others[x] not in KNOWN_NAMES)
        return [x for x in unknown if len(_start(record.fields[x]).split()) > most]
    if name in _SUMMARIES and role != "summary":
        gold = [x for x in others if _OF_PEOPLE.search(others[x])]
        if role == "reference":
            # Beside a gold summary, the plain "summary" is a system's.
            return [x for x in gold if name == "summary" and _holds_text(record, x)]
        rest = (x for x in others if x not in gold and not _OF_THE_CORPUS.search(others[x]))
        # Only "summary" is also a usual name for a system's; beside the others any text may be.
        if name == "summary":
            rest = (x for x in rest if _OF_A_SYSTEM.search(others[x]))
        unknown = (x for x in rest if others[x] not in KNOWN_NAMES - {*_GENERATED})
        return [x for x in unknown if _holds_text(record, x)]
    # "Reference" may hold a number. Without an article beside them, a summary and its reference
    # are a system's output.
    if name in _REFERENCES and isinstance(value, str) and record.find(*_ARTICLES):
        return [x for x in others if others[x] in _SUMMARIES]
    return []


def _holds_text(record: Record, key: str) -> bool:
    sample = record.origin.sample if record.origin else [record]
    texts = (_start(other.fields.get(key)) for other in sample)
    is_text = (len(x.split()) > 2 or (len(x) > 5 and not x.isascii()) for x in texts)
    return key.strip().lower() in _GENERATED or any(is_text)


def _start(value: object) -> str:
    value = value[0] if isinstance(value, list) and value else value
    return value[:2000] if isinstance(value, str) else ""


def _are_labels(texts: list[str]) -> bool:
    """Whether they are single words that repeat, such as the classes of a classifier's data."""
    return len(set(texts)) < len(texts) and all(map(_LABEL.fullmatch, texts))
