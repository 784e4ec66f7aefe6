"""How the commands that score summaries print their warnings."""

import argparse
import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from fairseq_cbsum.metrics.scoring import TITLES
from fairseq_cbsum.metrics.settings import Settings, whole_number
from fairseq_cbsum.metrics.significance import with_interval

__all__ = ["TITLES", "printed_warnings", "scoring_settings", "warn", "whole_number"]
__all__ += ["with_interval"]

scoring_settings = Settings.from_flags


def warn(args: argparse.Namespace, message: str) -> None:
    print(f"cbsum {args.command}: warning: {message}", file=sys.stderr)


@contextmanager
def printed_warnings(args: argparse.Namespace) -> Iterator[None]:
    """Print, once each, what the block's scores and analyses log."""
    seen = set()

    class Printer(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            if record.getMessage() not in seen:
                seen.add(record.getMessage())
                warn(args, record.getMessage())

    printer = Printer(logging.WARNING)
    loggers = [logging.getLogger(f"fairseq_cbsum.{name}") for name in ("metrics", "analysis")]
    for logger in loggers:
        logger.addHandler(printer)
        logger.propagate = False
    try:
        yield
    finally:
        for logger in loggers:
            logger.removeHandler(printer)
            logger.propagate = True
