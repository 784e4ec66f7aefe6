"""A user's own classes. A model's file names them, but only the user's word imports their code."""

import os
import pkgutil
import sys
from collections.abc import Mapping
from importlib import import_module
from pathlib import Path
from typing import Any

from fairseq_cbsum.errors import CbsumError
from fairseq_cbsum.nn import (
    ClosedBookDecoder,
    ClosedBookSummarizer,
    Encoder,
    PointerDecoder,
    Selector,
)

STOCK_CLASSES = {
    "summarizer": ClosedBookSummarizer,
    "encoder": Encoder,
    "decoder": PointerDecoder,
    "closed_book": ClosedBookDecoder,
    "selector": Selector,
}


def import_user_dir(path: str | os.PathLike[str]) -> None:
    """Import the folder ``path`` as fairseq imports its ``--user-dir``."""
    folder = Path(os.path.abspath(path))
    if not folder.is_dir() and os.fspath(path) != "fairseq_cbsum":
        raise CbsumError(f"--user-dir {path}: no such folder")
    if folder.name not in sys.modules:
        sys.path.insert(0, str(folder.parent))
        import_module(folder.name)
        for kind in ("tasks", "models"):
            for module in pkgutil.iter_modules([str(folder / kind)]):
                import_module(f"{folder.name}.{kind}.{module.name}")


def class_names(summarizer: ClosedBookSummarizer) -> dict[str, str]:
    """``module:Class`` for the summarizer and each of its parts, unless it is the stock one."""
    parts = {name: getattr(summarizer, name, summarizer) for name in STOCK_CLASSES}
    return {
        name: f"{type(part).__module__}:{type(part).__qualname__}"
        for name, part in parts.items()
        if part is not None and type(part) is not STOCK_CLASSES[name]
    }


def find_classes(names: Mapping[str, str], place: object) -> dict[str, Any]:
    """The classes that ``names`` name, among the modules that are already imported."""
    classes = {}
    for part, name in names.items():
        module, _, path = name.partition(":")
        found: Any = sys.modules.get(module)
        if found is None:
            raise missing_module(place, f"its {part} is {path}", module)
        for attribute in path.split("."):
            found = getattr(found, "__dict__", {}).get(attribute)
        if not (isinstance(found, type) and issubclass(found, STOCK_CLASSES.get(part, ()))):
            raise CbsumError(f"{place}: the module {module} has no {part} class named {path}")
        classes[part] = found
    return classes


def missing_module(place: object, need: str, module: str) -> CbsumError:
    return CbsumError(
        f"{place} needs the module {module}, since {need}; if you trust that code, give its "
        f"folder as --user-dir, or in Python import {module} first"
    )
