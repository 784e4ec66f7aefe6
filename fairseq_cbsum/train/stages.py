"""Running one of fairseq's commands: its process, and the progress in its log."""

import contextlib
import json
import logging
import math
import os
import re
import shutil
import sysconfig
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from statistics import fmean
from subprocess import PIPE, STDOUT, Popen
from typing import Any, NamedTuple

from fairseq_cbsum.errors import CbsumError, file_errors
from fairseq_cbsum.train import Flags

logger = logging.getLogger(__name__)

USER_DIR = str(Path(__file__).parents[1])
TRAINING, EPOCHS = "training", "epochs"

_PROGRAMS = ("fairseq-train", "fairseq-generate", "torchrun")
# Runs its arguments beside a shell that waits for its input to close, and then ends their process
# group. The kernel closes that pipe however we end, also by SIGKILL, which no handler could catch.
# Slurm warns all of a job's processes by USR1 or USR2 that time is up, but only submitit is to act.
_WATCHDOG = (
    'trap "" USR1 USR2; exec 3<&0 </dev/null; (read _ <&3; kill 0) >/dev/null 2>&1 & exec "$@" 3<&-'
)
_ERROR = re.compile(r"(?:fairseq-|cbsum )\w+: error: (.*)")
_SHOWN = ("loss", "coverage_loss", "greedy_reward", "greedy_length", "rougeL")
# A longer line is something else, and the patterns below would be slow on it.
_LONGEST_ENTRY = 10_000
_COLOUR_CODE = re.compile(r"\x1b\[[\d;]*[A-Za-z]")
# What precedes a message differs between the terminal, --log-file, hydra and torchrun.
_JSON = re.compile(r'\{"epoch": .*\}')
_WITHIN_EPOCH = re.compile(r"epoch \d+: \d+ / \d+ (.*)")
_END_OF_EPOCH = re.compile(r"epoch \d+ \| (?:valid on '([^']*)' subset \| )?(.*)")


def fairseq_command(name: str, data: str, flags: Flags) -> list[str]:
    """The command ``fairseq-NAME`` on ``data`` with ``flags``. It loads this plugin."""
    return [f"fairseq-{name}", data, *Flags({"--user-dir": [USER_DIR], **flags}).words()]


def start(command: Sequence[str], environment: Mapping[str, str] | None = None) -> "Popen[str]":
    """Start ``command``, with further variables. If this process ends first, it ends too."""
    return Popen(
        ["/bin/sh", "-c", _WATCHDOG, "sh", *map(_locate, command)],
        env={**os.environ, **(environment or {})},
        stdin=PIPE,
        stdout=PIPE,
        stderr=STDOUT,
        encoding="utf-8",
        errors="replace",
        start_new_session=True,
    )


def follow(process: "Popen[str]", on_line: Callable[[str], object]) -> str | None:
    """Give each line of its output to ``on_line``, and return the cause if ``process`` fails."""
    tail: deque[str] = deque(maxlen=200)
    for line in process.stdout or ():
        tail.append(line)
        on_line(line)
    status = process.wait()
    return failure_cause("".join(tail), f"exit status {status}") if status else None


def run_fairseq(command: Sequence[str], stage: str, log: Path, last_update: int = 0) -> None:
    """Run ``command``, add its output to ``log``, and pass on its warnings and its progress."""
    if log.is_symlink():
        raise CbsumError(f"{log} is a link to another file; move it away first")
    progress = Progress(last_update)

    def on_line(line: str) -> None:
        with file_errors(log), open(log, "a", encoding="utf-8") as file:
            file.write(line)
        if " | WARNING | " in line:
            logger.warning("[%s] %s", stage, line.rstrip().split(" | ", 3)[-1])
        for entry in parse_log([line]):
            if entry.split != EPOCHS:
                logger.info("[%s] %s", stage, progress.describe(entry))

    with start(command) as process:
        cause = follow(process, on_line)
    if cause:
        raise CbsumError(f"the {stage} stage failed (its log is {log}): {cause}")


def failure_cause(output: str, ending: str) -> str:
    """The error in a failed command's ``output``, or else its ``ending`` and its last lines."""
    error = _ERROR.search(output)
    last_lines = [line[:300] for line in output.splitlines()[-12:]]
    return error[1].strip() if error else "\n".join([f"{ending}, after:", *last_lines])


def for_shell(command: Sequence[str]) -> list[str]:
    """``command``, with the whole path of each program for which a shell would find another."""
    return [word if shutil.which(word) == _locate(word) else _locate(word) for word in command]


def _locate(word: str) -> str:
    """The programs are those of this Python's environment, whether or not that is on the PATH."""
    if word not in _PROGRAMS:
        return word
    return shutil.which(word, path=sysconfig.get_path("scripts")) or word


class LogEntry(NamedTuple):
    """One line of progress."""

    split: str  # TRAINING for the last few updates, EPOCHS for a whole epoch, or a validation split
    update: int
    figures: dict[str, float]


def parse_log(lines: Iterable[str]) -> Iterator[LogEntry]:
    """Yield the progress among the ``lines`` of a log in fairseq's simple, tqdm or JSON format."""
    # A progress bar redraws its line after a carriage return.
    for text in (text for line in lines for text in line.split("\r")):
        if "num_updates" not in text or len(text) > _LONGEST_ENTRY:
            continue
        split, fields = _fields(" ".join(_COLOUR_CODE.sub("", text).split()))
        figures = {}
        for name, value in fields.items():
            with contextlib.suppress(TypeError, ValueError, OverflowError):
                figures[name] = float(value)
        update = figures.get("num_updates", math.nan)
        if math.isfinite(update):
            yield LogEntry(split, int(update), figures)


def _fields(text: str) -> tuple[str, dict[str, Any]]:
    match = _JSON.search(text)
    if match:
        try:
            fields = json.loads(match[0])
        except (ValueError, RecursionError):
            return "", {}
        prefix = next((key for key in fields if key.endswith("num_updates")), "")
        prefix = prefix.removesuffix("num_updates")
        split = {"": TRAINING, "train_": EPOCHS}.get(prefix, prefix[:-1])
        return split, {key.removeprefix(prefix): value for key, value in fields.items()}
    match = _WITHIN_EPOCH.search(text)
    if match:
        # A figure with no comma after it is the wall time, or was left incomplete by a kill.
        return TRAINING, dict(re.findall(r"\b(\w+)=([^,\s]+),", match[1]))
    match = _END_OF_EPOCH.search(text)
    if match:
        return match[1] or EPOCHS, dict(re.findall(r"\b(\w+) ([^|\s]+)", match[2]))
    return "", {}


class Progress:
    """Turns the log of a training that ends at ``last_update`` into short lines."""

    def __init__(self, last_update: int) -> None:
        self._last_update = last_update
        self._seconds_an_update: list[float] = []

    def describe(self, entry: LogEntry) -> str:
        """What the log's next ``entry`` has to tell the user."""
        split, done, figures = entry
        shown = ", ".join(f"{name} {figures[name]:g}" for name in _SHOWN if name in figures)
        if split != TRAINING:
            return f"validation: {shown}"
        # An interval with a validation is far slower than the others, so all of them are averaged.
        if figures.get("ups", 0) > 0:
            self._seconds_an_update.append(1 / figures["ups"])
        if self._seconds_an_update:
            minutes = (self._last_update - done) * fmean(self._seconds_an_update) / 60
            left = f"{minutes:.0f} min" if minutes < 120 else f"{minutes / 60:.0f} h"
            shown += f", about {left} left"
        return f"{done}/{self._last_update}: {shown}"
