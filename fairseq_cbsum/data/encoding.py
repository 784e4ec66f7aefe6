"""From pairs of texts to provisional ids, which wait in a scratch file for the dictionary."""

import functools
import hashlib
import multiprocessing
import os
import re
import signal
import threading
from array import array
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from itertools import chain, count, islice
from typing import IO, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fairseq_cbsum.data.dictionary import Occurrences
from fairseq_cbsum.data.folder import ID_TYPE
from fairseq_cbsum.errors import CbsumError
from fairseq_cbsum.text.subwords import Subwords
from fairseq_cbsum.text.tokenizer import TextSettings, Tokenizer

# No word is empty, so this stands for the end symbol. Its provisional id is 0.
END = ""
_CHUNK_CHARACTERS, _CHUNK_PAIRS = 2_000_000, 5_000
_IDS_AT_A_TIME = 1 << 19
_ASCII_SIGNS = bytes(byte for byte in range(128) if not chr(byte).isalnum())
_tokenizer = functools.lru_cache(1)(Tokenizer)

# Positions of pairs in a ``Store``.
Rows = NDArray[np.int64]


class Block(NamedTuple):
    """N pairs: each article's ids and then its summary's, all with their end symbols."""

    ids: NDArray[np.int32]
    sizes: NDArray[np.int64]  # [N, 2]
    fingerprints: NDArray[np.uint64]  # [N], of the articles


def encode(
    pairs: Iterable[tuple[str, str]], settings: TextSettings, pretokenized: bool, workers: int
) -> Iterator[tuple[list[str], Block]]:
    """Tokenise articles and summaries, in order. Each block's ids index the words beside it."""
    work = functools.partial(_encode_chunk, settings, pretokenized)
    chunks = _chunks(pairs)
    first = list(islice(chunks, 2))
    if workers == 1 or len(first) < 2:
        yield from map(work, chain(first, chunks))
        return
    try:
        with ProcessPoolExecutor(workers, initializer=_follow_parent) as pool:
            # pool.map would read the whole corpus before it yields.
            pending = deque(pool.submit(work, chunk) for chunk in first)
            for chunk in chunks:
                pending.append(pool.submit(work, chunk))
                if len(pending) > 2 * workers:
                    yield pending.popleft().result()
            yield from (future.result() for future in pending)
    except BrokenExecutor:
        raise CbsumError("a worker was killed, perhaps for memory; lower --workers") from None


def available_cores() -> int:
    """The number of cores that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _chunks(pairs: Iterable[tuple[str, str]]) -> Iterator[list[tuple[str, str]]]:
    chunk, size = [], 0
    for article, summary in pairs:
        chunk.append((article, summary))
        size += len(article) + len(summary)
        if len(chunk) == _CHUNK_PAIRS or size >= _CHUNK_CHARACTERS:
            yield chunk
            chunk, size = [], 0
    if chunk:
        yield chunk


def _encode_chunk(
    settings: TextSettings, pretokenized: bool, pairs: list[tuple[str, str]]
) -> tuple[list[str], Block]:
    tokenizer = _tokenizer(settings, pretokenized)
    known: dict[str, int] = defaultdict(count().__next__)
    ids: list[int] = []
    sizes = []
    for article, summary in pairs:
        for words in (tokenizer.words(article), tokenizer.summary_words(summary, article)):
            words.append(END)
            ids += map(known.__getitem__, words)
            sizes.append(len(words))
    articles = np.frombuffer(b"".join(article_fingerprint(article) for article, _ in pairs), "<u8")
    return list(known), Block(np.fromiter(ids, ID_TYPE), np.reshape(sizes, (-1, 2)), articles)


def _follow_parent() -> None:
    """Leave Ctrl-C to the parent, and end with it even if it is killed."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    parent = multiprocessing.parent_process()

    def watch() -> None:
        assert parent is not None
        parent.join()
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def article_fingerprint(article: str) -> bytes:
    """A hash that is the same for articles with the same letters and digits, in any letter case."""
    letters = article.lower().encode().translate(None, _ASCII_SIGNS)
    if not letters.isascii():
        letters = re.sub(r"\W+", "", letters.decode()).encode()
    return hashlib.sha1(letters, usedforsecurity=False).digest()[:8]


def divide(
    fingerprints: NDArray[np.uint64], held_out: Mapping[str, float]
) -> dict[str, NDArray[np.bool_]]:
    """Which pairs are in "train", and in the splits with these ``held_out`` shares of the articles.

    The articles are dealt in the order of their fingerprints. That is as good as a shuffle, keeps
    an article's copies together, and does not depend on a seed or on the order of the records.
    """
    articles, rank = np.unique(fingerprints, return_inverse=True)
    members, start = {}, 0
    for split, share in held_out.items():
        end = start + max(1, round(share * len(articles)))
        members[split] = (start <= rank) & (rank < end)
        start = end
    if start >= len(articles):
        raise CbsumError(f"--split: {len(articles)} different articles are too few for that")
    return {"train": rank >= start, **members}


class Store:
    """Pairs in a scratch ``file``, one to a row.

    Attributes:
        ids: The provisional id of each word so far. They count up in this order.
    """

    def __init__(self, file: IO[bytes]) -> None:
        self.ids: dict[str, int] = defaultdict(count(1).__next__, {END: 0})
        self._file, self._sizes, self._fingerprints = file, array("q"), array("Q")

    def __len__(self) -> int:
        return len(self._fingerprints)

    def sizes(self) -> NDArray[np.int64]:
        """[rows, 2], with the end symbols."""
        return np.array(self._sizes).reshape(-1, 2)

    def fingerprints(self) -> NDArray[np.uint64]:
        """That of each row's article."""
        return np.array(self._fingerprints)

    def add(self, words: Sequence[str], block: Block) -> None:
        """Append the pairs of a ``block``, whose ids index ``words``."""
        self._append(block._replace(ids=self._ids_of(words)[block.ids]))

    def blocks(self, rows: Rows) -> Iterator[Block]:
        """The pairs in ``rows``, in that order."""
        sizes, fingerprints = self.sizes(), self.fingerprints()
        lengths = sizes.sum(axis=1)
        starts = np.cumsum(lengths) - lengths
        block_numbers = np.cumsum(lengths[rows]) // _IDS_AT_A_TIME
        for some in np.split(rows, np.flatnonzero(np.diff(block_numbers)) + 1):
            parts = []
            for start, length in zip(starts[some].tolist(), lengths[some].tolist(), strict=True):
                self._file.seek(start * ID_TYPE.itemsize)
                parts.append(self._file.read(length * ID_TYPE.itemsize))
            yield Block(np.frombuffer(b"".join(parts), ID_TYPE), sizes[some], fingerprints[some])

    def counts(self, rows: Rows) -> NDArray[np.int64]:
        """How often each word occurs in ``rows``."""
        totals = np.zeros(len(self.ids), np.int64)
        for block in self.blocks(rows):
            totals += np.bincount(block.ids, minlength=len(totals))
        return totals

    def occurrences(self, rows: Rows) -> Occurrences:
        """The same, and whether it is in more than one article. That takes longer."""
        found = Occurrences(len(self.ids))
        for ids, sizes, fingerprints in self.blocks(rows):
            found.add(ids, np.repeat(fingerprints, sizes.sum(axis=1)))
        return found

    def into_subwords(self, subwords: Subwords, file: IO[bytes]) -> "Store":
        """Move the pairs to a store in ``file``, with each word split into its ``subwords``."""
        other = Store(file)
        pieces = [[END], *map(subwords.split, islice(self.ids, 1, None))]
        # Word i becomes piece_ids[starts[i] : starts[i] + lengths[i]].
        piece_ids = other._ids_of(chain.from_iterable(pieces))
        lengths = np.array([len(of_word) for of_word in pieces])
        starts = np.cumsum(lengths) - lengths
        for ids, sizes, fingerprints in self.blocks(np.arange(len(self))):
            repeats = lengths[ids]
            ends = np.cumsum(repeats)
            places = np.repeat(starts[ids] - (ends - repeats), repeats) + np.arange(ends[-1])
            new_sizes = np.diff(ends[np.cumsum(sizes) - 1], prepend=0)
            other._append(Block(piece_ids[places], new_sizes.reshape(-1, 2), fingerprints))
        self._file.truncate(0)
        return other

    def _ids_of(self, words: Iterable[str]) -> NDArray[np.int32]:
        return np.fromiter(map(self.ids.__getitem__, words), ID_TYPE)

    def _append(self, block: Block) -> None:
        self._file.seek(0, os.SEEK_END)
        self._file.write(block.ids.tobytes())
        self._sizes.frombytes(block.sizes.tobytes())
        self._fingerprints.frombytes(block.fingerprints.tobytes())
