"""Jobs on a Slurm cluster, through submitit. The nodes have to share this machine's files."""

import hashlib
import os
import re
import shutil
import signal
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from fairseq_cbsum.errors import CbsumError
from fairseq_cbsum.experiment.jobs import Job
from fairseq_cbsum.experiment.parallel import failure_cause
from fairseq_cbsum.train.launch import Notify

try:
    import submitit
    from submitit.core.utils import FailedJobError, UncompletedJobError
except ImportError:
    raise CbsumError("--slurm needs submitit; run: pip install submitit") from None

# These tie the jobs together, or tell submitit where their output is.
_RESERVED = re.compile("array|dependency|error|job-name|nodes|ntasks.*|output|signal|wrap")
_DEFAULTS = {"time": "1-0"}
# submitit queues a job again when its time is up, at most so often. The training then resumes.
_MOST_TIMEOUTS = 20
_SECONDS_BETWEEN_QUERIES, _SECONDS_TO_BE_KILLED = 30, 120
# What sbatch says if the user, the account or the whole cluster has too many jobs queued.
_QUEUE_IS_FULL = re.compile(r"(Max|Grp)Submit|temporarily (unable|unavailable)", re.IGNORECASE)


class _Command(submitit.helpers.Checkpointable):
    def __call__(self, words: list[str], folder: str) -> None:
        # Slurm limits a job's cores, but may not tell OpenMP.
        threads = {"OMP_NUM_THREADS": os.environ.get("SLURM_CPUS_ON_NODE", "1")}
        # Slurm warns all of a job's processes that its time is up, but only submitit is to act.
        deaf = ["/bin/sh", "-c", 'trap "" USR1 USR2; exec "$@"', "sh", *words]
        status = subprocess.call(deaf, cwd=folder, env=os.environ | threads)
        if status in (-signal.SIGTERM, 128 + signal.SIGTERM):
            # Slurm ends this process next. A job that it queues again must leave no result.
            time.sleep(_SECONDS_TO_BE_KILLED)
        if status:
            raise subprocess.CalledProcessError(status, words)


def run_on_slurm(
    jobs: Sequence[Job],
    command: Callable[[Job], list[str]],
    options: Mapping[str, str | int],
    logs: Path,
    notify: Notify,
) -> dict[int, str]:
    """Submit the jobs as the queue takes them, and wait. An interruption cancels them.

    Args:
        jobs: Each comes after the one that it needs.
        command: Gives the command of a job.
        options: Long options of ``sbatch``, without their dashes.
        logs: The folder for submitit's files.
        notify: Is told of each job's start and end.

    Returns:
        The cause of each job that failed.
    """
    given = _sbatch_options(options)
    if not (shutil.which("sbatch") and shutil.which("srun")):
        raise CbsumError("--slurm needs sbatch and srun on the PATH; on one machine use --parallel")
    queue = _Queue(given, logs, notify)
    try:
        for job in jobs:
            queue.submit(job, command(job))
        while queue.running:
            queue.wait(_SECONDS_BETWEEN_QUERIES)
    finally:
        for _, queued in queue.running.values():
            queued.cancel(check=False)
    return queue.failed


class _Queue:
    """The jobs that Slurm holds for us, and the causes of those that ``failed``."""

    def __init__(self, options: dict[str, Any], logs: Path, notify: Notify) -> None:
        self._options, self._logs, self._notify = options, logs, notify
        self.running: dict[int, tuple[Job, submitit.Job[None]]] = {}
        self.failed: dict[int, str] = {}
        self._has_accepted, self._seconds = False, 0
        self._misses: dict[int, int] = {}

    def submit(self, job: Job, words: list[str]) -> None:
        """Queue ``job``, as soon as there is room for it."""
        pause = 1
        while job.after not in self.failed:
            # Slurm forgets a job that has ended, and would refuse to wait for it.
            needed = self.running[job.after][1] if job.after in self.running else None
            try:
                queued = _submit(words, needed, self._options, self._logs)
            except FailedJobError as error:
                refusal = " ".join(str(error).split())
                if not self._may_pass(refusal):
                    if not self._has_accepted:
                        raise CbsumError(f"Slurm refused a job: {refusal}") from None
                    self._end(job, f"Slurm refused it: {refusal}")
                    return
                if pause == 1:
                    self._notify(f"[job {job.number}] waits for room in the queue: {refusal}")
                self.wait(pause)
                pause = min(2 * pause, 2 * _SECONDS_BETWEEN_QUERIES)
            else:
                self.running[job.number], self._has_accepted = (job, queued), True
                log = queued.paths.stderr
                self._notify(f"[job {job.number}] is {queued.job_id} on Slurm; its log is {log}")
                return
        self._end(job, f"it needs job {job.after}")

    def _may_pass(self, refusal: str) -> bool:
        """All jobs ask for the same, so after the first a limit can only be on their number."""
        if self._has_accepted and (self.running or "limit" in refusal.lower()):
            return True
        return bool(_QUEUE_IS_FULL.search(refusal))

    def wait(self, seconds: int) -> None:
        """Return after so many ``seconds``, or once a job has ended."""
        before = len(self.running)
        for _ in range(seconds):
            time.sleep(1)
            self._seconds += 1
            for job, queued in list(self.running.values()):
                if job.after in self.failed:
                    queued.cancel(check=False)
                    self._end(job, f"it needs job {job.after}")
                elif queued.paths.result_pickle.exists():
                    self._end(job, _failure(queued))
                elif job.after not in self.running and self._is_lost(job.number, queued.job_id):
                    self._end(job, f"it was cancelled or killed (its log is {queued.paths.stderr})")
            if len(self.running) < before:
                return

    def _is_lost(self, number: int, job_id: str) -> bool:
        """submitit asks ``sacct``, which never tells of a killed job where there are no accounts.

        A job has to be missed twice, since its result may be slow to cross the network.
        """
        if self._seconds % _SECONDS_BETWEEN_QUERIES == 0:
            self._misses[number] = 0 if _is_queued(job_id) else self._misses.get(number, 0) + 1
        return self._misses.get(number) == 2

    def _end(self, job: Job, cause: str | None) -> None:
        self.running.pop(job.number, None)
        if cause:
            self.failed[job.number] = cause
        self._notify(f"[job {job.number}] {'failed' if cause else 'is finished'}: {job.name}")


def _sbatch_options(options: Mapping[str, str | int]) -> dict[str, Any]:
    given: dict[str, Any] = {}
    for key, value in options.items():
        name = key.replace("_", "-")
        if not re.fullmatch("[a-z][a-z-]+", name) or not str(value).isprintable():
            raise CbsumError(f"--slurm {key}: expected an option of sbatch, such as time=600")
        if _RESERVED.fullmatch(name):
            raise CbsumError(f"--slurm cannot have {name}, which the experiment decides")
        # submitit writes an option that is True without a value.
        given[name] = str(value) or True
    return {name.replace("-", "_"): value for name, value in (_DEFAULTS | given).items()}


def _submit(
    words: list[str], needed: "submitit.Job[None] | None", options: dict[str, Any], logs: Path
) -> "submitit.Job[None]":
    # With a name of its own and `singleton`, a job that is submitted twice waits for its twin.
    name = hashlib.sha256(repr((os.getcwd(), words)).encode()).hexdigest()[:10]
    dependency = f"afterok:{needed.job_id},singleton" if needed else "singleton"
    ties = {"job_name": f"cbsum-{name}", "dependency": dependency, "kill_on_invalid_dep": "yes"}
    executor = submitit.SlurmExecutor(logs, max_num_timeout=_MOST_TIMEOUTS)
    executor.update_parameters(additional_parameters=ties | options)
    return executor.submit(_Command(), words, os.getcwd())


def _failure(job: "submitit.Job[None]") -> str | None:
    """Why a ``job`` that has ended failed, if it did."""
    try:
        job.result()
    except UncompletedJobError:
        return f"{failure_cause(job.stderr() or '')} (its log is {job.paths.stderr})"
    return None


def _is_queued(job_id: str) -> bool:
    """Whether the job waits or runs. While Slurm does not answer, it is taken to."""
    answer = subprocess.run(["squeue", "-h", "-j", job_id], capture_output=True, text=True)
    return "Invalid job id" not in answer.stderr and bool(answer.returncode or answer.stdout)
