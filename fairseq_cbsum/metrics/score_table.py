"""A row for each system and a column for each measure, as a paper shows its results."""

from collections.abc import Container, Iterable, Mapping
from typing import NamedTuple

from fairseq_cbsum.text.tables import Cell, Rows

_LEVELS = (0.05, 0.01)
# By the start of a measure's name. Of the others, such as a length, no value is the best.
_HIGHER_IS_BETTER = ("rouge", "meteor", "cosine_gap", "retrieval", "cloze_answers", "keywords")
_LOWER_IS_BETTER = ("repeated_", "validation_")
_DECIMALS = {"updates": 0, "validation_loss": 3, "validation_bits": 3}


class Entry(NamedTuple):
    """A system's mean over its seeds, their deviation, and the p of its test against a baseline."""

    mean: float
    deviation: float | None
    p: float | None


def is_own(measure: str) -> bool:
    """Whether ``measure`` is a user's ``module:function``."""
    return ":" in measure


def decimals(measure: str, scores: Iterable[float]) -> int:
    """How many to show of these ``scores``. A user's ``measure`` may have any scale."""
    if not is_own(measure):
        return _DECIMALS.get(measure, 2)
    exponent = int(f"{max(map(abs, scores)):.3e}".partition("e")[2])
    return min(max(3 - exponent, 2), 8)


def significance_mark(p: float | None) -> str:
    """One asterisk for each level that ``p`` is under."""
    return "" if p is None else "*" * sum(p < level for level in _LEVELS)


def score_column(
    measure: str, entries: Mapping[str, Entry], lower_is_better: Container[str] = ()
) -> dict[str, Cell]:
    """The cells of ``measure`` for the systems' ``entries``. Equals may share the best."""
    places = decimals(measure, (entry.mean for entry in entries.values()))
    shown = {system: f"{entry.mean:.{places}f}" for system, entry in entries.items()}
    best = None
    if measure in lower_is_better or (measure.startswith(_LOWER_IS_BETTER) and not is_own(measure)):
        best = min(shown.values(), key=float)
    elif is_own(measure) or measure.startswith(_HIGHER_IS_BETTER):
        best = max(shown.values(), key=float)
    return {
        system: Cell(
            shown[system],
            "" if deviation is None else f"{deviation:.{places}f}",
            significance_mark(p),
            shown[system] == best and len(set(shown.values())) > 1,
        )
        for system, (_, deviation, p) in entries.items()
    }


def describe_seeds(counts: Mapping[str, int]) -> str:
    """A caption's sentence on the number of runs that ``counts`` gives for each system."""
    by_count: dict[int, list[str]] = {}
    for system, count in counts.items():
        by_count.setdefault(count, []).append(system)
    if max(by_count) == 1:
        return "Each system has one run."
    groups: list[str] = []
    for count, systems in sorted(by_count.items(), key=lambda group: (len(group[1]), -group[0])):
        is_last = len(groups) == len(by_count) - 1
        whose = f" for {'the others' if is_last and systems[1:] else ', '.join(systems)}"
        groups.append(("one run" if count == 1 else f"{count} seeds") + whose * (len(by_count) > 1))
    return f"Means and standard deviations over the seeds ({'; '.join(groups)})."


def describe_bold(rows: Rows) -> str:
    """A caption's sentence on the bold scores in ``rows``, if there are any."""
    has_best = any(isinstance(cell, Cell) and cell.is_best for row in rows for cell in row)
    return "The best is in bold." if has_best else ""


def describe_marks(baseline: str, resample_seeds: bool) -> str:
    """A caption's sentence on the tests against ``baseline``."""
    marks = " and ".join(f"{'*' * n} p < {level}" for n, level in enumerate(_LEVELS, 1))
    return (
        f"Differences from {baseline} are marked {marks}, by two-sided approximate "
        f"randomization. {describe_chance(resample_seeds)}"
    )


def describe_chance(resample_seeds: bool) -> str:
    """A sentence on what intervals and tests resample, if some system has several seeds or not."""
    if resample_seeds:
        return "The tests resample the examples and the seeds."
    return "The tests resample the examples; one run a system shows no seed variance."
