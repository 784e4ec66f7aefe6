"""Pairs of texts, a bounded number at a time."""

from collections.abc import Iterable, Iterator


def batches(
    pairs: Iterable[tuple[str, str]], most_pairs: int, most_characters: int
) -> Iterator[list[tuple[str, str]]]:
    """Cut ``pairs`` into lists, each of which ends at ``most_pairs`` or ``most_characters``."""
    batch, size = [], 0
    for first, second in pairs:
        batch.append((first, second))
        size += len(first) + len(second)
        if len(batch) == most_pairs or size >= most_characters:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch
