"""What the subcommands of ``cbsum`` share: common flags, and how they report and end."""

import argparse
import errno
import io
import logging
import os
import signal
import sys
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, nullcontext
from typing import Any, TextIO

from fairseq_cbsum.errors import CbsumError
from fairseq_cbsum.io.files import STANDARD_INPUT, ReadOptions
from fairseq_cbsum.io.output import atomic_file, check_output_path
from fairseq_cbsum.io.reader import TABLE_READERS
from fairseq_cbsum.options import ModelOptions, add_options, options_from
from fairseq_cbsum.text import printable


def add_reading_options(parser: argparse.ArgumentParser, summaries: bool) -> None:
    """Add the flags for reading articles, and those for their ``summaries`` if these are read."""
    group = parser.add_argument_group("reading", "The format is found from the file.")
    names = ReadOptions.__dataclass_fields__
    add_options(group, ReadOptions, [x for x in names if summaries or not x.startswith("summary")])


def add_model_options(parser: argparse.ArgumentParser) -> None:
    """Add the flags that choose a trained model."""
    add_options(parser, ModelOptions)


def model_path(args: argparse.Namespace) -> str:
    """The model that those flags choose."""
    from fairseq_cbsum.checkpoints.metadata import NEWS_MODEL

    return options_from(ModelOptions, args).model or str(NEWS_MODEL)


def read_options(args: argparse.Namespace) -> ReadOptions:
    """The flags about reading that the command has."""
    return options_from(ReadOptions, args)


def check_inputs(paths: Iterable[str]) -> None:
    """Name a missing file before any work is done."""
    paths = list(paths)
    if paths.count(STANDARD_INPUT) > 1:
        raise CbsumError("standard input can be read only once")
    for path in paths:
        if path != STANDARD_INPUT and not os.path.exists(path):
            raise CbsumError(f"{path}: no such file")


def check_summaries_path(
    output: str | None, inputs: Iterable[str], models: Iterable[str] = ()
) -> None:
    """Refuse an ``--output`` that is named like a table, or that the command reads."""
    if not output:
        return
    if output.lower().endswith(tuple(TABLE_READERS)):
        raise CbsumError(f"--output {output}: no table is written; name a .jsonl or a .txt file")
    check_output_path(output, inputs, models)


def open_output(output: str | None) -> AbstractContextManager[TextIO]:
    """The file that ``--output`` names, or else standard output."""
    return atomic_file(output) if output else nullcontext(sys.stdout)


def progress_bar(unit: str, hidden: bool = False) -> Any:
    """A counter on standard error. In a log it moves only every half minute."""
    from tqdm import tqdm

    # Its watchdog is a thread, which must not be running when worker processes are forked.
    tqdm.monitor_interval = 0
    on_terminal = sys.stderr.isatty()
    pause = 0.5 if on_terminal else 30
    pace: dict[str, Any] = {"delay": pause, "mininterval": pause, "miniters": 1}
    return tqdm(unit=f" {unit}", leave=not on_terminal, disable=hidden, **pace)


class _Printer(logging.Handler):
    """The package tells the user things by ``logging``. A command prints each line once."""

    def __init__(self, command: str) -> None:
        super().__init__()
        self._command = command
        self._printed: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        line = record.getMessage()
        if record.levelno >= logging.WARNING:
            line = f"{self._command}: warning: {line}"
        if line not in self._printed:
            self._printed.add(line)
            print(printable(line), file=sys.stderr, flush=True)


def run_command(name: str, command: Callable[[], object]) -> int:
    """Run ``command``, and return the exit status of a program called ``name``."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")
    # A scheduler's signal should clear away half-written output, as Ctrl-C does.
    before = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    logger, printer = logging.getLogger("fairseq_cbsum"), _Printer(name)
    logger.addHandler(printer)
    logger.setLevel(logging.INFO)
    logger.propagate = False
    try:
        command()
        sys.stdout.flush()
        return 0
    except BrokenPipeError:
        _drop_output()
        return 141
    except KeyboardInterrupt:
        return 130
    except CbsumError as error:
        message = str(error)
    except MemoryError:
        message = "ran out of memory; give less at a time"
    except OSError as error:
        if not error.filename and error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        message = f"{error.filename or _failed_write()}: {error.strerror}"
    finally:
        logger.removeHandler(printer)
        logger.setLevel(logging.NOTSET)
        logger.propagate = True
        signal.signal(signal.SIGTERM, before)
    for line in f"{name}: error: {message}".split("\n"):
        print(printable(line), file=sys.stderr)
    return 1


def _failed_write() -> str:
    """An error in writing does not name its file. Standard output would fail again."""
    try:
        sys.stdout.flush()
        os.write(sys.stdout.fileno(), b"")
    except io.UnsupportedOperation:
        pass
    except OSError:
        _drop_output()
        return "cannot write to standard output"
    return "cannot write a file"


def _drop_output() -> None:
    """Python would try again to write what is buffered, and fail aloud, when it exits."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
