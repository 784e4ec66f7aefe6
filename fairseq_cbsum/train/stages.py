"""How far a stage has come, read from its folder, also after a kill in the middle of a save."""

import contextlib
import json
import shutil
from pathlib import Path
from typing import NamedTuple

import msgspec

from fairseq_cbsum.errors import CbsumError
from fairseq_cbsum.io.output import atomic_file, atomic_path
from fairseq_cbsum.io.records import read_versioned
from fairseq_cbsum.train.options import Flags
from fairseq_cbsum.train.recipes import BEST, COVERAGE_WEIGHT, FREE_FLAGS, LAST, TIME_LIMIT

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
