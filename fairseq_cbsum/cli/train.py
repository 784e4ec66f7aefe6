"""``cbsum train``: a whole recipe, through the stock ``fairseq-train``."""

import argparse
import contextlib
import shlex

from fairseq_cbsum.cli.messages import notify, printed_warnings
from fairseq_cbsum.data.folder import DataFolder
from fairseq_cbsum.errors import CbsumError
from fairseq_cbsum.experiment import Experiment
from fairseq_cbsum.io.lines import whole_number
from fairseq_cbsum.text.characters import printable
from fairseq_cbsum.train.flags import MAX_PROCESSES
from fairseq_cbsum.train.options import TrainingOptions, add_training_options
from fairseq_cbsum.train.run import Training

_ENOUGH_PAIRS = 5_000


def add_train(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Other flags, such as --seed or --gamma, are passed on to fairseq-train."
    parser.set_defaults(other_flags=[])
    add_training_options(parser)
    parser.add_argument("--dry-run", action="store_true", help="only print the commands")


def run_train(args: argparse.Namespace) -> None:
    options = TrainingOptions.from_arguments(args, args.other_flags)
    training = Training(options)
    for note in training.notes():
        notify(note)
    if "--finetune-from-model" not in options.flags:
        _suggest_adapting(options.data)
    if args.dry_run:
        for command in training.commands():
            _announce(command)
        return
    if training.run(notify, _announce):
        for line in training.next_steps():
            notify(line)


def _suggest_adapting(data: str) -> None:
    # A folder that needs flags to be opened, such as --source-lang, is no newcomer's.
    with contextlib.suppress(CbsumError):
        if (pairs := DataFolder(data).count_pairs("train")) < _ENOUGH_PAIRS:
            notify(
                f"note: from {pairs:,} pairs a new model seldom learns to write readably, whatever "
                "its ROUGE; for English, try `cbsum adapt FILE --save-dir DIR` on the pairs' file"
            )


def _announce(command: list[str]) -> None:
    print(printable(shlex.join(command)), flush=True)


# ``cbsum experiment``: train, decode, score and analyse all the systems of a plan.


def add_experiment(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("plan", metavar="PLAN", help="a TOML file, such as those in examples/plans")
    add("--output", metavar="DIR", default="runs", help="for all files (default: runs)")
    add("--results", metavar="DIR", help="for figures and tables (default: OUTPUT/results/PLAN)")
    add("--set", metavar="NAME=VALUE", action="append", default=[], help="a variable of the plan")
    add("--seeds", metavar="N", nargs="+", type=int, default=(), help="in place of the plan's")
    add(
        "--train-args",
        metavar="FLAGS",
        default="",
        help='for every cbsum train, after the plan\'s: --train-args="--updates 5 5 5"',
    )
    add("--resample-seeds", action="store_true", help=argparse.SUPPRESS)
    add = parser.add_mutually_exclusive_group().add_argument
    add(
        "--parallel",
        metavar="N",
        type=whole_number(1, MAX_PROCESSES),
        default=1,
        help="run N jobs at a time, which share out the cores and GPUs",
    )
    add(
        "--slurm",
        metavar="OPTION=VALUE",
        nargs="*",
        help="submit the jobs with these options of sbatch, such as partition=gpu, and wait",
    )
    add = parser.add_mutually_exclusive_group().add_argument
    add("--list", action="store_true", help="check the plan, and print its jobs")
    add("--job", metavar="N", type=int, help="run this job alone, and write no tables")
    add("--tables", action="store_true", help="run no job; write the tables of what is finished")


def run_experiment(args: argparse.Namespace) -> None:
    variables = {}
    for setting in args.set:
        name, equals, variables[name] = setting.partition("=")
        if not equals:
            raise CbsumError(f"--set {setting}: expected NAME=VALUE")
    experiment = Experiment(
        args.plan,
        args.output,
        results=args.results,
        variables=variables,
        seeds=args.seeds,
        train_args=args.train_args,
        resample_seeds=args.resample_seeds,
    )
    if code := dict.fromkeys(name for job in experiment.jobs() for name in job.imports):
        notify(f"[plan] its jobs import and run this code: {shlex.join(code)}")
    with printed_warnings(args):
        if args.list:
            _list(experiment)
            return
        if not args.tables:
            options = (option.partition("=")[::2] for option in args.slurm or ())
            slurm = None if args.slurm is None else dict(options)
            experiment.run(args.job, notify, parallel=args.parallel, slurm=slurm)
        if args.job is None:
            print(experiment.write_tables())
            notify(f"[done] tables.md, .tex and .json are in {experiment.results_folder}")
            for page in experiment.write_reports(import_code=not args.tables):
                notify(f"[done] the report is {page}")


def _list(experiment: Experiment) -> None:
    experiment.check()
    for job in experiment.jobs():
        notes = [f"after {job.after}"] if job.after else []
        notes += [f"imports {printable(shlex.join(job.imports))}"] if job.imports else []
        print(
            job.number,
            "finished" if job.finished else "to do",
            printable(job.name),
            *notes,
            sep="\t",
        )
