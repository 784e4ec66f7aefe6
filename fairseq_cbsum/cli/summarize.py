"""``cbsum summarize``: users' own articles in, readable summaries out."""

import argparse
import os
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from itertools import tee

from fairseq_cbsum.cli.common import (
    add_model_options,
    add_reading_options,
    check_inputs,
    check_summaries_path,
    model_path,
    open_output,
    print_notes,
    progress_bar,
    read_options,
)
from fairseq_cbsum.cli.messages import notify
from fairseq_cbsum.errors import CbsumError
from fairseq_cbsum.io.files import Order, in_order
from fairseq_cbsum.io.lines import STANDARD_INPUT, whole_number
from fairseq_cbsum.io.pairs import Pair, read_inputs, read_stream
from fairseq_cbsum.summarize.options import RANGES, SWITCHES, Options
from fairseq_cbsum.summarize.summary import Summary
from fairseq_cbsum.text.characters import json_line, printable, without_controls
from fairseq_cbsum.text.prose import Text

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

_Summarize = Callable[[Iterable[Text]], Iterator[Summary]]


@dataclass
class _Totals:
    """What the warnings at the end are about: how many inputs had each trouble, and the first."""

    inputs: int = 0
    counts: Counter[str] = field(default_factory=Counter)
    first: dict[str, str] = field(default_factory=dict)

    def add(self, pair: Pair, summary: Summary, name: str) -> None:
        self.inputs += 1
        troubles = {
            "error": pair.error,
            "truncated": summary.is_truncated and repr(name),
            "cut short": summary.is_cut_short and name,
            "language": summary.language_warning and f"{name!r}: {summary.language_warning}",
        }
        for kind, detail in troubles.items():
            if detail:
                self.counts[kind] += 1
                self.first.setdefault(kind, detail)

    def warn(self, limit: int) -> None:
        shares = {kind: f"{count:,} of {self.inputs:,}" for kind, count in self.counts.items()}
        if "truncated" in shares:
            _warn(
                f"{shares['truncated']} articles were cut to their first {limit:,} words, the "
                f"first being {self.first['truncated']}; --max-source-positions reads more"
            )
        if "cut short" in shares:
            _warn(f"a limit of length cut {shares['cut short']} summaries short")
        if "language" in shares:
            _warn(f"in {shares['language']} articles, such as {self.first['language']}")


def add_summarize(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "files",
        nargs="*",
        metavar="FILE",
        help="documents, tables, folders or archives (default: standard input)",
    )
    add_model_options(parser)
    add("--output", metavar="FILE", help="write here, not to standard output")
    add(
        "--jsonl", action="store_true", help="write JSON Lines with ids, as for an --output *.jsonl"
    )
    add("--with-text", action="store_true", help="the same, with each article as it was read")
    add("--stream", action="store_true", help="answer each line of standard input at once")
    add("--quiet", action="store_true", help="print no notes or progress, only warnings and errors")
    general = parser.add_argument_group("summary")
    search = parser.add_argument_group(
        "search", "For the pointer decoder. Lengths count words and punctuation, or subwords."
    )
    for name, default in Options()._asdict().items():
        add = (general if name in _OF_BOTH_MODES else search).add_argument
        flag, text = _flag(name), _HELP[name]
        if name in SWITCHES:
            action = argparse.BooleanOptionalAction if default is None else "store_true"
            add(flag, action=action, help=text)
        else:
            add(flag, type=whole_number(*RANGES[name]), default=default, metavar="N", help=text)
    add_reading_options(parser, summaries=False)


def run_summarize(args: argparse.Namespace) -> None:
    paths, model = args.files or [STANDARD_INPUT], model_path(args)
    _check_flags(args, paths)
    check_inputs(paths)
    check_summaries_path(args.output, paths, [model])
    # Importing torch takes seconds, which --help and a mistyped flag should not cost.
    from fairseq_cbsum import cores
    from fairseq_cbsum.summarize.engine import Engine
    from fairseq_cbsum.summarize.loading import load_model

    cores.share()
    engine = Engine(load_model(model, args.device, args.user_dir))
    options = Options(**{name: getattr(args, name) for name in Options._fields})
    notes = []
    if not args.model:
        card = os.path.join(model, "README.md")
        notes.append(
            f"Using the small model of English news that comes with the package; see {card}"
        )
    is_switched = engine.description.whole_sentences and not engine.takes_whole_sentences(options)
    if is_switched and options.whole_sentences is None:
        flag = _flag([*options.of_the_search(), "max_source_positions"][0])
        notes.append(
            f"note: {flag} switches from whole sentences to the pointer decoder, which can say "
            "what the article does not; --max-words and --num-sentences keep whole sentences"
        )
    if STANDARD_INPUT in paths and sys.stdin.isatty():
        notes.append("Type or paste the text, and end it with Ctrl-D.")
    for note in [] if args.quiet else notes:
        notify(note)

    totals = _write(partial(engine.run, options=options), paths, args)
    totals.warn(args.max_source_positions or engine.description.config.max_source_positions)
    if failed := totals.counts["error"]:
        raise CbsumError(
            totals.first["error"]
            if totals.inputs == 1
            else f"{failed:,} of {totals.inputs:,} inputs could not be read, and have no summary"
        )


def _write(summarize: _Summarize, paths: list[str], args: argparse.Namespace) -> _Totals:
    options, totals = read_options(args), _Totals()
    has_records = args.jsonl or args.with_text or (args.output or "").lower().endswith(".jsonl")
    answers: Iterator[tuple[Pair, Summary]]
    if args.stream:
        answers = (x for pair in read_stream(options) for _, x in _answers(summarize, [pair], args))
    else:
        answers = in_order(_answers(summarize, read_inputs(paths, options), args))
    with open_output(args.output) as stream:
        for pair, summary in answers:
            name = pair.id or str(totals.inputs + 1)
            totals.add(pair, summary, name)
            if has_records:
                print(_record(pair, summary, name, args.with_text), file=stream, flush=args.stream)
            elif args.stream or not pair.error:
                print(_line(pair, summary, args), file=stream, flush=args.stream)
            elif not pair.order[1]:
                # Plain lines cannot say which one failed. A folder's files are named instead.
                raise CbsumError(pair.error)
            if pair.error:
                _warn(pair.error)
        if not args.quiet:
            print_notes(options.notes)
        if not (totals.inputs or args.stream):
            raise CbsumError(f"{', '.join(args.files) or 'standard input'}: holds no article")
    return totals


def _check_flags(args: argparse.Namespace, paths: list[str]) -> None:
    if None not in (args.min_len, args.max_len) and args.min_len > args.max_len:
        raise CbsumError(f"--min-len {args.min_len} is more than --max-len {args.max_len}")
    if args.stream and (paths != [STANDARD_INPUT] or args.output or args.one_per == "file"):
        raise CbsumError(
            "--stream answers each line of standard input on standard output, so it takes no "
            "FILE, --output or --one-per file"
        )


def _answers(
    summarize: _Summarize, pairs: Iterable[Pair], args: argparse.Namespace
) -> Iterator[tuple[Order, tuple[Pair, Summary]]]:
    ahead, behind = tee(map(_within_limits, pairs))
    is_hidden = args.quiet or args.stream or (not args.output and sys.stdout.isatty())
    with progress_bar("articles", hidden=is_hidden) as bar:
        for summary in summarize(pair.paragraphs or pair.article for pair in ahead):
            pair = next(behind)
            bar.update()
            # A folder's answers are held until they can be sorted, so their texts are let go.
            pair = pair._replace(article=pair.article if args.with_text else "", paragraphs=())
            yield pair.order, (pair, summary)


def _within_limits(pair: Pair) -> Pair:
    from fairseq_cbsum.summarize.engine import check_size

    try:
        check_size(pair.id or "an article", pair.article)
    except CbsumError as error:
        return pair._replace(article="", paragraphs=(), error=str(error))
    return pair


def _line(pair: Pair, summary: Summary, args: argparse.Namespace) -> str:
    # A model's own words come from a file too.
    text = without_controls(summary.text)
    is_one_of_many = len(args.files) > 1 or any(map(os.path.isdir, args.files))
    if pair.id and not args.output and sys.stdout.isatty() and is_one_of_many:
        return f"{printable(pair.id)}: {text}\n"
    return text


def _record(pair: Pair, summary: Summary, name: str, with_text: bool) -> str:
    record = {
        "id": name,
        "summary": "\n".join(summary.sentences),
        "cut": summary.is_truncated,
        "cut_short": summary.is_cut_short,
        "spans": summary.spans,
        "scores": summary.scores and [round(score, 4) for score in summary.scores],
        "text": pair.article if with_text else None,
        "warnings": summary.warnings,
        "error": pair.error,
    }
    return json_line({key: value for key, value in record.items() if value is not None})


def _flag(option: str) -> str:
    return "--" + option.replace("_", "-")


def _warn(message: str) -> None:
    notify(f"cbsum summarize: warning: {message}")
