"""Make the Newsroom data folder from the corpus's release.

    python preprocess/newsroom.py release --destdir data/newsroom --lowercase

Grusky et al. give out the corpus under an agreement, at lil.nlp.cornell.edu/newsroom.
"""

import argparse
import sys
from pathlib import Path

from fairseq_cbsum.cli import read_options, run_command
from fairseq_cbsum.cli.data import add_folder_options, make_folder
from fairseq_cbsum.errors import CbsumError
from fairseq_cbsum.io.pairs import read_pairs

NAMES = {"train": "train", "valid": "dev", "test": "test"}
# The release has the first; the corpus's own scraper writes the last.
ENDINGS = (".jsonl.gz", ".jsonl", ".dataset")


def find(folder: Path, name: str) -> str:
    for ending in ENDINGS:
        path = folder / (name + ending)
        if path.is_file():
            return str(path)
    raise CbsumError(f"{folder / name}{ENDINGS[0]}: no such file")


def run(args: argparse.Namespace) -> None:
    options = read_options(args)
    names = {"test": "test"} if args.test_only else NAMES
    paths = {split: find(args.folder, name) for split, name in names.items()}
    splits = {
        split: read_pairs([path], "required", options, held_out=split != "train")
        for split, path in paths.items()
    }
    if args.test_only and not args.vocab:
        raise CbsumError("--test-only needs --vocab, the model that is to be tested")
    make_folder(args, splits, list(paths.values()))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Make the Newsroom data folder.")
    parser.add_argument("folder", type=Path, help="holds train, dev and test .jsonl.gz")
    parser.add_argument("--test-only", action="store_true", help="for a model of another corpus")
    parser.set_defaults(article_field="text", summary_field="summary")
    add_folder_options(parser)
    sys.exit(run_command(parser.prog, lambda: run(parser.parse_args())))
