"""Making the flags of this plugin's components."""

from dataclasses import field
from typing import Any


def flag(help_text: str, default: Any = None) -> Any:
    """A dataclass field that fairseq turns into a flag with this ``help_text`` and ``default``."""
    return field(default=default, metadata={"help": help_text})
