"""The stages, one after the other, each going on from where it was stopped."""

import fcntl
import os
import shlex
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from fairseq import utils

from fairseq_cbsum.data.fingerprint import training_fingerprint
from fairseq_cbsum.errors import CbsumError
from fairseq_cbsum.recipes import progress
from fairseq_cbsum.recipes.flags import Flags, flag_words
from fairseq_cbsum.recipes.launch import Processes, run_fairseq
from fairseq_cbsum.recipes.stages import Stage

FINAL = "checkpoint_final.pt"
USER_DIR = str(Path(__file__).parents[1])


@dataclass(frozen=True)
class Training:
    data: str
    save_dir: Path
    stages: Sequence[Stage]
    processes: Processes

    def print_commands(self) -> None:
        """The commands of a new run in which the first stage's last checkpoint is its best."""
        start, before = None, 0
        for stage in self.stages:
            before = before if stage.keeps_optimizer else 0
            print(shlex.join(self._command(stage, before + stage.updates, start)))
            start, before = self.save_dir / stage.name / stage.hands_on, before + stage.updates

    def run(self) -> None:
        try:
            with _locked(self.save_dir) as lock:
                start = None
                for stage in self.stages:
                    start = self._run(stage, start, lock)
                link = self.save_dir / FINAL
                link.unlink(missing_ok=True)
                link.symlink_to(Path(self.stages[-1].name, self.stages[-1].hands_on))
        except OSError as error:
            raise CbsumError(f"{error.filename or self.save_dir}: {error.strerror}") from None

    def _run(self, stage: Stage, start: Path | None, lock: int) -> Path:
        """Bring ``stage`` to its end, and return the checkpoint that it hands on."""
        folder = self.save_dir / stage.name
        before = progress.inspect(start).updates if start and stage.keeps_optimizer else 0
        last_update = before + stage.updates
        count, _, batch_size, update_freq = self.processes
        settings = stage.flags | {
            "--batch-size": [str(count * batch_size * update_freq)],
            "--updates": [str(stage.updates), str(stage.later_updates)],
            progress.DATA: [self._data_fingerprint],
        }
        if progress.is_finished(folder, settings):
            print(f"[{stage.name}] is finished", file=sys.stderr)
        else:
            folder.mkdir(exist_ok=True)
            progress.write_record(folder, settings, finished=False)
            newest = progress.recover(folder)
            # fairseq would add an update to a run that has had them all.
            if not newest or newest.updates < last_update:
                command = self._command(stage, last_update, None if newest else start)
                print(shlex.join(command), flush=True)
                run_fairseq(command, stage.name, folder / "train.log", last_update, [lock])
            progress.write_record(folder, settings, finished=True)
        if not (folder / stage.hands_on).is_file():
            raise CbsumError(f"the {stage.name} stage left no {folder / stage.hands_on}")
        return folder / stage.hands_on

    @cached_property
    def _data_fingerprint(self) -> str:
        return training_fingerprint(utils.split_paths(self.data))

    def _command(self, stage: Stage, last_update: int, start: Path | None) -> list[str]:
        flags: Flags = {"--user-dir": [USER_DIR], **self.processes.flags(), **stage.flags}
        flags["--max-update"] = [str(last_update)]
        if flags.get("--lr-scheduler") == ["polynomial_decay"]:
            flags.setdefault("--total-num-update", [str(last_update + stage.later_updates)])
        if "--tensorboard-logdir" in flags:
            flags["--tensorboard-logdir"] = [
                os.path.join(*flags["--tensorboard-logdir"], stage.name)
            ]
        flags["--save-dir"] = [str(self.save_dir / stage.name)]
        if start and stage.keeps_optimizer:
            # Resetting the meters also forgets the earlier stage's best loss.
            flags |= {"--restore-file": [str(start)], "--reset-meters": []}
        elif start:
            flags["--finetune-from-model"] = [str(start)]
        return [*self.processes.program(), self.data, *flag_words(flags)]


@contextmanager
def _locked(folder: Path) -> Iterator[int]:
    folder.mkdir(parents=True, exist_ok=True)
    with open(folder / ".lock", "w") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise CbsumError(f"{folder} is in use by a training that is still running") from None
        except OSError:
            pass  # Some network file systems have no locks.
        yield file.fileno()
