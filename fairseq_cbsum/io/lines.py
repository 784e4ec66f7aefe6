"""FORMER: names that have moved to ``io.files``, until their users have moved too."""

import argparse
import logging
from collections.abc import Callable

from fairseq_cbsum.io.files import *  # noqa: F403
from fairseq_cbsum.io.files import ReadOptions


class Notes(list[str]):
    def add(self, message: str, place: str = "") -> None:
        logging.getLogger(__name__).info(f"note: {place}: {message}" if place else f"note: {message}")


ReadOptions.notes = Notes()  # type: ignore[attr-defined]


def whole_number(least: int, most: int | None = None) -> Callable[[str], int]:
    """An argparse type."""

    def parse(text: str) -> int:
        digits = text.replace("_", "")
        if digits.isdecimal() and least <= int(digits) <= (most or int(digits)):
            return int(digits)
        span = f"from {least} to {most}" if most else f"of at least {least}"
        raise argparse.ArgumentTypeError(f"must be a whole number {span}, but is {text!r}")

    return parse
