"""``cbsum summarize``: users' own articles in, readable summaries out."""

import argparse
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import tee
from typing import NamedTuple

from fairseq_cbsum.cli import reading
from fairseq_cbsum.cli.messages import notify
from fairseq_cbsum.errors import CbsumError
from fairseq_cbsum.inference.options import RANGES, SWITCHES, Options
from fairseq_cbsum.inference.summary import Summary, language_warning
from fairseq_cbsum.io.options import Notes, ReadOptions, whole_number
from fairseq_cbsum.io.order import Order, in_order
from fairseq_cbsum.io.pairs import read_pairs
from fairseq_cbsum.io.piped_lines import read_piped_lines
from fairseq_cbsum.io.streams import STANDARD_INPUT
from fairseq_cbsum.text.characters import without_controls
from fairseq_cbsum.text.terminal import json_line, printable

_HELP = {
    "min_len": "the shortest summary (default: from the training data)",
    "max_len": "the longest summary (default: from the training data)",
    "beam": "the width of the search (default: 4)",
    "no_repeat_ngram_size": "write no run of N words twice; 0 allows it (default: 3, or 6 for "
    "subwords and characters)",
    "max_source_positions": "how much of an article is read (default: as much as in training)",
    "batch_size": "articles at a time (default: %(default)s)",
    "splice_penalty": "the cost of each word at which a summary leaves the article's "
    "sentences; more keeps them whole (default: the model's own, 0 for one that you train)",
    "whole_sentences": "take sentences of the article word for word, or let the pointer decoder "
    "write (default: the model's own, unless a flag of the search is given)",
    "num_sentences": "the most sentences (default: 3 whole ones, or as many as the pointer writes)",
    "max_words": "the most words, as they stand between spaces",
    "guided": "the pointer decoder reads the selector's best sentences, and not the first",
    "exact_search": "score every word of the vocabulary in 32 bits (default: a large one is "
    "screened in 8 bits, and only likely words are scored exactly)",
    "copy_threshold": "it copies no word that the selector scores below N percent",
}
_OF_BOTH_MODES = ("whole_sentences", "num_sentences", "max_words", "batch_size")

_Summarize = Callable[[Iterable[str]], Iterator[Summary]]


class _Answer(NamedTuple):
    """For an article, or for a line of ``--stream`` that has an ``error``."""

    id: str | None
    article: str
    summary: Summary
    error: str | None = None


@dataclass
class _Totals:
    """What the warnings at the end are about."""

    articles: int = 0
    errors: int = 0
    truncated: int = 0
    first_truncated: str = ""
    cut_short: int = 0
    read: int = 0
    unknown: int = 0

    def add(self, answer: _Answer, name: str) -> None:
        summary = answer.summary
        self.articles += 1
        self.errors += answer.error is not None
        self.truncated += summary.is_truncated
        self.first_truncated = self.first_truncated or (name if summary.is_truncated else "")
        self.cut_short += summary.is_cut_short
        self.read += summary.read
        self.unknown += summary.unknown

    def warn(self, limit: int) -> None:
        if self.truncated:
            _warn(
                f"{self.truncated:,} of {self.articles:,} articles were cut to their first "
                f"{limit:,} words, the first being {self.first_truncated!r}; "
                "--max-source-positions reads more"
            )
        if self.cut_short:
            _warn(f"a limit of length cut {self.cut_short:,} of {self.articles:,} summaries short")
        if message := language_warning(self.read, self.unknown):
            _warn(message)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "files",
        nargs="*",
        metavar="FILE",
        help="documents, tables, folders or archives (default: standard input)",
    )
    reading.add_model_options(parser)
    add("--output", metavar="FILE", help="write here, not to standard output")
    add(
        "--jsonl", action="store_true", help="write JSON Lines with ids, as for an --output *.jsonl"
    )
    add("--with-text", action="store_true", help="the same, with each article as it was read")
    add("--stream", action="store_true", help="answer each line of standard input at once")
    general = parser.add_argument_group("summary")
    search = parser.add_argument_group(
        "search", "For the pointer decoder. Lengths count words and punctuation, or subwords."
    )
    for name, default in Options()._asdict().items():
        add = (general if name in _OF_BOTH_MODES else search).add_argument
        flag, text = "--" + name.replace("_", "-"), _HELP[name]
        if name in SWITCHES:
            action = argparse.BooleanOptionalAction if default is None else "store_true"
            add(flag, action=action, help=text)
        else:
            add(flag, type=whole_number(*RANGES[name]), default=default, metavar="N", help=text)
    reading.add_reading_options(parser, summaries=False)


def run(args: argparse.Namespace) -> None:
    paths, model = args.files or [STANDARD_INPUT], reading.model_path(args)
    _check_flags(args, paths)
    reading.check_inputs(paths)
    reading.check_summaries_path(args.output, paths, [model])
    # Importing torch takes seconds, which --help and a mistyped flag should not cost.
    from fairseq_cbsum import cores
    from fairseq_cbsum.inference.engine import Engine
    from fairseq_cbsum.inference.loading import load_model

    cores.share()
    engine = Engine(load_model(model, args.device, args.user_dir))
    options = Options(**{name: getattr(args, name) for name in Options._fields})
    if not args.model:
        card = os.path.join(model, "README.md")
        notify(f"Using the small model of English news that comes with the package; see {card}")
    if STANDARD_INPUT in paths and sys.stdin.isatty():
        notify("Type or paste the text, and end it with Ctrl-D.")

    summarize, unreadable, totals = partial(engine.run, options=options), Notes(), _Totals()
    read_options = replace(reading.read_options(args), unreadable=unreadable)
    with reading.open_output(args.output) as stream:
        for answer in (
            _of_each_line(summarize, read_options)
            if args.stream
            else in_order(_of_files(summarize, args, read_options))
        ):
            name = answer.id or str(totals.articles + 1)
            print(_line(answer, name, args), file=stream, flush=args.stream)
            totals.add(answer, name)
        reading.print_notes(read_options.notes)
        for error in unreadable:
            _warn(error)
        if not (totals.articles or args.stream):
            raise CbsumError(f"{', '.join(args.files) or 'standard input'}: holds no article")

    totals.warn(args.max_source_positions or engine.description.config.max_source_positions)
    if failed := totals.errors + len([*unreadable]):
        kind = ("line" if args.stream else "file") + "s" * (failed > 1)
        raise CbsumError(f"{failed:,} {kind} could not be read; the others were summarized")


def _check_flags(args: argparse.Namespace, paths: list[str]) -> None:
    if None not in (args.min_len, args.max_len) and args.min_len > args.max_len:
        raise CbsumError(f"--min-len {args.min_len} is more than --max-len {args.max_len}")
    if args.stream and (paths != [STANDARD_INPUT] or args.output or args.one_per == "file"):
        raise CbsumError(
            "--stream answers each line of standard input on standard output, so it takes no "
            "FILE, --output or --one-per file"
        )


def _of_files(
    summarize: _Summarize, args: argparse.Namespace, options: ReadOptions
) -> Iterator[tuple[Order, _Answer]]:
    ahead, pairs = tee(read_pairs(args.files or [STANDARD_INPUT], "ignored", options))
    with reading.progress_bar("articles", hidden=not args.output and sys.stdout.isatty()) as bar:
        for summary in summarize(pair.article for pair in ahead):
            pair = next(pairs)
            bar.update()
            # A folder's answers are held until they can be sorted.
            yield pair.order, _Answer(pair.id, pair.article if args.with_text else "", summary)


def _of_each_line(summarize: _Summarize, options: ReadOptions) -> Iterator[_Answer]:
    for line in read_piped_lines(options):
        if isinstance(line, CbsumError):
            _warn(str(line))
            yield _Answer(None, "", next(summarize([""])), str(line))
        else:
            yield _Answer(line.id, line.article, next(summarize([line.article])))


def _line(answer: _Answer, name: str, args: argparse.Namespace) -> str:
    summary = answer.summary
    if not (args.jsonl or args.with_text or (args.output or "").lower().endswith(".jsonl")):
        # A model's own words come from a file too.
        text = without_controls(summary.text)
        is_one_of_many = len(args.files) > 1 or any(map(os.path.isdir, args.files))
        is_named = answer.id and not args.output and sys.stdout.isatty() and is_one_of_many
        return f"{printable(name)}: {text}\n" if is_named else text
    record = {
        "id": name,
        "summary": "\n".join(summary.sentences),
        "cut": summary.is_truncated,
        "cut_short": summary.is_cut_short,
        "spans": summary.spans,
        "scores": summary.scores and [round(score, 4) for score in summary.scores],
        "text": answer.article if args.with_text else None,
        "error": answer.error,
    }
    return json_line({key: value for key, value in record.items() if value is not None})


def _warn(message: str) -> None:
    notify(f"cbsum summarize: warning: {message}")
