"""The order of a folder's or an archive's files. Every command has the same, so outputs align."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from typing import TypeVar

# A path's position among those given, and a file's path within it.
Order = tuple[int, tuple[str, ...]]

_Item = TypeVar("_Item")
_NUMBER = re.compile(r"\d+")


def in_order(items: Iterable[tuple[Order, _Item]]) -> Iterator[_Item]:
    """Sort the ``items`` from a folder or an archive by their files. The rest is not held up."""
    for (_, is_within), some in groupby(items, lambda x: (x[0][0], bool(x[0][1]))):
        if not is_within:
            yield from (item for _, item in some)
            continue
        by_file: dict[str, list[_Item]] = {}
        for (_, within), item in sorted(some, key=lambda x: x[0]):
            by_file.setdefault("/".join(within), []).append(item)
        for name in by_number(list(by_file)):
            yield from by_file[name]


def by_number(names: list[str]) -> list[str]:
    """``names`` with 9 before 10 if they differ in one number alone, and else as they are."""
    if numbers := file_numbers(names):
        return [name for _, name in sorted(zip(map(int, numbers), names, strict=True))]
    return names


def file_numbers(names: Sequence[str]) -> list[str] | None:
    """The number in each of ``names``, if they differ in that one number alone."""
    if not all(_NUMBER.split(name) == _NUMBER.split(names[0]) for name in names):
        return None
    columns = zip(*map(_NUMBER.findall, names), strict=True)
    differing = [list(numbers) for numbers in columns if len(set(numbers)) > 1]
    return differing[0] if len(differing) == 1 and max(map(len, differing[0])) < 256 else None
