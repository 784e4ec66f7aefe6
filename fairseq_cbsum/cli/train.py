"""``cbsum train``: a whole recipe, through the stock ``fairseq-train``."""

import argparse
import contextlib
import shlex

from fairseq_cbsum.cli.messages import notify
from fairseq_cbsum.data.folder import DataFolder
from fairseq_cbsum.errors import CbsumError
from fairseq_cbsum.recipes.options import TrainingOptions, add_training_options
from fairseq_cbsum.recipes.run import Training
from fairseq_cbsum.text.terminal import printable

_ENOUGH_PAIRS = 5_000


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Other flags, such as --seed or --gamma, are passed on to fairseq-train."
    parser.set_defaults(other_flags=[])
    add_training_options(parser)
    parser.add_argument("--dry-run", action="store_true", help="only print the commands")


def run(args: argparse.Namespace) -> None:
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
