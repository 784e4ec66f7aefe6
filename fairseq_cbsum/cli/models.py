"""``cbsum export``, ``cbsum import-bart`` and ``cbsum user-dir``."""

import argparse
import logging
from dataclasses import asdict
from pathlib import Path

from fairseq_cbsum.checkpoints.interface import ExportOptions, export_model, import_fairseq_models
from fairseq_cbsum.options import add_options, options_from

logger = logging.getLogger(__name__)


def add_export(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("checkpoint", metavar="CHECKPOINT", help="a checkpoint, or the --save-dir of a training")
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
    logger.info(f"wrote {args.destination} ({export.size / 1e6:.1f} MB) from {export.source}")


def add_import_bart(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", metavar="MODEL", help="a folder, or a name on the hub: facebook/bart-large-cnn")
    add("destination", metavar="FILE", help="the checkpoint to write, such as bart.pt")
    add("--overwrite", action="store_true", help="replace an existing file")


def run_import_bart(args: argparse.Namespace) -> None:
    convert = import_fairseq_models("convert")
    size = convert.import_bart(args.model, args.destination, args.overwrite)
    logger.info(f"wrote {args.destination} ({size / 1e6:.1f} MB) from {args.model}")


def add_user_dir(parser: argparse.ArgumentParser) -> None:
    """The command has no arguments."""


def run_user_dir(args: argparse.Namespace) -> None:
    print(Path(__file__).parents[1])
