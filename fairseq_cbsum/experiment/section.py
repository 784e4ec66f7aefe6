"""A table of a plan's TOML file, whose values are checked as they are taken."""

import difflib
import os
import re
import shlex
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from fairseq_cbsum.data.manifest import check_version
from fairseq_cbsum.errors import CbsumError
from fairseq_cbsum.io.lines import as_one_record, read_lines
from fairseq_cbsum.recipes.flags import Flags, parse_flags

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

MAX_CHARACTERS, MAX_SEED = 1_000_000, 2**31 - 1
_VARIABLE = re.compile(r"\$(?:\$|(\w+)|\{(\w+)\})")
# A name is also that of a folder, and stands before "=" in commands.
_NAME = re.compile(r"\w[\w +.-]{0,63}(?<! )")
_KINDS = {str: "text", int: "a whole number", list: "a list", dict: "a table"}


class Section:
    def __init__(self, file: str, place: str, values: dict[str, Any], variables: dict[str, str]):
        self._file, self._place, self._values, self._variables = file, place, values, variables
        self._asked: set[str] = set()
        self._parts: list[Section] = []

    @classmethod
    @contextmanager
    def of_file(cls, path: str, given: Mapping[str, str], newest: int) -> Iterator["Section"]:
        """The whole file. A key that the block has not asked for is refused."""
        text = "\n".join(as_one_record(read_lines(path), path, MAX_CHARACTERS))
        try:
            root = cls(path, "", tomllib.loads(text), {})
        except (ValueError, RecursionError) as error:
            raise CbsumError(f"{path}: not valid TOML: {error}") from None
        check_version(root.number("format_version") or 1, newest, path)
        own = root.table("variables")
        if strays := given.keys() - own._values.keys():
            known = ", ".join(own._values) or "none"
            raise CbsumError(f"--set {min(strays)}: {path} has no such variable (it has: {known})")
        for name in own._values:
            value = own.text(name) or ""
            root._variables[name] = given.get(name, value)
        yield root
        root._refuse_all_strays()

    def __contains__(self, key: str) -> bool:
        return key in self._values

    def error(self, key: str, problem: str) -> CbsumError:
        return CbsumError(f"{self._file}: {self._place}{key} {problem}")

    def text(self, key: str) -> str | None:
        value = self._take(key, str)
        return None if value is None else self._filled(key, value)

    def path(self, key: str) -> str | None:
        if not (path := os.path.expanduser(self.text(key) or "")):
            return None
        if not os.path.exists(path):
            raise self.error(key, f"is {path}, which does not exist")
        return path

    def flags(self, key: str) -> Flags:
        """Words are parted as by a shell, before variables are filled in. None is run."""
        text = self._take(key, str) or ""
        try:
            flags = parse_flags(shlex.split(text), repeatable=["--questions"])
        except (ValueError, CbsumError) as error:
            raise self.error(key, f"is not a list of flags: {error}") from None
        return {flag: [self._filled(key, x) for x in values] for flag, values in flags.items()}

    def number(self, key: str) -> int | None:
        value: int | None = self._take(key, int)
        if value is not None and value < 1:
            raise self.error(key, f"must be at least 1, but is {value}")
        return value

    def numbers(self, key: str) -> tuple[int, ...]:
        values = self._take(key, list) or []
        if not all(type(x) is int and 0 <= x <= MAX_SEED and values.count(x) == 1 for x in values):
            raise self.error(key, f"must be different whole numbers from 0, but is {values}")
        return tuple(values)

    def choices(self, key: str, allowed: Sequence[str]) -> tuple[str, ...]:
        values = self._take(key, list) or []
        for value in values:
            if value not in allowed:
                raise self.error(key, f"can hold {', '.join(allowed)}, but not {value}")
        return tuple(name for name in allowed if name in values)

    def table(self, key: str) -> "Section":
        values = self._take(key, dict) or {}
        self._parts.append(Section(self._file, f"{self._place}{key}.", values, self._variables))
        return self._parts[-1]

    def sections(self, key: str) -> list[tuple[str, "Section"]]:
        """The tables ``[key.NAME]``, in the file's order."""
        parent = self.table(key)
        for name in parent._values:
            if not _NAME.fullmatch(name):
                rule = "a name has up to 64 letters, digits, spaces, +, - and ."
                raise parent.error(repr(name), f"cannot be used: {rule}")
        return [(name, parent.table(name)) for name in parent._values]

    def _take(self, key: str, kind: type) -> Any:
        self._asked.add(key)
        value = self._values.get(key)
        if value is not None and type(value) is not kind:
            raise self.error(key, f"must be {_KINDS[kind]}, but is {str(value)[:40]}")
        return value

    def _filled(self, key: str, text: str) -> str:
        def value(match: re.Match[str]) -> str:
            name = match[1] or match[2]
            if name and name not in self._variables:
                raise self.error(key, f"uses ${name}, which is not among the [variables]")
            return self._variables[name] if name else "$"

        if "\0" in text:
            raise self.error(key, "holds a NUL character")
        return _VARIABLE.sub(value, text)

    def refuse_strays(self) -> None:
        """Refuse this table's keys that have not been asked for."""
        for key in sorted(self._values.keys() - self._asked):
            near = difflib.get_close_matches(key, self._asked, n=1)
            hint = (
                f"did you mean {near[0]}?" if near else f"known: {', '.join(sorted(self._asked))}"
            )
            raise self.error(key, f"has no meaning here; {hint}")

    def _refuse_all_strays(self) -> None:
        self.refuse_strays()
        for part in self._parts:
            part._refuse_all_strays()
