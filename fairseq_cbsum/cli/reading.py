"""What the commands that read articles share: their flags, checks and progress bar."""

import argparse
import os
import sys
from collections.abc import Iterable
from typing import Any, get_args

from tqdm import tqdm

from fairseq_cbsum.cli.scoring_options import whole_number
from fairseq_cbsum.errors import CbsumError
from fairseq_cbsum.io.fields import Lists
from fairseq_cbsum.io.formats import table
from fairseq_cbsum.io.formats.plain import Unit
from fairseq_cbsum.io.lines import MAX_LINE_CHARACTERS
from fairseq_cbsum.io.pairs import PairReader, ReadOptions
from fairseq_cbsum.io.streams import STANDARD_INPUT

_NOTES_SHOWN = 5


def add_reading_options(parser: argparse.ArgumentParser, summaries: bool) -> None:
    add = parser.add_argument_group("reading", "The format is found from the file.").add_argument
    add("--article-field", metavar="NAME", help="the field or column with the article")
    if summaries:
        add("--summary-field", metavar="NAME", help="the field or column with the summary")
        add("--summary-lists", choices=get_args(Lists), help="what a list in that field holds")
    add(
        "--one-per",
        choices=get_args(Unit),
        help="whether plain text has one article a line, or is one article (default: by its shape)",
    )
    add(
        "--max-record-size",
        type=whole_number(1, 2_000_000_000),
        default=MAX_LINE_CHARACTERS,
        metavar="N",
        help=f"refuse a record of more characters (default: {MAX_LINE_CHARACTERS:,})",
    )


def pair_reader(args: argparse.Namespace) -> PairReader:
    names = ReadOptions.__dataclass_fields__
    return PairReader(ReadOptions(**{name: x for name, x in vars(args).items() if name in names}))


def check_inputs(paths: Iterable[str]) -> None:
    """Name a missing file before any work is done."""
    paths = list(paths)
    if paths.count(STANDARD_INPUT) > 1:
        raise CbsumError("standard input can be read only once")
    for path in paths:
        if path != STANDARD_INPUT and not os.path.exists(path):
            raise CbsumError(f"{path}: no such file")


def refuse_table(output: str) -> None:
    """Summaries are written as lines or as JSON Lines, whatever the file is called."""
    if output.lower().endswith((*table.SUFFIXES, ".xlsx", ".parquet")):
        raise CbsumError(f"--output {output}: no table is written; name a .jsonl or a .txt file")


def print_notes(notes: list[str]) -> None:
    for note in notes[:_NOTES_SHOWN]:
        print(f"note: {note}", file=sys.stderr)
    if len(notes) > _NOTES_SHOWN:
        print(f"note: and {len(notes) - _NOTES_SHOWN:,} more such notes", file=sys.stderr)


def progress_bar(unit: str, hidden: bool = False) -> Any:
    """A counter on standard error. In a log it moves only every half minute."""
    # Its watchdog is a thread, which must not be running when worker processes are forked.
    tqdm.monitor_interval = 0
    on_terminal = sys.stderr.isatty()
    pause = 0.5 if on_terminal else 30
    return tqdm(
        unit=f" {unit}",
        delay=pause,
        mininterval=pause,
        miniters=1,
        leave=not on_terminal,
        disable=hidden,
    )
