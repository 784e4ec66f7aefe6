"""What ``cbsum preprocess`` says about the folder that it has made."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fairseq_cbsum.data.encoding import Block
from fairseq_cbsum.symbols import EOS

# Running text has under 10% of its words outside a vocabulary of 10,000.
SUSPICIOUS_UNKNOWN = 0.3


@dataclass
class Unknown:
    """Counts of the words outside a vocabulary of ``size`` ids."""

    size: int
    in_articles: int = 0
    in_summaries: int = 0
    copyable: int = 0

    def add(self, block: Block) -> None:
        """Count the words of ``block``."""
        places = np.flatnonzero(block.ids >= max(self.size, EOS + 1))
        texts = np.searchsorted(np.cumsum(block.sizes), places, side="right")
        of_summary = texts % 2 == 1
        keys = (texts // 2) << 32 | block.ids[places]
        self.in_articles += int((~of_summary).sum())
        self.in_summaries += int(of_summary.sum())
        self.copyable += int(np.isin(keys[of_summary], keys[~of_summary]).sum())


@dataclass
class SplitReport:
    """``lengths`` is [pairs, 2]. ``remarks`` counts the pairs that each remark is about."""

    lengths: NDArray[np.int64]
    unknown: list[Unknown]
    remarks: dict[str, int]

    def describe(self, name: str, unit: str) -> Iterator[str]:
        """``unit`` is what the lengths count, in the plural."""
        yield f"{name}: {len(self.lengths):,} pairs"
        for side, lengths in zip(("an article", "a summary"), self.lengths.T, strict=True):
            if lengths.any():
                median, high = np.percentile(lengths, [50, 95])
                yield (
                    f"  {unit} {side}: mean {lengths.mean():.0f}, median {median:.0f}, "
                    f"95% up to {high:.0f}, longest {lengths.max()}"
                )
        articles, summaries = self.lengths.sum(axis=0).tolist()
        for unknown in self.unknown:
            share = unknown.in_articles / max(articles, 1)
            text = (
                f"  outside a vocabulary of {unknown.size:,}: {share:.1%} of the articles' {unit}"
            )
            if summaries:
                text += f", {unknown.in_summaries / summaries:.1%} of the summaries'"
            if unknown.in_summaries:
                text += (
                    f"; {unknown.copyable / unknown.in_summaries:.1%} of the latter can be copied"
                )
            yield text
        if summaries > articles:
            yield "  warning: the summaries are longer than the articles; are the fields swapped?"
        for remark, count in self.remarks.items():
            if count:
                yield "  " + remark.format(f"{count:,}")
