"""Making a data folder: one pass over the text, and then quick ones over its ids."""

import itertools
import tempfile
from array import array
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from fairseq_cbsum.data.dictionary import WordList
from fairseq_cbsum.data.encoding import Block, Numbering, PairStore, Rows, Store, Texts, encode
from fairseq_cbsum.data.folder import (
    ALL_SPLITS,
    HELD_OUT,
    SOURCE,
    TARGET,
    TRAINING,
    dictionary_path,
    divide,
    held_out_path,
    split_prefix,
    write_manifest,
)
from fairseq_cbsum.data.indexed import data_path, write_index
from fairseq_cbsum.data.report import SplitReport, Unknown
from fairseq_cbsum.errors import CbsumError
from fairseq_cbsum.io.files import Order, in_order
from fairseq_cbsum.io.pairs import Pair
from fairseq_cbsum.text.subwords import Subwords, learn_codes
from fairseq_cbsum.text.tokenizer import TextSettings, looks_tokenized

# The vocabularies of cbsum_small and of cbsum.
_USUAL_SIZES = (10_000, 50_000)
_ARTICLES_THAT_TELL = 32
_TOKENIZED = "{} were already tokenised, and are taken as they are"
_LEFT_OUT = "left out {} further references; `cbsum score` takes all from the file"


@dataclass(frozen=True)
class FolderOptions:
    """How to make a folder.

    Attributes:
        settings: Letter case and style may still be taken from a corpus that is tokenised.
        pretokenized: Whether the files are. None finds that out for each path.
        vocabulary: The dictionary's start. With it ``settings`` are final.
        merges: How many merges of subwords to learn.
        shares: Divides the training pairs among these splits.
        write_held_out: Whether the text of the pairs that this takes from training is written too.
        workers: How many processes tokenise.
    """

    settings: TextSettings
    pretokenized: bool | None = None
    vocabulary: WordList | None = None
    merges: int = 0
    shares: Mapping[str, float] | None = None
    write_held_out: bool = False
    workers: int = 1


class Built(NamedTuple):
    """What a new data folder holds."""

    reports: dict[str, SplitReport]
    dictionary: WordList
    settings: TextSettings


def build_folder(
    folder: Path,
    splits: Mapping[str, Iterable[Pair]],
    options: FolderOptions,
    progress: Callable[[int], object],
) -> Built:
    """Fill the empty ``folder``. ``progress`` is told of each further number of pairs."""
    with tempfile.TemporaryFile(dir=folder) as scratch, tempfile.TemporaryFile(dir=folder) as text:
        corpus, kept = _Corpus(Store(scratch), options), PairStore(text)
        for split, pairs in splits.items():
            corpus.add(split, map(kept.add, pairs) if options.write_held_out else pairs, progress)
        store, settings, rows = corpus.store, corpus.settings, corpus.select()
        for split in (options.shares or {}).keys() - {"train"} if options.write_held_out else ():
            kept.write(held_out_path(folder, split), rows[split])

        words = store.words
        in_training = store.occurrences(_joined(rows, TRAINING))
        if options.merges:
            public = np.flatnonzero(in_training.is_public)
            counts = {words[index]: int(in_training.counts[index]) for index in public}
            settings = replace(settings, bpe_codes=learn_codes(counts, options.merges))
        in_all = (in_training.counts + store.counts(_joined(rows, HELD_OUT))).tolist()
        subwords = Subwords(settings.bpe_codes)
        numbering = Numbering(words, in_training, in_all, subwords, options.vocabulary)

        dictionary = numbering.dictionary
        sizes = {min(size, dictionary.public_size()) for size in _USUAL_SIZES}
        if settings.bpe_codes:
            sizes = {dictionary.public_size()}
        reports = {}
        for split, some in rows.items():
            unknown = [Unknown(size) for size in sorted(sizes)]
            blocks = map(numbering.renumber, store.blocks(some))
            lengths = _write_split(folder, split, blocks, unknown)
            reports[split] = SplitReport(lengths, unknown, corpus.remarks[split])
    for side in (SOURCE, TARGET):
        dictionary.write(dictionary_path(folder, side))
    write_manifest(folder, settings)
    return Built(reports, dictionary, settings)


class _Corpus:
    """The pairs as they are read. An article with several summaries has a row for each.

    ``remarks`` counts, for each split, the pairs that each remark of its report is about.
    """

    def __init__(self, store: Store, options: FolderOptions) -> None:
        self.store, self.settings, self._options = store, options.settings, options
        self._is_further = array("b")
        self._files: dict[str, list[tuple[Order, range]]] = {}
        self.remarks = {split: {_TOKENIZED: 0} for split in ALL_SPLITS}

    def add(self, split: str, pairs: Iterable[Pair], progress: Callable[[int], object]) -> None:
        options, store = self._options, self.store
        files = self._files.setdefault(split, [])
        for _, of_path in itertools.groupby(pairs, lambda pair: pair.order[0]):
            sample = list(itertools.islice(of_path, _ARTICLES_THAT_TELL))
            pretokenized = (
                _look_tokenized(sample) if options.pretokenized is None else options.pretokenized
            )
            texts = self._texts(itertools.chain(sample, of_path), files)  # noqa: B031
            before = len(store)
            for chunk in encode(texts, self.settings, pretokenized, options.workers):
                store.add(chunk)
                progress(len(chunk.sizes))
            if pretokenized and options.pretokenized is None:
                self.remarks[split][_TOKENIZED] += len(store) - before
            if pretokenized and not before:
                self._follow_corpus()

    def select(self) -> dict[str, Rows]:
        """Each split's rows."""
        is_empty, fingerprints = self.store.sizes == 1, self.store.fingerprints
        is_further = np.array(self._is_further, dtype=bool)
        rows: dict[str, Rows] = {}
        for split, files in self._files.items():
            rows[split] = np.fromiter(itertools.chain.from_iterable(in_order(files)), np.int64)
            no_article, no_summary = is_empty[rows[split]].T
            # The other splits keep such pairs, to stay aligned with their files.
            fate, remarks = "dropped" if split in TRAINING else "kept", self.remarks[split]
            remarks[f"{fate} {{}} with no article"] = int(no_article.sum())
            remarks[f"{fate} {{}} with no summary"] = int((no_summary & ~no_article).sum())
            if split in TRAINING:
                rows[split] = rows[split][~(no_article | no_summary)]
            if not len(rows[split]) or no_article.all():
                wanted = "both an article and a summary" if split in TRAINING else "an article"
                raise CbsumError(f"--{split}: no record has {wanted}")
        if self._options.shares:
            whole = rows["train"]
            parts = divide(fingerprints[whole], self._options.shares)
            rows |= {split: whole[members] for split, members in parts.items()}

        for split in reversed(HELD_OUT):
            if split in rows:
                self._keep_out_of_training(split, rows)
        for split, some in rows.items():
            further, articles = is_further[some], fingerprints[some[~is_further[some]]]
            remarks, count = self.remarks[split], int(further.sum())
            if split in TRAINING:
                remarks["{} are further summaries of an article"] = count
                repeats = len(articles) - len(np.unique(articles))
                remarks["kept {} that repeat an earlier article"] = repeats
            else:
                rows[split], remarks[_LEFT_OUT] = some[~further], count
        return {split: rows[split] for split in ALL_SPLITS if split in rows}

    def _keep_out_of_training(self, held_out: str, rows: dict[str, Rows]) -> None:
        """Training gives way, so that the other splits stay aligned with their files."""
        articles = self.store.fingerprints
        overlaps = {
            split: np.isin(articles[rows[split]], articles[rows[held_out]])
            for split in TRAINING
            if split in rows
        }
        for split, overlap in overlaps.items():
            if overlap.all():
                # To give the same pairs twice is a way to check that a model can learn at all.
                remark = f"is not held out: it has the articles of all {{}} pairs of {split}"
                self.remarks[held_out][remark] = len(overlap)
            else:
                rows[split] = rows[split][~overlap]
                remark = f"dropped {{}} whose article is in {held_out}"
                self.remarks[split][remark] = int(overlap.sum())

    def _texts(self, pairs: Iterable[Pair], files: list[tuple[Order, range]]) -> Iterator[Texts]:
        """Notes in ``files`` which rows each file has."""
        for order, of_file in itertools.groupby(pairs, lambda pair: pair.order):
            start = len(self._is_further)
            for pair in of_file:
                for number, summary in enumerate(pair.summaries or [""]):
                    self._is_further.append(number > 0)
                    yield pair.article, summary
            files.append((order, range(start, len(self._is_further))))

    def _follow_corpus(self) -> None:
        """Raw text has to be made like the tokenised corpus that came first."""
        self.settings = replace(self.settings, pretokenized=True)
        if self._options.vocabulary is None:
            words, counts = self.store.words, self.store.counts(np.arange(len(self.store)))
            found = self.settings.like([words[i] for i in np.argsort(-counts, kind="stable")])
            is_chosen = self.settings.style != TextSettings.style
            self.settings = replace(found, style=self.settings.style) if is_chosen else found


def _joined(rows: Mapping[str, Rows], splits: Iterable[str]) -> Rows:
    return np.concatenate([rows.get(split, np.zeros(0, np.int64)) for split in splits])


def _look_tokenized(pairs: list[Pair]) -> bool:
    votes = [looks_tokenized(pair.article) for pair in pairs if pair.article]
    return sum(votes) > 0.75 * len(votes)


def _write_split(folder: Path, split: str, blocks: Iterable[Block], unknown: list[Unknown]) -> Rows:
    """Count the ``unknown`` words on the way, and return the texts' lengths [pairs, 2]."""
    articles = split_prefix(folder, split, SOURCE)
    summaries = split_prefix(folder, split, TARGET)
    parts = []
    with open(data_path(articles), "wb") as first, open(data_path(summaries), "wb") as second:
        for block in blocks:
            of_summary = np.repeat(np.arange(block.sizes.size) % 2 == 1, block.sizes.ravel())
            first.write(block.ids[~of_summary].tobytes())
            second.write(block.ids[of_summary].tobytes())
            parts.append(block.sizes)
            for counts in unknown:
                counts.add(block)
    sizes = np.concatenate(parts)
    write_index(articles, sizes[:, 0])
    if sizes[:, 1].max() > 1:
        write_index(summaries, sizes[:, 1])
    else:
        data_path(summaries).unlink()
    return sizes - 1
