"""The stages, one after the other, each resuming from where it was stopped."""

import contextlib
import fcntl
import filecmp
import json
import os
import shlex
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import msgspec
from fairseq import utils

from fairseq_cbsum.checkpoints.checkpoint import FINAL, load_safely
from fairseq_cbsum.data.folder import DataFolder, training_fingerprint
from fairseq_cbsum.errors import CbsumError
from fairseq_cbsum.io.output import atomic_file, atomic_path
from fairseq_cbsum.io.records import read_versioned
from fairseq_cbsum.train.check import check_stages, task_flags
from fairseq_cbsum.train.flags import Flags, first_value, flag_words
from fairseq_cbsum.train.launch import Announce, Notify, for_shell, run_fairseq
from fairseq_cbsum.train.options import TrainingOptions
from fairseq_cbsum.train.processes import share_batch
from fairseq_cbsum.train.recipe import RECIPES, export_flags
from fairseq_cbsum.train.stages import (
    BEST,
    COVERAGE_WEIGHT,
    FREE_FLAGS,
    LAST,
    STAGE_CHECKPOINTS,
    TIME_LIMIT,
    Stage,
    plan_stages,
)
from fairseq_cbsum.train.stock import for_stock_model, refuse_stock_start
from fairseq_cbsum.train.user_code import UserCode

# How far a stage has come, read from its folder, also after a kill in the middle of a save.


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


def stage_is_finished(folder: Path, settings: Flags) -> bool:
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


USER_DIR = str(Path(__file__).parents[1])
OWN_USER_DIR = {"--user-dir": [USER_DIR]}
_SOURCE, _TARGET = ("--source-lang", "-s"), ("--target-lang", "-t")
# With these the user asks fairseq to end a stage before its last update.
_EARLY_ENDS = {"--patience", "--max-epoch", "--stop-min-lr"}


class Training:
    """A recipe, fitted to the data and to this machine.

    Making one writes nothing, but imports the code that the flags name.

    Args:
        options: The recipe, the data, the destination and the user's flags.

    Raises:
        CbsumError: If the data lacks a split, or a stage would fail for one of the flags.
    """

    def __init__(self, options: TrainingOptions) -> None:
        self._options = options
        self.data, self.save_dir, given = options.data, Path(options.save_dir), options.flags
        sides = first_value(given, *_SOURCE), first_value(given, *_TARGET)
        self._folder = DataFolder(utils.split_paths(self.data)[0], *sides)
        for split in ("train", "valid"):
            subsets = first_value(given, f"--{split}-subset") or split
            self._folder.require_split(subsets.partition(",")[0])
        self._recipe = RECIPES[options.recipe](self._folder, options.batch_size)
        if options.is_stock:
            self._recipe = for_stock_model(self._recipe, self._folder, options)
        else:
            refuse_stock_start(given)
        self._processes = share_batch(self._recipe.batch, options)
        self._start = first_value(given, "--finetune-from-model")
        self._of_export = {k: x for k, x in export_flags(self._start).items() if k not in given}
        stages = plan_stages(self._recipe, options)
        self._code = {stage.name: UserCode.of(stage.flags).fingerprint() for stage in stages}
        # A model that is fine-tuned keeps its coverage from the first stage on.
        scaled = [x.name for x in stages if self._start or "--coverage" in x.flags]
        # Version 0.1 did not scale the coverage loss, and a training ends as it began.
        if options.is_stock or (scaled and self._began_without(scaled[0], COVERAGE_WEIGHT)):
            scaled = []
        self.stages = check_stages(self.data, stages, options.rl_flags, scaled)

    def _began_without(self, stage: str, setting: str) -> bool:
        return began_without(self.save_dir / stage, setting)

    def notes(self) -> list[str]:
        """The settings that the recipe chose, in words."""
        updates = ", ".join(f"{stage.name} {stage.updates:,}" for stage in self.stages)
        replaced = self._options.flags | self._of_export
        notes = [note for flag, note in self._recipe.notes.items() if flag not in replaced]
        if self._of_export:
            notes.append(f"the vocabulary and the layers' sizes are those of {self._start}")
        for stage in self.stages:
            if stage.name == "coverage" and COVERAGE_WEIGHT not in replaced:
                weight = first_value(stage.flags, COVERAGE_WEIGHT) or 1
                notes.append(f"the coverage loss has weight {weight}")
        notes += self._processes.notes
        notes.append(f"updates with a batch of {self._recipe.batch}: {updates}")
        return [f"[recipe] {note}" for note in notes]

    def commands(self) -> list[list[str]]:
        """The commands of a shell that do what ``run`` would do now.

        Raises:
            CbsumError: If ``run`` would refuse the destination, or the clock decides what runs.
        """
        if any(TIME_LIMIT in stage.flags for stage in self.stages):
            raise CbsumError(
                f"--dry-run does not go with {TIME_LIMIT}, since a shell would start the next "
                "stage from one that was stopped"
            )
        commands = []
        for stage in self._unfinished():
            newest, behind = newest_checkpoint(self.save_dir / stage.name)
            if newest:
                commands += [["cp", str(newest.path), str(path)] for path in behind]
            if not newest or newest.updates < self._last_update(stage):
                commands.append(for_shell(self._command(stage, resumes=bool(newest))))
        result = STAGE_CHECKPOINTS[self.stages[-1].name]
        return [*commands, ["ln", "-sf", result, str(self.save_dir / FINAL)]]

    def decoding_flags(self, stage: str) -> Flags:
        """The flags that name the code and the task of ``stage``, for ``fairseq-generate``."""
        return task_flags(next(x for x in self.stages if x.name == stage))

    def next_steps(self) -> Iterator[str]:
        """Lines that tell how to use the trained model."""
        model, flags = str(self.save_dir / FINAL), task_flags(self.stages[-1])
        code = flag_words({k: x for k, x in flags.items() if k == "--user-dir"})
        yield "[done] to summarize your own text:"
        yield shlex.join(["cbsum", "summarize", "--model", model, *code, "FILE"])
        if self._folder.has_split("test"):
            sides = {k: x for k, x in self._options.flags.items() if k in _SOURCE + _TARGET}
            words = ["fairseq-generate", self.data, *flag_words(OWN_USER_DIR | flags | sides)]
            words += ["--path", model, *self._recipe.decoding.split(), "--scoring", "rouge"]
            yield "[done] to decode and score the test split:"
            yield shlex.join(words)

    def run(self, notify: Notify, announce: Announce = lambda command: None) -> bool:
        """Bring each stage to its end, and link ``FINAL`` to the last one's result.

        Args:
            notify: Is given the progress.
            announce: Is given each command before it starts.

        Returns:
            Whether the training is finished. It is not if ``--stop-time-hours`` stopped it.

        Raises:
            CbsumError: If a stage fails, or the destination holds other work or is in use.
        """
        began, final = time.monotonic(), self.save_dir / FINAL
        self._check_final()
        with _locked(self.save_dir):
            unfinished = self._unfinished()
            if unfinished:
                final.unlink(missing_ok=True)
            for stage in self.stages:
                if stage in unfinished:
                    # Each call makes some progress, however short its time.
                    hours = 0.0 if stage is unfinished[0] else (time.monotonic() - began) / 3600
                    if not self._train(stage, hours, notify, announce):
                        notify(f"[{stage.name}] stopped by {TIME_LIMIT}; run it again to go on")
                        return False
                else:
                    self._require_result(stage)
                    if self._code[stage.name] and self._began_without(stage.name, CODE):
                        # Version 0.1 noted no code. From here on, an edit is noticed.
                        folder = self.save_dir / stage.name
                        write_record(folder, self._settings(stage), finished=True)
                    notify(f"[{stage.name}] is finished")
            self._check_final()
            final.unlink(missing_ok=True)
            final.symlink_to(STAGE_CHECKPOINTS[self.stages[-1].name])
        return True

    def _unfinished(self) -> list[Stage]:
        """The stages that have work left. A destination with other work is refused."""
        self._check_final()
        unfinished: list[Stage] = []
        for stage in self.stages:
            folder = self.save_dir / stage.name
            is_finished = stage_is_finished(folder, self._settings(stage))
            if has_checkpoints(folder):
                for earlier in filter(self._is_halfway, unfinished):
                    raise CbsumError(
                        f"{folder} started from the {earlier.name} stage before that had ended; "
                        "delete that folder and those of later stages"
                    )
            if not is_finished:
                unfinished.append(stage)
        return unfinished

    def _is_halfway(self, stage: Stage) -> bool:
        newest, _ = newest_checkpoint(self.save_dir / stage.name)
        return bool(newest and newest.updates < self._last_update(stage))

    def _check_final(self) -> None:
        """Refuse to replace anything but a link to a stage's result, or a copy of one."""
        final, results = self.save_dir / FINAL, STAGE_CHECKPOINTS.values()
        if not os.path.lexists(final) or (final.is_symlink() and os.readlink(final) in results):
            return
        paths = (self.save_dir / result for result in results if final.is_file())
        if not any(path.is_file() and filecmp.cmp(final, path, shallow=False) for path in paths):
            raise not_ours(final)

    def _train(self, stage: Stage, hours_used: float, notify: Notify, announce: Announce) -> bool:
        """Go on with ``stage``, and return whether it has ended before the time was up."""
        folder, settings = self.save_dir / stage.name, self._settings(stage)
        if UserCode.of(stage.flags).fingerprint() != self._code[stage.name]:
            raise CbsumError(f"--user-dir or --rl-reward was edited before the {stage.name} stage")
        limit = float(first_value(stage.flags, TIME_LIMIT) or 0)
        if 0 < limit <= hours_used:
            return False
        write_record(folder, settings, finished=False)
        newest, last_update = _recover(folder), self._last_update(stage)
        # fairseq would add an update to a run that has had them all.
        if not newest or newest.updates < last_update:
            if limit > 0:
                # fairseq counts the time of all earlier runs and stages too.
                limit += self._hours_before(stage, newest) - hours_used
            command = self._command(stage, resumes=bool(newest), time_limit=limit)
            announce(for_shell(command))
            run_fairseq(command, stage.name, folder / LOG, notify, last_update)
            # fairseq's exit status is 0 whatever ended the training.
            newest = _recover(folder)
            if newest and newest.updates < last_update and 0 < limit < newest.hours:
                return False
            if not newest or (newest.updates < last_update and _EARLY_ENDS.isdisjoint(command)):
                raise CbsumError(
                    f"the {stage.name} stage ended without saving update {last_update:,} "
                    f"(its log is {folder / LOG})"
                )
        self._require_result(stage)
        write_record(folder, settings, finished=True)
        return True

    def _require_result(self, stage: Stage) -> None:
        if not (result := self.save_dir / STAGE_CHECKPOINTS[stage.name]).is_file():
            raise CbsumError(f"the {stage.name} stage left no {result}")

    def _last_update(self, stage: Stage) -> int:
        """fairseq's count at the end of ``stage``. The stages before it have ended."""
        if stage.start and stage.keeps_optimizer:
            return Checkpoint.read(self.save_dir / stage.start).updates + stage.updates
        return stage.updates

    def _hours_before(self, stage: Stage, newest: Checkpoint | None) -> float:
        if newest:
            return newest.hours
        start = self.save_dir / stage.start if stage.start else Path(self._start or "")
        return Checkpoint.read(start).hours if start.is_file() else 0.0

    def _settings(self, stage: Stage) -> Flags:
        return stage.flags | {
            "--batch-size": [str(self._recipe.batch)],
            "--updates": [str(stage.updates), str(stage.later_updates)],
            DATA: [self._data_fingerprint],
            CODE: [self._code[stage.name]],
        }

    @cached_property
    def _data_fingerprint(self) -> str:
        return training_fingerprint(utils.split_paths(self.data))

    def _command(self, stage: Stage, resumes: bool, time_limit: float = 0) -> list[str]:
        flags = OWN_USER_DIR | self._processes.flags | stage.flags | self._of_export
        last_update = self._last_update(stage) if resumes else stage.updates
        if stage.keeps_optimizer:
            # The epochs of the first stage would leave this one none.
            flags.pop("--max-epoch", None)
            if not resumes:
                # The task lowers the limit by as much as the best checkpoint lies before the last.
                last_update += self.stages[0].updates
                flags["--extra-updates"] = [str(stage.updates)]
        if resumes:
            flags.pop("--finetune-from-model", None)
        if time_limit > 0:
            flags[TIME_LIMIT] = [str(time_limit)]
        flags["--max-update"] = [str(last_update)]
        if flags.get("--lr-scheduler") == ["polynomial_decay"]:
            flags.setdefault("--total-num-update", [str(last_update + stage.later_updates)])
        if folder := flags.get("--tensorboard-logdir"):
            flags["--tensorboard-logdir"] = [os.path.join(*folder, stage.name)]
        flags["--save-dir"] = [str(self.save_dir / stage.name)]
        if stage.start and not resumes:
            start = [str(self.save_dir / stage.start)]
            # Resetting the meters also forgets the earlier stage's best loss.
            restore = {"--restore-file": start, "--reset-meters": []}
            flags |= restore if stage.keeps_optimizer else {"--finetune-from-model": start}
        return [*self._processes.program, self.data, *flag_words(flags)]


def _recover(folder: Path) -> Checkpoint | None:
    """Mend the last and the best checkpoint in ``folder``, and return the newest."""
    newest, behind = newest_checkpoint(folder)
    if newest:
        for path in behind:
            with atomic_path(path) as draft:
                shutil.copyfile(newest.path, draft)
    return newest


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    folder.mkdir(parents=True, exist_ok=True)
    with open(folder / ".lock", "a") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise CbsumError(f"{folder} is in use by a training that is still running") from None
        except OSError:
            pass  # Some network file systems have no locks.
        yield
