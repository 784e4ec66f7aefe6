"""Make the CNN/Daily Mail data folder, with the official split and See et al.'s kind of text.

    python preprocess/cnn_dailymail.py cnn_stories.tgz dailymail_stories.tgz \\
        --url-lists url_lists --destdir data/cnndm

The stories are Hermann et al.'s, and the URL lists those of github.com/abisee/cnn-dailymail.
"""

import argparse
import hashlib
import logging
import sys
from collections.abc import Iterator
from pathlib import Path

from fairseq_cbsum.cli import read_options, run_command
from fairseq_cbsum.cli.data import add_folder_options, make_folder
from fairseq_cbsum.errors import CbsumError
from fairseq_cbsum.io.files import ReadOptions, read_lines
from fairseq_cbsum.io.pairs import Pair, read_pairs
from fairseq_cbsum.text.sentences import is_ended

# The command prints what the package logs.
logger = logging.getLogger("fairseq_cbsum.preprocess")

URL_LISTS = {"train": "all_train.txt", "valid": "all_val.txt", "test": "all_test.txt"}


def mended(text: str) -> str:
    """Captions and highlights lack their full stop, and would run into the next sentence."""
    return "\n".join(x if is_ended(x) else f"{x} ." for x in text.split("\n") if x)


def stories(paths: list[str], url_list: Path, options: ReadOptions) -> Iterator[Pair]:
    """The listed stories, each with its place in the list. A story is named by its URL's SHA-1."""
    urls = [line.text.strip() for line in read_lines(url_list, options) if line.text.strip()]
    missing = {hashlib.sha1(url.encode()).hexdigest(): rank for rank, url in enumerate(urls)}
    # The lists of URLs say which stories are trained on.
    for story in read_pairs(paths, "required", options, held_out=True):
        if story.id in missing:
            rank = missing.pop(story.id)
            summaries = tuple(map(mended, story.summaries))
            yield Pair(mended(story.article), summaries, story.id, (0, (f"{rank:09}",)))
    if missing:
        name, rank = next(iter(missing.items()))
        raise CbsumError(
            f"{url_list}: {len(missing):,} of its stories are not in {' or '.join(paths)}, "
            f"such as {name}.story for {urls[rank]}"
        )


def run(args: argparse.Namespace) -> None:
    lists = {split: args.url_lists / name for split, name in URL_LISTS.items()}
    options, splits = read_options(args), {}
    for split, path in lists.items():
        if path.exists():
            splits[split] = stories(args.stories, path, options)
        else:
            logger.info(f"note: there is no {path}, and so no such split")
    if not args.vocab:
        args.lowercase, args.style = not args.cased, args.style or "ptb"
    make_folder(args, splits, [*args.stories, str(lists["train"])])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Make the CNN/Daily Mail data folder.")
    parser.add_argument("stories", nargs="+", help="the archives of .story files, or their folders")
    parser.add_argument("--url-lists", type=Path, required=True, help="the folder of all_train.txt")
    parser.add_argument("--cased", action="store_true", help="keep capitals, unlike the papers")
    add_folder_options(parser)
    sys.exit(run_command(parser.prog, lambda: run(parser.parse_args())))
