"""``cbsum score`` and ``cbsum compare``, and how any command takes systems and prints a table."""

import argparse
import json
import os
from collections.abc import Mapping, Sequence
from typing import get_args

from fairseq_cbsum.errors import CbsumError
from fairseq_cbsum.io.output import check_output_path
from fairseq_cbsum.metrics import Comparison, Seeds, Settings, compare, score
from fairseq_cbsum.metrics.programs import Engine
from fairseq_cbsum.metrics.settings import add_scoring_flags
from fairseq_cbsum.options import add_options
from fairseq_cbsum.text.tables import TableFormat

SYSTEMS_HELP = "PATH, NAME=PATH, or NAME=PATH,PATH,... for several seeds; the first is the baseline"
_REFERENCES_HELP = "the references (default: those in --articles)"


def add_format_flags(parser: argparse.ArgumentParser) -> None:
    add, formats = parser.add_argument, [*get_args(TableFormat), "json"]
    add("--format", choices=formats, default="table", help="what to print (default: table)")
    add("--json", dest="format", action="store_const", const="json", help="same as --format json")


def add_test_set_flags(parser: argparse.ArgumentParser, references: str = _REFERENCES_HELP) -> None:
    parser.add_argument("--articles", metavar="FILE", required=True, help="the test set's articles")
    add_options(parser, Settings, ["article_field"])
    parser.add_argument("--references", metavar="FILE", help=references)


def _add_metric_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--articles", metavar="FILE", help="for a metric that takes the article, or raw text"
    )
    add_options(parser, Settings, ["article_field"])
    add_scoring_flags(parser)


def parse_systems(arguments: Sequence[str]) -> dict[str, Seeds]:
    """Each system's name and files. A path that exists is never taken apart at "=" or ","."""
    systems: dict[str, Seeds] = {}
    for argument in arguments:
        name, equals, files = argument.partition("=")
        if os.path.exists(argument) or not equals:
            name = files = argument
        paths = [files] if os.path.exists(files) else files.split(",")
        if not name or not all(paths):
            raise CbsumError(f"{argument!r}: expected PATH, NAME=PATH or NAME=PATH,PATH,...")
        if name in systems and files != argument:
            raise CbsumError(f"two systems are named {name!r}; give seeds as {name}=PATH,PATH")
        while name in systems:
            name += " again"
        # A shell leaves a tilde alone after a comma.
        systems[name] = Seeds(*map(os.path.expanduser, paths))
    return systems


def all_paths(systems: Mapping[str, Seeds]) -> list[str]:
    return [str(path) for seeds in systems.values() for path in seeds.runs]


def print_comparison(args: argparse.Namespace, comparison: Comparison) -> None:
    if args.format == "json":
        print(json.dumps(comparison.to_dict(), indent=2))
    else:
        print(comparison.to_table(args.format))


def add_score(parser: argparse.ArgumentParser) -> None:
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
        help="the program that computes ROUGE: ours, ROUGE-1.5.5.pl, which needs Perl with "
        "XML::DOM, or the files2rouge on the PATH (default: builtin)",
    )
    _add_metric_flags(parser)


def run_score(args: argparse.Namespace) -> None:
    if args.per_example:
        if args.engine == "files2rouge":
            raise CbsumError("files2rouge prints only averages; use --preset files2rouge")
        check_output_path(
            args.per_example, [args.hypotheses, args.references, args.articles or args.references]
        )
    settings = Settings.from_flags(args)
    scores = score(
        args.hypotheses, args.references, settings, engine=args.engine, articles=args.articles
    )
    if args.per_example:
        scores.save_per_example(args.per_example)
    print(json.dumps(scores.to_dict(), indent=2) if args.json else scores.to_table())


def add_compare(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("references", metavar="REFERENCES", help="in any format that cbsum score reads")
    add("systems", metavar="SYSTEM", nargs="+", help=SYSTEMS_HELP)
    add_format_flags(parser)
    _add_metric_flags(parser)


def run_compare(args: argparse.Namespace) -> None:
    systems, settings = parse_systems(args.systems), Settings.from_flags(args)
    print_comparison(args, compare(systems, args.references, settings, articles=args.articles))
