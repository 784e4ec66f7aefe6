"""``cbsum analyze``, ``report``, ``human-eval`` and ``adapt``."""

import argparse
import json
from pathlib import Path

from fairseq_cbsum import analysis
from fairseq_cbsum.adapt import AdaptOptions, adapt
from fairseq_cbsum.analysis.human_eval import PAIRS
from fairseq_cbsum.analysis.report import EXAMPLES, TITLE
from fairseq_cbsum.cli import (
    add_model_options,
    add_reading_options,
    check_inputs,
    model_path,
    read_options,
    whole_number,
)
from fairseq_cbsum.cli.evaluate import (
    SYSTEMS_HELP,
    add_format_flags,
    add_test_set_flags,
    all_paths,
    parse_systems,
    print_comparison,
)
from fairseq_cbsum.errors import CbsumError
from fairseq_cbsum.io.output import check_output_path
from fairseq_cbsum.limits import MAX_PAGE_EXAMPLES
from fairseq_cbsum.metrics.settings import Settings, add_reading_flags, add_scoring_flags
from fairseq_cbsum.options import add_options, options_from
from fairseq_cbsum.text import json_line, printable

_ANALYSES: dict[analysis.Analysis, str] = {
    "memory": "how alike the encoder finds an article and its reference",
    "saliency": "how many cloze answers and keywords summaries name",
    "repetition": "repeated 3-, 4- and 5-grams and sentences",
    "abstraction": "novel n-grams and extracted fragments",
}


def add_analyze(parser: argparse.ArgumentParser) -> None:
    kinds = parser.add_subparsers(dest="kind", metavar="KIND", required=True)
    parser.set_defaults(articles=None, references=None)
    for name, summary in _ANALYSES.items():
        kind = kinds.add_parser(name, help=summary, description=summary)
        metavar = "CHECKPOINT" if name == "memory" else "SYSTEM"
        kind.add_argument("systems", metavar=metavar, nargs="+", help=SYSTEMS_HELP)
        if name == "memory":
            add_test_set_flags(kind)
        elif name == "abstraction":
            add_test_set_flags(kind, "the references, whose ids pair summaries with articles")
        elif name == "saliency":
            about = "the references, whose keywords are sought, and the examples' ids"
            kind.add_argument("--references", metavar="FILE", help=about)
        add_format_flags(kind)
        analysis.add_analysis_flags(kind, name)


def run_analyze(args: argparse.Namespace) -> None:
    systems, settings = parse_systems(args.systems), Settings.from_flags(args)
    if args.kind == "memory":
        # This imports torch, which the other analyses start without.
        from fairseq_cbsum import cores

        cores.share()
    options = options_from(analysis.AnalysisOptions, args)
    found = analysis.analyze(args.kind, systems, args.articles, args.references, settings, options)
    print_comparison(args, found)


def add_report(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("systems", metavar="SYSTEM", nargs="+", help=SYSTEMS_HELP)
    add_test_set_flags(parser)
    add("--output", metavar="FILE", required=True, help="the page")
    about = "the model that wrote the system NAME, to show its attention; may be repeated"
    add("--model", metavar="NAME=CHECKPOINT", action="append", default=[], help=about)
    about = "a log of fairseq-train, or the --save-dir of cbsum train, to draw; may be repeated"
    add("--log", metavar="[NAME=]PATH", action="append", default=[], help=about)
    add_options(parser, analysis.AnalysisOptions, only=("device", "user_dir"))
    add("--title", default=TITLE, metavar="TEXT", help="the page's heading (default: %(default)s)")
    add = parser.add_mutually_exclusive_group().add_argument
    about = f"examples to draw at random, up to {MAX_PAGE_EXAMPLES} (default: {EXAMPLES})"
    add(
        "--examples",
        type=whole_number(0, MAX_PAGE_EXAMPLES),
        default=EXAMPLES,
        metavar="N",
        help=about,
    )
    add("--ids", metavar="ID,ID,...", help="show these examples in place of random ones")
    add_scoring_flags(parser)


def run_report(args: argparse.Namespace) -> None:
    systems, logs, models = parse_systems(args.systems), parse_systems(args.log), {}
    for name, seeds in parse_systems(args.model).items():
        # With one system, its name may be left out.
        if len(systems) == 1 and seeds.runs == (name,):
            (name,) = systems
        if len(seeds.runs) > 1 or name in models:
            raise CbsumError(f"--model {name}: give one checkpoint, that of its first file")
        models[name] = str(seeds.runs[0])
    inputs = [*all_paths(systems), args.articles, args.references or args.articles]
    # A folder of `cbsum train` may hold an earlier page beside its logs.
    for log in map(Path, all_paths(logs)):
        inputs += log.glob("**/train.log") if log.is_dir() else [log]
    check_output_path(args.output, inputs, [*models.values(), *all_paths(logs)])
    analysis.make_report(
        systems,
        args.articles,
        args.references,
        Settings.from_flags(args),
        models=models,
        logs=logs,
        examples=args.examples if args.ids is None else [x.strip() for x in args.ids.split(",")],
        title=args.title,
        device=args.device,
        user_dir=args.user_dir,
    ).save(args.output)


def add_human_eval(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(dest="action", metavar="ACTION", required=True)
    summary = "write an offline page for the raters, and the key that they must not see"
    make = actions.add_parser("make", help=summary, description=summary)
    add = make.add_argument
    add("systems", metavar="SYSTEM", nargs=2, help="PATH or NAME=PATH")
    add_test_set_flags(make)
    add("--output", metavar="FILE", required=True, help="the page")
    add("--key", metavar="FILE", help="the key (default: the page's name, with .key.json)")
    about = f"pairs to rate, up to {MAX_PAGE_EXAMPLES} (default: {PAIRS})"
    add(
        "--examples",
        type=whole_number(1, MAX_PAGE_EXAMPLES),
        default=PAIRS,
        metavar="N",
        help=about,
    )
    add_options(make, Settings, only=["seed"])
    add_reading_flags(make)

    summary = "count wins and ties, with a sign test and the raters' agreement"
    add = actions.add_parser("tally", help=summary, description=summary).add_argument
    add("key", metavar="KEY", help="the key that `make` wrote")
    add("answers", metavar="ANSWERS", nargs="+", help="the file that each rater downloaded")
    add("--json", action="store_true", help="print JSON in place of a table")


def run_human_eval(args: argparse.Namespace) -> None:
    if args.action == "tally":
        tally = analysis.tally_study(args.key, args.answers)
        print(json.dumps(tally.to_dict(), indent=2) if args.json else tally.to_table())
        return
    systems, settings = parse_systems(args.systems), Settings.from_flags(args)
    inputs = [*all_paths(systems), args.articles, args.references or args.articles]
    check_output_path(args.output, inputs)
    key = args.key or str(Path(args.output).resolve().with_suffix(".key.json"))
    check_output_path(key, inputs)
    texts = args.articles, args.references
    study = analysis.make_study(systems, *texts, settings, examples=args.examples)
    study.save(args.output, key)
    print(f"{printable(args.output)}: {len(study.key.pairs)} pairs. Send this file to each rater.")
    print(f"{printable(key)}: the key. Keep it for `cbsum human-eval tally`.")


def add_adapt(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("files", nargs="+", metavar="FILE", help="articles with their summaries, in any format")
    add_options(parser, AdaptOptions)
    add("--json", action="store_true", help="print JSON in place of the examples and the table")
    add_model_options(parser)
    add_reading_options(parser, summaries=True)


def run_adapt(args: argparse.Namespace) -> None:
    options = options_from(AdaptOptions, args, model=model_path(args))
    check_inputs(args.files)
    adaptation = adapt(args.files, options, read_options(args))
    print(json_line(adaptation.to_dict()) if args.json else adaptation.to_text())
