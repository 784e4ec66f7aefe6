"""The union of longest common subsequences that summary-level ROUGE-L counts (Lin, 2004).

The usual table has a row for each reference word and a column for each summary word. Down a
column its values rise by 0 or 1, so a column fits in the bits of one integer and the next
follows from it by an addition (Hyyrö, 2004). All reference sentences share that integer. With its
bits mirrored, a subtraction takes one step back through all their tables at once, so the time does
not depend on the number of sentences.
"""

from collections.abc import Sequence

Sentences = Sequence[Sequence[str]]

_MIRRORED_BYTES = bytes(int(f"{byte:08b}"[::-1], 2) for byte in range(256))


def union_lcs(reference: Sentences, summary: Sentences) -> list[str]:
    """The words of each reference sentence that are in its LCS with any summary sentence.

    Among equally long subsequences it takes the one that ROUGE-1.5.5 takes, since the size of
    the union depends on that choice.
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
