"""Keeps the held-out splits of a corpus out of training, by the names that people give them."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import chain, islice
from pathlib import PurePath

from fairseq_cbsum.errors import CbsumError
from fairseq_cbsum.io.jsonl import Record
from fairseq_cbsum.io.order import Order

# A name with the words of several splits counts as the first of these.
_SPLITS = {
    "test": re.compile(r"((dev)?test(s|ing|[ab])?|eval(uation)?|h[eo]ldout)(set|data|split)?"),
    "validation": re.compile(r"(val|valid|validat(e|ion)|dev|devel(opment)?)(set|data|split)?"),
    "training": re.compile(r"train(ing)?(set|data|split)?"),
}
_COLUMNS = {"split", "splits", "set", "subset", "dataset", "partition", "fold", "phase", "usage"}
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_HELD_OUT = re.compile(r"(h[eo]ld)[ _-](out)", re.IGNORECASE)
_LONGEST_LABEL = 40


class OneSplit:
    """Checks that the records at some paths are of one split.

    A split is named by a file, a folder, a sheet or a column such as ``split``. A held-out one
    is trained on only if it is all that is read, and the paths themselves have its name.
    """

    def __init__(self, paths: Sequence[str], is_training: bool) -> None:
        self._is_training = is_training
        self._typed = _distinct_parts(paths)
        typed = {_innermost(parts) for parts in self._typed}
        self._asked_for = typed.pop() if len(typed) == 1 else None
        self._seen: dict[str | None, str] = {}

    def checked(self, records: Iterator[Record], order: Order) -> Iterator[Record]:
        """The ``records`` of the file at ``order``."""
        position, within = order
        typed = self._typed[position] if position < len(self._typed) else ()
        names = within if within and len(self._typed) == 1 else (*typed, *within)
        first = list(islice(records, 2))
        # The file of a single article may be named by its title, as in blood-test-results.story.
        if names and len(first) == 1 and len({*_words(PurePath(names[-1]).stem)} - {"of"}) > 2:
            names = names[:-1]
        of_file = _innermost(names)
        for record in chain(first, records):
            named = [of_file, _split_named(record.sheet), *_in_columns(record.fields)]
            # The nearest name decides: a row's, then its sheet's, then its file's.
            split = next(filter(None, reversed(named)), None)
            if split not in self._seen:
                self._seen[split] = record.place
                self._check()
            yield record

    def _check(self) -> None:
        for split in ("test", "validation"):
            if split not in self._seen:
                continue
            is_alone = len(self._seen) == 1 and split == self._asked_for
            if self._is_training and not is_alone:
                raise CbsumError(
                    f"{self._seen[split]}: is marked as {split} data, which must not be trained "
                    "on; give the training files or rows alone, or rename it if it is not held out"
                )
            if "training" in self._seen:
                raise CbsumError(
                    f"{self._seen['training']} is marked as training data, and "
                    f"{self._seen[split]} as {split} data; give each split alone"
                )


def _distinct_parts(paths: Sequence[str]) -> list[tuple[str, ...]]:
    """Each path's name, after that of its folder if the paths are in sibling folders."""
    parts = [PurePath(os.path.abspath(path)).parts for path in paths]
    are_siblings = len({x[:-1] for x in parts}) > 1 and len({x[:-2] for x in parts}) == 1
    return [x[-2:] if are_siblings and len(x) > 3 else x[-1:] for x in parts]


def _innermost(names: Iterable[str]) -> str | None:
    return next(filter(None, map(_split_named, reversed([*names]))), None)


def _in_columns(fields: dict[str, object], depth: int = 1) -> Iterator[str | None]:
    for name, value in fields.items():
        if isinstance(value, str) and len(value) < _LONGEST_LABEL and _is_split_column(name):
            yield _split_named(value)
        elif isinstance(value, dict) and depth:
            yield from _in_columns(value, depth - 1)


@lru_cache(1024)
def _is_split_column(name: str) -> bool:
    return not _COLUMNS.isdisjoint(_words(name))


@lru_cache(1024)
def _split_named(name: str) -> str | None:
    words = _words(name)
    return next((split for split, x in _SPLITS.items() if any(map(x.fullmatch, words))), None)


def _words(name: str) -> list[str]:
    return [word.lower() for word in _WORD.findall(_HELD_OUT.sub("heldout", name))]
