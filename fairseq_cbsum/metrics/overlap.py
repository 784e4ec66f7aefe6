"""What ROUGE counts: the n-grams and longest common subsequences (LCS) that two texts share.

The usual table of an LCS has a row for each reference word and a column for each summary word.
Down a column its values rise by 0 or 1, so a column fits in the bits of one integer, and the next
follows from it by an addition (Hyyrö, 2004). ``union_lcs`` does that for one pair of any size, and
``count_overlaps`` in numpy for many pairs of ordinary size.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import count, islice
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fairseq_cbsum.metrics.tokens import Stemmer, spaced_words, stems

Ints = NDArray[np.int64]
Sentences = Sequence[Sequence[str]]

# A reference sentence must fit in a signed 64-bit integer, with room for a carry.
_LONGEST_SENTENCE = 62
_MOST_CELLS = 4096
# This bounds the memory of a batch of pairs.
_BATCH_CHARACTERS = 1_000_000
_EXPONENT_BITS = 0x7FF << 52
_MIRRORED_BYTES = bytes(int(f"{byte:08b}"[::-1], 2) for byte in range(256))


def union_lcs(reference: Sentences, summary: Sentences) -> list[str]:
    """The words of each reference sentence that are in its LCS with any summary sentence.

    Among equally long subsequences it takes the one that ROUGE-1.5.5 takes, since the size of
    the union depends on that choice. All reference sentences share one integer. With its bits
    mirrored, a subtraction takes one step back through all their tables at once.
    """
    # An unused row before each sentence stops a carry or a borrow from reaching its neighbour.
    words = [word for sentence in reference for word in ("", *sentence)]
    size = len(words) // 8 + 1

    def mirrored(rows: int) -> int:
        return int.from_bytes(rows.to_bytes(size, "little").translate(_MIRRORED_BYTES), "big")

    wanted = {""}.union(*summary)
    rows_of_word: dict[str, int] = {}
    for row, word in enumerate(words):
        if word in wanted:
            rows_of_word[word] = rows_of_word.get(word, 0) | 1 << row
    unused, every_row = rows_of_word.pop("", 0), (1 << len(words)) - 1
    used, last_rows = every_row ^ unused, mirrored((unused | every_row + 1) >> 1)

    union = 0
    for sentence in summary:
        # Walk from each table's last cell: diagonally on a match, else up if that loses nothing.
        rows = last_rows
        for matches, level in reversed(_columns(sentence, rows_of_word, used)):
            stops = mirrored(matches | (every_row ^ level))
            rows = stops & ~(stops - rows)
            if matches:
                matched = rows & mirrored(matches)
                union |= matched
                rows += matched
    bits = f"{union:0{8 * size}b}"
    return [word for word, bit in zip(words, bits, strict=False) if bit == "1"]


def _columns(
    sentence: Sequence[str], rows_of_word: dict[str, int], used: int
) -> list[tuple[int, int]]:
    """For each column, the rows that match and the rows where the value does not rise."""
    columns = []
    level = used
    after_match = False
    for matches in map(rows_of_word.get, sentence):
        if matches:
            gains = level & matches
            level = ((level + gains) | (level - gains)) & used
            columns.append((matches, level))
        elif after_match:
            # Words without a match all repeat the same column, so one stands for a run of them.
            columns.append((0, level))
        after_match = bool(matches)
    return columns


class _Words(NamedTuple):
    """One side of all pairs. Two words have the same ``kinds`` if equal and in the same pair."""

    kinds: Ints
    pairs: Ints
    sentence_sizes: Ints
    sentence_pairs: Ints


class _Vocabulary:
    """Gives words with the same stem the same number. A sentence's end, ".", is 0."""

    def __init__(self, stemmer: Stemmer) -> None:
        self._stemmer = stemmer
        self._words: defaultdict[str, int] = defaultdict(count(1).__next__, {".": 0})
        self._stems: defaultdict[str, int] = defaultdict(count().__next__)
        self._stem_of_word = np.zeros(0, np.int64)

    def numbers(self, words: list[str]) -> Ints:
        numbers = np.fromiter(map(self._words.__getitem__, words), np.int64, len(words))
        new = stems(islice(self._words, len(self._stem_of_word), None), self._stemmer)
        new_numbers = np.fromiter(map(self._stems.__getitem__, new), np.int64)
        self._stem_of_word = np.concatenate([self._stem_of_word, new_numbers])
        return self._stem_of_word[numbers]


def count_overlaps(
    pairs: Sequence[tuple[str, str]], stemmer: Stemmer, unicode: bool
) -> Iterator[list[list[int]] | None]:
    """For each pair and each of ROUGE-1, -2 and -L: hits, the summary's size, the reference's.

    A pair that is too large for the fixed-width arithmetic gets None.
    """
    vocabulary, start, characters = _Vocabulary(stemmer), 0, 0
    for end, (summary, reference) in enumerate(pairs, 1):
        characters += len(summary) + len(reference)
        if characters >= _BATCH_CHARACTERS or end == len(pairs):
            yield from _count_batch(pairs[start:end], vocabulary, unicode)
            start, characters = end, 0


def _count_batch(
    pairs: Sequence[tuple[str, str]], vocabulary: _Vocabulary, unicode: bool
) -> list[list[list[int]] | None]:
    size = len(pairs)
    ours, theirs, pair_of_kind = _number_words(pairs, vocabulary, unicode)
    our_sizes, their_sizes = (np.bincount(side.pairs, minlength=size) for side in (ours, theirs))
    cells = np.bincount(theirs.sentence_pairs, minlength=size) * (our_sizes + their_sizes)
    fits = cells <= _MOST_CELLS
    fits[theirs.sentence_pairs[theirs.sentence_sizes > _LONGEST_SENTENCE]] = False

    in_union = _union_lcs(ours, theirs, pair_of_kind, fits)
    our_bigrams, their_bigrams = (_bigrams(side, len(pair_of_kind)) for side in (ours, theirs))
    bigrams, numbers = np.unique(np.concatenate([our_bigrams, their_bigrams]), return_inverse=True)
    pair_of_bigram = pair_of_kind[bigrams // max(len(pair_of_kind), 1)]
    cut = len(our_bigrams)
    counts = [
        [_clipped_hits(ours.kinds, theirs.kinds, pair_of_kind, size), our_sizes, their_sizes],
        [
            _clipped_hits(numbers[:cut], numbers[cut:], pair_of_bigram, size),
            np.maximum(our_sizes - 1, 0),
            np.maximum(their_sizes - 1, 0),
        ],
        [_clipped_hits(ours.kinds, in_union, pair_of_kind, size), our_sizes, their_sizes],
    ]
    by_pair = np.array(counts).transpose(2, 0, 1).tolist()
    return [found if fit else None for found, fit in zip(by_pair, fits.tolist(), strict=True)]


def _number_words(
    pairs: Sequence[tuple[str, str]], vocabulary: _Vocabulary, unicode: bool
) -> tuple[_Words, _Words, Ints]:
    """Both sides, and the pair that each kind of word belongs to, in ascending order."""
    size, texts = len(pairs), [pair[side] for side in (0, 1) for pair in pairs]
    spaced = spaced_words("\n".join(texts) + "\n", unicode)
    numbers = vocabulary.numbers(spaced.replace("\n", " . ").split())
    stride = numbers.max() + 1

    sentence_sizes = np.diff(np.flatnonzero(numbers == 0), prepend=-1) - 1
    sentence_texts = np.repeat(np.arange(2 * size), [text.count("\n") + 1 for text in texts])
    sentence_texts = sentence_texts[sentence_sizes > 0]
    sentence_sizes = sentence_sizes[sentence_sizes > 0]
    word_texts = np.repeat(sentence_texts, sentence_sizes)
    keys = word_texts % size * stride + numbers[numbers != 0]
    distinct, kinds = np.unique(keys, return_inverse=True)

    def side(words: NDArray[np.bool_], sentences: NDArray[np.bool_]) -> _Words:
        pairs, sentence_pairs = word_texts[words] % size, sentence_texts[sentences] % size
        return _Words(kinds[words], pairs, sentence_sizes[sentences], sentence_pairs)

    ours = side(word_texts < size, sentence_texts < size)
    return ours, side(word_texts >= size, sentence_texts >= size), distinct // stride


def _bigrams(side: _Words, kinds: int) -> Ints:
    bigrams: Ints = (side.kinds[:-1] * kinds + side.kinds[1:])[side.pairs[:-1] == side.pairs[1:]]
    return bigrams


def _clipped_hits(ours: Ints, theirs: Ints, pair_of_kind: Ints, size: int) -> Ints:
    counts = [np.bincount(side, minlength=len(pair_of_kind)) for side in (ours, theirs)]
    return np.bincount(pair_of_kind, np.minimum(*counts), minlength=size).astype(np.int64)


def _union_lcs(ours: _Words, theirs: _Words, pair_of_kind: Ints, fits: NDArray[np.bool_]) -> Ints:
    """The kinds of the reference words in the union LCS, for the pairs that fit."""
    kept = fits[theirs.sentence_pairs]
    sizes, pairs = theirs.sentence_sizes[kept], theirs.sentence_pairs[kept]
    kinds = theirs.kinds[fits[theirs.pairs]]
    sentence_of_word, row_of_word = _spread(sizes)

    # rows_of_kind[offsets[s] + k] has a bit for each place of kind k in reference sentence s.
    kinds_in_pair = np.bincount(pair_of_kind, minlength=len(fits))
    offsets = _starts(kinds_in_pair[pairs]) - _starts(kinds_in_pair)[pairs]
    rows_of_kind = np.zeros(kinds_in_pair[pairs].sum(), np.int64)
    np.add.at(rows_of_kind, offsets[sentence_of_word] + kinds, 1 << row_of_word)

    # One table for each reference sentence and summary sentence of a pair. With the longest
    # summary sentences first, the tables that have a given column are always the first ones.
    our_sentences = np.bincount(ours.sentence_pairs, minlength=len(fits))
    reference, summary = _spread(our_sentences[pairs])
    summary += _starts(our_sentences)[pairs[reference]]
    order = np.argsort(-ours.sentence_sizes[summary])
    reference, summary = reference[order], summary[order]
    offsets, first_words = offsets[reference], _starts(ours.sentence_sizes)[summary]
    tables = len(summary) - np.cumsum(np.bincount(ours.sentence_sizes[summary]))[:-1]
    matches = [
        rows_of_kind[offsets[:number] + ours.kinds[first_words[:number] + column]]
        for column, number in enumerate(tables)
    ]

    union = np.zeros(len(sizes), np.int64)
    np.bitwise_or.at(union, reference, _lcs_paths(matches, (1 << sizes[reference]) - 1))
    in_union: Ints = kinds[(union[sentence_of_word] >> row_of_word) & 1 == 1]
    return in_union


def _lcs_paths(matches: list[Ints], all_rows: Ints) -> Ints:
    """Fill each table column by column and trace it back, as ``union_lcs`` does."""
    level, stops = all_rows, []
    for column in matches:
        level, rows = level[: len(column)], all_rows[: len(column)]
        gains = level & column
        level = ((level + gains) | (level - gains)) & rows
        stops.append(column | (level ^ rows))
    paths, rows = np.zeros_like(all_rows), all_rows.copy()
    for column, stop in zip(reversed(matches), reversed(stops), strict=True):
        row = _highest_bit(stop & rows[: len(column)])
        paths[: len(column)] |= row & column
        rows[: len(column)] &= (row - 1) | (row & ~column)
    return paths


def _highest_bit(numbers: Ints) -> Ints:
    # Without the bit below the highest, conversion to a float cannot round up to the next power.
    floats = (numbers & ~(numbers >> 1)).astype(np.float64)
    return (floats.view(np.int64) & _EXPONENT_BITS).view(np.float64).astype(np.int64)


def _starts(sizes: Ints) -> Ints:
    starts: Ints = np.cumsum(sizes) - sizes
    return starts


def _spread(sizes: Ints) -> tuple[Ints, Ints]:
    """For groups of these sizes laid end to end: each member's group, and its place in it."""
    groups = np.repeat(np.arange(len(sizes)), sizes)
    return groups, np.arange(len(groups)) - _starts(sizes)[groups]
