"""The error that users can mend themselves."""

import argparse
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NoReturn


class CbsumError(Exception):
    """Bad input or settings. The message names the file or flag, the place and the cause."""


@contextmanager
def file_errors(path: object) -> Iterator[None]:
    """Turn the block's ``OSError`` into a ``CbsumError`` that names its file, or else ``path``."""
    try:
        yield
    except OSError as error:
        raise CbsumError(f"{error.filename or path}: {error.strerror}") from None


class FlagParser(argparse.ArgumentParser):
    """Parses flags that come from a file or a program: it raises where argparse would exit."""

    def __init__(self) -> None:
        super().__init__(add_help=False)

    def error(self, message: str) -> NoReturn:
        raise CbsumError(message)
