"""How far a stage has come, read from its folder, also after a kill in the middle of a save."""

import contextlib
import json
import shutil
from pathlib import Path
from typing import NamedTuple

import msgspec

from fairseq_cbsum.errors import CbsumError
from fairseq_cbsum.io.atomic import atomic_file, atomic_path
from fairseq_cbsum.io.versioned import read_versioned
from fairseq_cbsum.model.checkpoint import load_safely
from fairseq_cbsum.recipes.flags import Flags
from fairseq_cbsum.recipes.stages import BEST, FREE_FLAGS, LAST

FORMAT_VERSION = 1
LOG = "train.log"
# The setting with the fingerprint of the data. A record may lack it.
DATA = "data"
_RECORD = "stage.json"
_CURE = "choose another --save-dir, or delete that folder and those of later stages"


class _StageRecord(msgspec.Struct):
    finished: bool
    settings: Flags


class Checkpoint(NamedTuple):
    """A checkpoint's place in its training. It ``is_best`` if none before it was better."""

    path: Path
    updates: int
    is_best: bool

    @classmethod
    def read(cls, path: Path) -> "Checkpoint":
        """The checkpoint at ``path``. Its weights are not read."""
        state = load_safely(str(path))
        if not isinstance(state, dict) or not {"extra_state", "optimizer_history"} <= state.keys():
            raise CbsumError(f"{path}: not a checkpoint of fairseq")
        extra = state["extra_state"]
        is_best = extra.get("val_loss") is not None and extra.get("val_loss") == extra.get("best")
        return cls(path, state["optimizer_history"][-1]["num_updates"], is_best)


def recover(folder: Path) -> Checkpoint | None:
    """Mend the last and the best checkpoint in ``folder``, and return the newest whole one.

    fairseq writes one file of a save atomically, and then copies it to the other names. So after
    a kill the newest file that loads is what those copies were meant to be.
    """
    found = {}
    for path in (paths := sorted(folder.glob("checkpoint*.pt"))):
        with contextlib.suppress(CbsumError):
            found[path.name] = Checkpoint.read(path)
    if not paths:
        return None
    if not found:
        raise CbsumError(f"{folder}: none of its checkpoints loads; delete it to start anew")
    newest = max(found.values(), key=lambda checkpoint: checkpoint.updates)
    for name in [BEST] * newest.is_best + [LAST]:
        if name not in found or found[name].updates < newest.updates:
            with atomic_path(folder / name) as draft:
                shutil.copyfile(newest.path, draft)
    return newest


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
    earlier = record.settings
    if earlier.get(DATA, settings[DATA]) != settings[DATA]:
        raise CbsumError(f"{folder} was trained on other data; {_CURE}")
    for name in sorted((earlier.keys() | settings.keys()) - {DATA}):
        if not name.startswith(FREE_FLAGS) and earlier.get(name) != settings.get(name):
            then, now = (
                "not given" if name not in flags else " ".join(flags[name]) or "given"
                for flags in (earlier, settings)
            )
            raise CbsumError(
                f"{folder} was trained with other settings ({name}: {then}, now {now}); {_CURE}"
            )
    return record.finished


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
