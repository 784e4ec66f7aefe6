"""Progress, warnings and notes, which go to standard error."""

import argparse
import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from fairseq_cbsum.text.characters import printable


def notify(line: str) -> None:
    """Print a ``line`` of progress."""
    print(printable(line), file=sys.stderr, flush=True)


@contextmanager
def printed_warnings(args: argparse.Namespace) -> Iterator[None]:
    """Print, once each, the warnings and notes that the block's scores and analyses log."""
    seen = set()

    class Printer(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            kind = f"cbsum {args.command}: warning" if record.levelno > logging.INFO else "note"
            if (line := f"{kind}: {record.getMessage()}") not in seen:
                seen.add(line)
                notify(line)

    printer = Printer()
    loggers = [logging.getLogger(f"fairseq_cbsum.{name}") for name in ("metrics", "analysis")]
    for logger in loggers:
        logger.addHandler(printer)
        logger.setLevel(logging.INFO)
        logger.propagate = False
    try:
        yield
    finally:
        for logger in loggers:
            logger.removeHandler(printer)
            logger.setLevel(logging.NOTSET)
            logger.propagate = True
