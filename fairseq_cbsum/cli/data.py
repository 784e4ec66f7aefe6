"""``cbsum preprocess``, which makes a data folder, and ``cbsum baseline``."""

import argparse
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import get_args

from fairseq_cbsum.cli import (
    add_reading_options,
    check_inputs,
    check_summaries_path,
    open_output,
    progress_bar,
    read_options,
)
from fairseq_cbsum.data.dictionary import WordList
from fairseq_cbsum.data.folder import ALL_SPLITS, HELD_OUT
from fairseq_cbsum.data.preprocess import PreprocessOptions, preprocess, read_vocabulary
from fairseq_cbsum.errors import check_bounds
from fairseq_cbsum.io.files import ReadOptions
from fairseq_cbsum.io.pairs import Pair, Wanted, read_articles, read_pairs
from fairseq_cbsum.options import add_options, options_from
from fairseq_cbsum.summarize import lead_sentences
from fairseq_cbsum.text import json_line
from fairseq_cbsum.text.sentences import Rule
from fairseq_cbsum.text.tokenizer import TextSettings, language_code

_SECOND_SHARD = "more training pairs, against which --upsample-primary can weigh those of --train"


def add_preprocess(parser: argparse.ArgumentParser) -> None:
    for split in ALL_SPLITS:
        what = _SECOND_SHARD if split == "train1" else f"the {split} split"
        text = f"{what}: files, folders or archives, or - for standard input"
        parser.add_argument(f"--{split}", nargs="+", action="extend", metavar="PATH", help=text)
    add_options(parser, PreprocessOptions)
    add_reading_options(parser, summaries=True)


def run_preprocess(args: argparse.Namespace) -> None:
    paths = {split: getattr(args, split) for split in ALL_SPLITS if getattr(args, split)}
    inputs = [path for some in paths.values() for path in some]
    check_inputs(inputs)
    splits = {}
    for split, some in paths.items():
        wanted: Wanted = "optional" if split == "test" else "required"
        splits[split] = read_pairs(some, wanted, read_options(args), held_out=split in HELD_OUT)
    make_folder(args, splits, inputs)


def add_folder_options(parser: argparse.ArgumentParser) -> None:
    """The flags of ``make_folder``, for a script that knows its corpus's splits and fields."""
    names = PreprocessOptions.__dataclass_fields__.keys() - {"split", "write_held_out"}
    add_options(parser, PreprocessOptions, only=names)
    add_options(parser, ReadOptions, only=("encoding", "delimiter"))


def make_folder(
    args: argparse.Namespace, splits: Mapping[str, Iterable[Pair]], inputs: Sequence[str] = ()
) -> None:
    """Write the data folder of ``splits``, which are read from ``inputs``, as the flags say."""
    options = options_from(PreprocessOptions, args)
    vocabulary = _vocabulary(Path(options.vocab), read_options(args)) if options.vocab else None
    counted = {split: _with_progress(pairs) for split, pairs in splits.items()}
    preprocess(counted, options, vocabulary, inputs)


def _vocabulary(path: Path, reading: ReadOptions) -> tuple[WordList, TextSettings | None]:
    from fairseq_cbsum.checkpoints.metadata import export_metadata, is_export

    if not is_export(path):
        return read_vocabulary(path, reading)
    model = export_metadata(path)
    return model.vocabulary.counted(), model.text


def _with_progress(pairs: Iterable[Pair]) -> Iterator[Pair]:
    with progress_bar("pairs") as bar:
        for pair in pairs:
            bar.update()
            yield pair


def add_baseline(parser: argparse.ArgumentParser) -> None:
    kinds = parser.add_subparsers(dest="kind", metavar="KIND", required=True)
    text = (
        "the first sentences of each article, as JSON Lines or one summary a line, like the input"
    )
    lead = kinds.add_parser("lead", help=text, description=text)
    add = lead.add_argument
    add("articles", metavar="ARTICLES", help="a file, folder or archive, or - for standard input")
    add("-n", type=int, default=3, metavar="N", help="sentences to take (default: 3)")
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
    check_bounds("-n", args.n, 1)
    check_summaries_path(args.output, [args.articles])
    lang = language_code(args.lang)
    pairs = read_articles(args.articles, read_options(args))
    leads = lead_sentences(pairs, args.n, args.sentences, lang)
    is_plain = all(pair.layout == "plain" for pair in pairs)
    with open_output(args.output) as stream:
        for pair, lead in zip(pairs, leads, strict=True):
            record = ({} if pair.id is None else {"id": pair.id}) | {"summary": "\n".join(lead)}
            print(" ".join(lead) if is_plain else json_line(record), file=stream)
