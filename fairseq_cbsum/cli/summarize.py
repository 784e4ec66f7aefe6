"""``cbsum summarize``: users' own articles in, readable summaries out."""

import argparse
import sys
from collections.abc import Iterator
from itertools import tee

from fairseq_cbsum.cli import reading
from fairseq_cbsum.data.report import SUSPICIOUS_UNKNOWN
from fairseq_cbsum.errors import CbsumError
from fairseq_cbsum.inference.options import RANGES, SWITCHES, Options
from fairseq_cbsum.io.options import whole_number
from fairseq_cbsum.io.order import Order, in_order
from fairseq_cbsum.io.pairs import read_pairs
from fairseq_cbsum.io.streams import STANDARD_INPUT
from fairseq_cbsum.model.exported import NEWS_MODEL
from fairseq_cbsum.text.characters import without_controls
from fairseq_cbsum.text.terminal import json_line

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
    "copy_threshold": "it copies no word that the selector scores below N percent",
}
_ENOUGH_WORDS = 10


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "files",
        nargs="*",
        metavar="FILE",
        help="files, folders or archives (default: standard input)",
    )
    add(
        "--model",
        metavar="PATH",
        help="an exported model, a checkpoint, or a training's --save-dir (default: the small "
        "model of English news that comes with the package)",
    )
    add("--output", metavar="FILE", help="write here, not to standard output")
    add(
        "--jsonl", action="store_true", help="write JSON Lines with ids, as for an --output *.jsonl"
    )
    add("--user-dir", metavar="DIR", help="your own code, for a model with parts from it")
    add("--device", help="such as cpu or cuda:1 (default: a GPU if there is one)")
    group = parser.add_argument_group("search", "Lengths count words and punctuation, or subwords.")
    for name, default in Options()._asdict().items():
        flag, text = "--" + name.replace("_", "-"), _HELP[name]
        if name in SWITCHES:
            action = argparse.BooleanOptionalAction if default is None else "store_true"
            group.add_argument(flag, action=action, help=text)
        else:
            kind = whole_number(*RANGES[name])
            group.add_argument(flag, type=kind, default=default, metavar="N", help=text)
    reading.add_reading_options(parser, summaries=False)


def run(args: argparse.Namespace) -> None:
    if None not in (args.min_len, args.max_len) and args.min_len > args.max_len:
        raise CbsumError(f"--min-len {args.min_len} is more than --max-len {args.max_len}")
    if args.model == "":
        raise CbsumError("--model is empty; leave it out for the model that comes with the package")
    paths, model = args.files or [STANDARD_INPUT], args.model or str(NEWS_MODEL)
    reading.check_inputs(paths)
    reading.check_summaries_path(args.output, paths, [model])
    # Importing torch takes seconds, which --help and a mistyped flag should not cost.
    from fairseq_cbsum.inference.engine import Engine, Summary
    from fairseq_cbsum.model.trained import TrainedModel

    engine = Engine(
        TrainedModel.load(model, args.device, user_dir=args.user_dir, second_decoder=False)
    )
    if not args.model:
        print(
            "Using the small model of English news that comes with the package, which mostly "
            f"copies sentences; see {NEWS_MODEL / 'README.md'}",
            file=sys.stderr,
        )
    if STANDARD_INPUT in paths and sys.stdin.isatty():
        print("Type or paste the text, and end it with Ctrl-D.", file=sys.stderr)
    read_options = reading.read_options(args)
    options = Options(**{name: getattr(args, name) for name in Options._fields})

    def summaries() -> Iterator[tuple[Order, tuple[str | None, Summary]]]:
        ahead, pairs = tee(read_pairs(paths, "ignored", read_options))
        for summary in engine.run((pair.article for pair in ahead), options):
            pair = next(pairs)
            bar.update()
            yield pair.order, (pair.id, summary)

    as_records = args.jsonl or (args.output or "").lower().endswith(".jsonl")
    total = truncated = words = unknown = 0
    first_truncated = ""
    with (
        reading.open_output(args.output) as stream,
        reading.progress_bar("articles", hidden=stream.isatty()) as bar,
    ):
        for own_id, summary in in_order(summaries()):
            name = own_id or str(total + 1)
            text = "\n".join(summary.sentences)
            record = {"id": name, "summary": text, "cut": summary.is_truncated}
            # A model's own words come from a file too.
            print(json_line(record) if as_records else without_controls(summary.text), file=stream)
            total, truncated = total + 1, truncated + summary.is_truncated
            words, unknown = words + summary.read, unknown + summary.unknown
            first_truncated = first_truncated or (name if summary.is_truncated else "")
        if not total:
            raise CbsumError(f"{', '.join(args.files) or 'standard input'}: holds no article")

    reading.print_notes(read_options.notes)
    if truncated:
        limit = args.max_source_positions or engine.description.config.max_source_positions
        _warn(
            f"{truncated:,} of {total:,} articles were cut to their first {limit:,} words, "
            f"the first being {first_truncated!r}; --max-source-positions reads more",
        )
    if words >= _ENOUGH_WORDS and unknown > SUSPICIOUS_UNKNOWN * words:
        _warn(
            f"{unknown / words:.0%} of the words are outside the model's vocabulary; "
            "is the text in the language and of the kind that it was trained on?",
        )


def _warn(message: str) -> None:
    print(f"cbsum summarize: warning: {message}", file=sys.stderr)
