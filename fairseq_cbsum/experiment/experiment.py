"""``Experiment``: all that ``cbsum experiment`` does, for a program."""

import os
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from fairseq_cbsum.errors import CbsumError
from fairseq_cbsum.experiment import tables
from fairseq_cbsum.experiment.check import check_plan, plan_warnings
from fairseq_cbsum.experiment.evaluation import write_report
from fairseq_cbsum.experiment.jobs import Job, Layout
from fairseq_cbsum.experiment.plan import Plan
from fairseq_cbsum.experiment.results import Gathered, Results, gather
from fairseq_cbsum.metrics.corpus import FilePath
from fairseq_cbsum.train.launch import Notify, program


class JobStatus(NamedTuple):
    """One model with all that follows from it, or all the systems that need no model.

    Attributes:
        number: Its number, from 1.
        name: Its systems and its seed.
        finished: Whether all of its records are there, for today's settings, data and code.
        after: The job whose model it starts from, or whose encoder it takes.
        imports: The ``--user-dir`` folders and the modules of rewards and metrics that
            running it imports.
    """

    number: int
    name: str
    finished: bool
    after: int | None
    imports: tuple[str, ...]


class Experiment:
    """A plan, and the folders with its work. Making one imports none of the plan's code.

    Args:
        plan: The TOML file.
        output: The folder for models, summaries and reports.
        results: The folder for records and tables; by default ``OUTPUT/results/PLAN``.
        variables: Values in place of some of the plan's variables.
        seeds: Seeds in place of all of the plan's.
        train_args: Flags of ``cbsum train`` that come after the plan's.
        resample_seeds: Has no effect, since the intervals and tests always count the seeds.

    Attributes:
        results_folder: Where the records and tables are.

    Raises:
        CbsumError: If the plan is not valid, or names a file that does not exist.
    """

    def __init__(
        self,
        plan: FilePath,
        output: FilePath = "runs",
        *,
        results: FilePath | None = None,
        variables: Mapping[str, FilePath] | None = None,
        seeds: Sequence[int] = (),
        train_args: str = "",
        resample_seeds: bool = False,
    ) -> None:
        values = {name: str(value) for name, value in (variables or {}).items()}
        seeds = tuple(dict.fromkeys(seeds))
        self._plan = Plan(os.fspath(plan), values, seeds, train_args)
        self.results_folder = Path(results or Path(output, "results", self._plan.name))
        self._layout = Layout(self._plan, Path(output), self.results_folder)
        self._changes = [x for name in values for x in ("--set", f"{name}={values[name]}")]
        self._changes += ["--seeds", *map(str, seeds)] if seeds else []
        self._changes += [f"--train-args={train_args}"] if train_args else []

    def jobs(self) -> list[JobStatus]:
        """List the jobs, in the order in which they run."""
        self._layout.refresh()
        jobs = []
        for job in self._layout.jobs():
            finished, imports = not self._layout.missing(job), self._layout.code([job]).names
            jobs.append(JobStatus(job.number, job.name, finished, job.after, imports))
        return jobs

    def check(self) -> None:
        """Look for faults in the flags and files that unfinished jobs would use.

        It also looks for the programs and modules that they need. The flags of a job with
        ``imports`` are checked only when it runs.

        Raises:
            CbsumError: Names the first fault and its place in the plan.
        """
        self._layout.refresh()
        check_plan(self._layout, self._layout.jobs(), import_code=False)

    def run(
        self,
        job: int | None = None,
        notify: Notify = lambda line: None,
        *,
        parallel: int = 1,
        slurm: Mapping[str, str | int] | None = None,
    ) -> None:
        """Check the plan, and then train, decode, score and analyse all that is not finished.

        Args:
            job: The number of the only job to run.
            notify: Is given each line of progress; ``print`` will do.
            parallel: How many jobs run at a time. They share out this machine's cores and GPUs.
            slurm: Submit the jobs to Slurm with these long options of ``sbatch``, such as
                ``{"partition": "gpu", "gpus-per-node": 1}``, and wait for them.

        Raises:
            CbsumError: If the plan has a fault or a job fails. A later call resumes the work.
        """
        from fairseq_cbsum.experiment.runner import Runner

        self._layout.refresh()
        jobs = self._layout.jobs()
        if job is not None and not 1 <= job <= len(jobs):
            raise CbsumError(f"--job is {job}, but {self._plan.path} has {len(jobs)} jobs")
        if parallel < 1 or (parallel > 1 and slurm is not None):
            raise CbsumError("--parallel must be at least 1, and cannot be given with --slurm")
        chosen = [x for x in jobs if job in (None, x.number)]
        # A program may have imported the code before it was edited. New processes have the new.
        is_outdated = self._layout.code(chosen).is_outdated()
        check_plan(self._layout, chosen, import_code=not is_outdated)
        for warning in plan_warnings(self._plan):
            notify(f"[plan] warning: {warning}")
        runs_apart = parallel > 1 or slurm is not None or is_outdated
        apart = [x for x in chosen if runs_apart and self._layout.missing(x)]
        for each in chosen:
            if each not in apart:
                Runner(self._layout, notify).run(each, alone=job is not None)
        if apart:
            self._run_apart(apart, parallel, slurm, notify)

    def _run_apart(
        self, jobs: list[Job], parallel: int, slurm: Mapping[str, str | int] | None, notify: Notify
    ) -> None:
        """Each in a process of its own."""
        if slurm is None:
            from fairseq_cbsum.experiment.parallel import run_side_by_side

            failed = run_side_by_side(jobs, self._command, parallel, notify)
        else:
            from fairseq_cbsum.experiment.slurm import run_on_slurm

            failed = run_on_slurm(jobs, self._command, slurm, self._layout.work / "slurm", notify)
        if failed:
            causes = (f"job {number} failed: {cause}" for number, cause in sorted(failed.items()))
            raise CbsumError("\n".join(causes))

    def _command(self, job: Job) -> list[str]:
        folders = [f"--output={self._layout.work}", f"--results={self.results_folder}"]
        flags = [*folders, *self._changes, "--job", str(job.number)]
        return program(["cbsum", "experiment", *flags, "--", self._plan.path])

    def results(self) -> Results:
        """Read the figures of all finished jobs, and test each system against its baseline.

        Raises:
            CbsumError: If a record is damaged.
        """
        notes, training, tests = self._gather()
        by_test = {name: found.systems for name, found in tests.items()}
        return Results(self._plan.title, notes, training.systems, by_test)

    def _gather(self) -> tuple[list[str], Gathered, dict[str, Gathered]]:
        notes = [f"The plan was changed by {shlex.join(self._changes)}."] if self._changes else []
        if waiting := [str(job.number) for job in self.jobs() if not job.finished]:
            notes.append(f"These jobs have not finished: {', '.join(waiting)}.")
        training = gather(self._layout, None)
        tests = {name: gather(self._layout, test) for name, test in self._plan.tests.items()}
        old = dict.fromkeys(
            x for found in (training, *tests.values()) for x in found.of_unknown_code
        )
        if old:
            notes.append(
                f"Version 0.1 made the figures of {', '.join(old)}, and did not note which "
                "version of your code it ran."
            )
        return notes + plan_warnings(self._plan), training, tests

    def write_tables(self) -> str:
        """Write ``tables.md``, ``tables.tex`` and ``tables.json`` into the results' folder.

        Returns:
            The same tables for a terminal.

        Raises:
            CbsumError: If one of those files is there, and was not written by this method.
        """
        return tables.write_tables(self._plan.title, *self._gather(), self.results_folder)

    def write_reports(self, import_code: bool = False) -> list[Path]:
        """Write an HTML report for each test set whose summaries are at hand.

        Args:
            import_code: Whether to import a system's ``--user-dir``, to show its attention too.

        Returns:
            The pages.
        """
        self._layout.refresh()
        pages = (write_report(self._layout, x, import_code) for x in self._plan.tests.values())
        return [page for page in pages if page]
