"""``cbsum preprocess``, which makes a data folder, and ``cbsum baseline``."""

import argparse
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import MISSING, dataclass
from pathlib import Path
from typing import Literal

from fairseq_cbsum import cli
from fairseq_cbsum.data.dictionary import WordList
from fairseq_cbsum.data.folder import HELD_OUT, TRAINING, DataFolder
from fairseq_cbsum.data.preprocess import FolderOptions, PreprocessOptions, preprocess
from fairseq_cbsum.errors import CbsumError
from fairseq_cbsum.io.files import ReadOptions
from fairseq_cbsum.io.pairs import Pair, Wanted, read_articles, read_pairs
from fairseq_cbsum.options import add_options, check_options, option, options_from
from fairseq_cbsum.summarize import lead_sentences
from fairseq_cbsum.text import json_line
from fairseq_cbsum.text.sentences import Rule
from fairseq_cbsum.text.tokenizer import TextSettings, language_code


def add_preprocess(parser: argparse.ArgumentParser) -> None:
    add_options(parser, PreprocessOptions)
    cli.add_reading_options(parser, summaries=True)


def run_preprocess(args: argparse.Namespace) -> None:
    splits, inputs = {}, []
    for split in TRAINING + HELD_OUT:
        paths = getattr(args, split)
        wanted: Wanted = "optional" if split == "test" else "required"
        if paths:
            splits[split] = read_pairs(paths, wanted, cli.read_options(args), split in HELD_OUT)
            inputs += paths
    make_folder(args, splits, inputs)


def add_folder_options(parser: argparse.ArgumentParser) -> None:
    """The flags of ``make_folder``, for a script that knows its corpus's splits and fields."""
    add_options(parser, FolderOptions)
    add_options(parser, ReadOptions, only=("encoding", "delimiter"))


def make_folder(
    args: argparse.Namespace, splits: Mapping[str, Iterable[Pair]], inputs: Sequence[str]
) -> None:
    """Write the data folder of ``splits``, which are read from ``inputs``, as the flags say."""
    cli.check_inputs(inputs)
    options, words, text = options_from(PreprocessOptions, args), None, None
    if options.vocab:
        words, text = _read_vocabulary(Path(options.vocab), cli.read_options(args))
    counted = {split: _with_progress(pairs) for split, pairs in splits.items()}
    preprocess(counted, options, inputs, words, text)


def _read_vocabulary(path: Path, reading: ReadOptions) -> tuple[WordList, TextSettings | None]:
    from fairseq_cbsum.checkpoints.metadata import export_metadata, is_export

    if is_export(path):
        model = export_metadata(path)
        return model.vocabulary.counted(), model.text
    if path.suffix == ".pt" or any(path.glob("checkpoint*.pt")):
        raise CbsumError(f"--vocab {path}: give that model's data folder, or its `cbsum export`")
    if path.is_dir():
        earlier = DataFolder(path)
        return earlier.marked_words(), earlier.text_settings
    return WordList.read_foreign(path, reading).counted(), None


def _with_progress(pairs: Iterable[Pair]) -> Iterator[Pair]:
    with cli.progress_bar("pairs") as bar:
        for pair in pairs:
            bar.update()
            yield pair


@dataclass(frozen=True)
class _LeadOptions:
    articles: str = option("a file, folder or archive, or - for stdin", MISSING, name="articles")
    count: int = option("sentences to take (default: 3)", 3, name="-n", bounds=(1, math.inf))
    output: str | None = option("write here, not to standard output", metavar="FILE")
    lang: str = option("the language of prose (default: en)", "en", metavar="CODE")
    sentences: Literal["auto", Rule] = option("where they end, as in cbsum score", "auto")


def add_baseline(parser: argparse.ArgumentParser) -> None:
    kinds = parser.add_subparsers(dest="kind", metavar="KIND", required=True)
    about = "the first sentences of each article, as JSON Lines or as plain lines, like the input"
    lead = kinds.add_parser("lead", help=about, description=about)
    add_options(lead, _LeadOptions)
    cli.add_reading_options(lead, summaries=False)


def run_baseline(args: argparse.Namespace) -> None:
    options = options_from(_LeadOptions, args)
    check_options(options)
    cli.check_summaries_path(options.output, [options.articles])
    pairs = read_articles(options.articles, cli.read_options(args))
    leads = lead_sentences(pairs, options.count, options.sentences, language_code(options.lang))
    is_plain = all(pair.layout == "plain" for pair in pairs)
    with cli.open_output(options.output) as stream:
        for pair, lead in zip(pairs, leads, strict=True):
            record = {} if pair.id is None else {"id": pair.id}
            record["summary"] = "\n".join(lead)
            print(" ".join(lead) if is_plain else json_line(record), file=stream)
