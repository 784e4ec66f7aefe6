"""Which summary belongs to which reference and article. Every command pairs through here."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain, islice, product
from typing import Literal

from fairseq_cbsum.errors import CbsumError
from fairseq_cbsum.io.lines import Notes
from fairseq_cbsum.text.sentences import Rule, find_sentences, is_tagged, rule_for_style

# The summaries or articles of one file, as the scores and analyses take them.


_WORD_CHARACTER = re.compile(r"[^\W_]")


@dataclass(frozen=True, eq=False)
class Texts:
    """A file's examples. Each is a list of texts, since it may have several references.

    Attributes:
        ids: The examples' own ids, if they have any. fairseq's are positions, from 0.
        listed: Whether the file gives its texts as lists of sentences.
        numbered: Whether the ids are only the numbers in the names of files of one record each.
        other_ids: The records' fields with names such as ``doc_id``.
        rivals: If the texts may be a copy of the references: their field, and then the other
            fields that may hold the system's summaries.
    """

    path: str
    format: Literal["text", "records", "fairseq", "folder", "memory"]
    examples: list[list[str]]
    ids: list[str] | None = None
    listed: bool = False
    numbered: bool = False
    other_ids: Mapping[str, list[str | None]] = field(default_factory=dict)
    rivals: Sequence[str] = ()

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
        others = {name: [x[i] for i in positions] for name, x in self.other_ids.items()}
        examples = [self.examples[position] for position in positions]
        return replace(self, examples=examples, ids=ids, other_ids=others)

    def count_empty(self) -> int:
        """How many texts have no letter or digit."""
        return sum(not _WORD_CHARACTER.search(text) for text in self.untagged())

    def in_sentences(self, rule: Rule | Literal["auto"] = "auto") -> list[list[str]]:
        """Each example's texts, with one sentence a line."""

        def split(text: str) -> str:
            chosen = self._auto_rule(text) if rule == "auto" else rule
            if chosen == "lines" and not is_tagged(text):
                return text
            return "\n".join(find_sentences(text, chosen))

        return [list(map(split, texts)) for texts in self.examples]

    def sentence_rules(self) -> str:
        """How "auto" finds the sentences, for a signature: such as "prose" or "lines+stops"."""
        texts = [text for text in self.texts() if text]
        plain = [text for text in texts if not self._is_marked(text)]
        marked = (text for text in texts if self._is_marked(text))
        names = sorted({"tags" if is_tagged(text) else "lines" for text in marked}, reverse=True)
        if not names or any(len(find_sentences(text, self._style)) > 1 for text in plain):
            names.append(self._style)
        return "+".join(names)

    def _auto_rule(self, text: str) -> Rule:
        return "lines" if self._is_marked(text) else self._style

    def _is_marked(self, text: str) -> bool:
        """Whether ``text`` itself says where its sentences end. The format makes no difference."""
        return self._marks_all or is_tagged(text) or ("\n" in text and not self._has_paragraphs)

    @cached_property
    def _marks_all(self) -> bool:
        """A tokenised corpus with a sentence a line, such as CNN/Daily Mail, is taken as it is."""
        has_lines = ["\n" in text for text in self.texts()]
        return self.listed or (2 * sum(has_lines) > len(has_lines) and self._style == "stops")

    @cached_property
    def _style(self) -> Rule:
        return rule_for_style(text for text in self.texts() if not is_tagged(text))

    @cached_property
    def _has_paragraphs(self) -> bool:
        """Whether newlines part paragraphs, as in a chat model's answers, and not sentences."""
        lines = [line for text in self.texts() if "\n" in text for line in text.split("\n")]
        if self._style == "stops":
            return False
        return 4 * sum(len(find_sentences(line, "prose")) > 1 for line in lines) > len(lines)

    def summaries(self) -> list[str]:
        """Each example's first text, with one sentence a line."""
        return [texts[0] for texts in self.in_sentences()]

    def untagged(self) -> list[str]:
        """Each text as it is, but with newlines for its sentence tags."""
        return ["\n".join(find_sentences(x, "lines")) if is_tagged(x) else x for x in self.texts()]


def pair_up(test_set: Sequence[Texts], systems: Sequence[Texts], notes: Notes) -> list[Texts]:
    """The files of ``test_set`` and ``systems``, with the same example at the same position.

    The first file that has ids sets the order, and the others that have ids are matched with it
    by them, whatever their field is called. A file without ids is taken to be in that order.
    fairseq's ids are positions in its data folder, so they are only ever compared with fairseq's.

    Raises:
        CbsumError: If the files differ in their ids or lengths.
    """
    files = _by_other_ids([*test_set, *systems], len(test_set), notes)
    test_set = files[: len(test_set)]
    first = next((file for file in files if _has_names(file)), files[0])
    # Beside a test set without ids, each system may have ids of its own making.
    may_differ = bool(test_set) and _has_names(first) and not any(map(_has_names, test_set))
    size = max(map(_size, files))
    paired: list[Texts] = []
    for file in files:
        positions = _positions_by_id(first, file, may_differ)
        paired.append(file.select(positions) if positions else _without_blank_end(file, size))
        if len(paired[-1].examples) != len(paired[0].examples):
            counts = _counts(paired[-1], paired[0])
            raise CbsumError(f"{counts}; they must have one each per example")
        if may_differ and positions and positions != sorted(positions):
            notes.add(f"put in the order of {first.path}, by the ids", file.path)
        elif _has_names(file) and (may_differ or not positions):
            notes.add(f"paired by position, since {files[0].path} does not have its ids", file.path)
    from_fairseq = [file for file in files if file.format == "fairseq"]
    for file in from_fairseq if len(from_fairseq) < len(files) else ():
        _check_no_gaps(file)
    return paired


def example_ids(files: Sequence[Texts]) -> list[str]:
    """Names for paired examples: their own ids, else fairseq's, else line numbers from 1."""
    for file in sorted(files, key=lambda file: (file.format == "fairseq", file.numbered)):
        if file.ids:
            return file.ids
    for ids in files[0].other_ids.values():
        if len({x for x in ids if x}) == len(ids):
            return list(map(str, ids))
    return [str(number + 1) for number in range(len(files[0].examples))]


def _by_other_ids(files: list[Texts], test_files: int, notes: Notes) -> list[Texts]:
    """Put the files in the order of the first one with ids, by fields such as ``doc_id``."""
    start = next((i for i, file in enumerate(files) if _id_fields(file)), None)
    if start is None:
        return files
    first, files = files[start], list(files)
    for i, file in enumerate(files):
        has_ids = "id" in _id_fields(first) and "id" in _id_fields(file)
        names = None if i <= start or has_ids else _shared_field(first, file, start < test_files)
        if names is None:
            continue
        wanted, found = _with_ids(first, names[0]), _with_ids(file, names[1])
        positions = _positions_by_id(wanted, found, may_differ=False)
        if positions and positions != sorted(positions):
            notes.add(f'the examples are paired by the field "{names[1]}"', file.path)
            files[i] = replace(file.select(positions), ids=first.ids)
    return files


def _id_fields(file: Texts) -> Mapping[str, Sequence[str | None]]:
    if file.ids and _has_names(file) and not file.numbered:
        return {**file.other_ids, "id": file.ids}
    return file.other_ids


def _shared_field(first: Texts, file: Texts, is_test_set: bool) -> tuple[str, str] | None:
    """The names in the two files of the field that best tells their examples apart, if any does."""
    ranks = {}
    for (name, ours), (other, theirs) in product(*(_id_fields(x).items() for x in (first, file))):
        wanted, found = ({_unpadded(x) for x in ids if x} for ids in (ours, theirs))
        is_unique = len(wanted) == len(ours) or len(found) == len(theirs)
        is_same_name = name.strip().lower() == other.strip().lower()
        if is_same_name:
            # Two systems may each have ids of their own, as for their requests to a model.
            serves = is_unique and (is_test_set or bool(wanted & found))
        else:
            serves = is_unique and 2 * len(wanted & found) > len(wanted) and not _counts_up(theirs)
        if serves:
            is_row_number = _counts_up(ours) and _counts_up(theirs)
            ranks[name, other] = (not is_row_number, len(wanted & found), is_same_name)
    return max(ranks, key=ranks.__getitem__, default=None)


def _counts_up(ids: Sequence[str | None]) -> bool:
    """Whether ``ids`` may be only the numbers of a table's rows."""
    return any(list(ids) == [str(start + i) for i in range(len(ids))] for start in (0, 1))


def _with_ids(file: Texts, name: str) -> Texts:
    ids: dict[str, None] = {}
    for number, value in enumerate(_id_fields(file)[name], 1):
        if not value or value in ids:
            problem = f'the "{name}" {value!r} of an earlier one' if value else f'no "{name}"'
            raise CbsumError(f"{file.path}: record {number} has {problem}, so it cannot be paired")
        ids[value] = None
    return replace(file, ids=list(ids), numbered=False)


def _has_names(file: Texts) -> bool:
    return bool(file.ids) and file.format != "fairseq"


def _size(file: Texts) -> int:
    """The number of examples, not counting blank lines that end a text file."""
    size = len(file.examples)
    while file.format == "text" and size > 1 and file.examples[size - 1] == [""]:
        size -= 1
    return size


def _without_blank_end(file: Texts, size: int) -> Texts:
    """A blank last line is an empty summary only if another file has an example there."""
    return file.select(range(size)) if len(file.examples) > size else file


def _positions_by_id(first: Texts, file: Texts, may_differ: bool) -> list[int] | None:
    """Where ``file`` has each example of ``first``, or None if the ids cannot tell."""
    if not first.ids or not file.ids or _has_names(first) != _has_names(file):
        return None
    positions, wanted = _positions(file.ids), _positions(first.ids)
    if positions.keys() != wanted.keys():
        # A file's name pads its number with zeros, and a spreadsheet drops them.
        short = [_positions([*map(_unpadded, ids)]) for ids in (file.ids, first.ids)]
        if [*map(len, short)] == [len(positions), len(wanted)]:
            positions, wanted = short
    if positions.keys() == wanted.keys():
        return [positions[name] for name in wanted]
    if (may_differ or first.numbered or file.numbered) and positions.keys().isdisjoint(wanted):
        return None
    strays = [
        f"{len(names):,} only in {path}, such as {names[0]!r}"
        for path, names in (
            (file.path, [file.ids[i] for name, i in positions.items() if name not in wanted]),
            (first.path, [first.ids[i] for name, i in wanted.items() if name not in positions]),
        )
        if names
    ]
    raise CbsumError(f"{_counts(file, first)}, and the ids differ: {'; '.join(strays)}")


def _positions(ids: Sequence[str]) -> dict[str, int]:
    return {name: position for position, name in enumerate(ids)}


def _unpadded(name: str) -> str:
    return name.lstrip("0") or "0" if name.isdecimal() else name


def _check_no_gaps(file: Texts) -> None:
    for position, name in enumerate(file.ids or ()):
        if name != str(position):
            raise CbsumError(
                f"{file.path}: has {len(file.examples):,} examples but no example {position}, "
                "so it cannot be matched by position; is it one shard, or were inputs skipped?"
            )


def _counts(file: Texts, other: Texts) -> str:
    return (
        f"{file.path} has {len(file.examples)} summaries and {other.path} has {len(other.examples)}"
    )
