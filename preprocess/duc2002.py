"""Make a test-only data folder of DUC-2002's single documents, for a model that is trained.

    python preprocess/duc2002.py docs summaries --vocab data/cnndm --destdir data/duc2002

NIST gives out the corpus under an agreement, at duc.nist.gov. The folder has the documents in the
order of their ids, each with one reference. `cbsum score OUTPUT summaries` uses all references.
"""

import argparse
import logging
import sys
from collections.abc import Iterator

from fairseq_cbsum.cli import read_options, run_command
from fairseq_cbsum.cli.data import add_folder_options, make_folder
from fairseq_cbsum.errors import CbsumError
from fairseq_cbsum.io.files import ReadOptions
from fairseq_cbsum.io.pairs import Pair, read_pairs

# The command prints what the package logs.
logger = logging.getLogger("fairseq_cbsum.preprocess")


def with_references(options: ReadOptions, paths: list[str]) -> Iterator[Pair]:
    """Only these can be scored, and leaving out the others keeps them aligned with `summaries`."""
    left_out = 0
    for pair in read_pairs(paths, "required", options, held_out=True):
        left_out += not pair.summaries
        if pair.summaries:
            yield pair
    if left_out:
        logger.info(f"note: left out {left_out:,} documents that have no reference")


def run(args: argparse.Namespace) -> None:
    if not args.vocab:
        raise CbsumError("DUC-2002 is only for testing; give the model to test as --vocab")
    paths = [args.documents, args.summaries]
    make_folder(args, {"test": with_references(read_options(args), paths)}, paths)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Make a test-only data folder of DUC-2002.")
    parser.add_argument("documents", help="the folder or archive of the documents")
    parser.add_argument("summaries", help="the folder or archive of the assessors' perdocs files")
    add_folder_options(parser)
    sys.exit(run_command(parser.prog, lambda: run(parser.parse_args())))
