"""Which of a record's fields are its article, its summary and its id."""

import logging
import math
import re
from collections.abc import Iterator
from decimal import Decimal
from itertools import islice
from statistics import mean
from typing import Any, Literal, NamedTuple

from fairseq_cbsum.errors import CbsumError
from fairseq_cbsum.io.files import Lists
from fairseq_cbsum.io.records import ONLY_TEXT, Origin, Record

logger = logging.getLogger(__name__)

Role = Literal["article", "summary", "hypothesis", "reference"]

_ARTICLES = ("article", "document", "text", "source", "src", "body", "content", "story", "dialogue")
_SUMMARIES = ("summary", "highlights", "abstract", "target", "tgt", "tldr")
_REFERENCES = ("references", "reference", "summaries")
_HYPOTHESES = ("hypothesis", "prediction")
_GENERATED = ("generated_summary", "predicted_summary", "predictions", "pred", "hyp")
_IDS = ("id", "paper_id")
# A name of an earlier group wins. Two names of one group are ambiguous.
_NAMES: dict[Role, list[tuple[str, ...]]] = {
    "article": [_ARTICLES],
    "summary": [_REFERENCES, _SUMMARIES],
    "reference": [_REFERENCES, _SUMMARIES],
    "hypothesis": [_HYPOTHESES, _SUMMARIES, _GENERATED],
}
OTHER_NAMES = frozenset({*_IDS, "title", "headline", "url", "date"})
KNOWN_NAMES = OTHER_NAMES.union(_ARTICLES, _SUMMARIES, _REFERENCES, _HYPOTHESES, _GENERATED)

# Parts of the names of ids, of summaries by people, of a system's output, and of all else.
_ID_LIKE = re.compile(r"(?i:(^|[ _.-])(id|idx|index|g?uid|uuid))$|[a-z](Id|ID)$")
_GOLD = re.compile(r"gold|truth|human|(?<![a-z])ref(erence)?s?(?![a-z])")
_OUTPUT = re.compile(r"pred|generat|hyp|cand|decod|output|summ|(?<![a-z])gen(?![a-z])")
_NO_OUTPUT = re.compile(
    r"article|doc|source|src|story|dialog|^text$|context|body|^content$|input|prompt|instruction"
    r"|question|query|title|headline|gold|truth|human|(?<![a-z])ref|target|abstract|highlights"
    r"|summaries|name|author|date|time|url|path|file|topic|categor|section|keyword|error|warning"
    r"|note|reason|status|model$"
)
_ANSWER = re.compile(r"(?i)pred|generat|hyp|decod|output|response|answer|completion|reply")
_NOT_TEXT = {
    "addresses": re.compile(r"(?:[a-z]+://|www\.)\S*", re.IGNORECASE),
    "numbers or labels": re.compile(r"[-+]?\d[\d.]*|true|false", re.IGNORECASE),
}
_LABEL = re.compile(r"[A-Za-z][\w/-]{2,59}", re.ASCII)
_MOST_COLUMNS = 30
_MARKS = frozenset(".,!?。，")
# Two sentences of a summary share under a tenth of their words (validation splits of CNN/Daily Mail
# and Klexikon), and two summaries a quarter (that of SciTLDR). Few records need a wider margin.
_MOST_SHARED, _CHANCE = 0.15, 0.5


class Found(NamedTuple):
    """The ``texts`` in the field ``key``. They are several only if they are references."""

    key: str
    texts: list[str]
    has_listed_sentences: bool = False


class Field:
    """One role's field. Every record is read by the first one's name for it.

    Attributes:
        rivals: If a name such as "summary" was guessed to be the hypothesis, that name and then
            those of the other texts.
        spare: The fields beside it that may hold a failed or undecoded output.
    """

    def __init__(
        self, role: Role, name: str | None, lists: Lists | None = None, is_required: bool = True
    ) -> None:
        """The user may give a ``name``, a dotted path or a column's number, and what lists hold."""
        self.role, self._name, self._lists = role, name, lists
        self._is_given, self._is_required = bool(name), is_required or bool(name)
        self._origin: Origin | None = None
        self._has_checked_lists = False
        self.rivals: list[str] = []
        self.spare: list[str] = []

    def read(self, record: Record) -> Found:
        """The texts in this field of ``record``, with a line for each sentence of a list.

        Raises:
            CbsumError: The record's own error, or if the field is missing, ambiguous or no text.
        """
        if record.error:
            raise record.error
        key, value = self._find(record)
        if not isinstance(value, list):
            return Found(key, [record.as_text(key, value)])
        joined = _joined_tokens(value, key)
        items = joined or value
        if self.role == "article":
            # An item is one sentence, even if it runs over several lines.
            items = [record.as_text(key, item).replace("\n", " ") for item in items]
        elif self.role != "hypothesis" and self._are_references(record, key, items, bool(joined)):
            is_listed = any(isinstance(item, list) and len(item) > 1 for item in items)
            return Found(key, [record.as_text(key, item) for item in items], is_listed)
        return Found(key, [record.as_text(key, items)], len(items) > 1)

    def _find(self, record: Record) -> tuple[str, Any]:
        if ONLY_TEXT in record.fields and self.role != "summary" and not self._is_given:
            return ONLY_TEXT, record.fields[ONLY_TEXT]
        self._name = self._name or self._choose(record)
        key, value = _look_up(record, self._name) if self._name else (None, None)
        if key is None:
            if not self._is_required:
                return "", None
            if self._name:
                raise self._error(record, f'no field "{self._name}"')
            usual = "article" if self.role == "article" else "summary"
            raise self._error(
                record, f'no field "{usual}", nor another usual name for the {self.role}'
            )
        if record.origin and record.origin is not self._origin:
            self._origin = record.origin
            self._check_and_note(record, record.origin, key)
        # GEM's training splits have a target, and no references.
        if not value and _plain(key) == "references" and not self._is_given:
            target = record.find("target")
            if target and record.origin:
                record.origin.file.note(f'took "{target}" where "{key}" is empty')
                return target, record.fields[target]
        return key, value

    def _choose(self, record: Record) -> str | None:
        for names in _NAMES[self.role]:
            # An object is no text, whatever it is called.
            keys = [
                x for x, y in record.fields.items() if _plain(x) in names and type(y) is not dict
            ]
            if keys:
                keys += self._rivals(record, keys[0])
                if len(keys) > 1:
                    raise self._error(record, f'the {self.role} may be "{keys[0]}" or "{keys[1]}"')
                return keys[0].strip()
        return None

    def _rivals(self, record: Record, key: str) -> list[str]:
        """Other fields that are as likely to be meant as ``key``, which has a usual name."""
        name, value = _plain(key), record.fields[key]
        # In a spreadsheet, "Source" may name a newspaper.
        if self.role == "article" and isinstance(value, str) and 0 < len(value) < 60:
            words = len(value.split())
            most = 2 * words + 3 if name == "source" else 5 * words + 10
            unknown = {x: y for x, y in _texts(record).items() if _plain(x) not in KNOWN_NAMES}
            return [x for x, text in unknown.items() if len(text.split()) > most]
        if self.role == "hypothesis" and name in _SUMMARIES:
            others = _other_texts(record, key)
            self.rivals = [key, *others]
            self.spare = [x for x, y in _leaves(record).items() if _is_spare(x, y) and x != key]
            return [x for x in others if not _NO_OUTPUT.search(_plain(x))]
        if self.role == "reference" and name == "summary":
            # Beside a gold summary, the plain "summary" is a system's.
            return [x for x in _other_texts(record, key) if _GOLD.search(_plain(x))]
        # "Reference" may hold a number. Without an article beside them, a summary and its
        # reference are a system's output.
        if name in _REFERENCES and isinstance(value, str) and record.find(*_ARTICLES):
            return [x for x in record.fields if _plain(x) in _SUMMARIES]
        return []

    def _check_and_note(self, record: Record, origin: Origin, key: str) -> None:
        texts = [x.strip() for x in _sample(record, key) if isinstance(x, str) and x.strip()]
        kind = _kind_of_no_text(texts)
        if kind and not self._is_given:
            problem = f'"{key}" must be text, but holds {kind} such as {texts[0][:60]!r}'
            raise self._error(record, problem)
        origin.file.note(f'took "{key}" as the {self.role}')
        if kind:
            origin.file.note(f'"{key}" holds {kind}, and no text')

    def _are_references(self, record: Record, key: str, items: list[Any], had_tokens: bool) -> bool:
        """Whether the ``items`` of a list are several summaries, and not the sentences of one."""
        name = _plain(key)
        if list in map(type, items) or self._lists == "references":
            return True
        if self._lists or had_tokens:
            return False
        is_scitldr = name == "target" and record.find("paper_id") is not None
        if is_scitldr or name in ("references", "summaries"):
            return True
        if name != "highlights" and len(items) > 1 and not self._has_checked_lists:
            flag = f"--{self.role}-lists"
            if self.role == "reference" or _say_the_same(_sample(record, key)):
                raise CbsumError(
                    f'{record.place}: "{key}" is a list, which may be several references or the '
                    f"sentences of one; say which with {flag} references or {flag} sentences"
                )
            self._has_checked_lists = True
            logger.info(
                f'note: a list in "{key}" is read as the sentences of one summary; '
                f"{flag} references reads it as several summaries"
            )
        return False

    def _error(self, record: Record, problem: str) -> CbsumError:
        names = islice(record.fields | _leaves(record), _MOST_COLUMNS)
        present = ", ".join(f'"{name[:40]}"' for name in names) or "none"
        return CbsumError(
            f"{record.place}: {problem} (its fields: {present}); --{self.role}-field names one"
        )


def record_id(record: Record, *names: str) -> str | None:
    """The id of ``record`` as text, if it has one in the fields ``names``, or the usual ones."""
    key = record.find(*names or _IDS)
    if key is None or record.fields[key] is None:
        return None
    value = record.fields[key]
    if isinstance(value, int):
        return str(value)
    if not isinstance(value, float | Decimal):
        return record.as_text(key, value).strip()
    # pandas writes whole numbers as floats once a column has had a gap.
    return None if math.isnan(value) else str(int(value) if float(value).is_integer() else value)


def is_id_like(name: str) -> bool:
    """Whether a field of this ``name``, such as ``id`` or ``gem_id``, may hold ids."""
    return bool(_ID_LIKE.search(name.strip()))


def id_like_names(record: Record) -> list[str]:
    """The fields of ``record`` that may hold ids."""
    simple = str | int | float | Decimal
    return [x for x, value in record.fields.items() if isinstance(value, simple) and is_id_like(x)]


def is_answer_like(name: str) -> bool:
    """Whether a field of this ``name``, such as ``response``, may hold what a system wrote."""
    return bool(_ANSWER.search(name))


def column_names(record: Record) -> list[str]:
    """The first fields of ``record``, nested ones too, that may tell it from other records."""
    leaves = _leaves(record).items()
    return [name for name, value in leaves if not isinstance(value, list | float)][:_MOST_COLUMNS]


def column_value(record: Record, name: str) -> str:
    """The text or whole number in the field ``name``. A hash stands for a long text."""
    _, value = _look_up(record, name)
    text = str(value).strip() if isinstance(value, str | int) else ""
    return text if len(text) < 40 else f"#{hash(text)}"


def _is_spare(name: str, value: object) -> bool:
    if _NO_OUTPUT.search(_plain(name.rpartition(".")[2])) or is_id_like(name):
        return False
    if isinstance(value, str):
        return len(value.split()) != 1 or is_answer_like(name)
    if isinstance(value, list):
        return int in map(type, value) or is_answer_like(name)
    return value is None or (isinstance(value, float) and math.isnan(value))


def _plain(name: str) -> str:
    return name.strip().lower()


def _look_up(record: Record, name: str) -> tuple[str | None, Any]:
    """The key and the value for a name, a column's number or a dotted path, or else None twice."""
    key = record.find(name)
    if key is None and name.isdecimal() and 0 < int(name) <= len(record.fields):
        key = list(record.fields)[int(name) - 1]
    if key is not None:
        return key, record.fields[key]
    value: Any = record.fields
    try:
        for part in name.split("."):
            if isinstance(value, list):
                value = value[int(part)]
            elif value is not None:
                value = value[Record("", value).find(part)]
    except (AttributeError, LookupError, TypeError, ValueError):
        return None, None
    return name, value


def _sample(record: Record, key: str) -> list[Any]:
    """The field's values in the first records of the file that ``record`` is from."""
    return [_look_up(x, key)[1] for x in (record.origin.sample if record.origin else [record])]


def _leaves(record: Record) -> dict[str, Any]:
    """The first values that hold no objects, by their dotted paths."""

    def inside(prefix: str, parent: Any, depth: int) -> Iterator[tuple[str, Any]]:
        for name, value in parent.items() if isinstance(parent, dict) else enumerate(parent):
            has_objects = type(value) is dict or (type(value) is list and dict in map(type, value))
            if not has_objects:
                yield f"{prefix}{name}", value
            elif depth:
                yield from inside(f"{prefix}{name}.", value, depth - 1)

    return dict(islice(inside("", record.fields, 5), 500))


def _texts(record: Record) -> dict[str, str]:
    """The start of each text or list of texts, by its dotted path."""
    lists = {name: x if isinstance(x, list) else [x] for name, x in _leaves(record).items()}
    texts = {name: [x for x in items if isinstance(x, str)] for name, items in lists.items()}
    return {name: " ".join(items)[:50_000] for name, items in texts.items() if items}


def _other_texts(record: Record, key: str) -> list[str]:
    """The fields that, in the file's first records, may hold other summaries than ``key``."""
    sample = record.origin.sample if record.origin else [record]
    columns: dict[str, set[str]] = {}
    longest = 0
    for texts in map(_texts, sample):
        own = _letters(texts.pop(key, ""))
        longest = max(longest, len(own))
        for name, text in texts.items():
            is_text = len(text.split()) > 1 or not text.isascii()
            if _plain(name) in _GENERATED or (is_text and _letters(text) != own):
                columns.setdefault(name, set()).add(text)

    def may_hold_summaries(name: str) -> bool:
        is_article = _plain(name) in _ARTICLES and max(map(len, columns[name])) > 2 * longest
        # What all records have in common is a label, such as the model's name. So are a few
        # short phrases that recur.
        most = len(sample) // 2 if max(map(len, columns[name])) < 20 else 1
        is_label = len(columns[name]) <= most < len(sample) and not _OUTPUT.search(_plain(name))
        return not (is_article or is_label)

    return list(filter(may_hold_summaries, columns))


def _letters(text: str) -> str:
    return re.sub(r"[\W_]+", "", text).lower()


def _kind_of_no_text(texts: list[str]) -> str | None:
    for kind, pattern in _NOT_TEXT.items():
        if 2 * sum(bool(pattern.fullmatch(text)) for text in texts) > len(texts):
            return kind
    # Single words that repeat are the classes of a classifier's data.
    return "labels" if len(set(texts)) < len(texts) and all(map(_LABEL.fullmatch, texts)) else None


def _say_the_same(values: list[Any]) -> bool:
    """Whether the first two texts of the lists among ``values`` share many of their long words."""
    shares = []
    for value in values:
        if isinstance(value, list) and len(value) > 1:
            first, second = ({*re.findall(r"\w{4,}", str(text).lower())} for text in value[:2])
            shares.append(len(first & second) / max(1, min(len(first), len(second))))
    return bool(shares) and mean(shares) > _MOST_SHARED + _CHANCE / len(shares)


def _joined_tokens(items: list[Any], name: str) -> list[str]:
    """The sentences, if ``items`` are tokens or lists of tokens.

    Tokens are known by their lack of spaces, and by a mark that stands alone or by PreSumm's
    ``name`` for the field.
    """
    is_nested = all(isinstance(item, list) for item in items)
    sentences = items if is_nested else [items]
    if not all(isinstance(token, str) and " " not in token for x in sentences for token in x):
        return []
    has_mark = any(len(x) > 1 and not _MARKS.isdisjoint(x) for x in sentences)
    is_presumm = is_nested and _plain(name) in ("src", "tgt")
    return list(map(" ".join, sentences)) if has_mark or is_presumm else []
