"""``cbsum analyze``: the paper's evidence of what an encoder remembers, for several systems."""

import argparse
from typing import get_args

from fairseq_cbsum.analysis import (
    analyze_abstraction,
    analyze_memory,
    analyze_repetition,
    analyze_saliency,
)
from fairseq_cbsum.analysis.measures import State
from fairseq_cbsum.cli.comparisons import (
    SYSTEMS_HELP,
    add_format_flags,
    add_model_flags,
    add_test_set_flags,
    parse_systems,
    print_comparison,
)
from fairseq_cbsum.cli.messages import printed_warnings
from fairseq_cbsum.metrics import Comparison, Settings
from fairseq_cbsum.metrics.settings import add_reading_flags, add_resampling_flags


def add_arguments(parser: argparse.ArgumentParser) -> None:
    kinds = parser.add_subparsers(dest="kind", metavar="KIND", required=True)

    def add_kind(name: str, summary: str) -> argparse.ArgumentParser:
        kind = kinds.add_parser(name, help=summary, description=summary)
        metavar = "CHECKPOINT" if name == "memory" else "SYSTEM"
        kind.add_argument("systems", metavar=metavar, nargs="+", help=SYSTEMS_HELP)
        add_format_flags(kind)
        add_resampling_flags(kind)
        add_reading_flags(kind)
        return kind

    kind = add_kind("memory", "how alike the encoder finds an article and its reference")
    add_test_set_flags(kind)
    add_model_flags(kind)
    kind.add_argument(
        "--state",
        choices=get_args(State),
        default="lstm",
        help="the LSTM's last state (default), its cell state alone as in the paper, or the "
        "decoders' first state",
    )

    kind = add_kind("saliency", "how many cloze answers and keywords summaries name")
    add = kind.add_argument
    add("--references", metavar="FILE", help="the references, and the examples' ids")
    add("--squad", metavar="FILE", help="train the tagger of the references' keywords on this")
    add("--questions", metavar="FOLDER", action="append", help=".question files; may be repeated")
    add("--urls", metavar="FILE", help="the examples' URLs in order, if their ids do not give them")

    add_kind("repetition", "repeated 3-, 4- and 5-grams and sentences")
    kind = add_kind("abstraction", "novel n-grams and extracted fragments")
    add_test_set_flags(kind, references=False)


def run(args: argparse.Namespace) -> None:
    with printed_warnings(args):
        print_comparison(args, _analyze(args))


def _analyze(args: argparse.Namespace) -> Comparison:
    systems, settings = parse_systems(args.systems), Settings.from_flags(args)
    match args.kind:
        case "memory":
            options = {"state": args.state, "device": args.device, "user_dir": args.user_dir}
            return analyze_memory(systems, args.articles, args.references, settings, **options)
        case "saliency":
            files = {"questions": args.questions, "squad": args.squad, "urls": args.urls}
            return analyze_saliency(systems, args.references, settings, **files)
        case "abstraction":
            return analyze_abstraction(systems, args.articles, settings)
        case _:
            return analyze_repetition(systems, settings)
