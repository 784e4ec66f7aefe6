"""From pairs to ids: provisional ones in a scratch file, and then those of the dictionary."""

import functools
import hashlib
import itertools
import multiprocessing
import os
import re
import signal
import threading
from array import array
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from typing import IO, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fairseq_cbsum.config import CONTROL_SYMBOLS, EOS
from fairseq_cbsum.data.dictionary import Occurrences, WordList
from fairseq_cbsum.data.folder import ID_TYPE
from fairseq_cbsum.errors import CbsumError
from fairseq_cbsum.text.subwords import Subwords
from fairseq_cbsum.text.tokenizer import TextSettings, Tokenizer

# No word is empty, so this stands for the end symbol.
_END = ""
_CHUNK_CHARACTERS, _CHUNK_PAIRS = 2_000_000, 5_000
_IDS_AT_A_TIME = 1 << 19
_ASCII_SIGNS = bytes(byte for byte in range(128) if not chr(byte).isalnum())
_SIGNS = re.compile(r"\W+")
_tokenizer = functools.lru_cache(1)(Tokenizer)

# Positions of pairs in a ``Store``.
Rows = NDArray[np.int64]


class Block(NamedTuple):
    """N pairs: each article's ids and then its summary's, all with their end symbols."""

    ids: NDArray[np.int32]
    sizes: NDArray[np.int64]  # [N, 2]


class Chunk(NamedTuple):
    """A worker's ``block``, whose ids index its own ``words``."""

    block: Block
    words: list[str]
    fingerprints: bytes  # 8 for each article


def encode(
    pairs: Iterable[tuple[str, str]],
    settings: TextSettings,
    pretokenized: bool,
    workers: int | None,
) -> Iterator[Chunk]:
    """Tokenise articles and summaries, in order. Only a few chunks are in memory at a time."""
    work = functools.partial(_encode_chunk, settings, pretokenized)
    workers, chunks = workers or available_cores(), _chunks(pairs)
    first = list(itertools.islice(chunks, 2))
    if workers == 1 or len(first) < 2:
        yield from map(work, itertools.chain(first, chunks))
        return
    try:
        with ProcessPoolExecutor(workers, initializer=_follow_parent) as pool:
            # pool.map would read the whole corpus before it yields.
            pending = deque(pool.submit(work, chunk) for chunk in first)
            for chunk in chunks:
                pending.append(pool.submit(work, chunk))
                if len(pending) > 2 * workers:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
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
) -> Chunk:
    tokenizer = _tokenizer(settings, pretokenized)
    known: dict[str, int] = defaultdict(itertools.count().__next__)
    ids: list[int] = []
    sizes: list[int] = []
    for article, summary in pairs:
        for words in (tokenizer.words(article), tokenizer.summary_words(summary, article)):
            words.append(_END)
            ids += map(known.__getitem__, words)
            sizes.append(len(words))
    fingerprints = b"".join(article_fingerprint(article) for article, _ in pairs)
    block = Block(np.fromiter(ids, np.int32, len(ids)), np.reshape(sizes, (-1, 2)))
    return Chunk(block, list(known), fingerprints)


def article_fingerprint(article: str) -> bytes:
    """The same for articles with the same letters and digits, in any letter case."""
    letters = article.lower().encode().translate(None, _ASCII_SIGNS)
    if not letters.isascii():
        letters = _SIGNS.sub("", letters.decode()).encode()
    return hashlib.sha1(letters, usedforsecurity=False).digest()[:8]


def _follow_parent() -> None:
    """Leave Ctrl-C to the parent, and end with it even if it is killed."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)

    def watch() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


class Store:
    """Pairs in a scratch ``file``. A word's provisional id is its position in ``words``."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._ids: dict[str, int] = defaultdict(itertools.count(1).__next__, {_END: 0})
        self._sizes, self._fingerprints = array("q"), bytearray()

    def __len__(self) -> int:
        return len(self._sizes) // 2

    @property
    def words(self) -> list[str]:
        """Every word so far, in the order of their ids."""
        return list(self._ids)

    @property
    def sizes(self) -> NDArray[np.int64]:
        """[rows, 2], with the end symbols."""
        return np.array(self._sizes, dtype=np.int64).reshape(-1, 2)

    @property
    def fingerprints(self) -> NDArray[np.uint64]:
        """A hash of each row's article."""
        return np.frombuffer(bytes(self._fingerprints), "<u8")

    def add(self, chunk: Chunk) -> None:
        """Append the pairs of ``chunk``."""
        own_ids = np.fromiter(map(self._ids.__getitem__, chunk.words), ID_TYPE, len(chunk.words))
        self._file.seek(0, os.SEEK_END)
        self._file.write(own_ids[chunk.block.ids].tobytes())
        self._sizes.frombytes(chunk.block.sizes.tobytes())
        self._fingerprints += chunk.fingerprints

    def blocks(self, rows: Rows) -> Iterator[Block]:
        """The pairs in ``rows``, in that order."""
        sizes = self.sizes
        lengths = sizes.sum(axis=1)
        offsets = (np.cumsum(lengths) - lengths) * ID_TYPE.itemsize
        block_numbers = np.cumsum(lengths[rows]) // _IDS_AT_A_TIME
        for some in np.split(rows, np.flatnonzero(np.diff(block_numbers)) + 1) if len(rows) else ():
            parts = []
            for offset, length in zip(offsets[some].tolist(), lengths[some].tolist(), strict=True):
                self._file.seek(offset)
                parts.append(self._file.read(length * ID_TYPE.itemsize))
            yield Block(np.frombuffer(b"".join(parts), ID_TYPE), sizes[some])

    def occurrences(self, rows: Rows) -> Occurrences:
        """How often each word occurs in ``rows``, and whether in more than one article."""
        found, articles, done = Occurrences(len(self._ids)), self.fingerprints[rows], 0
        for ids, sizes in self.blocks(rows):
            found.add(ids, np.repeat(articles[done : done + len(sizes)], sizes.sum(axis=1)))
            done += len(sizes)
        return found

    def counts(self, rows: Rows) -> NDArray[np.int64]:
        """How often each word occurs in ``rows``."""
        totals = np.zeros(len(self._ids), dtype=np.int64)
        for block in self.blocks(rows):
            totals += np.bincount(block.ids, minlength=len(totals))
        return totals


class Numbering:
    """A corpus's dictionary, and the way from provisional ids to its own.

    ``dictionary`` holds every word or subword that is used: the public ones by falling frequency,
    or else those of ``vocabulary``, and then the others with a count of 0.
    """

    def __init__(
        self,
        words: Sequence[str],
        in_training: Occurrences,
        in_all: Sequence[int],
        subwords: Subwords,
        vocabulary: WordList | None,
    ) -> None:
        """``words`` and their counts are by provisional id, so the first is the end symbol."""
        pieces: list[str] = []
        lengths = [1]
        counts: dict[str, int] = {}
        first_article: dict[str, int] = {}
        public = set()
        training_counts, articles = in_training.counts.tolist(), in_training.article.tolist()
        for index, word in enumerate(words[1:], 1):
            own = subwords.split(word) if in_all[index] else []
            pieces += own
            lengths.append(len(own))
            for piece in own:
                counts[piece] = counts.get(piece, 0) + training_counts[index]
                if training_counts[index]:
                    article = first_article.setdefault(piece, articles[index])
                    if in_training.is_public[index] or article != articles[index]:
                        public.add(piece)
        by_frequency = sorted(sorted(counts), key=counts.__getitem__, reverse=True)
        if vocabulary is None:
            first = [piece for piece in by_frequency if piece in public]
            vocabulary = WordList(first, [counts[piece] for piece in first]).only_public()
        known = set(vocabulary.words)
        others = [piece for piece in by_frequency if piece not in known]
        self.dictionary = WordList(vocabulary.words + others, vocabulary.counts + [0] * len(others))

        ids = {word: i for i, word in enumerate(self.dictionary.words, len(CONTROL_SYMBOLS))}
        self._ids = np.array([EOS, *map(ids.__getitem__, pieces)], ID_TYPE)
        self._lengths = np.array(lengths)
        self._starts = np.cumsum(self._lengths) - self._lengths
        self._has_subwords = max(lengths) > 1

    def renumber(self, block: Block) -> Block:
        """``block`` with the dictionary's ids, and its words split into subwords."""
        if not self._has_subwords:
            return Block(self._ids[self._starts[block.ids]], block.sizes)
        lengths = self._lengths[block.ids]
        ends = np.cumsum(lengths)
        positions = np.repeat(self._starts[block.ids] - (ends - lengths), lengths)
        sizes = np.diff(ends[np.cumsum(block.sizes) - 1], prepend=0)
        return Block(self._ids[positions + np.arange(ends[-1])], sizes.reshape(-1, 2))
