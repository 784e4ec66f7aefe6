"""Putting files in one order, so that the same position holds the same example.

Ids pair two files, and have to match completely. Any other field of unique values that both have,
such as an address or the article, confirms an order or gives one. Otherwise position pairs them.
"""

import logging
import re
from collections.abc import Sequence
from itertools import product

from fairseq_cbsum.errors import CbsumError
from fairseq_cbsum.io.summaries import Texts

logger = logging.getLogger(__name__)

_SMALL_NUMBER = re.compile(r"-?\d{0,5}(\.\d*)?")


def pair_up(test_set: Sequence[Texts], systems: Sequence[Texts]) -> list[Texts]:
    """The files of ``test_set`` and ``systems``, each in the order of the first that it can pair.

    fairseq's ids are positions in its data folder, so they are only ever compared with fairseq's.

    Raises:
        CbsumError: If the files differ in their ids or lengths.
    """
    files = [*test_set, *systems]
    size = max(map(_size, files))
    paired: list[Texts] = []
    for file in files:
        if file.format == "fairseq" and any(other.format != "fairseq" for other in files):
            _check_no_gaps(file)
        for number, earlier in enumerate(paired):
            is_test_set = number < len(test_set)
            by_id = _order_by_id(earlier, file, is_test_set, bool(test_set))
            order = _order_by_values(earlier, file, by_id, is_test_set)
            if order:
                if order != sorted(order):
                    logger.info(f"note: {file.path}: put in the order of {earlier.path}, by id")
                    file = file.select(order)
                break
        else:
            if test_set and file in systems:
                _check_not_shuffled(file, paired[0])
            if paired and file.ids and file.format != "fairseq":
                lack = f"{paired[0].path} does not have its ids"
                logger.info(f"note: {file.path}: paired by position, since {lack}")
        # A blank last line is an empty summary only if another file has an example there.
        paired.append(file.select(range(size)) if len(file.examples) > size else file)
        if len(paired[-1].examples) != len(paired[0].examples):
            counts = _counts(paired[-1], paired[0])
            raise CbsumError(f"{counts}; they must have one each per example")
    return paired


def example_ids(files: Sequence[Texts]) -> list[str]:
    """Names for paired examples: their own ids, else fairseq's, else line numbers from 1."""
    for file in sorted(files, key=lambda file: (file.format == "fairseq", file.numbered)):
        if file.ids:
            return file.ids
    for ids in files[0].id_fields.values():
        if all(ids) and len(set(ids)) == len(ids):
            return list(map(str, ids))
    return [str(number + 1) for number in range(len(files[0].examples))]


def _order_by_id(
    first: Texts, file: Texts, is_test_set: bool, has_test_set: bool
) -> list[int] | None:
    """Where ``file`` has each example of ``first``, or None if they share no ids."""
    wanted, found = first.ids, file.ids
    if (first.format == "fairseq") != (file.format == "fairseq"):
        found = None
    # Files may be numbered anyhow. Beside a test set without ids, so may each system's examples.
    is_numbered = first.numbered or file.numbered
    may_differ = is_numbered or (has_test_set and not is_test_set)
    if is_numbered or not (wanted and found):
        names = _shared_id_field(first, file, is_test_set)
        if names:
            wanted, found, may_differ = _ids_in(first, names[0]), _ids_in(file, names[1]), False
    if not (wanted and found):
        return None

    ours, theirs = _positions(wanted), _positions(found)
    if ours.keys() != theirs.keys():
        # A file's name pads its number with zeros, and a spreadsheet drops them.
        short = [_positions(list(map(_unpadded, ids))) for ids in (wanted, found)]
        if len(short[0]) == len(ours) and len(short[1]) == len(theirs):
            ours, theirs = short
    if ours.keys() == theirs.keys():
        return [theirs[name] for name in ours]
    if may_differ and ours.keys().isdisjoint(theirs):
        return None
    strays = {
        file.path: [found[i] for name, i in theirs.items() if name not in ours],
        first.path: [wanted[i] for name, i in ours.items() if name not in theirs],
    }
    only = (f"{len(x):,} only in {path}, such as {x[0]!r}" for path, x in strays.items() if x)
    raise CbsumError(f"{_counts(file, first)}, and the ids differ: {'; '.join(only)}")


def _shared_id_field(first: Texts, file: Texts, is_test_set: bool) -> tuple[str, str] | None:
    """The names in the two files of the field, such as ``doc_id``, that best serves as their id."""
    ranks = {}
    for (name, ours), (other, theirs) in product(first.id_fields.items(), file.id_fields.items()):
        wanted, found = ({_unpadded(x) for x in ids if x} for ids in (ours, theirs))
        is_unique = len(wanted) == len(ours) or len(found) == len(theirs)
        if _same_name(name, other):
            # Two systems may each have ids of their own, as for their requests to a model.
            serves = is_test_set or bool(wanted & found)
        else:
            serves = 2 * len(wanted & found) >= len(wanted) and not _counts_up(theirs)
        is_row_number = _counts_up(ours) and _counts_up(theirs)
        # Equal row numbers tell nothing, and another file may have real ids.
        if is_unique and serves and not (is_row_number and wanted == found):
            ranks[name, other] = (not is_row_number, len(wanted & found), _same_name(name, other))
    return max(ranks, key=ranks.__getitem__, default=None)


def _ids_in(file: Texts, field: str) -> list[str]:
    ids: dict[str, None] = {}
    for number, value in enumerate(file.id_fields[field], 1):
        if not value or value in ids:
            problem = f'the "{field}" {value!r} of an earlier one' if value else f'no "{field}"'
            raise CbsumError(f"{file.path}: record {number} has {problem}, so it cannot be paired")
        ids[value] = None
    return list(ids)


def _order_by_values(
    first: Texts, file: Texts, by_id: list[int] | None, is_test_set: bool
) -> list[int] | None:
    """The order with which the unique values of both files agree. Without such, ``by_id``."""
    size = len(first.examples)
    if len(file.examples) != size:
        return by_id
    # Two systems' labels, such as why each stopped, may differ in a tiny file by chance.
    fewest = max(0.9 * size, 2 if is_test_set else 3)
    ranked: dict[tuple[bool, bool], list[tuple[str, str, set[str]]]] = {}
    for (name, wanted), (other, found) in product(_unique(first, fewest), _unique(file, fewest)):
        shared = wanted & found
        if all(map(_SMALL_NUMBER.fullmatch, shared)):
            # Counts and scores have some values in common by chance.
            serves = _same_name(name, other) and wanted == found
        else:
            serves = 2 * len(shared) >= size
        in_order = [_counts_up(first.columns[name]), _counts_up(file.columns[other])]
        # Row numbers that one file has shuffled count, but only if nothing else does.
        if serves and not all(in_order) and not (any(in_order) and by_id):
            rank = not any(in_order), _same_name(name, other)
            ranked.setdefault(rank, []).append((name, other, shared))
    if not ranked:
        return by_id

    best = ranked[max(ranked)]
    orders = [by_id or list(range(size))]
    for name, other, shared in best:
        if len(shared) == size:
            places = _positions(file.columns[other])
            orders.append([places[value] for value in first.columns[name]])
    for order in orders:
        if all(
            value == file.columns[other][i] or value not in shared
            for name, other, shared in best
            for value, i in zip(first.columns[name], order, strict=True)
        ):
            return order
    names = " and ".join(f'"{other}"' for _, other, _ in best)
    raise CbsumError(
        f"{file.path}: is in another order than {first.path}, and cannot be paired by {names}, "
        "whose values repeat or disagree; give both files the same ids, or the same order"
    )


def _unique(file: Texts, fewest: float) -> list[tuple[str, set[str]]]:
    """The name and the values of each field that has at least ``fewest`` different ones."""
    fields = [(name, set(values) - {""}) for name, values in file.columns.items()]
    return [(name, values) for name, values in fields if len(values) >= fewest]


def _check_not_shuffled(file: Texts, first: Texts) -> None:
    """Refuse to pair by position a file whose rows are numbered in another order."""
    for name, ids in file.id_fields.items():
        in_order = sorted(map(str, ids), key=lambda x: (len(x), x))
        if _counts_up(in_order) and not _counts_up(ids):
            raise CbsumError(
                f'{file.path}: its "{name}" is out of order, and {first.path} has no such ids; '
                "sort the records by it, or remove it if both files are in the same order"
            )


def _check_no_gaps(file: Texts) -> None:
    for position, name in enumerate(file.ids or ()):
        if name != str(position):
            raise CbsumError(
                f"{file.path}: has {len(file.examples):,} examples but no example {position}, "
                "so it cannot be matched by position; is it one shard, or were inputs skipped?"
            )


def _counts_up(ids: Sequence[str | None]) -> bool:
    """Whether ``ids`` may be only the numbers of a table's rows."""
    return any(all(x == str(i) for i, x in enumerate(ids, start)) for start in (0, 1))


def _size(file: Texts) -> int:
    """The number of examples, not counting blank lines that end a text file."""
    size = len(file.examples)
    while file.format == "text" and size > 1 and file.examples[size - 1] == [""]:
        size -= 1
    return size


def _same_name(name: str, other: str) -> bool:
    return name.strip().lower() == other.strip().lower()


def _positions(ids: Sequence[str]) -> dict[str, int]:
    return {name: position for position, name in enumerate(ids)}


def _unpadded(name: str) -> str:
    return (name.lstrip("0") or "0") if name.isdecimal() else name


def _counts(file: Texts, other: Texts) -> str:
    ours, theirs = len(file.examples), len(other.examples)
    return f"{file.path} has {ours} summaries and {other.path} has {theirs}"
