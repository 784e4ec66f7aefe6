"""``cbsum compare``: whether systems differ from a baseline by more than chance."""

import argparse

from fairseq_cbsum.cli.comparisons import (
    SYSTEMS_HELP,
    add_article_flags,
    add_format_flags,
    parse_systems,
    print_comparison,
)
from fairseq_cbsum.cli.messages import printed_warnings
from fairseq_cbsum.metrics import Settings, compare
from fairseq_cbsum.metrics.scoring import COMPARE_RESAMPLES
from fairseq_cbsum.metrics.settings import add_scoring_flags


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("references", metavar="REFERENCES", help="in any format that cbsum score reads")
    add("systems", metavar="SYSTEM", nargs="+", help=SYSTEMS_HELP)
    add_format_flags(parser)
    add_article_flags(parser)
    add_scoring_flags(parser, COMPARE_RESAMPLES)


def run(args: argparse.Namespace) -> None:
    systems, settings = parse_systems(args.systems), Settings.from_flags(args)
    with printed_warnings(args):
        print_comparison(args, compare(systems, args.references, settings, articles=args.articles))
