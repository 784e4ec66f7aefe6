"""``cbsum preprocess``: from articles and summaries to a data folder."""

import argparse
import sys
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path

from fairseq_cbsum.cli import reading
from fairseq_cbsum.cli.scoring_options import whole_number
from fairseq_cbsum.data import exported, folder
from fairseq_cbsum.data.build import Built, Plan, build_folder
from fairseq_cbsum.data.encoding import available_cores
from fairseq_cbsum.data.splitting import SPLITS, parse_shares
from fairseq_cbsum.data.vocabulary import WordList
from fairseq_cbsum.errors import CbsumError
from fairseq_cbsum.io.atomic import atomic_folder, check_destination
from fairseq_cbsum.io.pairs import Pair
from fairseq_cbsum.text.settings import STYLES, TextSettings, language_code, settings_for


def add_arguments(parser: argparse.ArgumentParser) -> None:
    for split in SPLITS:
        parser.add_argument(
            f"--{split}",
            nargs="+",
            action="extend",
            metavar="PATH",
            help=f"the {split} split: files, folders or archives, or - for standard input",
        )
    parser.add_argument(
        "--split",
        metavar="SHARES",
        help="divide --train into train, valid and test by these percentages, such as 80/10/10",
    )
    add_folder_options(parser)
    reading.add_reading_options(parser, summaries=True)


def add_folder_options(parser: argparse.ArgumentParser) -> None:
    """The flags of ``make_folder``."""
    add = parser.add_argument
    add("--destdir", required=True, metavar="DIR", help="the folder to make")
    add("--overwrite", action="store_true", help="replace a data folder that this command made")
    add("--workers", type=whole_number(1, 1024), metavar="N", help="default: one for each core")
    add = parser.add_argument_group("text", "The folder and its models keep these.").add_argument
    add("--lang", metavar="CODE", help="the language, such as de or zh (default: en)")
    add("--lowercase", action="store_true", help="lower-case all text")
    add("--style", choices=STYLES, help="how to tokenise (default: moses)")
    add(
        "--pretokenized",
        action=argparse.BooleanOptionalAction,
        help="whether the text is already split into words (default: found from the text)",
    )
    add("--bpe", type=whole_number(1), metavar="N", help="learn and apply N merges of subwords")
    add(
        "--vocab",
        metavar="PATH",
        help="keep the vocabulary and text settings of this exported model, data folder or file "
        "of words and counts",
    )


def run(args: argparse.Namespace) -> None:
    paths = {split: getattr(args, split) for split in SPLITS if getattr(args, split)}
    shares = parse_shares(args.split) if args.split else None
    if shares and not args.train:
        raise CbsumError("--split divides the files of --train; give those")
    if twice := sorted((shares or {}).keys() & paths.keys() - {"train"}):
        raise CbsumError(f"--{twice[0]} is given, so its share in --split must be 0")
    reading.check_inputs(path for some in paths.values() for path in some)
    reader = reading.pair_reader(args)
    splits = {
        split: reader.read(some, "optional" if split == "test" else "required")
        for split, some in paths.items()
    }
    make_folder(args, splits, reader.notes, shares)


def make_folder(
    args: argparse.Namespace,
    splits: Mapping[str, Iterable[Pair]],
    notes: Iterable[str],
    shares: Mapping[str, float] | None = None,
) -> None:
    """Write the folder and print its report, with the ``notes`` that reading has left by then."""
    if "train" not in splits and not (args.vocab and splits):
        raise CbsumError("give --train, or else --vocab with --valid or --test")
    check_destination(Path(args.destdir), "cbsum preprocess", folder.FILES, args.overwrite)
    vocabulary, settings = _vocabulary_and_settings(args)
    workers = args.workers or available_cores()
    plan = Plan(settings, args.pretokenized, vocabulary, args.bpe or 0, shares, workers)
    with atomic_folder(args.destdir) as draft, reading.progress_bar("pairs") as bar:
        built = build_folder(draft, splits, plan, bar.update)
    reading.print_notes(notes)
    _print_report(built, args.destdir)


def _vocabulary_and_settings(args: argparse.Namespace) -> tuple[WordList | None, TextSettings]:
    given = {"lang": args.lang and language_code(args.lang), "style": args.style}
    chosen = {
        name: value for name, value in (given | {"lowercase": args.lowercase}).items() if value
    }
    if not args.vocab:
        return None, TextSettings(**chosen)
    if args.bpe:
        raise CbsumError("--bpe would make a new vocabulary; --vocab brings its own subwords")
    path, stored = Path(args.vocab), None
    if exported.is_export(path):
        description = exported.Description.read(path)
        words, stored = description.vocabulary, description.text
    elif path.suffix == ".pt" or (path.is_dir() and any(path.glob("checkpoint*.pt"))):
        raise CbsumError(f"--vocab {path}: give that model's data folder, or its `cbsum export`")
    elif path.is_dir():
        earlier = folder.DataFolder(path)
        words, stored = WordList.read(earlier.dictionary), earlier.text_settings
    else:
        words = WordList.read_foreign(path)
    settings = replace(settings_for(stored, words.words), pretokenized=False)
    for name, value in chosen.items() if stored else ():
        if value != (own := getattr(settings, name)):
            made = f"with --{name} {own}" if own else f"without --{name}"
            raise CbsumError(f"{path} was made {made}, and --vocab keeps that; leave out --{name}")
    return words, replace(settings, **chosen)


def _print_report(built: Built, destination: str) -> None:
    settings = built.settings
    unit = "subwords" if settings.bpe_codes else "words"
    for split, report in built.reports.items():
        print("\n".join(report.describe(split, unit)), file=sys.stderr)
    case = "lower case" if settings.lowercase else "cased"
    print(
        f"wrote {destination}, with {len(built.dictionary.words):,} different {unit} "
        f"({settings.lang}, {case}, style {settings.style})",
        file=sys.stderr,
    )
