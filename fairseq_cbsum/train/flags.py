"""A command's flags as a dictionary, so that later ones replace earlier ones."""

import ast
import re
import shlex
from collections.abc import Container, Sequence

from fairseq_cbsum.errors import CbsumError

Flags = dict[str, list[str]]

MAX_PROCESSES = 128
_FLAG = re.compile(r"--?[a-zA-Z]")
# fairseq hands the values of these flags to Python's `eval`.
_EVALUATED = re.compile(r"--(\w+-betas|adafactor-eps|pipeline-(\w+-)?(balance|devices))")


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
            values = flags[name] = [*earlier, value] if equals else [*earlier]
        elif values is None:
            raise CbsumError(f'"{word}" follows no flag')
        else:
            values.append(word)
    return flags


def fairseq_flags(words: str | Sequence[str]) -> Flags:
    """``parse_flags`` for ``words`` that go to one of fairseq's commands.

    Raises:
        CbsumError: For a value that fairseq would take for a flag or run as code, and for too
            many workers.
    """
    flags = parse_flags(words)
    for name, value in ((k, x) for k, values in flags.items() for x in values):
        if _FLAG.match(value):
            raise CbsumError(f"{name} cannot have the value {value}, which looks like a flag")
        if name == "--num-workers" and value not in map(str, range(MAX_PROCESSES + 1)):
            raise CbsumError(f"{name} must be from 0 to {MAX_PROCESSES}, but is {value}")
        if _EVALUATED.fullmatch(name) and not _is_numbers(value):
            raise CbsumError(
                f"{name} must be literal numbers, such as (0.9,0.98), but is {value}, "
                "which fairseq would run as Python"
            )
    return flags


def _is_numbers(text: str) -> bool:
    if not re.fullmatch(r"[-+\d.eE,()\[\] ]{1,200}", text):
        return False
    try:
        ast.literal_eval(text)
    except (ValueError, SyntaxError):
        return False
    return True


def flag_words(flags: Flags) -> list[str]:
    """The words of a command line with these ``flags``."""
    return [word for name, values in flags.items() for word in (name, *values)]


def first_value(flags: Flags, *names: str) -> str | None:
    """The value of the first of ``names`` that has one in ``flags``."""
    return next((flags[name][0] for name in names if flags.get(name)), None)
