"""``cbsum report``: one offline page with scores, learning curves and examples."""

import argparse
import random

from fairseq_cbsum.analysis.corpus import Corpus
from fairseq_cbsum.analysis.curves import read_logs
from fairseq_cbsum.analysis.page import MAX_EXAMPLES
from fairseq_cbsum.analysis.report import Shown, Table, describe_examples, render_report
from fairseq_cbsum.cli.comparisons import (
    SYSTEMS_HELP,
    Groups,
    all_paths,
    parse_systems,
    run_positions,
)
from fairseq_cbsum.cli.corpus_options import add_test_set_options, load_corpus
from fairseq_cbsum.cli.scoring_options import (
    TITLES,
    add_scoring_options,
    scoring_settings,
    warn,
    whole_number,
)
from fairseq_cbsum.cli.tables import check_output_path
from fairseq_cbsum.errors import CbsumError
from fairseq_cbsum.io.atomic import atomic_file
from fairseq_cbsum.metrics import abstraction, repetition
from fairseq_cbsum.metrics.comparison import compare_by, compare_systems
from fairseq_cbsum.metrics.evaluation import Evaluation


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("systems", metavar="SYSTEM", nargs="+", help=SYSTEMS_HELP)
    add_test_set_options(parser)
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
    add("--title", default="Summarization report", metavar="TEXT", help="the page's heading")
    add = parser.add_mutually_exclusive_group().add_argument
    add(
        "--examples",
        type=whole_number(0, MAX_EXAMPLES),
        default=20,
        metavar="N",
        help="examples to draw at random (default: 20)",
    )
    add("--ids", metavar="ID,ID,...", help="show these examples")
    add_scoring_options(parser, resamples=1000)


def run(args: argparse.Namespace) -> None:
    groups, log_groups = parse_systems(args.systems), parse_systems(args.log)
    checkpoints, settings = _checkpoints(args, groups), scoring_settings(args)
    inputs = [*all_paths(groups), *all_paths(log_groups), *checkpoints.values()]
    check_output_path(args.output, [*inputs, args.articles, args.references or args.articles])
    logs = read_logs(log_groups)
    for log in logs:
        if log.not_finite:
            warn(args, f"{log.name}: {log.not_finite} figures are not finite, and are not drawn")

    corpus = load_corpus(args, all_paths(groups), warnings=False)
    assert corpus.reference_file is not None
    evaluation = Evaluation(corpus.reference_file, corpus.system_files, settings)
    for warning in dict.fromkeys(evaluation.warnings()):
        warn(args, warning)
    positions, runs = _positions(args, corpus), run_positions(groups)
    models = {}
    if checkpoints:
        from fairseq_cbsum.analysis.models import TrainedModel

        models = {name: TrainedModel(path) for name, path in checkpoints.items()}
    shown = [Shown(name, seeds[0], models.get(name)) for name, seeds in runs.items()]
    examples = describe_examples(corpus, evaluation, shown, positions)

    draws = runs, args.resamples, args.seed
    articles = corpus.articles()
    repeats = compare_by(
        lambda run: repetition.repetition_statistics(corpus.summaries(run)),
        repetition.TITLES,
        *draws,
    )
    novelty = compare_by(
        lambda run: abstraction.abstraction_statistics(articles, corpus.summaries(run)),
        abstraction.TITLES,
        *draws,
    )
    tables = [
        Table("Against the references", TITLES, compare_systems(evaluation, *draws)),
        Table("Repetition", repetition.TITLES, repeats),
        Table("Abstraction", abstraction.TITLES, novelty),
    ]
    signature = evaluation.signature(f"resamples:{args.resamples}", f"seed:{args.seed}")
    note = f"{len(articles):,} examples. Signature: {signature}"
    with atomic_file(args.output) as file:
        file.write(render_report(args.title, note, tables, logs, examples))


def _checkpoints(args: argparse.Namespace, groups: Groups) -> dict[str, str]:
    """Each system's checkpoint. With one system, its name may be left out."""
    checkpoints = {}
    for name, paths in parse_systems(args.model).items():
        if len(groups) == 1 and paths == [name]:
            (name,) = groups
        if name not in groups:
            names = ", ".join(map(repr, groups))
            raise CbsumError(f"--model {name}: expected NAME=CHECKPOINT, with one of {names}")
        if len(paths) > 1 or name in checkpoints:
            raise CbsumError(f"--model {name}: give one checkpoint, that of its first file")
        checkpoints[name] = paths[0]
    return checkpoints


def _positions(args: argparse.Namespace, corpus: Corpus) -> list[int]:
    if args.ids is None:
        return sorted(corpus.sample(args.examples, random.Random(args.seed)))
    known = {name: position for position, name in enumerate(corpus.ids)}
    wanted = dict.fromkeys(name.strip() for name in args.ids.split(","))
    if len(wanted) > MAX_EXAMPLES:
        raise CbsumError(f"--ids names {len(wanted):,} examples; the limit is {MAX_EXAMPLES:,}")
    for name in wanted:
        if name not in known:
            raise CbsumError(f"--ids: no example is {name!r}; the first one is {corpus.ids[0]!r}")
    return [known[name] for name in wanted]
