"""Contestants take turns, so that a change in the machine's speed falls on all of them alike."""

import statistics
from collections.abc import Callable, Collection
from typing import Any

Seconds = dict[str, list[float]]
Figures = dict[str, Any]


def in_turn(names: Collection[str], measure: Callable[[str, int], float], rounds: int) -> Seconds:
    """Each one's seconds from ``measure(name, round)``. A further first round warms up."""
    _, *turns = ({x: measure(x, turn) for x in names} for turn in range(rounds + 1))
    return {x: [turn[x] for turn in turns] for x in names}


def times_as_fast(seconds: Seconds, *bases: str) -> Figures:
    """The median seconds, and the median over the turns of each one's speed against ``bases``."""
    ratios = {f"times as fast as {x}": _ratios(seconds, x, lambda a, b: a / b) for x in bases}
    return _medians(seconds) | ratios


def times_as_long(seconds: Seconds) -> Figures:
    """The same for the time against the first contestant's."""
    base = next(iter(seconds))
    return _medians(seconds) | {
        f"times as long as {base}": _ratios(seconds, base, lambda a, b: b / a)
    }


def _medians(seconds: Seconds) -> Figures:
    return {"seconds": {x: round(statistics.median(each), 4) for x, each in seconds.items()}}


def _ratios(seconds: Seconds, base: str, ratio: Callable[[float, float], float]) -> Figures:
    others = (x for x in seconds if x != base)
    return {x: round(statistics.median(map(ratio, seconds[base], seconds[x])), 2) for x in others}
