"""``cbsum analyze``, ``report``, ``human-eval`` and ``adapt``."""

import argparse
import json
from collections.abc import Sequence
from dataclasses import MISSING, dataclass
from pathlib import Path

from fairseq_cbsum import analysis, cli
from fairseq_cbsum.adapt import AdaptOptions, adapt
from fairseq_cbsum.analysis.human_eval import PAIRS
from fairseq_cbsum.analysis.report import EXAMPLES, TITLE
from fairseq_cbsum.cli import evaluate
from fairseq_cbsum.cli.evaluate import SYSTEMS_HELP, all_paths, parse_systems
from fairseq_cbsum.errors import CbsumError
from fairseq_cbsum.io.output import check_output_path
from fairseq_cbsum.limits import MAX_PAGE_EXAMPLES
from fairseq_cbsum.metrics.settings import Settings, add_reading_flags, add_scoring_flags
from fairseq_cbsum.options import add_options, check_options, option, options_from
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
            evaluate.add_test_set_flags(kind)
        elif name == "abstraction":
            evaluate.add_test_set_flags(kind, "the references, for the ids of the articles")
        elif name == "saliency":
            kind.add_argument("--references", metavar="FILE", help="for their keywords and ids")
        evaluate.add_format_flags(kind)
        analysis.add_analysis_flags(kind, name)


def run_analyze(args: argparse.Namespace) -> None:
    systems, settings = parse_systems(args.systems), Settings.from_flags(args)
    if args.kind == "memory":
        # This imports torch, which the other analyses start without.
        from fairseq_cbsum import cores

        cores.share()
    options = options_from(analysis.AnalysisOptions, args)
    found = analysis.analyze(args.kind, systems, args.articles, args.references, settings, options)
    evaluate.print_comparison(args, found)


@dataclass(frozen=True)
class _ReportOptions:
    systems: Sequence[str] = option(SYSTEMS_HELP, MISSING, name="systems", metavar="SYSTEM")
    output: str = option("the page", MISSING, metavar="FILE")
    model: list[str] | None = option(
        "the model that wrote the system NAME; repeatable", action="append", metavar="NAME=PATH"
    )
    log: list[str] | None = option(
        "a training's log or --save-dir to draw; repeatable", action="append", metavar="[NAME=]PATH"
    )
    title: str = option("the page's heading (default: %(default)s)", TITLE, metavar="TEXT")
    examples: int = option(
        "how many to draw at random (default: %(default)s)", EXAMPLES, bounds=(0, MAX_PAGE_EXAMPLES)
    )
    ids: str | None = option("show these examples in place of random ones", metavar="ID,ID,...")


def add_report(parser: argparse.ArgumentParser) -> None:
    add_options(parser, _ReportOptions)
    evaluate.add_test_set_flags(parser)
    add_options(parser, analysis.AnalysisOptions, only=("device", "user_dir"))
    add_scoring_flags(parser)


def run_report(args: argparse.Namespace) -> None:
    check_options(options_from(_ReportOptions, args))
    systems, logs, models = parse_systems(args.systems), parse_systems(args.log or ()), {}
    for name, seeds in parse_systems(args.model or ()).items():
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


@dataclass(frozen=True)
class _StudyOptions:
    systems: Sequence[str] = option("PATH or NAME=PATH", MISSING, name="systems", nargs=2)
    output: str = option("the page", MISSING, metavar="FILE")
    key: str | None = option("the key (default: the page's name, with .key.json)", metavar="FILE")
    examples: int = option(f"how many (default: {PAIRS})", PAIRS, bounds=(1, MAX_PAGE_EXAMPLES))


def add_human_eval(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(dest="action", metavar="ACTION", required=True)
    summary = "write an offline page for the raters, and the key that they must not see"
    make = actions.add_parser("make", help=summary, description=summary)
    add_options(make, _StudyOptions)
    evaluate.add_test_set_flags(make)
    add_options(make, Settings, only=["seed"])
    add_reading_flags(make)

    summary = "count wins and ties, with a sign test and the raters' agreement"
    tally = actions.add_parser("tally", help=summary, description=summary)
    tally.add_argument("key", metavar="KEY", help="the key that `make` wrote")
    tally.add_argument("answers", metavar="ANSWERS", nargs="+", help="each rater's download")
    tally.add_argument("--json", action="store_true", help="print JSON in place of a table")


def run_human_eval(args: argparse.Namespace) -> None:
    if args.action == "tally":
        tally = analysis.tally_study(args.key, args.answers)
        print(json.dumps(tally.to_dict(), indent=2) if args.json else tally.to_table())
        return
    check_options(options_from(_StudyOptions, args))
    systems, texts = parse_systems(args.systems), (args.articles, args.references or args.articles)
    check_output_path(args.output, [*all_paths(systems), *texts])
    key = args.key or str(Path(args.output).resolve().with_suffix(".key.json"))
    check_output_path(key, [*all_paths(systems), *texts])
    study = analysis.make_study(systems, *texts, Settings.from_flags(args), examples=args.examples)
    study.save(args.output, key)
    print(f"{printable(args.output)}: {len(study.key.pairs)} pairs. Send this file to each rater.")
    print(f"{printable(key)}: the key. Keep it for `cbsum human-eval tally`.")


def add_adapt(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("files", nargs="+", metavar="FILE", help="articles with their summaries")
    add_options(parser, AdaptOptions)
    parser.add_argument("--json", action="store_true", help="print JSON in place of the text")
    cli.add_reading_options(parser, summaries=True)


def run_adapt(args: argparse.Namespace) -> None:
    cli.check_inputs(args.files)
    adaptation = adapt(args.files, options_from(AdaptOptions, args), cli.read_options(args))
    print(json_line(adaptation.to_dict()) if args.json else adaptation.to_text())
