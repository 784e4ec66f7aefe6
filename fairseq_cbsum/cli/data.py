"""``cbsum preprocess``: from articles and summaries to a data folder."""

import argparse
import sys
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import get_args

from fairseq_cbsum.cli.common import (
    add_reading_options,
    check_inputs,
    check_summaries_path,
    open_output,
    print_notes,
    progress_bar,
    read_options,
)
from fairseq_cbsum.data.build import Built, FolderOptions
from fairseq_cbsum.data.encoding import available_cores
from fairseq_cbsum.data.folder import ALL_SPLITS, parse_shares
from fairseq_cbsum.data.lead import lead_sentences
from fairseq_cbsum.io.lines import ReadOptions, whole_number
from fairseq_cbsum.io.pairs import Pair, Wanted, read_articles, read_pairs
from fairseq_cbsum.text.characters import json_line, printable
from fairseq_cbsum.text.sentences import Rule
from fairseq_cbsum.text.tokenizer import STYLES, language_code
from fairseq_cbsum.train.preprocess import choose_vocabulary, make_data_folder

_SECOND_SHARD = "more training pairs, against which --upsample-primary can weigh those of --train"


def add_preprocess(parser: argparse.ArgumentParser) -> None:
    for split in ALL_SPLITS:
        what = _SECOND_SHARD if split == "train1" else f"the {split} split"
        parser.add_argument(
            f"--{split}",
            nargs="+",
            action="extend",
            metavar="PATH",
            help=f"{what}: files, folders or archives, or - for standard input",
        )
    parser.add_argument(
        "--split",
        metavar="SHARES",
        help="divide --train into train, valid and test by these percentages, such as 80/10/10",
    )
    parser.add_argument(
        "--write-held-out",
        action="store_true",
        help="also write the text that --split holds out, as DIR/held-out.valid.jsonl and "
        "DIR/held-out.test.jsonl",
    )
    add_folder_options(parser)
    add_reading_options(parser, summaries=True)


def add_folder_options(parser: argparse.ArgumentParser) -> None:
    """The flags of ``make_folder``."""
    parser.set_defaults(split=None, write_held_out=False)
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


def run_preprocess(args: argparse.Namespace) -> None:
    paths = {split: getattr(args, split) for split in ALL_SPLITS if getattr(args, split)}
    inputs = [path for some in paths.values() for path in some]
    check_inputs(inputs)
    options = read_options(args)
    splits = {}
    for split, some in paths.items():
        wanted: Wanted = "optional" if split == "test" else "required"
        splits[split] = read_pairs(some, wanted, options, held_out=split in ("valid", "test"))
    make_folder(args, splits, options, inputs)


def make_folder(
    args: argparse.Namespace,
    splits: Mapping[str, Iterable[Pair]],
    reading_options: ReadOptions,
    inputs: Sequence[str] = (),
) -> None:
    """Write the folder, and print its report with the notes that reading has left by then."""
    vocabulary, settings = choose_vocabulary(
        args.vocab, args.lang, args.style, args.lowercase, reading_options
    )
    options = FolderOptions(
        settings,
        args.pretokenized,
        vocabulary,
        merges=args.bpe or 0,
        shares=parse_shares(args.split) if args.split else None,
        write_held_out=args.write_held_out,
        workers=args.workers or available_cores(),
    )
    inputs = [*inputs, args.vocab] if args.vocab else inputs
    with progress_bar("pairs") as bar:
        built = make_data_folder(
            Path(args.destdir), splits, options, args.overwrite, inputs, bar.update
        )
    print_notes(reading_options.notes)
    _print_report(built, args.destdir)


def _print_report(built: Built, destination: str) -> None:
    settings = built.settings
    unit = "subwords" if settings.bpe_codes else "words"
    for split, report in built.reports.items():
        print("\n".join(report.describe(split, unit)), file=sys.stderr)
    case = "lower case" if settings.lowercase else "cased"
    print(
        f"wrote {printable(destination)}, with {len(built.dictionary.words):,} different {unit} "
        f"({printable(settings.lang)}, {case}, style {settings.style})",
        file=sys.stderr,
    )


# ``cbsum baseline``: summaries that need no model.


def add_baseline(parser: argparse.ArgumentParser) -> None:
    kinds = parser.add_subparsers(dest="kind", metavar="KIND", required=True)
    summary = (
        "the first sentences of each article, as JSON Lines or one summary a line, like the input"
    )
    lead = kinds.add_parser("lead", help=summary, description=summary)
    add = lead.add_argument
    add("articles", metavar="ARTICLES", help="a file, folder or archive, or - for standard input")
    add("-n", type=whole_number(1), default=3, metavar="N", help="sentences to take (default: 3)")
    add("--output", metavar="FILE", help="write here, not to standard output")
    add("--lang", default="en", metavar="CODE", help="the language of prose (default: en)")
    add(
        "--sentences",
        choices=["auto", *get_args(Rule)],
        default="auto",
        help="where sentences end, as in cbsum score (default: auto)",
    )
    add_reading_options(lead, summaries=False)


def run_baseline(args: argparse.Namespace) -> None:
    check_summaries_path(args.output, [args.articles])
    lang, options = language_code(args.lang), read_options(args)
    pairs = read_articles(args.articles, options)
    leads = lead_sentences(pairs, args.n, args.sentences, lang)
    is_plain = all(pair.layout == "plain" for pair in pairs)
    with open_output(args.output) as stream:
        for pair, lead in zip(pairs, leads, strict=True):
            record = ({} if pair.id is None else {"id": pair.id}) | {"summary": "\n".join(lead)}
            print(" ".join(lead) if is_plain else json_line(record), file=stream)
    print_notes(options.notes)
