"""``cbsum preprocess``: from articles and summaries to a data folder."""

import argparse
import sys
from pathlib import Path

from fairseq_cbsum.data.build import SplitReport, build_folder
from fairseq_cbsum.data.folder import MANIFEST, DataFolder
from fairseq_cbsum.data.vocabulary import WordList
from fairseq_cbsum.errors import CbsumError
from fairseq_cbsum.text.atomic import atomic_folder
from fairseq_cbsum.text.lines import STANDARD_INPUT
from fairseq_cbsum.text.tokenizer import TextSettings

SPLITS = ("train", "valid", "test")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    for split in SPLITS:
        parser.add_argument(
            f"--{split}",
            nargs="+",
            action="extend",
            metavar="PATH",
            help=f'the {split} split: JSON Lines with "article" and "summary", also compressed',
        )
    parser.add_argument("--destdir", required=True, metavar="DIR", help="the folder to make")
    parser.add_argument(
        "--pretokenized", action="store_true", help="the text is already split into words"
    )
    parser.add_argument("--lowercase", action="store_true", help="lower-case all text")
    parser.add_argument(
        "--vocab",
        metavar="PATH",
        help="keep the vocabulary of this data folder or dictionary file, to make data for a "
        "model that is already trained",
    )
    parser.add_argument(
        "--overwrite", action="store_true", help="replace a data folder that this command made"
    )


def run(args: argparse.Namespace) -> None:
    splits = {split: getattr(args, split) for split in SPLITS if getattr(args, split)}
    if not args.train and not (args.vocab and splits):
        raise CbsumError("give --train, or else --vocab with --valid or --test")
    inputs = [path for paths in splits.values() for path in paths if path != STANDARD_INPUT]
    for path in inputs:
        if not Path(path).exists():
            raise CbsumError(f"{path}: no such file")
    _check_destination(Path(args.destdir), args.overwrite)
    vocabulary, lowercase = None, args.lowercase
    if args.vocab and Path(args.vocab).is_dir():
        earlier = DataFolder(args.vocab)
        vocabulary = WordList.read(earlier.dictionary)
        lowercase |= bool(earlier.text_settings and earlier.text_settings.lowercase)
    elif args.vocab:
        vocabulary = WordList.read(Path(args.vocab))
    settings = TextSettings(pretokenized=args.pretokenized, lowercase=lowercase)
    with atomic_folder(args.destdir) as folder:
        reports, dictionary = build_folder(folder, splits, settings, vocabulary)
    for split, report in reports.items():
        print(_describe(split, report), file=sys.stderr)
    print(f"wrote {args.destdir}, with {len(dictionary.words):,} different words", file=sys.stderr)


def _check_destination(path: Path, overwrite: bool) -> None:
    if not path.exists() or (path.is_dir() and not any(path.iterdir())):
        return
    if not (path / MANIFEST).is_file():
        raise CbsumError(f"{path} exists and is not a folder of `cbsum preprocess`; choose another")
    if not overwrite:
        raise CbsumError(f"{path} exists; give --overwrite to replace it")
    ours = (MANIFEST, "dict.*.txt", "*.article-summary.*.bin", "*.article-summary.*.idx")
    for file in sorted(path.iterdir()):
        if not any(file.match(pattern) for pattern in ours):
            raise CbsumError(f"--overwrite would delete {file}; move it away first")


def _describe(split: str, report: SplitReport) -> str:
    text = (
        f"{split}: {report.pairs:,} pairs; mean words: {report.article_words / report.pairs:.0f} "
        f"an article, {report.summary_words / report.pairs:.0f} a summary"
    )
    if report.empty_articles or report.empty_summaries:
        text += (
            f"; {'dropped' if split == 'train' else 'kept'} {report.empty_articles:,} with no "
            f"article and {report.empty_summaries:,} with no summary"
        )
    return text
