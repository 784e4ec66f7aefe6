"""A command's flags as a dictionary, so that later ones replace earlier ones."""

import re
from collections.abc import Container, Sequence

from fairseq_cbsum.errors import CbsumError

Flags = dict[str, list[str]]


def parse_flags(words: Sequence[str], repeatable: Container[str] = ()) -> Flags:
    """A flag that is ``repeatable`` gathers the values of all its uses."""
    flags: Flags = {}
    values: list[str] | None = None
    for word in words:
        if re.match(r"--?[a-zA-Z]", word):
            name, equals, value = word.partition("=")
            earlier = flags.get(name, []) if name in repeatable else []
            values = flags[name] = earlier + [value] * bool(equals)
        elif values is None:
            raise CbsumError(f'"{word}" follows no flag')
        else:
            values.append(word)
    return flags


def flag_words(flags: Flags) -> list[str]:
    return [word for name, values in flags.items() for word in (name, *values)]


def first_value(flags: Flags, *names: str) -> str | None:
    """Of the first of ``names`` that has any."""
    return next((flags[name][0] for name in names if flags.get(name)), None)


def take_number(flags: Flags, name: str, default: int) -> int:
    """Remove ``name`` from ``flags``, and return its whole number."""
    text = " ".join(flags.pop(name, [str(default)]))
    if not text.isdecimal() or not int(text):
        raise CbsumError(f"{name} must be a whole number above 0, but is {text or 'missing'}")
    return int(text)
