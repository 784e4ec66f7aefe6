"""``cbsum experiment``: train, decode, score and analyse all the systems of a plan."""

import argparse
import contextlib
import io
import shlex
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from fairseq_cbsum.analysis.corpus import Fields
from fairseq_cbsum.cli import main
from fairseq_cbsum.cli.experiment_tables import write_tables
from fairseq_cbsum.cli.scoring_options import scoring_settings, whole_number
from fairseq_cbsum.errors import CbsumError
from fairseq_cbsum.experiment.check import check_test_files
from fairseq_cbsum.experiment.jobs import Job, Layout
from fairseq_cbsum.experiment.plan import Plan
from fairseq_cbsum.experiment.runner import Runner
from fairseq_cbsum.experiment.section import MAX_SEED
from fairseq_cbsum.recipes.check import check_decoding
from fairseq_cbsum.recipes.flags import flag_words, parse_flags


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("plan", metavar="PLAN", help="a TOML file, such as those in examples/plans")
    add("--output", metavar="DIR", default="runs", help="for all files (default: runs)")
    add("--results", metavar="DIR", help="for figures and tables (default: OUTPUT/results/PLAN)")
    add("--set", metavar="NAME=VALUE", action="append", default=[], help="a variable of the plan")
    add(
        "--seeds",
        metavar="N",
        nargs="+",
        type=whole_number(0, MAX_SEED),
        help="in place of the plan's",
    )
    add(
        "--train-args",
        metavar="FLAGS",
        default="",
        help='for every cbsum train, after the plan\'s: --train-args="--updates 5 5 5"',
    )
    add = parser.add_mutually_exclusive_group().add_argument
    add("--list", action="store_true", help="check the plan, and print its jobs")
    add("--job", metavar="N", type=whole_number(1), help="run this job alone, and write no tables")
    add(
        "--tables", action="store_true", help="run no job, and write the tables of what is finished"
    )


def run(args: argparse.Namespace) -> None:
    plan, work = _read_plan(args), Path(args.output)
    layout = Layout(plan, work, Path(args.results or work / "results" / plan.name))
    runner, jobs = Runner(layout, _cbsum), layout.jobs()
    if args.job and args.job > len(jobs):
        raise CbsumError(f"--job is {args.job}, but {args.plan} has {len(jobs)} jobs")
    chosen = [] if args.tables else [job for job in jobs if args.job in (None, job.number)]
    _check(plan, runner, [job for job in chosen if runner.missing(job)])
    for job in chosen:
        if args.list:
            state = "to do" if runner.missing(job) else "finished"
            print(job.number, state, job.name, *[f"after {job.after}"] * bool(job.after), sep="\t")
        else:
            runner.run(job, alone=bool(args.job))
    if args.list or args.job:
        return
    waiting = ", ".join(str(job.number) for job in jobs if runner.missing(job))
    changes = [word for setting in args.set for word in ("--set", setting)]
    changes += ["--seeds", *map(str, args.seeds)] if args.seeds else []
    changes += [f"--train-args={args.train_args}"] if args.train_args else []
    notes = [f"The plan was changed by {shlex.join(changes)}."] if changes else []
    notes += [f"These jobs have not finished: {waiting}."] if waiting else []
    print(write_tables(layout, notes))
    print(f"[done] tables.md, .tex and .json are in {layout.results}", file=sys.stderr)
    for test in plan.tests.values():
        if page := runner.report(test):
            print(f"[done] the report is {page}", file=sys.stderr)


def _read_plan(args: argparse.Namespace) -> Plan:
    variables = {}
    for setting in args.set:
        name, equals, variables[name] = setting.partition("=")
        if not equals:
            raise CbsumError(f"--set {setting}: expected NAME=VALUE")
    try:
        train = parse_flags(shlex.split(args.train_args))
    except (ValueError, CbsumError) as error:
        raise CbsumError(f"--train-args: {error}") from None
    return Plan.read(args.plan, variables, tuple(dict.fromkeys(args.seeds or ())), train)


def _check(plan: Plan, runner: Runner, jobs: Sequence[Job]) -> None:
    """Refuse a wrong flag now, and not after the days that the jobs before it may take."""
    for name, test in plan.tests.items():
        with _quietly(f"{plan.path}: tests.{name}"):
            check_decoding(test.data, test.decode)
            scoring = main.parse(["score", "-", "-", *flag_words(test.score)])
            scoring_settings(scoring)
            main.parse(["analyze", "saliency", "-", *test.saliency_words])
            fields = (scoring.reference_field, scoring.hypothesis_field, scoring.reference_lists)
            check_test_files(plan, test, Fields(None, *fields))
    for name, first in {job.runs[0].system.name: job.runs[0] for job in jobs}.items():
        if first.system.train:
            with _quietly(f"{plan.path}: systems.{name}"):
                _cbsum([*runner.training(first), "--dry-run"])


@contextlib.contextmanager
def _quietly(place: str) -> Iterator[None]:
    """Hide what the block prints. Its error, also one of argparse, names ``place``."""
    printed = io.StringIO()
    try:
        with contextlib.redirect_stderr(printed):
            yield
    except CbsumError as error:
        raise CbsumError(f"{place}: {error}") from None
    except SystemExit as stop:
        _, is_error, cause = printed.getvalue().rpartition(": error: ")
        raise (CbsumError(f"{place}: {cause.strip()}") if is_error else stop) from None


def _cbsum(words: Sequence[str]) -> str:
    """In this process, which saves importing torch for each."""
    args, output = main.parse(words), io.StringIO()
    args.next_steps = False
    with contextlib.redirect_stdout(output):
        args.run(args)
    return output.getvalue()
