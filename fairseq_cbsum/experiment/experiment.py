"""``Experiment``: all that ``cbsum experiment`` does, for a program."""

import os
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from fairseq_cbsum.errors import CbsumError
from fairseq_cbsum.experiment import tables
from fairseq_cbsum.experiment.check import check_plan, unmatched_ids
from fairseq_cbsum.experiment.evaluation import write_report
from fairseq_cbsum.experiment.jobs import Layout
from fairseq_cbsum.experiment.plan import Plan
from fairseq_cbsum.experiment.results import Results, gather
from fairseq_cbsum.metrics.corpus import FilePath
from fairseq_cbsum.recipes.launch import Notify


class JobStatus(NamedTuple):
    """One training with one seed and all that follows from it, or all systems without training.

    Attributes:
        number: Its number, from 1.
        name: Its systems and its seed.
        finished: Whether all of its records are there, for today's settings and data.
        after: The job whose encoder it takes, if it takes one.
        imports: The ``--user-dir`` folders and the reward modules that running it imports.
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
        decoding = [name for test in self._plan.tests.values() for name in test.imports]
        jobs = []
        for job in self._layout.jobs():
            system, finished = job.runs[0].system, not self._layout.missing(job)
            imports = tuple(dict.fromkeys([*system.imports, *decoding])) if system.train else ()
            jobs.append(JobStatus(job.number, job.name, finished, job.after, imports))
        return jobs

    def check(self) -> None:
        """Look for faults in the flags and files that unfinished jobs would use.

        The flags of a job with ``imports`` are checked only when it runs.

        Raises:
            CbsumError: Names the first fault and its place in the plan.
        """
        check_plan(self._layout, self._layout.jobs(), import_code=False)

    def run(self, job: int | None = None, notify: Notify = lambda line: None) -> None:
        """Check the plan, and then train, decode, score and analyse all that is not finished.

        Args:
            job: The number of the only job to run.
            notify: Is given each line of progress; ``print`` will do.

        Raises:
            CbsumError: If the plan has a fault or a job fails. A later call resumes the work.
        """
        from fairseq_cbsum.experiment.runner import Runner

        jobs = self._layout.jobs()
        if job is not None and not 1 <= job <= len(jobs):
            raise CbsumError(f"--job is {job}, but {self._plan.path} has {len(jobs)} jobs")
        chosen = [x for x in jobs if job in (None, x.number)]
        check_plan(self._layout, chosen, import_code=True)
        for warning in unmatched_ids(self._plan):
            notify(f"[plan] warning: {warning}")
        for each in chosen:
            Runner(self._layout, notify).run(each, alone=job is not None)

    def results(self) -> Results:
        """Read the figures of all finished jobs, and test each system against its baseline.

        Raises:
            CbsumError: If a record is damaged.
        """
        notes = [f"The plan was changed by {shlex.join(self._changes)}."] if self._changes else []
        if waiting := [str(job.number) for job in self.jobs() if not job.finished]:
            notes.append(f"These jobs have not finished: {', '.join(waiting)}.")
        notes += unmatched_ids(self._plan)
        tests = {name: gather(self._layout, test) for name, test in self._plan.tests.items()}
        return Results(self._plan.title, notes, gather(self._layout, None), tests)

    def write_tables(self) -> str:
        """Write ``tables.md``, ``tables.tex`` and ``tables.json`` into the results' folder.

        Returns:
            The same tables for a terminal.

        Raises:
            CbsumError: If one of those files is there, and was not written by this method.
        """
        return tables.write_tables(self.results(), self.results_folder)

    def write_reports(self, import_code: bool = False) -> list[Path]:
        """Write an HTML report for each test set whose summaries are at hand.

        Args:
            import_code: Whether to import a system's ``--user-dir``, to show its attention too.

        Returns:
            The pages.
        """
        pages = (write_report(self._layout, x, import_code) for x in self._plan.tests.values())
        return [page for page in pages if page]
