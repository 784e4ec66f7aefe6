"""``cbsum export``: a checkpoint's model, without what only training needs."""

import argparse
import sys


def add_arguments(parser: argparse.ArgumentParser) -> None:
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


def run(args: argparse.Namespace) -> None:
    from fairseq_cbsum.export import export_model

    names = ("overwrite", "ema", "user_dir", "transformers", "half")
    options = {name: getattr(args, name) for name in names}
    source, size = export_model(args.checkpoint, args.destination, **options)
    print(f"wrote {args.destination} ({size / 1e6:.1f} MB) from {source}", file=sys.stderr)
