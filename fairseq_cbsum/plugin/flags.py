"""Making and parsing the flags of this plugin's components."""

from dataclasses import field
from fractions import Fraction
from typing import Any

from fairseq_cbsum.errors import CbsumError


def flag(help_text: str, default: Any = None) -> Any:
    """A dataclass field that fairseq turns into a flag with this ``help_text`` and ``default``."""
    return field(default=default, metadata={"help": help_text})


def parse_share(name: str, value: object) -> float:
    """A number or a fraction from 0 to 1. Such flags are strings: float flags refuse fractions."""
    try:
        share = Fraction(str(value))
        if 0 <= share <= 1:
            return float(share)
    except (ValueError, ZeroDivisionError):
        pass
    raise CbsumError(f"{name} must be a number or a fraction from 0 to 1, but is {value}")
