"""``cbsum summarize``: users' own articles in, readable summaries out."""

import argparse
import logging
import os
import sys
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import fields
from itertools import tee

from fairseq_cbsum import cli
from fairseq_cbsum.checkpoints import Model, load
from fairseq_cbsum.errors import CbsumError
from fairseq_cbsum.io.files import STANDARD_INPUT, Order, in_order
from fairseq_cbsum.io.pairs import Pair, read_inputs, read_stream
from fairseq_cbsum.options import add_options, options_from
from fairseq_cbsum.summarize import SEARCH_OPTIONS, TRUNCATED, Options, Summary
from fairseq_cbsum.text import json_line, printable, without_controls

logger = logging.getLogger(__name__)

# The warning about each kind of trouble. It says how many inputs had it, and names the first.
_TROUBLES = {
    "truncated": "{share} articles were cut to their first {limit:,} tokens, the first being "
    "{name!r}; --max-source-positions reads more",
    "cut short": "a limit of length cut {share} summaries short",
    "language": "in {share} articles, such as {name!r}: {cause}",
}


def add_summarize(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    inputs = "documents, tables, folders or archives (default: standard input)"
    add("files", nargs="*", metavar="FILE", help=inputs)
    cli.add_model_options(parser)
    add("--output", metavar="FILE", help="write here, not to standard output")
    records = "write a JSON record for every input, as for an --output *.jsonl"
    add("--jsonl", action="store_true", help=records)
    add("--with-text", action="store_true", help="the same, with each article as it was read")
    add("--stream", action="store_true", help="answer each line of standard input at once")
    add("--quiet", action="store_true", help="print no notes or progress, only warnings and errors")
    of_search = ["max_source_positions", *SEARCH_OPTIONS]
    general = [option.name for option in fields(Options) if option.name not in of_search]
    add_options(parser.add_argument_group("summary"), Options, only=general)
    about = (
        "Any of these asks for the pointer decoder, unless --whole-sentences is given. "
        "Lengths count words and punctuation, or subwords."
    )
    add_options(parser.add_argument_group("search", about), Options, only=of_search)
    cli.add_reading_options(parser, summaries=False)


def run_summarize(args: argparse.Namespace) -> None:
    paths, model_file = args.files or [STANDARD_INPUT], cli.model_path(args)
    has_records = args.jsonl or args.with_text or (args.output or "").lower().endswith(".jsonl")
    if args.stream and (paths != [STANDARD_INPUT] or args.output or args.one_per == "file"):
        raise CbsumError(
            "--stream answers each line of standard input on standard output, so it takes no "
            "FILE, --output or --one-per file"
        )
    # Among several files, a missing one gets a record with its error.
    if not has_records or len(paths) == 1:
        cli.check_inputs(paths)
    cli.check_summaries_path(args.output, paths, [model_file])
    if args.quiet:
        logging.getLogger("fairseq_cbsum").setLevel(logging.WARNING)
    options = options_from(Options, args)
    model = _load(model_file, options, args)
    if STANDARD_INPUT in paths and sys.stdin.isatty():
        logger.info("Type or paste the text, and end it with Ctrl-D.")

    answers: Iterator[tuple[Pair, Summary]]
    if args.stream:
        lines = read_stream(cli.read_options(args))
        answers = (x for pair in lines for _, x in _answers(model, [pair], options, args))
    else:
        pairs = read_inputs(paths, cli.read_options(args))
        answers = in_order(_answers(model, pairs, options, args))
    limit = options.max_source_positions or model.metadata.config.max_source_positions
    _write(answers, has_records, limit, args)


def _load(path: str, options: Options, args: argparse.Namespace) -> Model:
    # Importing torch takes seconds, which --help and a mistyped flag should not cost.
    from fairseq_cbsum.cores import share
    from fairseq_cbsum.summarize.summarizer import check, search_flags, takes_whole_sentences

    check(options)
    share()
    model = load(path, args.device, user_dir=args.user_dir)
    if not args.model:
        card = os.path.join(path, "README.md")
        logger.info(
            f"Using the small model of English news that comes with the package; see {card}"
        )
    is_switched = model.metadata.whole_sentences and not takes_whole_sentences(model, options)
    if is_switched and options.whole_sentences is None:
        flag = next(iter(search_flags(options)), "--max-source-positions")
        logger.info(
            f"note: {flag} switches from whole sentences to the pointer decoder, which can say "
            "what the article does not; --max-words and --num-sentences keep whole sentences"
        )
    return model


def _answers(
    model: Model, pairs: Iterable[Pair], options: Options, args: argparse.Namespace
) -> Iterator[tuple[Order, tuple[Pair, Summary]]]:
    from fairseq_cbsum.summarize.summarizer import check_size, summarize_texts

    def within_limits(pair: Pair) -> Pair:
        try:
            check_size(pair.id or "an article", pair.article)
        except CbsumError as error:
            return pair._replace(article="", paragraphs=(), error=str(error))
        return pair

    ahead, behind = tee(map(within_limits, pairs))
    summaries = summarize_texts(model, (pair.paragraphs or pair.article for pair in ahead), options)
    is_hidden = args.quiet or args.stream or (not args.output and sys.stdout.isatty())
    with cli.progress_bar("articles", hidden=is_hidden) as bar:
        for summary, pair in zip(summaries, behind, strict=True):
            bar.update()
            # A folder's answers are held until they can be sorted, so their texts are let go.
            kept = pair._replace(article=pair.article if args.with_text else "", paragraphs=())
            yield pair.order, (kept, summary)


def _write(
    answers: Iterable[tuple[Pair, Summary]], has_records: bool, limit: int, args: argparse.Namespace
) -> None:
    inputs, counts, first = 0, Counter[str](), dict[str, tuple[str, object]]()
    with cli.open_output(args.output) as stream:
        for inputs, (pair, summary) in enumerate(answers, 1):
            name = pair.id or str(inputs)
            if has_records:
                print(_record(pair, summary, name, args.with_text), file=stream, flush=args.stream)
            elif args.stream or not pair.error:
                print(_line(pair, summary, args), file=stream, flush=args.stream)
            elif not pair.order[1]:
                # Plain lines cannot say which one failed. A folder's files are named instead.
                raise CbsumError(pair.error)
            if pair.error:
                logger.warning(pair.error)
            causes = {
                "error": pair.error,
                "truncated": summary.is_truncated,
                "cut short": summary.is_cut_short,
                "language": "".join(x for x in summary.warnings if x != TRUNCATED),
            }
            for kind in filter(causes.get, causes):
                counts[kind] += 1
                first.setdefault(kind, (name, causes[kind]))
        if not (inputs or args.stream):
            raise CbsumError(f"{', '.join(args.files) or 'standard input'}: holds no article")
    for kind in filter(counts.get, _TROUBLES):
        share, (name, cause) = f"{counts[kind]:,} of {inputs:,}", first[kind]
        logger.warning(_TROUBLES[kind].format(share=share, name=name, cause=cause, limit=limit))
    if counts["error"]:
        several = f"{counts['error']:,} of {inputs:,} inputs could not be read, and have no summary"
        raise CbsumError(first["error"][1] if inputs == 1 else several)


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
