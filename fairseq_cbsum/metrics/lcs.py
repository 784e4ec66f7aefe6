"""The union of longest common subsequences that summary-level ROUGE-L counts (Lin, 2004).

The usual table has a row for each reference word and a column for each summary word. Down a
column its values rise by 0 or 1, so a column fits in the bits of one integer and the next
follows from it by an addition (Hyyrö, 2004). All reference sentences share that integer.
"""

from collections.abc import Sequence

Sentences = Sequence[Sequence[str]]


def union_lcs(reference: Sentences, summary: Sentences) -> list[str]:
    """The words of each reference sentence that are in its LCS with any summary sentence.

    Among equally long subsequences it takes the one that ROUGE-1.5.5 takes, since the size of
    the union depends on that choice.
    """
    words: list[str] = []
    rows_of_word: dict[str, int] = {}
    rows_of_sentences = []
    row = 1
    for sentence in reference:
        first_row = row
        for word in sentence:
            rows_of_word[word] = rows_of_word.get(word, 0) | row
            row <<= 1
        rows_of_sentences.append(row - first_row)
        # One unused bit stops a carry from reaching the next sentence.
        row <<= 1
        words += [*sentence, ""]

    all_rows = sum(rows_of_sentences)
    union = 0
    for sentence in summary:
        columns = _columns(sentence, rows_of_word, all_rows)
        for rows in rows_of_sentences:
            union |= _trace_back(columns, rows)
    return [word for word, bit in zip(words, bin(union)[:1:-1], strict=False) if bit == "1"]


def _columns(
    sentence: Sequence[str], rows_of_word: dict[str, int], all_rows: int
) -> list[tuple[int, int]]:
    """Last column first: the rows that match, and the rows that match or where the value rises."""
    columns = []
    level = all_rows
    after_match = False
    for matches in map(rows_of_word.get, sentence):
        if matches:
            gains = level & matches
            level = ((level + gains) | (level - gains)) & all_rows
            columns.append((matches, matches | (level ^ all_rows)))
            after_match = True
        elif after_match:
            # Words without a match all repeat the same column, so one stands for a run of them.
            columns.append((0, level ^ all_rows))
            after_match = False
    columns.reverse()
    return columns


def _trace_back(columns: list[tuple[int, int]], rows: int) -> int:
    """Walk from the table's last cell: diagonally on a match, else up if that loses nothing."""
    path = 0
    for matches, stops in columns:
        stops &= rows
        if not stops:
            break
        row = 1 << (stops.bit_length() - 1)
        if row & matches:
            path |= row
            rows &= row - 1
        else:
            rows &= row + row - 1
    return path
