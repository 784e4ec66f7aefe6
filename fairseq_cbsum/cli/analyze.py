"""``cbsum analyze``: the paper's evidence of what an encoder remembers, for several systems."""

import argparse

from fairseq_cbsum.analysis.flags import Analysis, add_analysis_flags, analyze
from fairseq_cbsum.cli import comparisons
from fairseq_cbsum.cli.messages import printed_warnings


def add_arguments(parser: argparse.ArgumentParser) -> None:
    kinds = parser.add_subparsers(dest="kind", metavar="KIND", required=True)

    def add_kind(name: Analysis, summary: str) -> argparse.ArgumentParser:
        kind = kinds.add_parser(name, help=summary, description=summary)
        metavar = "CHECKPOINT" if name == "memory" else "SYSTEM"
        kind.add_argument("systems", metavar=metavar, nargs="+", help=comparisons.SYSTEMS_HELP)
        comparisons.add_format_flags(kind)
        add_analysis_flags(kind, name)
        return kind

    kind = add_kind("memory", "how alike the encoder finds an article and its reference")
    comparisons.add_test_set_flags(kind)
    comparisons.add_model_flags(kind)
    add_kind("saliency", "how many cloze answers and keywords summaries name")
    add_kind("repetition", "repeated 3-, 4- and 5-grams and sentences")
    kind = add_kind("abstraction", "novel n-grams and extracted fragments")
    comparisons.add_test_set_flags(kind, "the references, whose ids pair summaries with articles")


def run(args: argparse.Namespace) -> None:
    systems = comparisons.parse_systems(args.systems)
    if args.kind == "memory":
        # This imports torch, which the other analyses start without.
        from fairseq_cbsum import cores

        cores.share()
    with printed_warnings(args):
        comparisons.print_comparison(args, analyze(args.kind, systems, args))
