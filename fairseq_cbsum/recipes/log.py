"""The figures that ``fairseq-train`` logs, in its simple, tqdm and JSON formats."""

import contextlib
import json
import math
import re
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

TRAINING, EPOCHS = "training", "epochs"

# A longer line is something else, and the patterns below would be slow on it.
_LONGEST_ENTRY = 10_000
_COLOUR_CODE = re.compile(r"\x1b\[[\d;]*[A-Za-z]")
# What precedes a message differs between the terminal, --log-file, hydra and torchrun.
_JSON = re.compile(r'\{"epoch": .*\}')
_WITHIN_EPOCH = re.compile(r"epoch \d+: \d+ / \d+ (.*)")
_END_OF_EPOCH = re.compile(r"epoch \d+ \| (?:valid on '([^']*)' subset \| )?(.*)")


class LogEntry(NamedTuple):
    """One line of progress.

    Attributes:
        split: ``TRAINING`` for the last few updates, ``EPOCHS`` for the means of a whole epoch,
            or the name of a validation split.
        update: The number of updates so far.
    """

    split: str
    update: int
    figures: dict[str, float]


def parse_log(lines: Iterable[str]) -> Iterator[LogEntry]:
    """Yield the progress among the ``lines`` of a log, and pass over everything else."""
    # A progress bar redraws its line after a carriage return.
    for text in (text for line in lines for text in line.split("\r")):
        if "num_updates" not in text or len(text) > _LONGEST_ENTRY:
            continue
        split, fields = _fields(" ".join(_COLOUR_CODE.sub("", text).split()))
        figures = {}
        for name, value in fields.items():
            with contextlib.suppress(TypeError, ValueError, OverflowError):
                figures[name] = float(value)
        if math.isfinite(update := figures.get("num_updates", math.nan)):
            yield LogEntry(split, int(update), figures)


def _fields(text: str) -> tuple[str, dict[str, Any]]:
    if match := _JSON.search(text):
        try:
            fields = json.loads(match[0])
        except (ValueError, RecursionError):
            return "", {}
        prefix = next((key for key in fields if key.endswith("num_updates")), "")
        prefix = prefix.removesuffix("num_updates")
        split = {"": TRAINING, "train_": EPOCHS}.get(prefix, prefix[:-1])
        return split, {key.removeprefix(prefix): value for key, value in fields.items()}
    if match := _WITHIN_EPOCH.search(text):
        # A figure with no comma after it is the wall time, or was left incomplete by a kill.
        return TRAINING, dict(re.findall(r"\b(\w+)=([^,\s]+),", match[1]))
    if match := _END_OF_EPOCH.search(text):
        return match[1] or EPOCHS, dict(re.findall(r"\b(\w+) ([^|\s]+)", match[2]))
    return "", {}
