"""``cbsum compare``: whether systems differ from a baseline by more than chance."""

import argparse

from fairseq_cbsum.cli.comparisons import (
    SYSTEMS_HELP,
    Findings,
    add_format_options,
    all_paths,
    parse_systems,
    print_findings,
    run_positions,
)
from fairseq_cbsum.cli.scoring_options import TITLES, add_scoring_options, load_evaluation
from fairseq_cbsum.metrics.comparison import compare_systems


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("references", metavar="REFERENCES", help="in any format that cbsum score reads")
    add("systems", metavar="SYSTEM", nargs="+", help=SYSTEMS_HELP)
    add_format_options(parser)
    add_scoring_options(parser, resamples=10_000)


def run(args: argparse.Namespace) -> None:
    groups = parse_systems(args.systems)
    evaluation = load_evaluation(args, all_paths(groups))
    results = compare_systems(evaluation, run_positions(groups), args.resamples, args.seed)
    signature = evaluation.signature(f"resamples:{args.resamples}", f"seed:{args.seed}")
    print_findings(args, groups, Findings(TITLES, results, len(evaluation.ids), signature))
