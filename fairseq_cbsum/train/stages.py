"""One stage of a training: its process, and how far it has come, also after a kill."""

import contextlib
import json
import logging
import math
import os
import re
import shutil
import sysconfig
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from statistics import fmean
from subprocess import PIPE, STDOUT, Popen
from typing import Any, NamedTuple

import msgspec

from fairseq_cbsum.errors import CbsumError, file_errors
from fairseq_cbsum.io.files import read_versioned
from fairseq_cbsum.io.output import atomic_file, atomic_path
from fairseq_cbsum.train.recipes import (
    BEST,
    COVERAGE_WEIGHT,
    FREE_FLAGS,
    LAST,
    TIME_LIMIT,
    Flags,
    flag_words,
)

# Version 2 adds the user's code, and a stage that the clock stopped is not finished in it.
FORMAT_VERSION = 2
# The settings with the fingerprints of the data and of the user's code. Version 1 may lack them.
DATA, CODE = "data", "code"
_CURE = "choose another --save-dir, or delete that folder and those of later stages"


class _StageRecord(msgspec.Struct):
    format_version: int
    finished: bool
    settings: Flags


class CheckpointInfo(NamedTuple):
    """A checkpoint's place in its training.

    Attributes:
        is_best: Whether none before it was better.
        hours: The time of all training that led to it, which is what fairseq's time limit counts.
    """

    path: Path
    updates: int
    is_best: bool
    hours: float

    @classmethod
    def read(cls, path: Path) -> "CheckpointInfo":
        """That of the checkpoint at ``path``. Its weights are not read."""
        from fairseq_cbsum.checkpoints.checkpoint import load_safely

        state = load_safely(str(path))
        if not isinstance(state, dict) or not {"extra_state", "optimizer_history"} <= state.keys():
            raise CbsumError(f"{path}: not a checkpoint of fairseq")
        extra = state["extra_state"]
        is_best = extra.get("val_loss") is not None and extra.get("val_loss") == extra.get("best")
        hours = extra.get("previous_training_time", 0) / 3600
        return cls(path, state["optimizer_history"][-1]["num_updates"], is_best, hours)


class StageFolder:
    """The folder at ``path`` with a stage's checkpoints, its ``log`` and its ``stage.json``."""

    def __init__(self, path: Path) -> None:
        self.path, self.log, self._record = path, path / "train.log", path / "stage.json"

    def checkpoints(self) -> list[Path]:
        """All that fairseq has saved, whole or not."""
        return sorted(self.path.glob("checkpoint*.pt"))

    def newest(self) -> tuple[CheckpointInfo | None, list[Path]]:
        """The newest whole checkpoint, and the files that should be copies of it but are not.

        fairseq writes one file of a save atomically, and then copies it to the other names. So
        after a kill the newest file that loads is what those copies were meant to be.
        """
        found = {}
        for path in self.checkpoints():
            with contextlib.suppress(CbsumError):
                found[path.name] = CheckpointInfo.read(path)
        if self.checkpoints() and not found:
            raise CbsumError(f"{self.path}: none of its checkpoints loads; delete it to start anew")
        newest = max(found.values(), key=lambda checkpoint: checkpoint.updates, default=None)
        # At update 0, RL saves the model that it starts from.
        if not newest or not newest.updates:
            return None, []
        names = [BEST, LAST] if newest.is_best else [LAST]
        behind = [x for x in names if x not in found or found[x].updates < newest.updates]
        return newest, [self.path / name for name in behind]

    def recover(self) -> CheckpointInfo | None:
        """Mend the last and the best checkpoint, and return the newest."""
        newest, behind = self.newest()
        if newest:
            for path in behind:
                with atomic_path(path) as draft:
                    shutil.copyfile(newest.path, draft)
        return newest

    def is_finished_with(self, settings: Flags) -> bool:
        """Whether the stage ran to its end with these ``settings``.

        Raises:
            CbsumError: If the folder holds the work of another run, or files that training would
                replace.
        """
        record = self._read()
        for path in [*self.checkpoints(), *self.path.glob(self.log.name)]:
            # fairseq would write through a link.
            if not record or (path.is_symlink() and not record.finished):
                raise foreign_file_error(path)
        if not record or not self.checkpoints():
            return False
        # fairseq's default is the weight of every stage that names none.
        then, now = ({COVERAGE_WEIGHT: ["1"]} | flags for flags in (record.settings, settings))
        for name, what in (DATA, "on other data"), (CODE, "by other code of yours"):
            if then.get(name, now[name]) != now[name]:
                raise CbsumError(f"{self.path} was trained {what}; {_CURE}")
        for name in sorted((then.keys() | now.keys()) - {DATA, CODE}):
            if not name.startswith(FREE_FLAGS) and then.get(name) != now.get(name):
                old, new = (" ".join(x.get(name, ["not given"])) or "given" for x in (then, now))
                change = f"{name}: {old}, now {new}"
                raise CbsumError(f"{self.path} was trained with other settings ({change}); {_CURE}")
        # Version 1 calls a stage finished that the clock stopped, so its updates must be counted.
        return record.finished and not (record.format_version == 1 and TIME_LIMIT in then)

    def has_ended(self) -> bool:
        """Whether the stage ran to its end, with whatever settings."""
        record = self._read()
        return bool(record and record.finished)

    def began_without(self, setting: str) -> bool:
        """Whether the stage has checkpoints that were trained without ``setting``."""
        record = self._read()
        return bool(record and setting not in record.settings and self.checkpoints())

    def write_record(self, settings: Flags, finished: bool) -> None:
        """Note the stage's ``settings``, and whether it has ``finished``."""
        record = {"format_version": FORMAT_VERSION, "finished": finished, "settings": settings}
        self.path.mkdir(exist_ok=True)
        with atomic_file(self._record) as file:
            print(json.dumps(record), file=file)

    def _read(self) -> _StageRecord | None:
        if not self._record.exists():
            return None
        return read_versioned(self._record, _StageRecord, FORMAT_VERSION)


def foreign_file_error(path: Path) -> CbsumError:
    """The error for a file of the user's at ``path``, which training would replace."""
    cure = "move it away, or choose another --save-dir"
    return CbsumError(f"{path} was not made by `cbsum train`; {cure}")


# Running another program: its process, its log file and its progress.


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
    return [f"fairseq-{name}", data, *flag_words({"--user-dir": [USER_DIR]} | flags)]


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


def run_fairseq(command: Sequence[str], stage: str, log: Path, last_update: int = 0) -> None:
    """Run a command of fairseq to its end, and pass on its warnings and its progress.

    Args:
        command: The program and its arguments.
        stage: What the work is called in messages.
        log: The file to which all of the command's output is appended.
        last_update: The update with which a training ends.

    Raises:
        CbsumError: If the command fails.
    """
    if log.is_symlink():
        raise CbsumError(f"{log} is a link to another file; move it away first")
    tail: deque[str] = deque(maxlen=200)
    progress = Progress(last_update)
    with start(command) as process:
        for line in process.stdout or ():
            with file_errors(log), open(log, "a", encoding="utf-8") as file:
                file.write(line)
            tail.append(line)
            if " | WARNING | " in line:
                logger.warning("[%s] %s", stage, line.rstrip().split(" | ", 3)[-1])
            for entry in parse_log([line]):
                if entry.split != EPOCHS:
                    logger.info("[%s] %s", stage, progress.describe(entry))
        status = process.wait()
    if status:
        cause = failure_cause("".join(tail), f"exit status {status}")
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
