"""The error that users can mend themselves."""

import math
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from fractions import Fraction


class CbsumError(Exception):
    """Bad input or settings. The message names the file or flag, the place and the cause."""


def check_choice(name: str, value: object, choices: Collection[str]) -> None:
    """Refuse a ``value`` of the setting ``name`` that is not among its ``choices``."""
    if value not in choices:
        allowed = " or ".join(choices) if len(choices) < 3 else f"one of {', '.join(choices)}"
        raise CbsumError(f"{name} must be {allowed}, but is {value!r}")


def check_bounds(name: str, value: float | None, least: float, most: float = math.inf) -> None:
    """Refuse a ``value`` of the setting ``name`` that is given, and is out of range or infinite."""
    if value is not None and not (least <= value <= most and value < math.inf):
        span = f"at least {least}" if most == math.inf else f"from {least} to {most:,}"
        raise CbsumError(f"{name} must be {span}, but is {value}")


def parse_share(name: str, value: object) -> float:
    """A number or a fraction from 0 to 1. Such flags are strings: float flags refuse fractions."""
    try:
        share = Fraction(str(value))
        if 0 <= share <= 1:
            return float(share)
    except (ValueError, ZeroDivisionError):
        pass
    raise CbsumError(f"{name} must be a number or a fraction from 0 to 1, but is {value}")


def check_limit(place: object, size: int, limit: int, unit: str, cure: str = "") -> None:
    """Refuse more than ``limit`` of a ``unit``, such as "references", at ``place``."""
    if size > limit:
        problem = f"{place}: {size:,} {unit} are over the limit of {limit:,}"
        raise CbsumError(f"{problem}; {cure}" if cure else problem)


@contextmanager
def at_place(place: str) -> Iterator[None]:
    """Start the message of an error in the block with ``place``."""
    try:
        yield
    except CbsumError as error:
        raise CbsumError(f"{place}: {error}") from None


@contextmanager
def file_errors(path: object) -> Iterator[None]:
    """Turn the block's ``OSError`` into a ``CbsumError`` that names its file, or else ``path``."""
    try:
        yield
    except OSError as error:
        raise CbsumError(f"{error.filename or path}: {error.strerror}") from None
