"""The error that users can mend themselves."""

from collections.abc import Iterator
from contextlib import contextmanager


class CbsumError(Exception):
    """Bad input or settings. The message names the file or flag, the place and the cause."""


@contextmanager
def file_errors(path: object) -> Iterator[None]:
    """Turn the block's ``OSError`` into a ``CbsumError`` that names its file, or else ``path``."""
    try:
        yield
    except OSError as error:
        raise CbsumError(f"{error.filename or path}: {error.strerror}") from None
