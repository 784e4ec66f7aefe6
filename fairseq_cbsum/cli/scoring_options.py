"""How the commands that score summaries print their warnings."""

import argparse
import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from fairseq_cbsum.text.terminal import printable


def warn(args: argparse.Namespace, message: str) -> None:
    print(f"cbsum {args.command}: warning: {printable(message)}", file=sys.stderr)


@contextmanager
def printed_warnings(args: argparse.Namespace) -> Iterator[None]:
    """Print, once each, the warnings and notes that the block's scores and analyses log."""
    seen = set()

    class Printer(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            if (message := record.getMessage()) in seen:
                return
            seen.add(message)
            if record.levelno > logging.INFO:
                warn(args, message)
            else:
                print(f"note: {printable(message)}", file=sys.stderr)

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
