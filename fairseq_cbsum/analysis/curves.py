"""Learning curves, from what ``fairseq-train`` logs in its simple, tqdm and JSON formats."""

import json
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

from fairseq_cbsum.errors import CbsumError
from fairseq_cbsum.io.lines import read_lines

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
TRAINING = "training"
_EPOCHS = "epochs"

_COLOUR_CODE = re.compile(r"\x1b\[[\d;]*[A-Za-z]")
# What precedes a message differs between the terminal, --log-file, hydra and torchrun.
_JSON = re.compile(r'\{"epoch": .*\}')
_WITHIN_EPOCH = re.compile(r"epoch \d+: \d+ / \d+ (.*)")
_END_OF_EPOCH = re.compile(r"epoch \d+ \| (?:valid on '([^']*)' subset \| )?(.*)")


class Point(NamedTuple):
    update: int
    value: float


class Curve(NamedTuple):
    """One measure on one ``split``. A new stretch starts wherever the count of updates goes back,
    as it does when a run resumes from an earlier checkpoint."""

    measure: str
    split: str
    stretches: list[list[Point]]


class Log(NamedTuple):
    name: str
    curves: list[Curve]
    not_finite: int


def read_logs(groups: Mapping[str, Sequence[str]]) -> list[Log]:
    """Each named file, and each stage's log in a folder of ``cbsum train``."""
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
    found: dict[tuple[str, str], list[list[Point]]] = {}
    not_finite = 0
    for split, figures in _records(path):
        if "pointer_loss" in figures:
            # It is the mix in training but the pointer's in validation, so no chart can hold both.
            figures.pop("loss", None)
        for measure in TITLES.keys() & figures.keys():
            point = Point(int(figures["num_updates"]), figures[measure])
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
        if split != _EPOCHS or (measure, TRAINING) not in found:
            shown = TRAINING if split == _EPOCHS else split
            curves.append(Curve(measure, shown, [_thinned(points) for points in stretches]))
    return Log(name, curves, not_finite)


def _records(path: str) -> Iterator[tuple[str, dict[str, float]]]:
    for line in read_lines(path):
        # A progress bar redraws its line after a carriage return.
        for text in line.text.split("\r"):
            if "num_updates" in text and (record := _record(text)):
                split, fields = record
                figures = {key: x for key, v in fields.items() if (x := _number(v)) is not None}
                if math.isfinite(figures.get("num_updates", math.nan)):
                    yield split, figures


def _record(text: str) -> tuple[str, dict[str, Any]] | None:
    text = " ".join(_COLOUR_CODE.sub("", text).split())
    if match := _JSON.search(text):
        try:
            fields = json.loads(match[0])
        except (ValueError, RecursionError):
            return None
        prefix = next((key for key in fields if key.endswith("num_updates")), "")
        prefix = prefix.removesuffix("num_updates")
        split = {"": TRAINING, "train_": _EPOCHS}.get(prefix, prefix[:-1])
        return split, {key.removeprefix(prefix): value for key, value in fields.items()}
    if match := _WITHIN_EPOCH.search(text):
        # A figure with no comma after it is the wall time, or was cut short by a kill.
        return TRAINING, dict(re.findall(r"\b(\w+)=([^,\s]+),", match[1]))
    if match := _END_OF_EPOCH.search(text):
        return match[1] or _EPOCHS, dict(re.findall(r"\b(\w+) ([^|\s]+)", match[2]))
    return None


def _number(value: Any) -> float | None:
    try:
        return float(value)
    except (TypeError, ValueError, OverflowError):
        return None


def _thinned(points: list[Point]) -> list[Point]:
    """At most ``MAX_POINTS``, each the mean of its neighbours at the last one's update."""
    size = math.ceil(len(points) / MAX_POINTS)
    groups = (points[start : start + size] for start in range(0, len(points), size))
    return [Point(group[-1].update, round(fmean(p.value for p in group), 4)) for group in groups]
