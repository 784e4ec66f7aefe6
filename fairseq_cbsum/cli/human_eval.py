"""``cbsum human-eval``: a blind comparison of two systems by raters."""

import argparse
import json
from pathlib import Path

from fairseq_cbsum.analysis import make_study, tally_study
from fairseq_cbsum.analysis.page import MAX_EXAMPLES
from fairseq_cbsum.analysis.study import PAIRS
from fairseq_cbsum.cli.comparisons import add_test_set_flags, all_paths, parse_systems
from fairseq_cbsum.cli.messages import printed_warnings
from fairseq_cbsum.io.destinations import check_output_path
from fairseq_cbsum.io.options import whole_number
from fairseq_cbsum.metrics import Settings
from fairseq_cbsum.metrics.settings import add_reading_flags
from fairseq_cbsum.text.terminal import printable


def add_arguments(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(dest="action", metavar="ACTION", required=True)
    summary = "write an offline page for the raters, and the key that they must not see"
    make = actions.add_parser("make", help=summary, description=summary)
    add = make.add_argument
    add("systems", metavar="SYSTEM", nargs=2, help="PATH or NAME=PATH")
    add_test_set_flags(make)
    add("--output", metavar="FILE", required=True, help="the page")
    add("--key", metavar="FILE", help="the key (default: the page's name, with .key.json)")
    add(
        "--examples",
        type=whole_number(1, MAX_EXAMPLES),
        default=PAIRS,
        metavar="N",
        help="pairs to rate (default: %(default)s)",
    )
    add("--seed", type=whole_number(0), default=1, metavar="N", help="for the draw (default: 1)")
    add_reading_flags(make)

    summary = "count wins and ties, with a sign test and the raters' agreement"
    add = actions.add_parser("tally", help=summary, description=summary).add_argument
    add("key", metavar="KEY", help="the key that `make` wrote")
    add("answers", metavar="ANSWERS", nargs="+", help="the file that each rater downloaded")
    add("--json", action="store_true", help="print JSON in place of a table")


def run(args: argparse.Namespace) -> None:
    with printed_warnings(args):
        if args.action == "make":
            _make(args)
        else:
            tally = tally_study(args.key, args.answers)
            print(json.dumps(tally.to_dict(), indent=2) if args.json else tally.to_table())


def _make(args: argparse.Namespace) -> None:
    systems, settings = parse_systems(args.systems), Settings.from_flags(args)
    inputs = [*all_paths(systems), args.articles, args.references or args.articles]
    check_output_path(args.output, inputs)
    key = args.key or str(Path(args.output).resolve().with_suffix(".key.json"))
    check_output_path(key, inputs)
    study = make_study(systems, args.articles, args.references, settings, examples=args.examples)
    study.save(args.output, key)
    print(f"{printable(args.output)}: {len(study.key.pairs)} pairs. Send this file to each rater.")
    print(f"{printable(key)}: the key. Keep it for `cbsum human-eval tally`.")
