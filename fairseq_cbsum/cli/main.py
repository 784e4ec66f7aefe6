"""Chooses the subcommand, and turns errors into one line and an exit status."""

import argparse
import atexit
import errno
import gc
import io
import logging
import os
import signal
import sys
from collections.abc import Callable, Sequence
from importlib import import_module

from fairseq_cbsum import __version__
from fairseq_cbsum.errors import CbsumError
from fairseq_cbsum.text import printable

# Each command's module, which has its `add_NAME(parser)` and `run_NAME(args)`, and what it does.
COMMANDS = {
    "preprocess": ("data", "make a data folder for fairseq-train from articles and summaries"),
    "train": ("train", "train with a recipe: cross-entropy, coverage, reinforcement learning"),
    "summarize": ("summarize", "summarize articles, web pages, e-mails, PDFs and Word files"),
    "adapt": ("analysis", "fine-tune a model on a few hundred pairs, and say whether to use it"),
    "export": ("train", "write a checkpoint's model without what only training needs"),
    "import-bart": ("train", "write a BART of transformers as a checkpoint of fairseq"),
    "score": ("evaluate", "score summaries against references with ROUGE, METEOR or BERTScore"),
    "compare": ("evaluate", "test whether systems differ from a baseline by more than chance"),
    "baseline": ("data", "make summaries without a model, such as the first sentences"),
    "analyze": ("analysis", "measure memory, saliency, repetition and abstraction"),
    "human-eval": ("analysis", "make a page for a blind comparison by raters, and tally it"),
    "report": ("analysis", "write one HTML page with scores, learning curves and examples"),
    "experiment": ("train", "train, decode and score the systems of a plan, and make its tables"),
    "user-dir": ("train", "print the path to give to fairseq's --user-dir"),
}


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


def main(argv: Sequence[str] | None = None) -> int:
    """Run ``cbsum`` and return its exit status."""
    if argv is None:
        # Modules and texts stay until the process ends, so searching them for garbage is in vain.
        gc.set_threshold(100_000)
        # Triton, which torch's optimizers load, would report its frozen objects as leaks.
        atexit.register(lambda: None if "triton" in sys.modules else gc.freeze())
    args = parse(sys.argv[1:] if argv is None else argv)
    return run_command(f"cbsum {args.command}", lambda: args.run(args))


def parse(argv: Sequence[str]) -> argparse.Namespace:
    """``args.run(args)`` carries the command out."""
    parser = argparse.ArgumentParser(
        prog="cbsum", description="Closed-book training of summarizers with fairseq."
    )
    parser.add_argument("--version", action="version", version=f"cbsum {__version__}")
    subparsers = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for name, (topic, summary) in COMMANDS.items():
        subparser = subparsers.add_parser(name, help=summary, description=summary)
        # Only the chosen command is imported, so that none pays for another's start-up.
        if name in argv[:1]:
            module, word = import_module(f"{__package__}.{topic}"), name.replace("-", "_")
            getattr(module, f"add_{word}")(subparser)
            subparser.set_defaults(run=getattr(module, f"run_{word}"))
    args, others = parser.parse_known_args(argv)
    if others and "other_flags" not in args:
        parser.error(f"unrecognized arguments: {' '.join(others)}")
    args.other_flags = others
    return args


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
