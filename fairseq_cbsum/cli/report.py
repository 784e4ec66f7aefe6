"""``cbsum report``: one offline page with scores, learning curves and examples."""

import argparse
from pathlib import Path

from fairseq_cbsum.analysis import make_report
from fairseq_cbsum.analysis.page import MAX_EXAMPLES
from fairseq_cbsum.analysis.report import EXAMPLES, TITLE
from fairseq_cbsum.cli import comparisons
from fairseq_cbsum.cli.comparisons import all_paths, parse_systems
from fairseq_cbsum.cli.messages import printed_warnings
from fairseq_cbsum.errors import CbsumError
from fairseq_cbsum.io.destinations import check_output_path
from fairseq_cbsum.io.options import whole_number
from fairseq_cbsum.metrics import Settings
from fairseq_cbsum.metrics.settings import add_scoring_flags


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("systems", metavar="SYSTEM", nargs="+", help=comparisons.SYSTEMS_HELP)
    comparisons.add_test_set_flags(parser)
    add("--output", metavar="FILE", required=True, help="the page")
    add(
        "--model",
        metavar="NAME=CHECKPOINT",
        action="append",
        default=[],
        help="the model that wrote the system NAME, to show its attention; may be repeated",
    )
    add(
        "--log",
        metavar="[NAME=]PATH",
        action="append",
        default=[],
        help="a log of fairseq-train, or the --save-dir of cbsum train; may be repeated",
    )
    comparisons.add_model_flags(parser)
    add("--title", default=TITLE, metavar="TEXT", help="the page's heading")
    add = parser.add_mutually_exclusive_group().add_argument
    add(
        "--examples",
        type=whole_number(0, MAX_EXAMPLES),
        default=EXAMPLES,
        metavar="N",
        help="examples to draw at random (default: %(default)s)",
    )
    add("--ids", metavar="ID,ID,...", help="show these examples")
    add_scoring_flags(parser)


def run(args: argparse.Namespace) -> None:
    systems, logs = parse_systems(args.systems), parse_systems(args.log)
    models = _models(args.model, list(systems))
    inputs = [*all_paths(systems), args.articles, args.references or args.articles]
    # A folder of `cbsum train` may hold an earlier page beside its logs.
    for log in map(Path, all_paths(logs)):
        inputs += log.glob("**/train.log") if log.is_dir() else [log]
    check_output_path(args.output, inputs, [*models.values(), *all_paths(logs)])
    examples = args.examples if args.ids is None else [x.strip() for x in args.ids.split(",")]
    with printed_warnings(args):
        make_report(
            systems,
            args.articles,
            args.references,
            Settings.from_flags(args),
            models=models,
            logs=logs,
            examples=examples,
            title=args.title,
            device=args.device,
            user_dir=args.user_dir,
        ).save(args.output)


def _models(arguments: list[str], systems: list[str]) -> dict[str, str]:
    """Each system's checkpoint. With one system, its name may be left out."""
    models = {}
    for name, seeds in parse_systems(arguments).items():
        if len(systems) == 1 and seeds.runs == (name,):
            (name,) = systems
        if len(seeds.runs) > 1 or name in models:
            raise CbsumError(f"--model {name}: give one checkpoint, that of its first file")
        models[name] = str(seeds.runs[0])
    return models
