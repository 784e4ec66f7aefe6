"""Carrying out a job. Its records name the commands with which a user would do the same."""

import shlex
import shutil
from pathlib import Path
from typing import Any

from fairseq_cbsum.analysis.curves import read_log
from fairseq_cbsum.errors import CbsumError, file_errors
from fairseq_cbsum.experiment.decoding import decode, decoding_command
from fairseq_cbsum.experiment.evaluation import evaluate
from fairseq_cbsum.experiment.jobs import Job, Layout, Run
from fairseq_cbsum.experiment.parts import TestSet
from fairseq_cbsum.experiment.records import write_record
from fairseq_cbsum.experiment.texts import write_lead
from fairseq_cbsum.io.output import scratch_folder
from fairseq_cbsum.train.launch import Notify, program, run_fairseq
from fairseq_cbsum.train.run import LOG, USER_DIR, Checkpoint, Training, has_ended


class Runner:
    """Runs the jobs of ``layout``, and tells ``notify`` of each step."""

    def __init__(self, layout: Layout, notify: Notify) -> None:
        self._layout, self._notify = layout, notify
        self._commands: list[list[str]] = []  # of the record that is being made

    def run(self, job: Job, alone: bool) -> None:
        """Write the records that ``job`` lacks. If it runs ``alone``, it trains for no other."""
        layout = self._layout
        if not (missing := layout.missing(job)):
            self._notify(f"[job {job.number}] is finished: {job.name}")
            return
        self._notify(f"[job {job.number}] {job.name}")
        if any(layout.record_without_code(run, test) for run, test in missing):
            self._notify(
                f"[job {job.number}] is finished only by version 0.1, which kept no hash of your "
                "code; what that code touches runs again"
            )
        if any(self._lacks_model(run, test) for run, test in missing):
            if alone and self._untrained_source(job.runs[0]):
                raise CbsumError(
                    f"job {job.number} needs the model of job {job.after}; run that first"
                )
            self._train(job.runs[0])
        for run, test in missing:
            layout.require_same_code()
            self._commands = [layout.training_command(run)] if run.system.makes_model else []
            if test:
                self._summarize(run, test)
            found = evaluate(layout, run, test, self._log) if test else self._describe_training(run)
            commands = [
                shlex.join("fairseq_cbsum" if word == USER_DIR else word for word in command)
                for command in self._commands
            ]
            write_record(layout.record(run, test), layout.record_key(run, test), commands, found)

    def _log(self, command: list[str]) -> None:
        self._commands.append(command)
        self._notify(shlex.join(command))

    def _train(self, run: Run) -> None:
        if source := self._untrained_source(run):
            self._train(source)
        self._layout.require_same_code()
        self._log(command := self._layout.training_command(run))
        if run.system.adapt:
            log = self._layout.checkpoint(run).with_suffix(".log")
            log.parent.mkdir(parents=True, exist_ok=True)
            run_fairseq(program(command), "adapt", log, self._notify)
            return
        options = self._layout.training_options(run)
        for other in self._layout.same_before_rl(run):
            _take_first_stages(other, Path(options.save_dir))
        training = Training(options)
        for note in training.notes():
            self._notify(note)
        if not training.run(self._notify):
            raise CbsumError(
                f"--stop-time-hours stopped the training of {run.system.name}; "
                "run the plan again to go on"
            )

    def _is_trained(self, run: Run) -> bool:
        checkpoint = self._layout.checkpoint(run)
        return checkpoint.exists() and (bool(run.system.adapt) or has_ended(checkpoint.parent))

    def _untrained_source(self, run: Run) -> Run | None:
        source = self._layout.source(run)
        return source if source and not self._is_trained(source) else None

    def _lacks_model(self, run: Run, test: TestSet | None) -> bool:
        """Whether the record needs a model that is not there. Summaries may do without theirs."""
        if not run.system.makes_model or self._is_trained(run):
            return False
        return (
            not test or "memory" in test.analyses or not self._layout.summaries(run, test).exists()
        )

    def _describe_training(self, run: Run) -> dict[str, Any]:
        """The validation loss at the run's checkpoint, and the stage's curves."""
        path, updates, *_ = Checkpoint.read(self._layout.checkpoint(run))
        if run.system.update and updates > run.system.update:
            raise CbsumError(
                f"{path.parent} has no checkpoint of update {run.system.update}, and fairseq "
                "numbers none where an epoch ends; choose another update"
            )
        curves: dict[str, dict[str, Any]] = {}
        figures = {"updates": float(updates)}
        logged, figure = "pointer_loss", "validation_loss"
        if self._layout.training_options(run).is_stock:
            logged, figure = "nll_loss", "validation_bits"
        for measure, split, stretches in read_log("", str(path.parent / LOG)).curves:
            values = {point.update: point.value for stretch in stretches for point in stretch}
            points = dict(sorted(values.items()))
            curves.setdefault(split, {})[measure] = {"at": [*points], "values": [*points.values()]}
            if split == "valid" and measure == logged and updates in points:
                figures[figure] = points[updates]
        return {"figures": figures, "curves": curves}

    def _summarize(self, run: Run, test: TestSet) -> None:
        if run.system.files:
            return
        path = self._layout.summaries(run, test)
        path.parent.mkdir(parents=True, exist_ok=True)
        if count := run.system.lead:
            texts = self._layout.texts(test)
            self._log(["cbsum", "baseline", "lead", texts, "-n", str(count), "--output", str(path)])
            if not path.exists():
                write_lead(texts, count, path)
            return
        command = decoding_command(self._layout, run, test)
        if path.exists():
            self._commands.append(command)
            return
        self._log(command)
        decode(command, test, path, self._notify)


def _take_first_stages(source: Path, save_dir: Path) -> None:
    """Copy the stages before RL into a new ``save_dir``, if they have ended in ``source``."""
    stages = [name for name in ("xe", "coverage") if (source / name).exists()]
    if save_dir.exists() or not stages or not all(has_ended(source / x) for x in stages):
        return
    with file_errors(save_dir), scratch_folder(save_dir) as folder:
        for name in stages:
            shutil.copytree(source / name, folder / save_dir.name / name)
        (folder / save_dir.name).rename(save_dir)
