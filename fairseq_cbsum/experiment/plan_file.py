"""A plan's TOML file: the keys of its tables, and its variables."""

import difflib
import os
import re
import sys
from collections.abc import Iterator, Mapping
from typing import Annotated, Any, TypeVar, get_args

import msgspec
from msgspec import Meta, Struct

from fairseq_cbsum.analysis.flags import Analysis
from fairseq_cbsum.errors import CbsumError, at_place
from fairseq_cbsum.io.lines import ReadOptions, read_text
from fairseq_cbsum.train.flags import Flags, parse_flags

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

# Version 2 adds existing and adapted models, several files for a system, a system's flags for
# decoding, its start and its update.
FORMAT_VERSION = 2
MAX_CHARACTERS, MAX_TEXT, MAX_SEED = 1_000_000, 10_000, 2**31 - 1
MAX_NAME = 200
MAX_SEEDS, MAX_TESTS, MAX_SYSTEMS, MAX_RECORDS = 100, 100, 1_000, 20_000
# The time and memory that TOML's parser takes grow with the square of a dotted key's parts.
_MAX_DOTS_A_LINE, _MAX_DOTS = 100, 50_000

ANALYSES: tuple[Analysis, ...] = get_args(Analysis)
Text = Annotated[str, Meta(pattern="^[^\0]*$", max_length=MAX_TEXT)]
Seeds = Annotated[tuple[Annotated[int, Meta(ge=0, le=MAX_SEED)], ...], Meta(max_length=MAX_SEEDS)]
Runs = Text | Annotated[tuple[Text, ...], Meta(min_length=1, max_length=MAX_SEEDS)]
Tables = dict[str, dict[str, Any]]
Schema = TypeVar("Schema", bound=Struct)

# What each key has to be, in words for an error. All others are text.
_RULES = {
    "format_version": f"at most {FORMAT_VERSION}, or else it needs a newer fairseq-cbsum",
    "seeds": f"a list of up to {MAX_SEEDS} whole numbers from 0",
    "analyses": f"a list with any of {', '.join(ANALYSES)}",
    "update": "a whole number from 1",
    "lead": "a whole number from 1",
    "variables": f"a table of texts of up to {MAX_TEXT:,} characters",
    "model": f"a path, or a list of 1 to {MAX_SEEDS} paths",
    "files": f"a table with a path, or a list of 1 to {MAX_SEEDS} paths, for each test set",
    "tests": f"a table of up to {MAX_TESTS} tables",
    "systems": f"a table of up to {MAX_SYSTEMS:,} tables",
}
_VARIABLE = re.compile(r"\$(?:\$|(\w+)|\{(\w+)\})")
# Such a name can be part of a file's.
PLAIN_NAME = re.compile(r"\w[\w +.-]{0,63}(?<! )")


class PlanTable(Struct):
    """The top of the file. Test sets and systems are converted one by one, to name them."""

    format_version: Annotated[int, Meta(ge=1, le=FORMAT_VERSION)] = FORMAT_VERSION
    title: Text = ""
    data: Text = ""
    seeds: Seeds = ()
    train: Text = ""
    decode: Text = ""
    score: Text = ""
    variables: dict[str, Text] = {}
    tests: Annotated[Tables, Meta(max_length=MAX_TESTS)] = {}
    systems: Annotated[Tables, Meta(max_length=MAX_SYSTEMS)] = {}


class TestTable(Struct):
    """``[tests.NAME]``."""

    data: Text = ""
    split: Text = ""
    articles: Text = ""
    references: Text = ""
    decode: Text = ""
    score: Text = ""
    analyses: tuple[Analysis, ...] = ()
    saliency: Text = ""
    memory: Text = ""


class TrainedTable(Struct):
    """``[systems.NAME]`` of a system that is trained."""

    baseline: Text = ""
    train: Text = ""
    decode: Text = ""
    seeds: Seeds = ()
    stage: Text = ""
    update: Annotated[int, Meta(ge=1)] | None = None
    fixed_encoder: Text = ""
    start: Text = ""


class AdaptedTable(Struct):
    """``[systems.NAME]`` of the package's model, after ``cbsum adapt`` on a file of pairs."""

    adapt: Text
    gamma: Text = ""
    baseline: Text = ""
    summarize: Text = ""
    seeds: Seeds = ()


class ModelTable(Struct):
    """``[systems.NAME]`` of a system whose checkpoints or exports exist."""

    model: Runs
    baseline: Text = ""
    decode: Text = ""
    summarize: Text | None = None
    seeds: Seeds = ()


class LeadTable(Struct):
    """``[systems.NAME]`` of a system that takes each article's first sentences."""

    lead: Annotated[int, Meta(ge=1)]
    baseline: Text = ""


class FilesTable(Struct):
    """``[systems.NAME]`` of a system whose summaries are given, by test set."""

    files: dict[str, Runs]
    baseline: Text = ""
    seeds: Seeds = ()


def read_toml(path: str) -> dict[str, Any]:
    """The tables in the file at ``path``."""
    try:
        text = read_text(path, MAX_CHARACTERS, ReadOptions())
    except CbsumError as error:
        # TOML is UTF-8, so the command has no --encoding to offer.
        raise CbsumError(str(error).partition(", or name its encoding")[0]) from None
    dots = [line.count(".") for line in text.split("\n")]
    if max(dots) > _MAX_DOTS_A_LINE or sum(dots) > _MAX_DOTS:
        raise CbsumError(
            f"{path}, line {dots.index(max(dots)) + 1}: a plan has at most {_MAX_DOTS_A_LINE} dots "
            f"in a line, and {_MAX_DOTS:,} in all"
        )
    try:
        return tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        # Spelled out, the line shows a no-break space or a curly quote.
        place = re.search(r"at line (\d+)", str(error))
        line = ": " + ascii(text.split("\n")[int(place[1]) - 1][:80]) if place else ""
        raise CbsumError(f"{path}: not valid TOML: {error}{line}") from None


def convert(values: dict[str, Any], schema: type[Schema], place: str = "") -> Schema:
    """The ``values`` of a table as a ``schema``. Errors name the table's ``place`` and key."""
    try:
        table = msgspec.convert(values, schema)
    except msgspec.ValidationError as error:
        key = re.findall(r"at `\$\.(\w+)", str(error))[-1]
        rule = _RULES.get(key, f"text of up to {MAX_TEXT:,} characters, none of them NUL")
        raise CbsumError(f"{place}{key} must be {rule}, but is {str(values[key])[:40]}") from None
    known = schema.__struct_fields__
    for key in sorted(values.keys() - known):
        near = difflib.get_close_matches(key, known, n=1)
        hint = f"did you mean {near[0]}?" if near else f"known: {', '.join(sorted(known))}"
        raise CbsumError(f"{place}{key[:64]} has no meaning here; {hint}")
    return table


def named(tables: Tables, kind: str) -> Iterator[tuple[str, dict[str, Any], str]]:
    """The name, the values and the place of each of the ``tables`` ``[kind.NAME]``."""
    for name, values in tables.items():
        if kind == "tests" and not PLAIN_NAME.fullmatch(name):
            rule = "the name of a test set has up to 64 letters, digits, spaces, +, - and ."
            raise CbsumError(f"{kind}.{name[:70]!r} cannot be used: {rule}")
        if not name.strip() or len(name) > MAX_NAME:
            rule = f"a name is not blank, and has up to {MAX_NAME} characters"
            raise CbsumError(f"{kind}.{name[:70]!r} cannot be used: {rule}")
        yield name, values, f"{kind}.{name}."


def check_path(path: str, place: str) -> None:
    """Refuse a ``path`` that is not that of a file or a folder. The error starts with ``place``."""
    if path.startswith("-"):
        raise CbsumError(f"{place} {path}, which looks like a flag; write ./{path}")
    if not (os.path.isfile(path) or os.path.isdir(path)):
        problem = "is no file or folder" if os.path.exists(path) else "does not exist"
        raise CbsumError(f"{place} {path}, which {problem}")


class Variables:
    """Fills a plan's variables into its values. Each method takes the ``key`` for its errors.

    Args:
        own: The plan's ``[variables]``.
        given: Values in place of some of them.
    """

    def __init__(self, own: Mapping[str, str], given: Mapping[str, str]) -> None:
        for name in sorted(given.keys() - own.keys()):
            known = ", ".join(own) or "none"
            raise CbsumError(f"--set {name}: the plan has no such variable (it has: {known})")
        # One variable cannot use another.
        self._values: dict[str, str] = {}
        self._values = {name: self.text(x, f"variables.{name}") for name, x in own.items()}
        self._values |= given

    def text(self, value: str, key: str) -> str:
        """``value`` with its variables filled in."""

        def fill(match: re.Match[str]) -> str:
            name = match[1] or match[2]
            if name and name not in self._values:
                raise CbsumError(f"{key} uses ${name}, which is not among the [variables]")
            return self._values[name] if name else "$"

        if len(text := _VARIABLE.sub(fill, value)) > MAX_TEXT:
            raise CbsumError(f"{key} has over {MAX_TEXT:,} characters once it is filled in")
        if "${" in text and key != "title":
            raise CbsumError(f"{key} has ${{...}}, for which fairseq would put in another value")
        return text

    def path(self, value: str, key: str) -> str:
        """``value`` as the path of something that exists, unless it is empty."""
        path = os.path.expanduser(self.text(value, key))
        if path:
            check_path(path, f"{key} is")
        return path

    def paths(self, value: str | tuple[str, ...], key: str) -> tuple[str, ...]:
        """One path or a list of them, without those that are empty."""
        found = (self.path(path, key) for path in ([value] if isinstance(value, str) else value))
        paths = tuple(filter(None, found))
        if len(set(map(os.path.realpath, paths))) < len(paths):
            raise CbsumError(f"{key} names a file twice, which would count as two seeds")
        return paths

    def flags(self, value: str, key: str) -> Flags:
        """``value`` as flags. It is split into words before variables are filled in."""
        self.text(value, key)
        with at_place(f"{key} is not a list of flags"):
            flags = parse_flags(value, repeatable=["--questions"])
        return {name: [self.text(x, key) for x in values] for name, values in flags.items()}
