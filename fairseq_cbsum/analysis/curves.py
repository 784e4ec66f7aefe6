"""Learning curves, from the logs of ``fairseq-train``."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from fairseq_cbsum.errors import CbsumError
from fairseq_cbsum.io.lines import read_lines
from fairseq_cbsum.train.launch import EPOCHS, parse_log
from fairseq_cbsum.train.launch import TRAINING as TRAINING

MAX_POINTS = 400
TITLES = {
    "loss": "loss",
    "nll_loss": "negative log-likelihood",
    "pointer_loss": "pointer decoder's loss",
    "closed_book_loss": "closed-book decoder's loss",
    "second_pointer_loss": "second pointer decoder's loss",
    "coverage_loss": "coverage loss",
    "p_gen": "mean p_gen",
    "greedy_reward": "reward of the greedy summary",
    "greedy_length": "length of the greedy summary",
    "rouge1": "ROUGE-1",
    "rouge2": "ROUGE-2",
    "rougeL": "ROUGE-L",
}


class Point(NamedTuple):
    """A measure's value after so many updates."""

    update: int
    value: float


class Mean(NamedTuple):
    """The mean of the points from the update ``first`` to ``update``."""

    update: int
    value: float
    first: int


class Curve(NamedTuple):
    """One measure on one ``split``. A new stretch starts wherever the count of updates goes back,
    as it does when a run resumes from an earlier checkpoint."""

    measure: str
    split: str
    stretches: list[list[Point | Mean]]


class Log(NamedTuple):
    """A training's curves, and how many of its figures were NaN or infinite and are left out."""

    name: str
    curves: list[Curve]
    not_finite: int


def read_logs(groups: Mapping[str, Sequence[str]]) -> list[Log]:
    """Read the logs of several trainings.

    Args:
        groups: By name, log files or folders of ``cbsum train``, which have a log for each stage.

    Raises:
        CbsumError: If a folder has no log, or a file has no line of progress.
    """
    logs = []
    for name, paths in groups.items():
        for number, path in enumerate(paths, 1):
            label = f"{name} {number}" if len(paths) > 1 else name
            if not Path(path).is_dir():
                logs.append(read_log(label, path))
                continue
            files = sorted([*Path(path).glob("train.log"), *Path(path).glob("*/train.log")])
            if not files:
                raise CbsumError(f"{path}: neither it nor a folder in it has a train.log")
            for file in files:
                stage = " ".join([label, *file.parent.relative_to(path).parts])
                logs.append(read_log(stage, str(file)))
    return logs


def read_log(name: str, path: str) -> Log:
    """The curves in the file at ``path``, under the label ``name``."""
    found: dict[tuple[str, str], list[list[Point]]] = {}
    not_finite = 0
    for split, update, figures in parse_log(line.text for line in read_lines(path)):
        if "pointer_loss" in figures:
            # It is the mix in training but the pointer's in validation, so no chart can hold both.
            figures.pop("loss", None)
        for measure in TITLES.keys() & figures.keys():
            point = Point(update, figures[measure])
            if not math.isfinite(point.value):
                not_finite += 1
                continue
            stretches = found.setdefault((measure, split), [])
            if not stretches or point.update < stretches[-1][-1].update:
                stretches.append([])
            stretches[-1].append(point)
    if not found and not not_finite:
        raise CbsumError(f"{path}: has none of fairseq-train's lines of progress")
    curves = []
    for (measure, split), stretches in sorted(found.items()):
        # An epoch's mean only stands in where the log has nothing finer.
        if split != EPOCHS or (measure, TRAINING) not in found:
            shown = TRAINING if split == EPOCHS else split
            curves.append(Curve(measure, shown, [_thinned(points) for points in stretches]))
    return Log(name, curves, not_finite)


def _thinned(points: list[Point]) -> list[Point | Mean]:
    """At most ``MAX_POINTS``: neighbours are averaged where there are more."""
    size = math.ceil(len(points) / MAX_POINTS)
    thinned: list[Point | Mean] = []
    for start in range(0, len(points), size):
        group = points[start : start + size]
        update, value = group[-1].update, round(sum(x.value / len(group) for x in group), 4)
        thinned.append(Mean(update, value, group[0].update) if group[1:] else Point(update, value))
    return thinned
