"""``cbsum analyze``: the paper's evidence of what an encoder remembers, for several systems."""

import argparse
import json
from pathlib import Path

from fairseq_cbsum.analysis import make_report, make_study, tally_study
from fairseq_cbsum.analysis.flags import Analysis, add_analysis_flags, analyze
from fairseq_cbsum.analysis.page import MAX_EXAMPLES
from fairseq_cbsum.analysis.report import EXAMPLES, TITLE
from fairseq_cbsum.analysis.study import PAIRS
from fairseq_cbsum.cli.evaluate import (
    SYSTEMS_HELP,
    add_format_flags,
    add_model_flags,
    add_test_set_flags,
    all_paths,
    parse_systems,
    print_comparison,
)
from fairseq_cbsum.cli.messages import printed_warnings
from fairseq_cbsum.errors import CbsumError
from fairseq_cbsum.io.lines import whole_number
from fairseq_cbsum.io.output import check_output_path
from fairseq_cbsum.metrics import Settings
from fairseq_cbsum.metrics.settings import add_reading_flags, add_scoring_flags
from fairseq_cbsum.text.characters import printable


def add_analyze(parser: argparse.ArgumentParser) -> None:
    kinds = parser.add_subparsers(dest="kind", metavar="KIND", required=True)

    def add_kind(name: Analysis, summary: str) -> argparse.ArgumentParser:
        kind = kinds.add_parser(name, help=summary, description=summary)
        metavar = "CHECKPOINT" if name == "memory" else "SYSTEM"
        kind.add_argument("systems", metavar=metavar, nargs="+", help=SYSTEMS_HELP)
        add_format_flags(kind)
        add_analysis_flags(kind, name)
        return kind

    kind = add_kind("memory", "how alike the encoder finds an article and its reference")
    add_test_set_flags(kind)
    add_model_flags(kind)
    add_kind("saliency", "how many cloze answers and keywords summaries name")
    add_kind("repetition", "repeated 3-, 4- and 5-grams and sentences")
    kind = add_kind("abstraction", "novel n-grams and extracted fragments")
    add_test_set_flags(kind, "the references, whose ids pair summaries with articles")


def run_analyze(args: argparse.Namespace) -> None:
    systems = parse_systems(args.systems)
    if args.kind == "memory":
        # This imports torch, which the other analyses start without.
        from fairseq_cbsum import cores

        cores.share()
    with printed_warnings(args):
        print_comparison(args, analyze(args.kind, systems, args))


# ``cbsum report``: one offline page with scores, learning curves and examples.


def add_report(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("systems", metavar="SYSTEM", nargs="+", help=SYSTEMS_HELP)
    add_test_set_flags(parser)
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
    add_model_flags(parser)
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


def run_report(args: argparse.Namespace) -> None:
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


# ``cbsum human-eval``: a blind comparison of two systems by raters.


def add_human_eval(parser: argparse.ArgumentParser) -> None:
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


def run_human_eval(args: argparse.Namespace) -> None:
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
