"""``cbsum export``: a checkpoint's model, without what only training needs."""

import argparse
import sys
from pathlib import Path


def add_export(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("checkpoint", metavar="CHECKPOINT", help="a checkpoint, or the --save-dir of a training")
    add(
        "destination",
        metavar="DESTINATION",
        help="the folder to make, or the file for a model of one of fairseq's own architectures",
    )
    add("--overwrite", action="store_true", help="replace an earlier export")
    add("--ema", action="store_true", help="take the averaged weights of --store-ema")
    add("--half", action="store_true", help="store the weights in 16 bits, at half the size")
    add("--transformers", action="store_true", help="write an imported BART back, as a folder")
    add("--user-dir", metavar="DIR", help="your own code, for a model with parts from it")


def run_export(args: argparse.Namespace) -> None:
    from fairseq_cbsum.export import export_model

    names = ("overwrite", "ema", "user_dir", "transformers", "half")
    options = {name: getattr(args, name) for name in names}
    source, size = export_model(args.checkpoint, args.destination, **options)
    print(f"wrote {args.destination} ({size / 1e6:.1f} MB) from {source}", file=sys.stderr)


# ``cbsum import-bart``: a BART of ``transformers`` as a checkpoint of fairseq.


def add_import_bart(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", metavar="MODEL", help="a folder, or a name on the hub: facebook/bart-large-cnn")
    add("destination", metavar="FILE", help="the checkpoint to write, such as bart.pt")
    add("--overwrite", action="store_true", help="replace an existing file")


def run_import_bart(args: argparse.Namespace) -> None:
    from fairseq_cbsum.summarize.loading import import_stock

    size = import_stock("bart").import_bart(args.model, args.destination, args.overwrite)
    print(f"wrote {args.destination} ({size / 1e6:.1f} MB) from {args.model}", file=sys.stderr)


# ``cbsum user-dir``: the package's folder.


def add_user_dir(parser: argparse.ArgumentParser) -> None:
    """The command has no arguments."""


def run_user_dir(args: argparse.Namespace) -> None:
    print(Path(__file__).parents[1])
