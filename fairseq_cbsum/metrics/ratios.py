"""Corpus scores that are one sum over the examples divided by another."""

from collections.abc import Sequence

import numpy as np

from fairseq_cbsum.metrics.significance import Array, Statistics


def ratio_statistics(examples: Sequence[Sequence[tuple[float, float]]]) -> Statistics:
    """From each example's numerator and denominator for each measure. 0 / 0 is 0.

    An example whose denominator is 0 is thus left out of that measure, in every resample too.
    """
    return Statistics(np.array(examples, dtype=np.float64).reshape(len(examples), -1), _divide)


def _divide(means: Array) -> Array:
    above, below = means[..., 0::2], means[..., 1::2]
    return np.divide(above, below, out=np.zeros_like(above), where=below > 0)
