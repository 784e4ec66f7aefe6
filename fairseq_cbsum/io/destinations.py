"""Checks, before any work is done, that an output replaces nothing that the user needs."""

import contextlib
import os
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

from fairseq_cbsum.errors import CbsumError

_MODEL_FILES = (
    *("model.json", "*.safetensors", "vocabulary.txt", "*.codes", "README.md"),
    *("*.pt", "stage.json", "cbsum.json", "dict.*.txt", "*.idx", "*.bin"),
)


def check_output_path(
    path: str | Path, inputs: Iterable[str | Path], models: Iterable[str | Path] = ()
) -> None:
    """Refuse a file that cannot be written, or that the command reads under any name.

    Args:
        path: The file to write.
        inputs: The files and folders that are read, or ``-`` for standard input. Every file
            under such a folder is an input.
        models: The checkpoints, exports, save folders and data folders that are read. Other
            files in these folders, such as earlier summaries, may be replaced.

    Raises:
        CbsumError: If ``path`` is one of those files, is a folder, or is in no folder.
    """
    if os.path.isdir(path):
        raise CbsumError(f"cannot write {path}: it is a folder")
    if not os.path.isdir(os.path.dirname(os.path.realpath(path))):
        raise CbsumError(f"cannot write {path}: there is no folder {Path(path).parent}")
    if not os.path.isfile(path):
        return
    if any(_is_same(path, file) for name in inputs for file in _files(name)):
        raise CbsumError(f"cannot write {path}: it is also an input")
    for model in models:
        for file in _files(model):
            if _is_same(path, file) and (file == Path(model) or any(map(file.match, _MODEL_FILES))):
                raise CbsumError(f"cannot write {path}: it is a part of {model}")


def _files(path: str | Path) -> Iterator[Path]:
    yield Path(path)
    seen = set()
    for folder, folders, names in os.walk(os.path.expanduser(path), followlinks=True):
        # A link may lead back to a folder above.
        if (real := os.path.realpath(folder)) in seen:
            folders.clear()
        seen.add(real)
        yield from (Path(folder, name) for name in names)


def _is_same(output: str | Path, file: Path) -> bool:
    with contextlib.suppress(OSError, ValueError, RuntimeError):
        status = os.fstat(sys.stdin.fileno()) if str(file) == "-" else file.expanduser().stat()
        return os.path.samestat(os.stat(output), status)
    return False
