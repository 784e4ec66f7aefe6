"""Making a data folder: one pass over the pairs' text, and then quick ones over their ids."""

import json
import logging
import tempfile
from array import array
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import MISSING, dataclass, replace
from itertools import chain, groupby, islice
from pathlib import Path
from typing import Any

import numpy as np

from fairseq_cbsum.config import EOS
from fairseq_cbsum.data.dictionary import WordList
from fairseq_cbsum.data.encoding import Block, Numbering, Rows, Store, encode
from fairseq_cbsum.data.folder import (
    ALL_SPLITS,
    FILES,
    HELD_OUT,
    SOURCE,
    SPLITS,
    TARGET,
    TRAINING,
    DataFolder,
    data_path,
    dictionary_path,
    divide,
    split_prefix,
    write_index,
    write_manifest,
)
from fairseq_cbsum.errors import CbsumError
from fairseq_cbsum.io.files import Order, ReadOptions, in_order
from fairseq_cbsum.io.output import atomic_folder, check_destination, check_output_path
from fairseq_cbsum.io.pairs import Pair
from fairseq_cbsum.options import check_options, option
from fairseq_cbsum.text.subwords import Subwords, learn_codes
from fairseq_cbsum.text.tokenizer import (
    Style,
    TextSettings,
    language_code,
    looks_tokenized,
    settings_for,
)

logger = logging.getLogger(__name__)

# The vocabularies of cbsum_small and of cbsum.
_USUAL_SIZES = (10_000, 50_000)
_ARTICLES_THAT_TELL = 32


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
        "whether the text is only to be split at spaces (default: by each path's first articles)"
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
        _Corpus(draft, options, settings, words) as corpus,
    ):
        for split, pairs in splits.items():
            corpus.add(split, pairs)
        corpus.select(shares)
        dictionary = corpus.write()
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


class _Corpus(ExitStack):
    """Pairs on their way into ``folder``: ``add`` them, ``select`` each split's, and ``write``.

    An article has a row for each of its summaries. Without a ``vocabulary``, the letter case and
    the style of ``settings`` may still be taken from a corpus that is tokenised.
    """

    def __init__(
        self,
        folder: Path,
        options: PreprocessOptions,
        settings: TextSettings,
        vocabulary: WordList | None,
    ) -> None:
        super().__init__()
        self.settings, self._folder, self._vocabulary = settings, folder, vocabulary
        ids, text = (self.enter_context(tempfile.TemporaryFile(dir=folder)) for _ in range(2))  # noqa: SIM115
        self._store, self._text, self._options = Store(ids), text, options
        # For each row: whether it has a further summary, and where the text of its pair starts.
        self._is_further, self._offsets = array("b"), array("q")
        self._files: dict[str, list[tuple[Order, range]]] = {}
        self._rows: dict[str, Rows] = {}

    def add(self, split: str, pairs: Iterable[Pair]) -> None:
        """Tokenise ``pairs``, unless the options or a path's first articles say that they are."""
        pretokenized, workers = self._options.pretokenized, self._options.workers
        store, files, taken = self._store, self._files.setdefault(split, []), 0
        for _, of_path in groupby(pairs, lambda pair: pair.order[0]):
            sample = list(islice(of_path, _ARTICLES_THAT_TELL))
            is_tokenized = _look_tokenized(sample) if pretokenized is None else pretokenized
            texts, before = self._texts(chain(sample, of_path), files), len(store)  # noqa: B031
            for chunk in encode(texts, self.settings, is_tokenized, workers):
                store.add(chunk)
            if is_tokenized and pretokenized is None:
                taken += len(store) - before
            if is_tokenized and not before:
                self._follow_corpus()
        _report(split, taken, "{} were already tokenised, and are taken as they are")

    def select(self, shares: Mapping[str, float]) -> None:
        """Settle each split's rows. The training pairs are divided by any ``shares``."""
        rows = {split: self._usable_rows(split) for split in self._files}
        articles, is_further = self._store.fingerprints, np.array(self._is_further, dtype=bool)
        if shares:
            whole = rows["train"]
            rows |= {split: whole[mask] for split, mask in divide(articles[whole], shares).items()}
        # Training gives way, so that the other splits stay aligned with their files.
        for held_out in filter(rows.__contains__, reversed(HELD_OUT)):
            for split in filter(rows.__contains__, TRAINING):
                overlap = np.isin(articles[rows[split]], articles[rows[held_out]])
                if overlap.all():
                    # To give the same pairs twice is a way to check that a model can learn at all.
                    remark = f"is not held out: it has the articles of all {{}} pairs of {split}"
                    _report(held_out, len(overlap), remark)
                else:
                    rows[split] = rows[split][~overlap]
                    _report(split, overlap.sum(), f"dropped {{}} whose article is in {held_out}")
        for split in filter(rows.__contains__, ALL_SPLITS):
            first = rows[split][~is_further[rows[split]]]
            further = len(rows[split]) - len(first)
            if split in TRAINING:
                _report(split, further, "{} are further summaries of an article")
                repeats = len(first) - len(np.unique(articles[first]))
                _report(split, repeats, "kept {} that repeat an earlier article")
            else:
                remark = "left out {} further references; `cbsum score` takes all from the file"
                _report(split, further, remark)
            self._rows[split] = rows[split] if split in TRAINING else first
            if self._options.write_held_out and split in shares and split in HELD_OUT:
                self._write_text(split)

    def write(self) -> WordList:
        """Learn any subwords, fill the folder, and return its dictionary."""
        store, words = self._store, self._store.words
        in_training = store.occurrences(self._rows_of(TRAINING))
        if merges := self._options.bpe:
            public = np.flatnonzero(in_training.is_public)
            counts = {words[index]: int(in_training.counts[index]) for index in public}
            self.settings = replace(self.settings, bpe_codes=learn_codes(counts, merges))
        in_all = (in_training.counts + store.counts(self._rows_of(HELD_OUT))).tolist()
        subwords = Subwords(self.settings.bpe_codes)
        numbering = Numbering(words, in_training, in_all, subwords, self._vocabulary)
        for split, rows in self._rows.items():
            blocks = map(numbering.renumber, store.blocks(rows))
            self._write_split(split, blocks, numbering.dictionary.public_size())
        for side in (SOURCE, TARGET):
            numbering.dictionary.write(dictionary_path(self._folder, side))
        write_manifest(self._folder, self.settings)
        return numbering.dictionary

    def _texts(
        self, pairs: Iterable[Pair], files: list[tuple[Order, range]]
    ) -> Iterator[tuple[str, str]]:
        """Each row's article and summary. Notes in ``files`` which rows each file has."""
        for order, of_file in groupby(pairs, lambda pair: pair.order):
            start = len(self._is_further)
            for pair in of_file:
                summaries = pair.summaries or ("",)
                if self._options.write_held_out:
                    self._offsets.extend(self._text.tell() for _ in summaries)
                    kept = json.dumps([pair.id, pair.article, pair.summaries])
                    self._text.write(f"{kept}\n".encode())
                for number, summary in enumerate(summaries):
                    self._is_further.append(number > 0)
                    yield pair.article, summary
            files.append((order, range(start, len(self._is_further))))

    def _follow_corpus(self) -> None:
        """Raw text has to be made like the tokenised corpus that came first."""
        self.settings = replace(self.settings, pretokenized=True)
        if self._vocabulary is None:
            words, counts = self._store.words, self._store.counts(np.arange(len(self._store)))
            found = self.settings.like([words[i] for i in np.argsort(-counts, kind="stable")])
            is_chosen = self.settings.style != TextSettings.style
            self.settings = replace(found, style=self.settings.style) if is_chosen else found

    def _usable_rows(self, split: str) -> Rows:
        rows = np.fromiter(chain.from_iterable(in_order(self._files[split])), np.int64)
        no_article, no_summary = (self._store.sizes[rows] == 1).T
        # The other splits keep such pairs, to stay aligned with their files.
        fate = "dropped" if split in TRAINING else "kept"
        _report(split, no_article.sum(), f"{fate} {{}} with no article")
        _report(split, (no_summary & ~no_article).sum(), f"{fate} {{}} with no summary")
        if split in TRAINING:
            rows = rows[~(no_article | no_summary)]
        if not len(rows) or no_article.all():
            wanted = "both an article and a summary" if split in TRAINING else "an article"
            raise CbsumError(f"--{split}: no record has {wanted}")
        return rows

    def _rows_of(self, splits: Iterable[str]) -> Rows:
        return np.concatenate([self._rows.get(split, np.zeros(0, np.int64)) for split in splits])

    def _write_text(self, split: str) -> None:
        """As JSON Lines, with the pairs' ids if these tell them apart."""

        def pairs() -> Iterator[Any]:
            for row in self._rows[split]:
                self._text.seek(self._offsets[row])
                yield json.loads(self._text.readline())

        has_ids = len({name for name, _, _ in pairs() if name}) == len(self._rows[split])
        has_several = any(len(summaries) > 1 for _, _, summaries in pairs())
        with open(self._folder / f"held-out.{split}.jsonl", "w", encoding="utf-8") as file:
            for name, article, summaries in pairs():
                record = ({"id": name} if has_ids else {}) | {"article": article}
                record |= {"references": summaries} if has_several else {"summary": summaries[0]}
                print(json.dumps(record, ensure_ascii=False), file=file)

    def _write_split(self, split: str, blocks: Iterable[Block], public_size: int) -> None:
        has_subwords = bool(self.settings.bpe_codes)
        limits = [public_size] if has_subwords else _USUAL_SIZES
        unknown = {min(limit, public_size): Counter[str]() for limit in limits}
        articles, summaries = (split_prefix(self._folder, split, x) for x in (SOURCE, TARGET))
        parts = []
        with open(data_path(articles), "wb") as first, open(data_path(summaries), "wb") as second:
            for block in blocks:
                of_summary = np.repeat(np.arange(block.sizes.size) % 2 == 1, block.sizes.ravel())
                first.write(block.ids[~of_summary].tobytes())
                second.write(block.ids[of_summary].tobytes())
                parts.append(block.sizes)
                for size, counts in unknown.items():
                    counts.update(_count_unknown(block, size))
        sizes = np.concatenate(parts)
        write_index(articles, sizes[:, 0])
        if sizes[:, 1].max() > 1:
            write_index(summaries, sizes[:, 1])
        else:
            data_path(summaries).unlink()
        for line in _describe(sizes - 1, unknown, "subwords" if has_subwords else "words"):
            logger.info(f"{split}: {line}")


def _look_tokenized(pairs: list[Pair]) -> bool:
    votes = [looks_tokenized(pair.article) for pair in pairs if pair.article]
    return sum(votes) > 0.75 * len(votes)


def _report(split: str, count: int | np.integer[Any], remark: str) -> None:
    if count:
        logger.info(f"{split}: {remark.format(f'{count:,}')}")


def _count_unknown(block: Block, size: int) -> dict[str, int]:
    """The words of ``block`` outside a vocabulary of ``size`` ids."""
    places = np.flatnonzero(block.ids >= max(size, EOS + 1))
    texts = np.searchsorted(np.cumsum(block.sizes), places, side="right")
    of_summary = texts % 2 == 1
    keys = (texts // 2) << 32 | block.ids[places]
    return {
        "articles": int((~of_summary).sum()),
        "summaries": int(of_summary.sum()),
        "copyable": int(np.isin(keys[of_summary], keys[~of_summary]).sum()),
    }


def _describe(lengths: Rows, unknown: Mapping[int, Counter[str]], unit: str) -> Iterator[str]:
    """The report on texts of these ``lengths`` [pairs, 2], which count a ``unit``."""
    yield f"{len(lengths):,} pairs"
    for side, own in zip(("an article", "a summary"), lengths.T, strict=True):
        if own.any():
            median, high = np.percentile(own, [50, 95])
            yield (
                f"{unit} {side}: mean {own.mean():.0f}, median {median:.0f}, "
                f"95% up to {high:.0f}, longest {own.max()}"
            )
    articles, summaries = lengths.sum(axis=0).tolist()
    for size, counts in unknown.items():
        share = counts["articles"] / max(articles, 1)
        text = f"outside a vocabulary of {size:,}: {share:.1%} of the articles' {unit}"
        if summaries:
            text += f", {counts['summaries'] / summaries:.1%} of the summaries'"
        if counts["summaries"]:
            text += f"; {counts['copyable'] / counts['summaries']:.1%} of the latter can be copied"
        yield text
    if summaries > articles:
        yield "the summaries are longer than the articles; are the fields swapped?"
