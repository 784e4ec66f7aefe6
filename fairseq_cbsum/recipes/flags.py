"""A command's flags as a dictionary, so that later ones replace earlier ones."""

import argparse
import re
import shlex
from collections.abc import Container, Iterator, Sequence
from contextlib import contextmanager
from typing import NoReturn

from fairseq_cbsum.errors import CbsumError

Flags = dict[str, list[str]]

_FLAG = re.compile(r"--?[a-zA-Z]")


def parse_flags(words: str | Sequence[str], repeatable: Container[str] = ()) -> Flags:
    """Group words by the flag that they follow.

    Args:
        words: The words, or a text that is split as by a shell. Nothing in it is run.
        repeatable: The flags that gather the values of all their uses.

    Raises:
        CbsumError: If a quote is not closed, or the first word is no flag.
    """
    try:
        words = shlex.split(words) if isinstance(words, str) else words
    except ValueError as error:
        raise CbsumError(str(error)) from None
    flags: Flags = {}
    values: list[str] | None = None
    for word in words:
        if _FLAG.match(word):
            name, equals, value = word.partition("=")
            earlier = flags.get(name, []) if name in repeatable else []
            values = flags[name] = earlier + [value] * bool(equals)
        elif values is None:
            raise CbsumError(f'"{word}" follows no flag')
        else:
            values.append(word)
    return flags


def flag_words(flags: Flags) -> list[str]:
    """The words of a command line with these ``flags``."""
    return [word for name, values in flags.items() for word in (name, *values)]


def first_value(flags: Flags, *names: str) -> str | None:
    """The value of the first of ``names`` that has one in ``flags``."""
    return next((flags[name][0] for name in names if flags.get(name)), None)


@contextmanager
def at_place(place: str) -> Iterator[None]:
    """Start the message of an error in the block with ``place``, where the flags were written."""
    try:
        yield
    except CbsumError as error:
        raise CbsumError(f"{place}: {error}") from None


class FlagParser(argparse.ArgumentParser):
    """Parses flags that come from a file or a program: it raises where argparse would exit."""

    def __init__(self) -> None:
        super().__init__(add_help=False)

    def error(self, message: str) -> NoReturn:
        raise CbsumError(message)
