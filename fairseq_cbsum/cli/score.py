"""``cbsum score``: ROUGE, METEOR and users' own metrics of one system."""

import argparse
import json
from typing import get_args

from fairseq_cbsum.cli.comparisons import add_article_flags
from fairseq_cbsum.cli.messages import printed_warnings
from fairseq_cbsum.errors import CbsumError
from fairseq_cbsum.io.destinations import check_output_path
from fairseq_cbsum.metrics import Settings, score
from fairseq_cbsum.metrics.scoring import Engine
from fairseq_cbsum.metrics.settings import add_scoring_flags


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "hypotheses",
        metavar="HYPOTHESES",
        help="one summary a line, a file of records, the output of fairseq-generate, a folder "
        "with one file a summary, or - for standard input",
    )
    add("references", metavar="REFERENCES", help="the same; of fairseq's output, the T- lines")
    add("--json", action="store_true", help="print JSON in place of a table")
    add("--per-example", metavar="FILE", help="write each pair's scores (.tsv, .csv or .jsonl)")
    add(
        "--engine",
        choices=get_args(Engine),
        default="builtin",
        help="the program that computes ROUGE (default: builtin)",
    )
    add_article_flags(parser)
    add_scoring_flags(parser)


def run(args: argparse.Namespace) -> None:
    if args.per_example:
        if args.engine == "files2rouge":
            raise CbsumError("files2rouge prints only averages; use --preset files2rouge")
        check_output_path(
            args.per_example, [args.hypotheses, args.references, args.articles or args.references]
        )
    settings = Settings.from_flags(args)
    with printed_warnings(args):
        scores = score(
            args.hypotheses, args.references, settings, engine=args.engine, articles=args.articles
        )
    if args.per_example:
        scores.save_per_example(args.per_example)
    print(json.dumps(scores.to_dict(), indent=2) if args.json else scores.to_table())
