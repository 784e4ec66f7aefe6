"""One run's results on disk. They hold figures and commands, and no text of the corpus."""

import contextlib
import functools
import json
import re
import subprocess
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any

from msgspec import Meta, Struct, field

from fairseq_cbsum import __version__
from fairseq_cbsum.errors import CbsumError
from fairseq_cbsum.io.output import atomic_file
from fairseq_cbsum.io.records import read_versioned
from fairseq_cbsum.metrics.functions import MAX_VALUE

# Version 2 adds users' own metrics, whose values may have any scale.
FORMAT_VERSION = 2
_LIST_OF_NUMBERS = re.compile(r"\[\n[-+\deE.,\s]+\]")

Value = Annotated[float, Meta(ge=-MAX_VALUE, le=MAX_VALUE)]


class Scores(Struct):
    """What ``cbsum score --json`` printed."""

    signature: str = ""
    pairs: int = 0


class Outputs(Struct):
    """What the commands of a record printed."""

    score: Scores = field(default_factory=Scores)


class Points(Struct):
    """A measure's ``values`` after the numbers of updates in ``at``."""

    at: list[int]
    values: list[float]


class Record(Struct):
    """The parts of a record that are read again.

    Attributes:
        key: Stands for the settings and the data.
        per_example: On a test set, each example's ROUGE, repetition and the user's own metrics.
        lower_is_better: Those of the last of which the lowest value is the best.
        curves: Of a training, the logged measures by split.
    """

    figures: dict[str, Value]
    key: str = ""
    per_example: dict[str, list[Value]] = {}
    lower_is_better: list[str] = []
    outputs: Outputs = field(default_factory=Outputs)
    curves: dict[str, dict[str, Points]] = {}


def read_record(path: Path) -> Record:
    """The record at ``path``."""
    return read_versioned(path, Record, FORMAT_VERSION)


def write_record(path: Path, key: str, commands: Sequence[str], rest: Mapping[str, Any]) -> None:
    """Write to ``path`` a record's ``key``, the ``commands`` that repeat it, and the ``rest``."""
    head = {"format_version": FORMAT_VERSION, "key": key, **provenance(), "commands": commands}
    write_lines(path, [dump({**head, **rest})])


def write_lines(path: Path, lines: Iterable[str]) -> None:
    """Write ``lines`` to ``path``, whole or not at all. Its folder is made if missing."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with atomic_file(path) as file:
        file.writelines(f"{line}\n" for line in lines)


def check_replaceable(path: Path, mark: str) -> None:
    """Refuse a file at ``path`` that lacks ``mark``, a text that is in each that we write there."""
    if path.exists() and not (path.is_file() and mark.encode() in path.read_bytes()):
        raise CbsumError(f"{path} was not made by `cbsum experiment`; move it away first")


def dump(value: Any) -> str:
    """``value`` as indented JSON, with each list of numbers on one line."""
    text = json.dumps(value, indent=1, ensure_ascii=False)
    return _LIST_OF_NUMBERS.sub(lambda match: "".join(match[0].split()), text)


@functools.cache
def provenance() -> dict[str, str | None]:
    """This package's version, and its commit if it runs from a checkout."""
    root, commit = Path(__file__).parents[2], None
    if (root / ".git").exists():
        describe = ["git", "describe", "--always", "--dirty", "--abbrev=12", "--exclude=*"]
        with contextlib.suppress(FileNotFoundError):
            commit = subprocess.run(describe, cwd=root, capture_output=True, text=True).stdout
    return {"cbsum": __version__, "commit": (commit or "").strip() or None}
