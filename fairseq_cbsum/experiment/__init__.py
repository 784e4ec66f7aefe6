"""From a plan to trained systems, their results and their tables.

Reading a plan and its results loads neither torch nor fairseq.
"""

import logging
import os
import shlex
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from fairseq_cbsum.errors import CbsumError, check_bounds
from fairseq_cbsum.experiment.executor import Command, Local, Slurm, execute
from fairseq_cbsum.experiment.jobs import Job, Workspace
from fairseq_cbsum.experiment.plan import Plan, unused_by_summarize
from fairseq_cbsum.experiment.results import (
    Figure,
    Gathered,
    Results,
    SystemResult,
    write_report,
    write_tables,
)
from fairseq_cbsum.experiment.runner import check_jobs, run_job
from fairseq_cbsum.limits import MAX_PROCESSES
from fairseq_cbsum.metrics.corpus import FilePath
from fairseq_cbsum.train import Flags

__all__ = ["Experiment", "Figure", "JobStatus", "Results", "SystemResult"]

logger = logging.getLogger(__name__)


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
        self._space = Workspace(self._plan, Path(output), self.results_folder)
        self._changes = [x for name in values for x in ("--set", f"{name}={values[name]}")]
        if seeds:
            self._changes += ["--seeds", *map(str, seeds)]
        if train_args:
            self._changes.append(f"--train-args={train_args}")

    def jobs(self) -> list[JobStatus]:
        """List the jobs, in the order in which they run."""
        return [
            JobStatus(x.number, x.name, not x.missing(), x.after, self._space.code([x]).names)
            for x in self._space.jobs()
        ]

    def check(self) -> None:
        """Look for faults in the flags and files that unfinished jobs would use.

        It also looks for the programs and modules that they need. The flags of a job with
        ``imports`` are checked only when it runs.

        Raises:
            CbsumError: Names the first fault and its place in the plan.
        """
        check_jobs(self._space, self._space.jobs(), import_code=False)

    def run(
        self,
        job: int | None = None,
        notify: Callable[[str], object] | None = None,
        *,
        parallel: int = 1,
        slurm: Mapping[str, str | int] | None = None,
    ) -> None:
        """Check the plan, and then train, decode, score and analyse all that is not finished.

        Args:
            job: The number of the only job to run.
            notify: Is given each line of progress that is logged; ``print`` will do.
            parallel: How many jobs run at a time. They share out this machine's cores and GPUs.
            slurm: Submit the jobs to Slurm with these long options of ``sbatch``, such as
                ``{"partition": "gpu", "gpus-per-node": 1}``, and wait for them.

        Raises:
            CbsumError: If the plan has a fault or a job fails. A later call resumes the work.
        """
        jobs = self._space.jobs()
        check_bounds("--job", job, 1, len(jobs))
        check_bounds("--parallel", parallel, 1, MAX_PROCESSES)
        if parallel > 1 and slurm is not None:
            raise CbsumError("give --parallel or --slurm, not both")
        chosen = [x for x in jobs if job in (None, x.number)]
        # A program may have imported the code before it was edited. New processes have the new.
        is_outdated = self._space.code(chosen).is_outdated()
        runs_apart = parallel > 1 or slurm is not None or is_outdated
        with _logged_to(notify):
            check_jobs(self._space, chosen, import_code=not is_outdated)
            for warning in self._warnings():
                logger.warning(warning)
            commands = []
            for each in chosen:
                if runs_apart and each.missing():
                    commands.append(self._command(each))
                else:
                    run_job(each, alone=job is not None)
            if not commands:
                return
            if slurm is None:
                failed = execute(commands, Local(min(parallel, len(commands))))
            else:
                failed = execute(commands, Slurm(slurm, self._space.output / "slurm"))
        if failed:
            causes = (f"job {number} failed: {cause}" for number, cause in sorted(failed.items()))
            raise CbsumError("\n".join(causes))

    def _command(self, job: Job) -> Command:
        words = [sys.executable, "-m", "fairseq_cbsum", "experiment", "--job", str(job.number)]
        words += [f"--output={self._space.output}", f"--results={self.results_folder}"]
        return Command(job.number, [*words, *self._changes, "--", self._plan.path], job.after)

    def _warnings(self) -> Iterator[str]:
        decode = Flags(flag for test in self._plan.tests.values() for flag in test.decode.items())
        unused = ", ".join(unused_by_summarize(decode))
        for name, system in self._plan.systems.items():
            if unused and system.summarize is not None:
                yield f"{name} is decoded by cbsum summarize, and so without {unused}."

    def results(self) -> Results:
        """Read the figures of all finished jobs, and test each system against its baseline.

        Raises:
            CbsumError: If a record is damaged.
        """
        notes, training, tests = self._gather()
        by_test = {name: found.systems() for name, found in tests.items()}
        return Results(self._plan.title, notes, training.systems(), by_test)

    def _gather(self) -> tuple[list[str], Gathered, dict[str, Gathered]]:
        notes = [f"The plan was changed by {shlex.join(self._changes)}."] if self._changes else []
        waiting = ", ".join(str(job.number) for job in self.jobs() if not job.finished)
        if waiting:
            notes.append(f"These jobs have not finished: {waiting}.")
        training = Gathered(self._space, None)
        tests = {name: Gathered(self._space, test) for name, test in self._plan.tests.items()}
        old = {name for found in (training, *tests.values()) for name in found.of_unknown_code}
        if old:
            notes.append(
                f"Version 0.1 made the figures of {', '.join(sorted(old))}, and did not note which "
                "version of your code it ran."
            )
        return [*notes, *self._warnings()], training, tests

    def write_tables(self) -> str:
        """Write ``tables.md``, ``tables.tex`` and ``tables.json`` into the results' folder.

        Returns:
            The same tables for a terminal.

        Raises:
            CbsumError: If one of those files is there, and was not written by this method.
        """
        return write_tables(self._plan.title, *self._gather(), self.results_folder)

    def write_reports(self, import_code: bool = False) -> list[Path]:
        """Write an HTML report for each test set whose summaries are at hand.

        Args:
            import_code: Whether to import a system's ``--user-dir``, to show its attention too.

        Returns:
            The pages.
        """
        self._space.refresh()
        pages = (write_report(self._space, x, import_code) for x in self._plan.tests.values())
        return [page for page in pages if page]


@contextmanager
def _logged_to(notify: Callable[[str], object] | None) -> Iterator[None]:
    if not notify:
        yield
        return
    package, handler = logging.getLogger("fairseq_cbsum"), logging.Handler()
    handler.emit = lambda record: notify(record.getMessage())  # type: ignore[method-assign,assignment]
    level = package.level
    package.addHandler(handler)
    package.setLevel(logging.INFO)
    try:
        yield
    finally:
        package.removeHandler(handler)
        package.setLevel(level)
