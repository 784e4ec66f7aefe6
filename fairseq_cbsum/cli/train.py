"""``cbsum train``: a whole recipe, through the stock ``fairseq-train``."""

import argparse
import shlex

from fairseq_cbsum.cli.messages import notify
from fairseq_cbsum.recipes.options import TrainingOptions, add_training_options
from fairseq_cbsum.recipes.run import Training
from fairseq_cbsum.text.terminal import printable


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Other flags, such as --seed or --gamma, are passed on to fairseq-train."
    parser.set_defaults(other_flags=[])
    add_training_options(parser)
    parser.add_argument("--dry-run", action="store_true", help="only print the commands")


def run(args: argparse.Namespace) -> None:
    training = Training(TrainingOptions.from_arguments(args, args.other_flags))
    for note in training.notes():
        notify(note)
    if args.dry_run:
        for command in training.commands():
            _announce(command)
        return
    training.run(notify, _announce)
    for line in training.next_steps():
        notify(line)


def _announce(command: list[str]) -> None:
    print(printable(shlex.join(command)), flush=True)
