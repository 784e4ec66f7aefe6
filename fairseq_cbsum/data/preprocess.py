"""Making a data folder from pairs: what ``cbsum preprocess`` does."""

import logging
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import MISSING, dataclass, replace
from pathlib import Path
from typing import Any

from fairseq_cbsum.data.build import Corpus
from fairseq_cbsum.data.dictionary import WordList
from fairseq_cbsum.data.folder import FILES, SPLITS, DataFolder
from fairseq_cbsum.errors import CbsumError
from fairseq_cbsum.io.files import ReadOptions
from fairseq_cbsum.io.output import atomic_folder, check_destination, check_output_path
from fairseq_cbsum.io.pairs import Pair
from fairseq_cbsum.options import check_options, option
from fairseq_cbsum.text.tokenizer import Style, TextSettings, language_code, settings_for

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class PreprocessOptions:
    """How to make a data folder. It keeps the settings of text, and so do its models."""

    destdir: str = option("the folder to make", MISSING, metavar="DIR")
    overwrite: bool = option("replace a data folder that this command made", False)
    workers: int | None = option(
        "processes that tokenise; the folder is the same for any (default: one for each core)",
        bounds=(1, 1024),
    )
    split: str | None = option(
        "divide --train into train, valid and test by these percentages, such as 80/10/10",
        metavar="SHARES",
    )
    write_held_out: bool = option(
        "also write the text that --split holds out, as DIR/held-out.valid.jsonl and "
        "DIR/held-out.test.jsonl",
        False,
    )
    lang: str | None = option(
        "the ISO 639 code that chooses the rules for words and sentences, such as de or zh "
        "(default: en)",
        metavar="CODE",
    )
    lowercase: bool = option(
        "lower-case all text; summaries get their capitals back from the article", False
    )
    style: Style | None = option(
        "how words are split and spelled (default: that of a tokenised corpus, or else moses)"
    )
    pretokenized: bool | None = option(
        "whether the text is only to be split at spaces (default: by each path's first 32 articles)"
    )
    bpe: int | None = option(
        "learn and apply N merges of subwords (default: whole words)", bounds=(1, 10**9)
    )
    vocab: str | None = option(
        "keep the vocabulary and text settings of this exported model, data folder or file of "
        "words and counts",
        metavar="PATH",
    )

    def __post_init__(self) -> None:
        check_options(self)
        if self.write_held_out and not self.split:
            raise CbsumError("--write-held-out writes what --split holds out; give that too")
        if self.vocab and self.bpe:
            raise CbsumError("--bpe would make a new vocabulary; --vocab brings its own subwords")


def preprocess(
    splits: Mapping[str, Iterable[Pair]],
    options: PreprocessOptions,
    vocabulary: tuple[WordList, TextSettings | None] | None = None,
    inputs: Sequence[str] = (),
) -> None:
    """Write a data folder, whole or not at all, and log a report on each split.

    Args:
        splits: The pairs of ``train``, ``train1``, ``valid`` and ``test``, or of some of them.
        options: Where the folder goes, and how text becomes ids.
        vocabulary: The words at ``options.vocab``, with their text settings if those are stored.
        inputs: The paths that the pairs come from, which are never replaced.

    Raises:
        CbsumError: If the pairs cannot be read, or the destination is not to be written.
    """
    words, stored = vocabulary or (None, None)
    settings, shares = _text_settings(options, words, stored), _parse_shares(options.split)
    if "train" not in splits and not (words and splits):
        raise CbsumError("give --train, or else --vocab with --valid or --test")
    if "train1" in splits and ("train" not in splits or shares):
        raise CbsumError("--train1 adds to the pairs of --train, and does not go with --split")
    if shares and "train" not in splits:
        raise CbsumError("--split divides the files of --train; give those")
    if twice := shares.keys() & splits.keys() - {"train"}:
        raise CbsumError(f"--{min(twice)} is given, so its share in --split must be 0")
    destination = Path(options.destdir)
    check_destination(destination, "cbsum preprocess", FILES, options.overwrite)
    for file in filter(Path.exists, map(destination.joinpath, FILES)):
        check_output_path(file, [*inputs, options.vocab] if options.vocab else inputs)

    with (
        atomic_folder(destination, FILES) as draft,
        Corpus(draft, settings, words, keeps_text=options.write_held_out) as corpus,
    ):
        for split, pairs in splits.items():
            corpus.add(split, pairs, options.pretokenized, options.workers)
        corpus.select(shares)
        dictionary = corpus.write(options.bpe or 0)
    settings = corpus.settings
    unit = "subwords" if settings.bpe_codes else "words"
    case = "lower case" if settings.lowercase else "cased"
    logger.info(
        f"wrote {destination}, with {len(dictionary.words):,} different {unit} "
        f"({settings.lang}, {case}, style {settings.style})"
    )


def read_vocabulary(path: Path, reading: ReadOptions) -> tuple[WordList, TextSettings | None]:
    """Those of the data folder at ``path``, or of a file of words and counts that is decoded so."""
    if path.suffix == ".pt" or any(path.glob("checkpoint*.pt")):
        raise CbsumError(f"--vocab {path}: give that model's data folder, or its `cbsum export`")
    if path.is_dir():
        earlier = DataFolder(path)
        return earlier.marked_words(), earlier.text_settings
    return WordList.read_foreign(path, reading).counted(), None


def _text_settings(
    options: PreprocessOptions, words: WordList | None, stored: TextSettings | None
) -> TextSettings:
    lang = options.lang and language_code(options.lang)
    given = {"lang": lang, "style": options.style, "lowercase": options.lowercase}
    chosen: dict[str, Any] = {name: value for name, value in given.items() if value}
    if words is None:
        return TextSettings(**chosen)
    settings = replace(settings_for(stored, words.words), pretokenized=False)
    for name, value in chosen.items():
        own = getattr(settings, name)
        if stored and value != own:
            made = f"with --{name} {own}" if own else f"without --{name}"
            raise CbsumError(
                f"{options.vocab} was made {made}, and --vocab keeps that; leave out --{name}"
            )
    return replace(settings, **chosen)


def _parse_shares(text: str | None) -> dict[str, float]:
    """``80/10/10`` or ``0.8,0.1,0.1`` as fractions, without the splits that get nothing."""
    if not text:
        return {}
    try:
        numbers = [float(part) for part in text.replace(",", "/").split("/")]
    except ValueError:
        numbers = []
    total = sum(numbers)
    adds_up = abs(total - 100) < 0.11 or abs(total - 1) < 0.0011
    if len(numbers) not in (2, 3) or not adds_up or min(numbers) < 0 or not numbers[0]:
        raise CbsumError(
            f"--split must be percentages for train, valid and test, such as 80/10/10, not {text}"
        )
    return {split: number / total for split, number in zip(SPLITS, numbers, strict=False) if number}
