"""Turning pairs into ids, a chunk at a time, in several processes."""

import functools
import hashlib
import itertools
import multiprocessing
import os
import re
import signal
import threading
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from concurrent.futures import BrokenExecutor, Future, ProcessPoolExecutor
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fairseq_cbsum.errors import CbsumError
from fairseq_cbsum.text.batches import batches
from fairseq_cbsum.text.settings import TextSettings
from fairseq_cbsum.text.tokenizer import Tokenizer

# No word is empty, so this stands for the end symbol.
END = ""

_CHUNK_CHARACTERS = 2_000_000
_CHUNK_PAIRS = 5_000
_ASCII_SIGNS = bytes(byte for byte in range(128) if not chr(byte).isalnum())
_SIGNS = re.compile(r"\W+")
_tokenizer = functools.lru_cache(1)(Tokenizer)

Texts = tuple[str, str]


class Encoded(NamedTuple):
    """N pairs. ``ids`` index ``words``, and hold each article and then its summary."""

    words: list[str]
    ids: NDArray[np.int32]
    sizes: NDArray[np.int32]  # [N, 2], with the end symbols
    fingerprints: bytes  # 8 for each article


def encode(
    pairs: Iterable[Texts], settings: TextSettings, pretokenized: bool, workers: int
) -> Iterator[Encoded]:
    """The chunks in order. Only a few are in memory at a time."""
    work = functools.partial(_encode_chunk, settings, pretokenized)
    chunks = batches(pairs, _CHUNK_PAIRS, _CHUNK_CHARACTERS)
    first = list(itertools.islice(chunks, 2))
    if workers == 1 or len(first) < 2:
        yield from map(work, itertools.chain(first, chunks))
        return
    pool = ProcessPoolExecutor(workers, initializer=_follow_parent)
    pending: deque[Future[Encoded]] = deque()
    try:
        for chunk in itertools.chain(first, chunks):
            pending.append(pool.submit(work, chunk))
            if len(pending) > 2 * workers:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    except BrokenExecutor:
        raise CbsumError(
            "a worker process was killed, perhaps for memory; lower --workers"
        ) from None
    finally:
        pool.shutdown(cancel_futures=True)


def available_cores() -> int:
    """The number of cores that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _encode_chunk(settings: TextSettings, pretokenized: bool, pairs: list[Texts]) -> Encoded:
    tokenizer = _tokenizer(settings, pretokenized)
    known: dict[str, int] = defaultdict(itertools.count().__next__)
    ids: list[int] = []
    sizes: list[int] = []
    for article, summary in pairs:
        for words in (tokenizer.words(article), tokenizer.summary_words(summary, article)):
            words.append(END)
            ids += map(known.__getitem__, words)
            sizes.append(len(words))
    fingerprints = b"".join(article_fingerprint(article) for article, _ in pairs)
    shaped = np.array(sizes, np.int32).reshape(-1, 2)
    return Encoded(list(known), np.fromiter(ids, np.int32, len(ids)), shaped, fingerprints)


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
