"""A training in its ``--save-dir``: how far each stage has come, also after a kill, and the rest.

torch and fairseq are imported only when a ``Training`` is made or a checkpoint is read.
"""

import contextlib
import filecmp
import json
import logging
import os
import shlex
import shutil
import time
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import msgspec

from fairseq_cbsum.checkpoints.metadata import FINAL
from fairseq_cbsum.data.folder import DataFolder, training_fingerprint
from fairseq_cbsum.errors import CbsumError
from fairseq_cbsum.io.files import read_versioned
from fairseq_cbsum.io.output import atomic_file, atomic_path
from fairseq_cbsum.train import BEST, FREE_FLAGS, LAST, STAGE_RESULTS, Flags, Stage, TrainingOptions
from fairseq_cbsum.train.stages import fairseq_command, for_shell, run_fairseq
from fairseq_cbsum.train.user_code import UserCode

logger = logging.getLogger(__name__)

# Version 2 of stage.json adds the user's code, and does not call a stopped stage finished.
FORMAT_VERSION = 2
_TIME_LIMIT = "--stop-time-hours"
_SOURCE, _TARGET = ("--source-lang", "-s"), ("--target-lang", "-t")
# With these the user asks fairseq to end a stage before its last update.
_EARLY_ENDS = {"--patience", "--max-epoch", "--stop-min-lr"}
# Below this, launching kernels sets a GPU's time, and a smaller share of the batch is no faster.
_LEAST_GPU_BATCH = 16
_ENOUGH_PAIRS = 5_000
_NOT_OURS = "was not made by `cbsum train`; move it away, or choose another --save-dir"
_START_ANEW = "choose another --save-dir, or delete that folder and those of later stages"


class CheckpointInfo(NamedTuple):
    """A checkpoint's place in its training."""

    path: Path
    updates: int
    is_best: bool  # whether none before it was better
    hours: float  # of all training that led to it, which is what fairseq's time limit counts

    @classmethod
    def read(cls, path: Path) -> "CheckpointInfo":
        from fairseq_cbsum.checkpoints.checkpoint import load_safely

        state = load_safely(str(path))
        if not isinstance(state, dict) or not {"extra_state", "optimizer_history"} <= state.keys():
            raise CbsumError(f"{path}: not a checkpoint of fairseq")
        extra = state["extra_state"]
        is_best = extra.get("val_loss") is not None and extra.get("val_loss") == extra.get("best")
        hours = extra.get("previous_training_time", 0) / 3600
        return cls(path, state["optimizer_history"][-1]["num_updates"], is_best, hours)


class _StageRecord(msgspec.Struct):
    format_version: int
    finished: bool
    settings: dict[str, list[str]]


class StageFolder:
    """The folder with a stage's checkpoints, its ``train.log`` and its ``stage.json``."""

    def __init__(self, path: Path) -> None:
        self.path, self.log = path, path / "train.log"

    def record(self) -> _StageRecord | None:
        file = self.path / "stage.json"
        return read_versioned(file, _StageRecord, FORMAT_VERSION) if file.exists() else None

    def write_record(self, settings: Flags, finished: bool) -> None:
        record = {"format_version": FORMAT_VERSION, "finished": finished, "settings": settings}
        self.path.mkdir(exist_ok=True)
        with atomic_file(self.path / "stage.json") as file:
            print(json.dumps(record), file=file)

    def checkpoints(self) -> list[Path]:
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

    def has_ended(self) -> bool:
        """Whether the stage ran to its end, with whatever settings."""
        record = self.record()
        return bool(record and record.finished)

    def is_finished_with(self, settings: Flags) -> bool:
        """Whether it did so with these ``settings``. Other work in the folder is refused."""
        record = self.record()
        for path in [*self.checkpoints(), *self.path.glob(self.log.name)]:
            # fairseq would write through a link.
            if not record or (path.is_symlink() and not record.finished):
                raise CbsumError(f"{path} {_NOT_OURS}")
        if not record or not self.checkpoints():
            return False
        # A stage that names no weight has fairseq's default. Version 1 may lack the fingerprints.
        now = Flags.parse("--coverage-weight 1") | settings
        then = Flags.parse("--coverage-weight 1") | now.only("data", "code") | record.settings
        for name, how in ("data", "on other data"), ("code", "by other code of yours"):
            if then[name] != now[name]:
                raise CbsumError(f"{self.path} was trained {how}; {_START_ANEW}")
        for name in sorted((then | now).without(*FREE_FLAGS)):
            if then.get(name) != now.get(name):
                old, new = (" ".join(x.get(name, ["not given"])) or "given" for x in (then, now))
                change = f"other settings ({name}: {old}, now {new})"
                raise CbsumError(f"{self.path} was trained with {change}; {_START_ANEW}")
        # Version 1 calls a stage finished that the clock stopped, so its updates must be counted.
        return record.finished and not (record.format_version == 1 and _TIME_LIMIT in then)


class Training:
    """A recipe, fitted to the data and to this machine.

    Making one checks the flags of all stages, and imports the code that they name. It writes
    nothing.
    """

    def __init__(self, options: TrainingOptions) -> None:
        import torch

        from fairseq_cbsum.train import recipes

        self._options, self._save_dir, given = options, Path(options.save_dir), options.flags
        self._folders = {name: StageFolder(self._save_dir / name) for name in STAGE_RESULTS}
        self._paths = options.data.split(os.pathsep)
        self._data = DataFolder(self._paths[0], given.value(*_SOURCE), given.value(*_TARGET))
        for split in ("train", "valid"):
            subsets = given.value(f"--{split}-subset") or split
            self._data.require_split(subsets.partition(",")[0])
        self._code = self._code_fingerprints()
        self._recipe = recipes.choose_recipe(options, self._data)
        self._export_sizes = recipes.export_sizes(options.start).without(*given)
        self._gpus = 0 if "--cpu" in given else torch.cuda.device_count()
        self._processes = _count_processes(self._recipe.batch, self._gpus, options)
        if not options.exact:
            self._recipe.fast = self._fast_flags()
        stages = recipes.plan_stages(self._recipe, options, self._scales_coverage())
        self.stages = {stage.name: stage for stage in stages}

    def _code_fingerprints(self) -> dict[str, str]:
        flags = self._options.flags
        before_rl = UserCode.of(flags.without("--rl-")).fingerprint()
        in_rl = UserCode.of(flags | self._options.rl_flags).fingerprint()
        return {"xe": before_rl, "coverage": before_rl, "rl": in_rl}

    def _fast_flags(self) -> Flags:
        """A training ends with the arithmetic that it began with, on whatever machine."""
        from fairseq_cbsum.train import recipes

        first = self._folders["xe"]
        record = first.record()
        if record and first.checkpoints():
            return Flags(record.settings).only(*recipes.FAST_FLAGS)
        return Flags() if self._gpus else recipes.fast_flags(self._options)

    def _scales_coverage(self) -> bool:
        """Version 0.1 did not scale the coverage loss, and a training ends as it began."""
        first = self._folders["xe" if self._options.start else "coverage"]
        record = first.record()
        if record and first.checkpoints() and "--coverage-weight" not in record.settings:
            return False
        return not self._options.is_fairseq_model

    def log_notes(self) -> None:
        """Tell the user the settings that the recipe chose."""
        options, replaced = self._options, self._options.flags | self._export_sizes
        notes = [note for flag, note in self._recipe.notes.items() if flag not in replaced]
        if self._export_sizes:
            notes.append(f"the vocabulary and the layers' sizes are those of {options.start}")
        if "coverage" in self.stages and "--coverage-weight" not in replaced:
            weight = self.stages["coverage"].flags.value("--coverage-weight") or 1
            notes.append(f"the coverage loss has weight {weight}")
        fast = self._recipe.fast.without(*options.flags)
        if fast:
            notes.append(f"for speed, cross-entropy uses {' and '.join(fast)}; see --exact")
        if self._processes < self._gpus and not options.processes:
            notes.append(
                f"using {self._processes} of {self._gpus} GPUs: each needs an equal share of the "
                f"batch, and one of under {_LEAST_GPU_BATCH} articles is no faster; "
                "see --batch-size and --processes"
            )
        updates = ", ".join(f"{name} {stage.updates:,}" for name, stage in self.stages.items())
        for note in [*notes, f"updates with a batch of {self._recipe.batch}: {updates}"]:
            logger.info("[recipe] %s", note)
        pairs = self._data.count_pairs(options.flags.value("--train-subset") or "train")
        if pairs < _ENOUGH_PAIRS and not (options.start or "--pretrained" in options.flags):
            logger.info(
                f"note: from {pairs:,} pairs a new model seldom learns to write readably, whatever "
                "its ROUGE; for English, try `cbsum adapt FILE --save-dir DIR` on the pairs' file"
            )

    def log_next_steps(self) -> None:
        """Tell the user how to use the trained model."""
        model, task = str(self._save_dir / FINAL), self.stages[self._options.stages[-1]].task_flags
        code = task.only("--user-dir").words()
        logger.info("[done] to summarize your own text:")
        logger.info(shlex.join(["cbsum", "summarize", "--model", model, *code, "FILE"]))
        if self._data.has_split("test"):
            flags = task | self._options.flags.only(*_SOURCE, *_TARGET) | {"--path": [model]}
            flags = flags | self._recipe.decoding | {"--scoring": ["rouge"]}
            logger.info("[done] to decode and score the test split:")
            logger.info(shlex.join(fairseq_command("generate", self._options.data, flags)))

    def commands(self) -> list[list[str]]:
        """The commands of a shell that do what ``run`` would do now."""
        if _TIME_LIMIT in self._options.flags | self._options.rl_flags:
            raise CbsumError(
                f"--dry-run does not go with {_TIME_LIMIT}, since a shell would start the next "
                "stage from one that was stopped"
            )
        commands = []
        for stage in self._unfinished():
            newest, behind = self._folders[stage.name].newest()
            if newest:
                commands += [["cp", str(newest.path), str(path)] for path in behind]
            if not newest or newest.updates < self._last_update(stage):
                commands.append(for_shell(self._command(stage, resumes=bool(newest))))
        result = STAGE_RESULTS[self._options.stages[-1]]
        return [*commands, ["ln", "-sf", result, str(self._save_dir / FINAL)]]

    def run(self, on_command: Callable[[list[str]], object] = lambda command: None) -> bool:
        """Bring each stage to its end, and link ``FINAL`` to the last one's result.

        Each command is given to ``on_command`` before it starts. The result is False if
        ``--stop-time-hours`` stopped the training.
        """
        began, final = time.monotonic(), self._save_dir / FINAL
        with _locked(self._save_dir):
            unfinished = self._unfinished()
            for name, stage in self.stages.items():
                if stage in unfinished:
                    final.unlink(missing_ok=True)
                    # Each call makes some progress, however short its time.
                    hours = 0.0 if stage is unfinished[0] else (time.monotonic() - began) / 3600
                    if not self._train(stage, hours, on_command):
                        logger.info("[%s] stopped by %s; run it again to go on", name, _TIME_LIMIT)
                        return False
                else:
                    logger.info("[%s] is finished", name)
                if not (self._save_dir / STAGE_RESULTS[name]).is_file():
                    raise CbsumError(f"{self._save_dir} lacks {STAGE_RESULTS[name]}")
                self._folders[name].write_record(self._settings(stage), finished=True)
            self._check_final()
            final.unlink(missing_ok=True)
            final.symlink_to(STAGE_RESULTS[self._options.stages[-1]])
        return True

    def _unfinished(self) -> list[Stage]:
        """The stages that have work left. A destination with other work is refused."""
        self._check_final()
        unfinished, halfway = [], None
        for name, stage in self.stages.items():
            folder = self._folders[name]
            is_finished = folder.is_finished_with(self._settings(stage))
            if halfway and folder.checkpoints():
                problem = f"started from the {halfway} stage before that had ended"
                raise CbsumError(f"{folder.path} {problem}; {_START_ANEW}")
            if not is_finished:
                unfinished.append(stage)
                newest, _ = folder.newest()
                if newest and newest.updates < self._last_update(stage):
                    halfway = name
        return unfinished

    def _check_final(self) -> None:
        """Refuse to replace anything but a link to a stage's result, or a copy of one."""
        final, results = self._save_dir / FINAL, STAGE_RESULTS.values()
        if not os.path.lexists(final) or (final.is_symlink() and os.readlink(final) in results):
            return
        paths = (self._save_dir / result for result in results if final.is_file())
        if not any(path.is_file() and filecmp.cmp(final, path, shallow=False) for path in paths):
            raise CbsumError(f"{final} {_NOT_OURS}")

    def _train(self, stage: Stage, hours: float, on_command: Callable[[list[str]], object]) -> bool:
        """Go on with ``stage`` after so many ``hours``, and return whether it has ended in time."""
        folder = self._folders[stage.name]
        if self._code_fingerprints()[stage.name] != self._code[stage.name]:
            raise CbsumError(f"--user-dir or --rl-reward was edited before the {stage.name} stage")
        limit = float(stage.flags.value(_TIME_LIMIT) or 0)
        if 0 < limit <= hours:
            return False
        folder.write_record(self._settings(stage), finished=False)
        newest, last_update = folder.recover(), self._last_update(stage)
        # fairseq would add an update to a run that has had them all.
        if newest and newest.updates >= last_update:
            return True
        if limit > 0:
            # fairseq counts the time of all earlier runs and stages too.
            limit += (newest.hours if newest else self._hours_before(stage)) - hours
        command = self._command(stage, resumes=bool(newest), time_limit=limit)
        on_command(for_shell(command))
        run_fairseq(command, stage.name, folder.log, last_update)
        # fairseq's exit status is 0 whatever ended the training.
        newest = folder.recover()
        if newest and newest.updates < last_update and 0 < limit < newest.hours:
            return False
        if not newest or (newest.updates < last_update and _EARLY_ENDS.isdisjoint(command)):
            problem = f"ended without saving update {last_update:,}"
            raise CbsumError(f"the {stage.name} stage {problem} (its log is {folder.log})")
        return True

    def _last_update(self, stage: Stage) -> int:
        """fairseq's count at the end of ``stage``. The stages before it have ended."""
        if stage.start and stage.keeps_optimizer:
            return CheckpointInfo.read(self._save_dir / stage.start).updates + stage.updates
        return stage.updates

    def _hours_before(self, stage: Stage) -> float:
        start = self._save_dir / stage.start if stage.start else Path(self._options.start or "")
        return CheckpointInfo.read(start).hours if start.is_file() else 0.0

    def _settings(self, stage: Stage) -> Flags:
        return stage.flags | {
            "--batch-size": [str(self._recipe.batch)],
            "--updates": [str(stage.updates), str(stage.later_updates)],
            "data": [self._data_fingerprint],
            "code": [self._code[stage.name]],
        }

    @cached_property
    def _data_fingerprint(self) -> str:
        return training_fingerprint(self._paths)

    def _command(self, stage: Stage, resumes: bool, time_limit: float = 0) -> list[str]:
        count, parts, launcher = self._processes, self._options.update_freq, ""
        batch = self._recipe.batch // (count * parts)
        sharing = f"--batch-size {batch} --distributed-world-size {count}"
        if parts > 1:
            sharing += f" --update-freq {parts}"
        if count > 1 and not self._gpus:
            launcher = f"torchrun --standalone --nproc-per-node={count} --no-python"
            sharing += " --cpu --distributed-backend gloo --ddp-backend legacy_ddp"
        flags = Flags.parse(sharing) | stage.flags | self._export_sizes

        last_update = self._last_update(stage) if resumes else stage.updates
        if stage.keeps_optimizer:
            # The epochs of the first stage would leave this one none.
            flags.pop("--max-epoch", None)
            if not resumes:
                # The task lowers the limit by as much as the best checkpoint lies before the last.
                last_update += self.stages["xe"].updates
                flags["--extra-updates"] = [str(stage.updates)]
        if time_limit > 0:
            flags[_TIME_LIMIT] = [str(time_limit)]
        flags["--max-update"] = [str(last_update)]
        if flags.value("--lr-scheduler") == "polynomial_decay":
            flags.setdefault("--total-num-update", [str(last_update + stage.later_updates)])

        boards = flags.value("--tensorboard-logdir")
        if boards:
            flags["--tensorboard-logdir"] = [os.path.join(boards, stage.name)]
        flags["--save-dir"] = [str(self._save_dir / stage.name)]
        if resumes:
            flags.pop("--finetune-from-model", None)
        elif stage.start and stage.keeps_optimizer:
            flags["--restore-file"] = [str(self._save_dir / stage.start)]
            # This also forgets the earlier stage's best loss.
            flags["--reset-meters"] = []
        elif stage.start:
            flags["--finetune-from-model"] = [str(self._save_dir / stage.start)]
        return [*launcher.split(), *fairseq_command("train", self._options.data, flags)]


def _locked(folder: Path) -> contextlib.AbstractContextManager[object]:
    import filelock

    folder.mkdir(parents=True, exist_ok=True)
    try:
        return filelock.FileLock(folder / ".lock").acquire(blocking=False)
    except filelock.Timeout:
        raise CbsumError(f"{folder} is in use by a training that is still running") from None
    except OSError:
        # Some network file systems have no locks.
        return contextlib.nullcontext()


def _count_processes(batch: int, gpus: int, options: TrainingOptions) -> int:
    """Those that the ``options`` ask for, or else as many of the ``gpus`` as help."""
    parts = options.update_freq
    useful = range(min(gpus, batch // (parts * _LEAST_GPU_BATCH)), 0, -1)
    count = options.processes or next((n for n in useful if batch % (n * parts) == 0), 1)
    if gpus and count > gpus:
        raise CbsumError(f"--processes is {count}, but there are {gpus} GPUs")
    if batch % (count * parts):
        sharing = f"--processes {count} with --update-freq {parts}"
        raise CbsumError(f"the batch of {batch} cannot be shared evenly by {sharing}")
    return count
