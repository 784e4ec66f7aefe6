"""Making a data folder: one pass over the text, then one over the ids to sort the dictionary."""

import itertools
import shutil
from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from fairseq_cbsum.data import folder as layout
from fairseq_cbsum.data.indexed import ID_TYPE, data_path, write_index
from fairseq_cbsum.data.vocabulary import WordList
from fairseq_cbsum.errors import CbsumError
from fairseq_cbsum.symbols import CONTROL_SYMBOLS, EOS
from fairseq_cbsum.text.pairs import Pair, read_pairs
from fairseq_cbsum.text.tokenizer import TextSettings, Tokenizer

_FIRST_WORD = len(CONTROL_SYMBOLS)
_IDS_AT_A_TIME = 1 << 22


@dataclass
class SplitReport:
    """Pairs with an empty side are dropped from training; other splits keep them, to stay aligned
    with their files."""

    pairs: int = 0
    article_words: int = 0
    summary_words: int = 0
    empty_articles: int = 0
    empty_summaries: int = 0


def build_folder(
    folder: Path,
    splits: Mapping[str, Sequence[str]],
    settings: TextSettings,
    vocabulary: WordList | None = None,
) -> tuple[dict[str, SplitReport], WordList]:
    """Fill the empty ``folder`` from each split's files.

    The dictionary holds every word: those of the training split by falling frequency, or else
    ``vocabulary`` as it is, and then the others with a count of 0.
    """
    ids: dict[str, int] = defaultdict(itertools.count(_FIRST_WORD).__next__)
    for word in vocabulary.words if vocabulary else ():
        ids[word]
    if vocabulary and len(ids) < len(vocabulary.words):
        raise CbsumError("--vocab: the dictionary lists a word twice")
    reports = {}
    for split, paths in splits.items():
        pairs = (pair for path in paths for pair in read_pairs(path, need_summary=split != "test"))
        reports[split] = _write_split(folder, split, pairs, Tokenizer(settings), ids)
        if not reports[split].pairs:
            raise CbsumError(f"{', '.join(paths)}: no record has both an article and a summary")
    words = list(ids)
    if vocabulary:
        counts = vocabulary.counts + [0] * (len(words) - len(vocabulary.counts))
        dictionary = WordList(words, counts)
    else:
        dictionary = _sort_by_frequency(folder, words)
    dictionary.write(layout.dictionary_path(folder, layout.SOURCE))
    shutil.copy(*(layout.dictionary_path(folder, side) for side in (layout.SOURCE, layout.TARGET)))
    layout.write_manifest(folder, settings)
    return reports, dictionary


def _write_split(
    folder: Path, split: str, pairs: Iterable[Pair], tokenizer: Tokenizer, ids: dict[str, int]
) -> SplitReport:
    report = SplitReport()
    prefixes = [layout.split_prefix(folder, split, side) for side in (layout.SOURCE, layout.TARGET)]
    sizes = array("i"), array("i")
    with open(data_path(prefixes[0]), "wb") as first, open(data_path(prefixes[1]), "wb") as second:
        for pair in pairs:
            article, summary = tokenizer.words(pair.article), tokenizer.summary_words(pair.summary)
            report.empty_articles += not article
            report.empty_summaries += not summary
            if split == "train" and not (article and summary):
                continue
            report.pairs += 1
            report.article_words += len(article)
            report.summary_words += len(summary)
            for words, file, side in ((article, first, sizes[0]), (summary, second, sizes[1])):
                file.write(np.array([*map(ids.__getitem__, words), EOS], ID_TYPE).tobytes())
                side.append(len(words) + 1)
    write_index(prefixes[0], sizes[0])
    if report.summary_words:
        write_index(prefixes[1], sizes[1])
    else:
        data_path(prefixes[1]).unlink()
    return report


def _sort_by_frequency(folder: Path, words: list[str]) -> WordList:
    """Renumber the folder's ids, which so far follow first appearance."""
    totals = np.zeros(_FIRST_WORD + len(words), dtype=np.int64)
    for path in folder.glob("train.*.bin"):
        for block in _blocks(path):
            totals += np.bincount(block, minlength=len(totals))
    counts = totals[_FIRST_WORD:].tolist()
    order = sorted(range(len(words)), key=lambda i: (-counts[i], words[i]))
    new_id = np.arange(len(totals), dtype=ID_TYPE)
    new_id[np.array(order) + _FIRST_WORD] = np.arange(_FIRST_WORD, len(totals))
    for path in folder.glob("*.bin"):
        with open(path, "r+b") as file:
            for block in _blocks(path):
                file.write(new_id[block].tobytes())
    return WordList([words[i] for i in order], [counts[i] for i in order])


def _blocks(path: Path) -> Iterator[NDArray[np.int32]]:
    with open(path, "rb") as file:
        while content := file.read(_IDS_AT_A_TIME * ID_TYPE.itemsize):
            yield np.frombuffer(content, ID_TYPE)
