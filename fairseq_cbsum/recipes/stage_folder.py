"""How far a stage has come, read from its folder, also after a kill in the middle of a save."""

import contextlib
import json
from pathlib import Path
from typing import NamedTuple

import msgspec

from fairseq_cbsum.errors import CbsumError
from fairseq_cbsum.io.atomic import atomic_file
from fairseq_cbsum.io.versioned import read_versioned
from fairseq_cbsum.model.checkpoint import load_safely
from fairseq_cbsum.recipes.flags import Flags
from fairseq_cbsum.recipes.stages import BEST, COVERAGE_WEIGHT, FREE_FLAGS, LAST, TIME_LIMIT

# Version 2 adds the user's code, and a stage that the clock stopped is not finished in it.
FORMAT_VERSION = 2
LOG = "train.log"
# The settings with the fingerprints of the data and of the user's code. Version 1 may lack them.
DATA, CODE = "data", "code"
_RECORD = "stage.json"
_CURE = "choose another --save-dir, or delete that folder and those of later stages"


class _StageRecord(msgspec.Struct):
    format_version: int
    finished: bool
    settings: Flags


class Checkpoint(NamedTuple):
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
    def read(cls, path: Path) -> "Checkpoint":
        """The checkpoint at ``path``. Its weights are not read."""
        state = load_safely(str(path))
        if not isinstance(state, dict) or not {"extra_state", "optimizer_history"} <= state.keys():
            raise CbsumError(f"{path}: not a checkpoint of fairseq")
        extra = state["extra_state"]
        is_best = extra.get("val_loss") is not None and extra.get("val_loss") == extra.get("best")
        hours = extra.get("previous_training_time", 0) / 3600
        return cls(path, state["optimizer_history"][-1]["num_updates"], is_best, hours)


def newest_checkpoint(folder: Path) -> tuple[Checkpoint | None, list[Path]]:
    """The newest whole checkpoint in ``folder``, and the files that should be copies of it.

    fairseq writes one file of a save atomically, and then copies it to the other names. So after
    a kill the newest file that loads is what those copies were meant to be.
    """
    found = {}
    for path in (paths := sorted(folder.glob("checkpoint*.pt"))):
        with contextlib.suppress(CbsumError):
            found[path.name] = Checkpoint.read(path)
    if not paths:
        return None, []
    if not found:
        raise CbsumError(f"{folder}: none of its checkpoints loads; delete it to start anew")
    newest = max(found.values(), key=lambda checkpoint: checkpoint.updates)
    if not newest.updates:
        return None, []  # RL has only saved the model that it starts from.
    names = [BEST, LAST] if newest.is_best else [LAST]
    behind = [x for x in names if x not in found or found[x].updates < newest.updates]
    return newest, [folder / name for name in behind]


def is_finished(folder: Path, settings: Flags) -> bool:
    """Whether the stage in ``folder`` ran to its end with these ``settings``.

    Raises:
        CbsumError: If the folder holds the work of another run, or files that training would
            replace.
    """
    record, checkpoints = _read_record(folder), sorted(folder.glob("checkpoint*.pt"))
    for path in [*checkpoints, *folder.glob(LOG)]:
        # fairseq would write through a link.
        if not record or (path.is_symlink() and not record.finished):
            raise not_ours(path)
    if not record or not checkpoints:
        return False
    # fairseq's default is the weight of every stage that names none.
    earlier, settings = ({COVERAGE_WEIGHT: ["1"]} | x for x in (record.settings, settings))
    if earlier.get(DATA, settings[DATA]) != settings[DATA]:
        raise CbsumError(f"{folder} was trained on other data; {_CURE}")
    if earlier.get(CODE, settings[CODE]) != settings[CODE]:
        raise CbsumError(
            f"{folder} was trained by other code in --user-dir or --rl-reward; {_CURE}"
        )
    for name in sorted((earlier.keys() | settings.keys()) - {DATA, CODE}):
        if not name.startswith(FREE_FLAGS) and earlier.get(name) != settings.get(name):
            then, now = (
                "not given" if name not in flags else " ".join(flags[name]) or "given"
                for flags in (earlier, settings)
            )
            raise CbsumError(
                f"{folder} was trained with other settings ({name}: {then}, now {now}); {_CURE}"
            )
    # Version 1 calls a stage finished that the clock stopped, so its updates have to be counted.
    return record.finished and not (record.format_version == 1 and TIME_LIMIT in earlier)


def began_without(folder: Path, flag: str) -> bool:
    """Whether the stage in ``folder`` has checkpoints that were trained without ``flag``."""
    record = _read_record(folder)
    return bool(record and flag not in record.settings and has_checkpoints(folder))


def has_checkpoints(folder: Path) -> bool:
    """Whether the stage in ``folder`` has saved any of its work."""
    return any(folder.glob("checkpoint*.pt"))


def not_ours(path: Path) -> CbsumError:
    """The error for a file of the user's at ``path``, which training would replace."""
    cure = "move it away, or choose another --save-dir"
    return CbsumError(f"{path} was not made by `cbsum train`; {cure}")


def has_ended(folder: Path) -> bool:
    """Whether the stage in ``folder`` ran to its end, with whatever settings."""
    record = _read_record(folder)
    return bool(record and record.finished)


def write_record(folder: Path, settings: Flags, finished: bool) -> None:
    """Note in ``folder`` the stage's ``settings``, and whether it has ``finished``."""
    record = {"format_version": FORMAT_VERSION, "finished": finished, "settings": settings}
    folder.mkdir(exist_ok=True)
    with atomic_file(folder / _RECORD) as file:
        print(json.dumps(record), file=file)


def _read_record(folder: Path) -> _StageRecord | None:
    path = folder / _RECORD
    return read_versioned(path, _StageRecord, FORMAT_VERSION) if path.exists() else None
