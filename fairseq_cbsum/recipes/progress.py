"""How far a stage has come, read from its folder, also after a kill in the middle of a save."""

import json
import os
import shutil
from pathlib import Path
from typing import NamedTuple

from fairseq_cbsum.errors import CbsumError
from fairseq_cbsum.io.atomic import atomic_file
from fairseq_cbsum.plugin.checkpoints import read_checkpoint
from fairseq_cbsum.recipes.flags import Flags

FORMAT_VERSION = 1
_RECORD = "stage.json"
# The setting with the fingerprint of the data. A record may lack it.
DATA = "data"
_CURE = "choose another --save-dir, or delete that folder and those of later stages"
# Flags that may change when a run goes on, since they do not touch the weights.
FREE_FLAGS = (
    "--log-",
    "--tensorboard",
    "--wandb",
    "--num-workers",
    "--cpu",
    "--keep-",
    "--user-dir",
)


class Saved(NamedTuple):
    updates: int
    is_best: bool
    path: Path


def inspect(path: Path) -> Saved:
    state = read_checkpoint(str(path))
    extra = state["extra_state"]
    is_best = extra.get("val_loss") is not None and extra.get("val_loss") == extra.get("best")
    return Saved(state["optimizer_history"][-1]["num_updates"], is_best, path)


def recover(folder: Path) -> Saved | None:
    """Make ``checkpoint_last.pt`` the newest whole checkpoint, and mend ``checkpoint_best.pt``.

    fairseq writes one file of a save atomically, and then copies it to the other names. So after
    a kill the newest file that loads is what those copies were meant to be.
    """
    found = {}
    for path in sorted(folder.glob("checkpoint*.pt")):
        try:
            found[path.name] = inspect(path)
        except CbsumError:
            continue
    if not found:
        if any(folder.glob("checkpoint*.pt")):
            raise CbsumError(f"{folder}: none of its checkpoints loads; delete it to start anew")
        return None
    newest = max(found.values(), key=lambda saved: saved.updates)
    for name in ["checkpoint_best.pt"] * newest.is_best + ["checkpoint_last.pt"]:
        if name not in found or found[name].updates < newest.updates:
            shutil.copyfile(newest.path, folder / "recovered.partial")
            os.replace(folder / "recovered.partial", folder / name)
    return newest


def is_finished(folder: Path, settings: Flags) -> bool:
    """Whether the stage ran to its end. A folder that holds another run's work is refused."""
    if not any(folder.glob("checkpoint*.pt")):
        return False
    try:
        record = json.loads((folder / _RECORD).read_text())
        version, earlier, finished = (record[k] for k in ("format_version", "settings", "finished"))
    except (OSError, ValueError, KeyError, TypeError):
        raise CbsumError(f"{folder} holds checkpoints that `cbsum train` did not make") from None
    if version > FORMAT_VERSION:
        raise CbsumError(
            f"{folder / _RECORD}: format version {version} needs a newer fairseq-cbsum"
        )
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
    return bool(finished)


def has_ended(folder: Path) -> bool:
    """Whether the stage in ``folder`` ran to its end, with whatever settings."""
    try:
        return bool(json.loads((folder / _RECORD).read_text())["finished"])
    except (OSError, ValueError, KeyError, TypeError):
        return False


def write_record(folder: Path, settings: Flags, finished: bool) -> None:
    with atomic_file(folder / _RECORD) as file:
        record = {"format_version": FORMAT_VERSION, "finished": finished, "settings": settings}
        print(json.dumps(record), file=file)
