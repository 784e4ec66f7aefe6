"""The stages, one after the other, each resuming from where it was stopped."""

import fcntl
import filecmp
import os
import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path

from fairseq import utils

from fairseq_cbsum.data.fingerprint import training_fingerprint
from fairseq_cbsum.data.folder import DataFolder
from fairseq_cbsum.errors import CbsumError
from fairseq_cbsum.model.checkpoint import FINAL
from fairseq_cbsum.recipes import stage_folder
from fairseq_cbsum.recipes.check import check_stages, task_flags
from fairseq_cbsum.recipes.flags import Flags, first_value, flag_words
from fairseq_cbsum.recipes.launch import Announce, Notify, run_fairseq
from fairseq_cbsum.recipes.options import TrainingOptions
from fairseq_cbsum.recipes.processes import share_batch
from fairseq_cbsum.recipes.recipe import RECIPES, export_flags
from fairseq_cbsum.recipes.stage_folder import Checkpoint
from fairseq_cbsum.recipes.stages import STAGE_CHECKPOINTS, Stage, plan_stages
from fairseq_cbsum.recipes.stock import for_stock_model, refuse_stock_start

USER_DIR = str(Path(__file__).parents[1])
OWN_USER_DIR = {"--user-dir": [USER_DIR]}
_SOURCE, _TARGET = ("--source-lang", "-s"), ("--target-lang", "-t")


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
        self._export = first_value(given, "--finetune-from-model")
        self._of_export = {k: x for k, x in export_flags(self._export).items() if k not in given}
        self.stages = check_stages(self.data, plan_stages(self._recipe, options), options.rl_flags)

    def notes(self) -> list[str]:
        """The settings that the recipe chose, in words."""
        updates = ", ".join(f"{stage.name} {stage.updates:,}" for stage in self.stages)
        replaced = self._options.flags | self._of_export
        notes = [note for flag, note in self._recipe.notes.items() if flag not in replaced]
        if self._of_export:
            notes.append(f"the vocabulary and the layers' sizes are those of {self._export}")
        notes += self._processes.notes
        notes.append(f"updates with a batch of {self._recipe.batch}: {updates}")
        return [f"[recipe] {note}" for note in notes]

    def commands(self) -> Iterator[list[str]]:
        """The commands of a new run in which the first stage's last checkpoint is its best."""
        last_update = 0
        for stage in self.stages:
            last_update = last_update * stage.keeps_optimizer + stage.updates
            yield self._command(stage, last_update, resumes=False)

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

    def run(self, notify: Notify, announce: Announce = lambda command: None) -> None:
        """Bring each stage to its end, and link ``FINAL`` to the last one's result.

        Args:
            notify: Is given the progress.
            announce: Is given each command before it starts.

        Raises:
            CbsumError: If a stage fails, or the destination holds other work or is in use.
        """
        self._check_final()
        with _locked(self.save_dir):
            for stage in self.stages:
                stage_folder.is_finished(self.save_dir / stage.name, self._settings(stage))
            for stage in self.stages:
                self._run(stage, notify, announce)
            self._check_final()
            (self.save_dir / FINAL).unlink(missing_ok=True)
            (self.save_dir / FINAL).symlink_to(STAGE_CHECKPOINTS[self.stages[-1].name])

    def _check_final(self) -> None:
        """Refuse to replace anything but a link to a stage's result, or a copy of one."""
        final, results = self.save_dir / FINAL, STAGE_CHECKPOINTS.values()
        if not os.path.lexists(final) or (final.is_symlink() and os.readlink(final) in results):
            return
        paths = (self.save_dir / result for result in results if final.is_file())
        if not any(path.is_file() and filecmp.cmp(final, path, shallow=False) for path in paths):
            raise stage_folder.not_ours(final)

    def _run(self, stage: Stage, notify: Notify, announce: Announce) -> None:
        folder, settings = self.save_dir / stage.name, self._settings(stage)
        if stage_folder.is_finished(folder, settings):
            notify(f"[{stage.name}] is finished")
        else:
            last_update = stage.updates
            if stage.start and stage.keeps_optimizer:
                last_update += Checkpoint.read(self.save_dir / stage.start).updates
            stage_folder.write_record(folder, settings, finished=False)
            newest = stage_folder.recover(folder)
            # fairseq would add an update to a run that has had them all.
            if not newest or newest.updates < last_update:
                announce(command := self._command(stage, last_update, resumes=bool(newest)))
                run_fairseq(command, stage.name, folder / stage_folder.LOG, notify, last_update)
            stage_folder.write_record(folder, settings, finished=True)
        if not (result := self.save_dir / STAGE_CHECKPOINTS[stage.name]).is_file():
            raise CbsumError(f"the {stage.name} stage left no {result}")

    def _settings(self, stage: Stage) -> Flags:
        return stage.flags | {
            "--batch-size": [str(self._recipe.batch)],
            "--updates": [str(stage.updates), str(stage.later_updates)],
            stage_folder.DATA: [self._data_fingerprint],
        }

    @cached_property
    def _data_fingerprint(self) -> str:
        return training_fingerprint(utils.split_paths(self.data))

    def _command(self, stage: Stage, last_update: int, resumes: bool) -> list[str]:
        flags = OWN_USER_DIR | self._processes.flags | stage.flags | self._of_export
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
