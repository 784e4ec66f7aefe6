"""How the commands that score summaries print their warnings."""

import argparse
import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from fairseq_cbsum.text.terminal import printable


@contextmanager
def printed_warnings(args: argparse.Namespace) -> Iterator[None]:
    """Print, once each, the warnings and notes that the block's scores and analyses log."""
    seen = set()

    class Printer(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            kind = f"cbsum {args.command}: warning" if record.levelno > logging.INFO else "note"
            if (line := f"{kind}: {printable(record.getMessage())}") not in seen:
                seen.add(line)
                print(line, file=sys.stderr)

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
