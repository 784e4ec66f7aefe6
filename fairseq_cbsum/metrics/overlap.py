"""What ROUGE counts: the n-grams and longest common subsequences (LCS) that two texts share.

``clipped_hits`` and ``union_lcs`` serve one pair. ``count_overlaps`` gives the same counts for many
pairs, in a third of the time.
"""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from itertools import count
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fairseq_cbsum.metrics.tokens import Stemmer, spaced_words, stems

Ints = NDArray[np.int64]
Sentences = Sequence[Sequence[str]]
# Hits, the summary's size and the reference's size.
Overlap = Sequence[int]

# These bound the memory of a batch, and the size of a pair that is faster in one than alone.
_BATCH_SIZE, _LARGEST_PAIR = 3_000_000, 200_000
_MIRRORED_BYTES = bytes(int(f"{byte:08b}"[::-1], 2) for byte in range(256))


def clipped_hits(items: Iterable[Hashable], counts: Counter[Any]) -> int:
    """How many of ``items`` are in ``counts``, if each may be used only as often as it is there."""
    left, hits = dict(counts), 0
    for item in filter(left.get, items):
        left[item] -= 1
        hits += 1
    return hits


def union_lcs(reference: Sentences, summary: Sentences) -> list[str]:
    """The words of each reference sentence that are in its LCS with any summary sentence."""
    words = [word for sentence in reference for word in ("", *sentence)]
    rows_of_word = dict.fromkeys({""}.union(*summary), 0)
    for row, word in enumerate(words):
        if word in rows_of_word:
            rows_of_word[word] |= 1 << row
    used = ((1 << len(words)) - 1) ^ rows_of_word[""]
    bits = _lcs_rows([map(rows_of_word.__getitem__, sentence) for sentence in summary], used)
    return [word for word, bit in zip(words, bits, strict=False) if bit == "1"]


def _lcs_rows(sentences: Iterable[Iterable[int]], used: int) -> str:
    """For each row, "1" if its word is in an LCS with any of the ``sentences``, and else "0".

    The usual table of an LCS has a row for each reference word and a column for each summary word.
    Down a column its values rise by 0 or 1, so a column fits in the bits of one integer, and the
    next follows from it by an addition (Hyyrö, 2004). With the bits mirrored, a subtraction takes
    one step back. Among equally long subsequences this takes the one that ROUGE-1.5.5 takes, since
    the size of the union depends on that choice.

    Args:
        sentences: For each word of a summary sentence, a bit for each row that has that word.
        used: A bit for each row with a word. Many tables share the integers: an unused row before
            each stops a carry or a borrow from reaching its neighbour.
    """
    size = used.bit_length() // 8 + 1
    every_row = (1 << 8 * size) - 1

    def mirrored(rows: int) -> int:
        return int.from_bytes(rows.to_bytes(size, "little").translate(_MIRRORED_BYTES), "big")

    union, last_rows = 0, mirrored(used & ~(used >> 1))
    for sentence in sentences:
        # `level` has the rows where the value does not rise.
        columns, level, previous = [], used, 0
        for matches in sentence:
            # Words without a match all repeat the same column, so one stands for a run of them.
            if matches or previous:
                gains = level & matches
                level = ((level + gains) | (level - gains)) & used
                columns.append((matches, level))
            previous = matches
        # Walk from each table's last cell: diagonally on a match, else up if that loses nothing.
        rows = last_rows
        for matches, level in reversed(columns):
            stops = mirrored(matches | (every_row ^ level))
            rows = stops & ~(stops - rows)
            if matches:
                matched = rows & mirrored(matches)
                union |= matched
                rows += matched
    return f"{union:0{8 * size}b}"


def count_overlaps(
    pairs: Iterable[tuple[str, str]], stemmer: Stemmer, unicode: bool
) -> Iterator[Sequence[Overlap] | None]:
    """Each pair's overlaps for ROUGE-1, -2 and -L, or None if it is too large for a batch."""
    batch: list[tuple[str, str]] = []
    total = 0
    for summary, reference in pairs:
        # Each summary sentence gets a copy of the reference, and a long one counts as several.
        copies = 1 + summary.count("\n") + len(summary) // 100
        size = len(summary) + copies * (len(reference) + 1)
        if batch and (total + size > _BATCH_SIZE or size > _LARGEST_PAIR):
            yield from _count_batch(batch, stemmer, unicode)
            batch, total = [], 0
        if size > _LARGEST_PAIR:
            yield None
        else:
            batch.append((summary, reference))
            total += size
    if batch:
        yield from _count_batch(batch, stemmer, unicode)


def _count_batch(
    pairs: Sequence[tuple[str, str]], stemmer: Stemmer, unicode: bool
) -> list[Sequence[Overlap]]:
    size = len(pairs)
    texts = [summary for summary, _ in pairs] + [reference for _, reference in pairs]
    # A full stop, whose number is 0, starts each sentence.
    spaced = spaced_words("\n" + "\n".join(texts), unicode).replace("\n", " . ")
    numbers, distinct = _numbered(spaced.split())
    stem_of_number, _ = _numbered(list(stems(distinct, stemmer)))
    marked, stride = stem_of_number[numbers], len(distinct)
    is_word = marked != 0
    text_of_sentence = np.repeat(np.arange(2 * size), [text.count("\n") + 1 for text in texts])
    owners = text_of_sentence.repeat(np.diff(np.flatnonzero(~is_word), append=len(marked)))
    in_union = _in_union(marked, owners, size)
    words, owners, in_union = marked[is_word], owners[is_word], in_union[is_word]

    # Two n-grams have the same key if they are equal and belong to the same pair.
    is_ours = owners < size
    unigrams = np.where(is_ours, owners, owners - size) * stride + words
    bigrams, is_bigram = unigrams[:-1] * stride + words[1:], owners[:-1] == owners[1:]
    our_bigrams, their_bigrams = (bigrams[is_bigram & side[1:]] for side in (is_ours, ~is_ours))
    sizes = np.bincount(owners, minlength=2 * size).reshape(2, size)
    counts = [
        [_hits_by_pair(unigrams[is_ours], unigrams[~is_ours], stride, size), *sizes],
        [_hits_by_pair(our_bigrams, their_bigrams, stride**2, size), *np.maximum(sizes - 1, 0)],
        [_hits_by_pair(unigrams[is_ours], unigrams[in_union], stride, size), *sizes],
    ]
    return list(np.array(counts).transpose(2, 0, 1).tolist())


def _numbered(words: Sequence[str]) -> tuple[Ints, list[str]]:
    """A number for each word, and the word for each number."""
    numbers: defaultdict[str, int] = defaultdict(count().__next__)
    return np.fromiter(map(numbers.__getitem__, words), np.int64, len(words)), list(numbers)


def _hits_by_pair(ours: Ints, theirs: Ints, stride: int, size: int) -> Ints:
    """``clipped_hits`` for ``size`` pairs, each of which has a range of ``stride`` keys."""
    ours = np.sort(ours)
    keys, counts = np.unique(theirs, return_counts=True)
    hits = np.minimum(counts, ours.searchsorted(keys, "right") - ours.searchsorted(keys, "left"))
    return np.bincount(keys // stride, hits, minlength=size).astype(np.int64)


def _in_union(words: Ints, owners: Ints, size: int) -> NDArray[np.bool_]:
    """Which ``words`` are in a union LCS. Their ``owners`` are the summaries, then references."""
    text_starts = np.searchsorted(owners, np.arange(2 * size + 1))
    starts = np.flatnonzero(words[: text_starts[size]] == 0)
    lengths = np.diff(starts, append=text_starts[size]) - 1
    in_union = np.zeros(len(words), bool)
    # The tables of summary sentences of similar length are filled together, one above the other.
    groups = np.log2(lengths + 8).astype(int)
    for group in set(groups.tolist()):
        sentences, widths = starts[groups == group], lengths[groups == group]
        references = owners[sentences] + size
        heights = text_starts[references + 1] - text_starts[references]
        offsets = text_starts[references] - (np.cumsum(heights) - heights)
        places = np.arange(heights.sum()) + np.repeat(offsets, heights)
        rows = words[places].astype(np.int32)
        # A short sentence is padded at its start, where that changes no path.
        to_end = np.arange(widths.max())[::-1, None]
        padded = np.where(to_end < widths, words.take(sentences + widths - to_end, mode="clip"), -1)
        columns = (_as_bits(rows == column.repeat(heights)) for column in padded.astype(np.int32))
        bits = np.frombuffer(_lcs_rows([columns], _as_bits(rows != 0)).encode(), np.uint8)
        in_union[places[np.flatnonzero(bits == ord("1"))]] = True
    return in_union


def _as_bits(flags: NDArray[np.bool_]) -> int:
    return int.from_bytes(np.packbits(flags, bitorder="little").tobytes(), "little")
