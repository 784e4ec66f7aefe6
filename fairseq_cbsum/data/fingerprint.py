"""Hashes of files' content, by which finished work is known again after a folder has moved."""

import hashlib
from collections.abc import Iterable
from pathlib import Path

from fairseq_cbsum.errors import file_errors


def fingerprint(paths: Iterable[Path]) -> str:
    """Of the files' content, and of the names and content of all files under the folders."""
    digest = hashlib.sha256()
    for path in paths:
        with file_errors(path):
            for name in filter(Path.is_file, sorted(path.rglob("*"))) if path.is_dir() else [path]:
                if name != path:
                    digest.update(b"%a %d " % (str(name.relative_to(path)), name.stat().st_size))
                with open(name, "rb") as file:
                    while block := file.read(1 << 20):
                        digest.update(block)
    return digest.hexdigest()


def training_fingerprint(folders: Iterable[str]) -> str:
    """Of the data folders' dictionaries, and of every split but the test split."""
    return fingerprint(
        path
        for folder in map(Path, folders)
        for pattern in ("dict.*.txt", "*.idx", "*.bin")
        for path in sorted({*folder.glob(pattern)} - {*folder.glob("test.*")})
    )
