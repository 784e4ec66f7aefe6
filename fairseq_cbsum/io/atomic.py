"""Outputs that appear whole or not at all."""

import os
import shutil
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

from fairseq_cbsum.errors import CbsumError


@contextmanager
def atomic_file(path: str | Path) -> Iterator[TextIO]:
    """Write UTF-8 text that replaces ``path`` only if the block ends without an error."""
    target = Path(path)
    if target.exists() and not target.is_file():
        # A pipe or a device, such as /dev/stdout, cannot be replaced.
        with _named_errors(path), open(target, "w", encoding="utf-8", newline="\n") as stream:
            yield stream
        return
    with atomic_path(path) as draft, open(draft, "x", encoding="utf-8", newline="\n") as stream:
        yield stream


@contextmanager
def atomic_path(path: str | Path) -> Iterator[Path]:
    """Yield the name of a file to make, which replaces ``path`` if the block ends well."""
    target = Path(path).resolve()
    draft = _draft_beside(target)
    try:
        with _named_errors(path):
            yield draft
            os.replace(draft, target)
    finally:
        if draft.exists():
            draft.unlink()


@contextmanager
def atomic_folder(path: str | Path) -> Iterator[Path]:
    """Yield an empty folder that replaces ``path`` only if the block ends without an error."""
    target = Path(path).resolve()
    draft, old = _draft_beside(target), _draft_beside(target)
    new_parents = [parent for parent in target.parents if not parent.exists()]
    try:
        with _named_errors(path):
            draft.mkdir(parents=True)
            yield draft
            if target.exists():
                target.rename(old)
            draft.rename(target)
    except BaseException:
        shutil.rmtree(draft, ignore_errors=True)
        if old.exists() and not target.exists():
            old.rename(target)
        for parent in new_parents:
            if parent.is_dir() and not any(parent.iterdir()):
                parent.rmdir()
        raise
    shutil.rmtree(old, ignore_errors=True)


def check_destination(path: Path, command: str, files: Sequence[str], overwrite: bool) -> None:
    """Refuse to replace a folder unasked, or one with anything but the ``files`` of ``command``.

    ``files`` are patterns, and the first names a file that every such folder has.
    """
    with _named_errors(path):
        if not path.exists() or (path.is_dir() and not any(path.iterdir())):
            return
        if not (path / files[0]).is_file():
            raise CbsumError(f"{path} exists and is not a folder of `{command}`; choose another")
        if not overwrite:
            raise CbsumError(f"{path} exists; give --overwrite to replace it")
        for file in sorted(path.iterdir()):
            if not any(file.match(pattern) for pattern in files):
                raise CbsumError(f"--overwrite would delete {file}; move it away first")


def _draft_beside(target: Path) -> Path:
    return target.with_name(f".{target.name}.{uuid.uuid4().hex[:8]}.partial")


@contextmanager
def _named_errors(path: str | Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise CbsumError(f"cannot write {path}: {error.strerror or error}") from error
