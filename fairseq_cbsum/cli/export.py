"""``cbsum export``: a checkpoint's model as a self-contained folder."""

import argparse
import sys
from pathlib import Path

from fairseq_cbsum.data import exported
from fairseq_cbsum.inference.trained import Trained
from fairseq_cbsum.text.atomic import atomic_folder, check_destination


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("checkpoint", metavar="CHECKPOINT", help="a checkpoint, or the --save-dir of a training")
    add("destination", metavar="DESTINATION", help="the folder to make")
    add("--overwrite", action="store_true", help="replace a folder that this command made")


def run(args: argparse.Namespace) -> None:
    check_destination(Path(args.destination), "cbsum export", exported.FILES, args.overwrite)
    trained = Trained.load(args.checkpoint)
    with atomic_folder(args.destination) as folder:
        trained.export(folder)
        size = sum(file.stat().st_size for file in folder.iterdir())
    print(f"wrote {args.destination} ({size / 1e6:.1f} MB) from {trained.source}", file=sys.stderr)
