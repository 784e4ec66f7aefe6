"""Dividing one corpus into train, valid and test."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from fairseq_cbsum.errors import CbsumError

SPLITS = ("train", "valid", "test")
# fairseq trains on both of these shards, and --upsample-primary weighs the first.
TRAINING = ("train", "train1")
HELD_OUT = SPLITS[1:]
ALL_SPLITS = (*TRAINING, *HELD_OUT)


def parse_shares(text: str) -> dict[str, float]:
    """``80/10/10`` or ``0.8,0.1,0.1`` as fractions, without the splits that get nothing."""
    try:
        numbers = [float(part) for part in text.replace(",", "/").split("/")]
    except ValueError:
        numbers = []
    total = sum(numbers)
    adds_up = abs(total - 100) < 0.11 or abs(total - 1) < 0.0011
    if len(numbers) not in (2, 3) or not adds_up or min(numbers) < 0 or not numbers[0]:
        raise CbsumError(
            f"--split must be percentages for train, valid and test, such as 80/10/10, not {text}"
        )
    return {split: number / total for split, number in zip(SPLITS, numbers, strict=False) if number}


def divide(
    fingerprints: NDArray[np.uint64], shares: Mapping[str, float]
) -> dict[str, NDArray[np.bool_]]:
    """Which pairs each split gets. Those with the same article stay together.

    The articles are dealt in the order of their fingerprints. That is as good as a shuffle, and
    does not depend on a seed or on the order of the records.
    """
    articles, rank = np.unique(fingerprints, return_inverse=True)
    held_out = {
        split: max(1, round(share * len(articles)))
        for split, share in shares.items()
        if split != "train"
    }
    if sum(held_out.values()) >= len(articles):
        raise CbsumError(
            f"--split: {len(articles)} different articles are too few for these shares"
        )
    members, start = {}, 0
    for split, size in held_out.items():
        members[split] = (start <= rank) & (rank < start + size)
        start += size
    return {"train": rank >= start, **members}
