"""Whether an encoder's state for an article is like its state for that article's summary."""

import numpy as np

from fairseq_cbsum.metrics.significance import Array, Statistics

CANDIDATES = 100
# Equal states from different batches differ by rounding, and must still tie.
_TIE = 1e-9
_BLOCK_CELLS = 1 << 22


def memory_titles(pairs: int) -> dict[str, str]:
    return {
        "cosine": "cosine with own summary, x100",
        "cosine_mismatched": "cosine with other summaries, x100",
        "cosine_gap": "own less others, x100",
        "retrieval": f"own summary picked out of {min(pairs, CANDIDATES)}, %",
    }


def memory_statistics(articles: Array, summaries: Array) -> Statistics:
    """The measures of ``memory_titles``, from the states (pairs, width) of two or more pairs."""
    articles, summaries = _unit_length(articles), _unit_length(summaries)
    size = len(articles)
    own = (articles * summaries).sum(axis=1)
    others = (articles @ summaries.sum(axis=0) - own) / (size - 1)
    rivals = np.empty(size, dtype=np.int64)
    step = max(1, _BLOCK_CELLS // size)
    for start in range(0, size, step):
        rows = slice(start, start + step)
        rivals[rows] = (articles[rows] @ summaries.T >= own[rows, None] - _TIE).sum(axis=1) - 1
    picked = _chance_of_no_rival(rivals.astype(np.float64), size - 1, min(size, CANDIDATES) - 1)
    return Statistics(100 * np.column_stack([own, others, own - others, picked]))


def _chance_of_no_rival(rivals: Array, others: int, drawn: int) -> Array:
    """The chance that ``drawn`` of the ``others``, taken at random, include none of the rivals.

    This is the mean over every possible line-up, so the figure depends on no seed.
    """
    chance = np.ones_like(rivals)
    for taken in range(drawn):
        chance *= np.maximum(others - rivals - taken, 0) / (others - taken)
    return chance


def _unit_length(states: Array) -> Array:
    norms: Array = np.linalg.norm(states, axis=1, keepdims=True)
    norms[norms == 0] = 1
    return states / norms
