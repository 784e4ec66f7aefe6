"""The commands that make models: ``train``, ``experiment``, ``export`` and ``import-bart``."""

import argparse
import logging
import shlex
from dataclasses import asdict
from pathlib import Path

from fairseq_cbsum.checkpoints import ExportOptions, export_model, import_fairseq_models
from fairseq_cbsum.errors import CbsumError
from fairseq_cbsum.options import add_options, options_from
from fairseq_cbsum.text import printable
from fairseq_cbsum.train import TrainingOptions

logger = logging.getLogger(__name__)


def add_train(parser: argparse.ArgumentParser) -> None:
    parser.epilog = (
        "Other flags, such as --seed, --gamma or --finetune-from-model, go to fairseq-train. "
        "Those of the optimizer do not reach the RL stage."
    )
    parser.set_defaults(other_flags=[])
    # A flag of fairseq may be the start of one of ours.
    parser.allow_abbrev = False
    add_options(parser, TrainingOptions)
    about = "only print the shell commands that give the same model, without finished stages"
    parser.add_argument("--dry-run", action="store_true", help=about)


def run_train(args: argparse.Namespace) -> None:
    options = TrainingOptions.from_arguments(args, args.other_flags)
    # Importing fairseq takes seconds, which --help and a mistyped flag should not cost.
    from fairseq_cbsum.train.training import Training

    training = Training(options)
    training.log_notes()
    if args.dry_run:
        for command in training.commands():
            _print_command(command)
    elif training.run(_print_command):
        training.log_next_steps()


def _print_command(command: list[str]) -> None:
    print(printable(shlex.join(command)), flush=True)


def add_experiment(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("plan", metavar="PLAN", help="a TOML file, such as those in examples/plans")
    add("--output", metavar="DIR", default="runs", help="for all files (default: runs)")
    add("--results", metavar="DIR", help="for records and tables (default: OUTPUT/results/PLAN)")
    add("--set", metavar="NAME=VALUE", action="append", default=[], help="change a variable")
    add("--seeds", metavar="N", nargs="+", type=int, default=(), help="in place of the plan's")
    about = 'for every cbsum train, after the plan\'s flags: --train-args="--updates 5 5 5"'
    add("--train-args", metavar="FLAGS", default="", help=about)
    add("--resample-seeds", action="store_true", help=argparse.SUPPRESS)
    add = parser.add_mutually_exclusive_group().add_argument
    about = "run N jobs at a time, which share out the cores and GPUs (default: 1)"
    add("--parallel", metavar="N", type=int, default=1, help=about)
    about = "submit the jobs with these options of sbatch, such as partition=gpu, and wait"
    add("--slurm", metavar="OPTION=VALUE", nargs="*", help=about)
    add = parser.add_mutually_exclusive_group().add_argument
    add("--list", action="store_true", help="check the plan, and print its jobs; run no code of it")
    add("--job", metavar="N", type=int, help="run this job alone, and write no tables")
    add("--tables", action="store_true", help="run no job; write the tables of what is finished")


def run_experiment(args: argparse.Namespace) -> None:
    from fairseq_cbsum.experiment import Experiment

    for setting in args.set:
        if "=" not in setting:
            raise CbsumError(f"--set {setting}: expected NAME=VALUE")
    experiment = Experiment(
        args.plan,
        args.output,
        results=args.results,
        variables=_by_name(args.set),
        seeds=args.seeds,
        train_args=args.train_args,
    )
    jobs = experiment.jobs()
    code = dict.fromkeys(name for job in jobs for name in job.imports)
    if code:
        logger.info("[plan] its jobs import and run this code: %s", shlex.join(code))
    if args.list:
        experiment.check()
        for job in jobs:
            cells = [str(job.number), "finished" if job.finished else "to do", job.name]
            if job.after:
                cells.append(f"after {job.after}")
            if job.imports:
                cells.append(f"imports {shlex.join(job.imports)}")
            print(*map(printable, cells), sep="\t")
        return
    if not args.tables:
        slurm = None if args.slurm is None else _by_name(args.slurm)
        experiment.run(args.job, parallel=args.parallel, slurm=slurm)
    if args.job is None:
        print(experiment.write_tables())
        logger.info("[done] tables.md, .tex and .json are in %s", experiment.results_folder)
        for page in experiment.write_reports(import_code=not args.tables):
            logger.info("[done] the report is %s", page)


def _by_name(settings: list[str]) -> dict[str, str]:
    return dict(setting.partition("=")[::2] for setting in settings)


def add_export(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    about = "a checkpoint, or the --save-dir of a training; several checkpoints are averaged"
    add("checkpoint", metavar="CHECKPOINT", nargs="+", help=about)
    add(
        "destination",
        metavar="DESTINATION",
        help="the folder to make, or the file for a model of one of fairseq's own architectures",
    )
    add_options(parser, ExportOptions)
    add("--user-dir", metavar="DIR", help="your own code, for a model with parts from it")


def run_export(args: argparse.Namespace) -> None:
    options = asdict(options_from(ExportOptions, args))
    export = export_model(args.checkpoint, args.destination, user_dir=args.user_dir, **options)
    count = len(args.checkpoint)
    source = f"the average of {count} checkpoints" if count > 1 else export.source
    logger.info(f"wrote {args.destination} ({export.size / 1e6:.1f} MB) from {source}")


def add_import_bart(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", metavar="MODEL", help="a folder, or a name on the hub: facebook/bart-large-cnn")
    add("destination", metavar="FILE", help="the checkpoint to write, such as bart.pt")
    add("--overwrite", action="store_true", help="replace an existing file")


def run_import_bart(args: argparse.Namespace) -> None:
    pretrained = import_fairseq_models("pretrained")
    size = pretrained.import_bart(args.model, args.destination, args.overwrite)
    logger.info(f"wrote {args.destination} ({size / 1e6:.1f} MB) from {args.model}")


def add_user_dir(parser: argparse.ArgumentParser) -> None:
    """The command has no arguments."""


def run_user_dir(args: argparse.Namespace) -> None:
    print(Path(__file__).parents[1])
