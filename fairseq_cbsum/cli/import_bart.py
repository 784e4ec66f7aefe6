"""``cbsum import-bart``: a BART of ``transformers`` as a checkpoint of fairseq."""

import argparse
import sys


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", metavar="MODEL", help="a folder, or a name on the hub: facebook/bart-large-cnn")
    add("destination", metavar="FILE", help="the checkpoint to write, such as bart.pt")
    add("--overwrite", action="store_true", help="replace an existing file")


def run(args: argparse.Namespace) -> None:
    from fairseq_cbsum.inference.loading import import_stock

    size = import_stock("bart").import_bart(args.model, args.destination, args.overwrite)
    print(f"wrote {args.destination} ({size / 1e6:.1f} MB) from {args.model}", file=sys.stderr)
