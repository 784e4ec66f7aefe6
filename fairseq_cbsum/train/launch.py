"""Running one of fairseq's commands: its process, its log file and its progress."""

import contextlib
import json
import math
import re
import shutil
import sys
import sysconfig
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from statistics import fmean
from subprocess import PIPE, STDOUT, Popen
from typing import Any, NamedTuple

from fairseq_cbsum.errors import CbsumError, file_errors

# The figures that ``fairseq-train`` logs, in its simple, tqdm and JSON formats.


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


# Is given each line that tells the user how the work goes on.
Notify = Callable[[str], object]
# Is given each command before it starts.
Announce = Callable[[list[str]], object]

_PROGRAMS = ("fairseq-train", "fairseq-generate", "torchrun")
_ERROR = re.compile(r"fairseq-\w+: error: (.*)")
_SHOWN = ("loss", "coverage_loss", "greedy_reward", "greedy_length", "rougeL")
# Runs its arguments beside a shell that waits for its input to close, and then ends their process
# group. The kernel closes that pipe however we end, also by SIGKILL, which no handler could catch.
_WATCHDOG = 'exec 3<&0 </dev/null; (read _ <&3; kill 0) >/dev/null 2>&1 & exec "$@" 3<&-'


def program(command: list[str]) -> list[str]:
    """A ``command`` of ``cbsum``, for this very Python."""
    return [sys.executable, "-m", "fairseq_cbsum", *command[1:]]


def run_fairseq(
    command: Sequence[str], name: str, log: Path, notify: Notify, last_update: int = 0
) -> None:
    """Run a command of fairseq to its end. If this process ends first, the command ends too.

    Args:
        command: The program and its arguments.
        name: What the work is called in messages.
        log: The file to which all of the command's output is appended.
        notify: Is given its warnings and its progress.
        last_update: The update with which a training ends.

    Raises:
        CbsumError: If the command fails.
    """
    if log.is_symlink():
        raise CbsumError(f"{log} is a link to another file; move it away first")
    tail: deque[str] = deque(maxlen=12)
    cause, progress = None, Progress(last_update)
    with _start(command) as process:
        for line in process.stdout or ():
            with file_errors(log), open(log, "a", encoding="utf-8") as file:
                file.write(line)
            tail.append(line[:300].rstrip())
            if not cause and (error := _ERROR.search(line)):
                cause = error[1].strip()
            if shown := progress.describe(line.rstrip()):
                notify(f"[{name}] {shown}")
        status = process.wait()
    if status:
        cause = cause or "\n".join([f"exit status {status}, after:", *tail])
        raise CbsumError(f"the {name} stage failed (its log is {log}): {cause}")


def for_shell(command: Sequence[str]) -> list[str]:
    """``command``, with the whole path of each program for which a shell would find another."""
    words = []
    for word, located in zip(command, _located(command), strict=True):
        words.append(word if located == word or shutil.which(word) == located else located)
    return words


def _located(command: Sequence[str]) -> list[str]:
    """With the programs of this Python's environment, whether or not that is on the PATH."""
    scripts = sysconfig.get_path("scripts")
    programs = {word: shutil.which(word, path=scripts) for word in _PROGRAMS}
    return [programs.get(word) or word for word in command]


def _start(command: Sequence[str]) -> "Popen[str]":
    return Popen(
        ["/bin/sh", "-c", _WATCHDOG, "sh", *_located(command)],
        stdin=PIPE,
        stdout=PIPE,
        stderr=STDOUT,
        encoding="utf-8",
        errors="replace",
        start_new_session=True,
    )


class Progress:
    """Turns the log of a training that ends at ``last_update`` into short lines."""

    def __init__(self, last_update: int) -> None:
        self._last_update = last_update
        self._seconds_an_update: list[float] = []

    def describe(self, line: str) -> str | None:
        """What the log's next ``line`` has to tell the user, if anything."""
        if " | WARNING | " in line:
            return "warning: " + line.split(" | ", 3)[-1]
        entry = next(parse_log([line]), None)
        if not entry or entry.split == EPOCHS:
            return None
        split, done, figures = entry
        shown = ", ".join(f"{name} {figures[name]:g}" for name in _SHOWN if name in figures)
        if split != TRAINING:
            return f"validation: {shown}"
        return f"{done}/{self._last_update}: {shown}{self._time_left(done, figures.get('ups', 0))}"

    def _time_left(self, done: int, updates_a_second: float) -> str:
        # An interval with a validation is far slower than the others, so all of them are averaged.
        if updates_a_second > 0:
            self._seconds_an_update.append(1 / updates_a_second)
        if not self._seconds_an_update:
            return ""
        minutes = (self._last_update - done) * fmean(self._seconds_an_update) / 60
        left = f"{minutes:.0f} min" if minutes < 120 else f"{minutes / 60:.0f} h"
        return f", about {left} left"
