"""Jobs on a Slurm cluster, through submitit. The nodes have to share this machine's files."""

import hashlib
import itertools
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
from fairseq_cbsum.recipes.launch import Notify

try:
    import submitit
    from submitit.core.utils import FailedJobError, UncompletedJobError
except ImportError:
    raise CbsumError(
        "--slurm needs submitit; in the checkout run: pip install '.[slurm]'"
    ) from None

# These tie the jobs together, or tell submitit where their output is.
_RESERVED = re.compile("array|dependency|error|job-name|nodes|ntasks.*|output|signal|wrap")
_DEFAULTS = {"time": "1-0"}
# submitit queues a job again when its time is up, at most so often. The training then resumes.
_MOST_TIMEOUTS = 20
_SECONDS_BETWEEN_QUERIES, _SECONDS_TO_BE_KILLED = 30, 120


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
    """Submit all jobs at once, and wait for them. If the wait is interrupted, they are cancelled.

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
    submitted: dict[int, submitit.Job[None]] = {}
    failed: dict[int, str] = {}
    try:
        for job in jobs:
            needed = submitted.get(job.after or 0)
            submitted[job.number] = queued = _submit(command(job), needed, given, logs)
            notify(
                f"[job {job.number}] is {queued.job_id} on Slurm; its log is {queued.paths.stderr}"
            )
        for job in jobs:
            queued = submitted[job.number]
            cause = f"it needs job {job.after}" if job.after in failed else _wait(queued)
            notify(f"[job {job.number}] {'failed' if cause else 'is finished'}: {job.name}")
            failed |= {job.number: cause} if cause else {}
            del submitted[job.number]
    finally:
        for queued in submitted.values():
            queued.cancel(check=False)
    return failed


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
    try:
        return executor.submit(_Command(), words, os.getcwd())
    except FailedJobError as error:
        raise CbsumError(f"Slurm refused a job: {' '.join(str(error).split())}") from None


def _wait(job: "submitit.Job[None]") -> str | None:
    """Why the ``job`` failed, if it did.

    submitit's own wait asks ``sacct``, and so never ends for a killed job where Slurm keeps no
    accounts. A job has to be missed twice, since its result may be slow to cross the network.
    """
    misses, seconds = 0, itertools.count(1)
    while not job.paths.result_pickle.exists():
        time.sleep(1)
        if next(seconds) % _SECONDS_BETWEEN_QUERIES == 0:
            misses = 0 if _is_queued(job.job_id) else misses + 1
        if misses == 2:
            return f"it was cancelled or killed (its log is {job.paths.stderr})"
    try:
        job.result()
    except UncompletedJobError:
        return f"{failure_cause(job.stderr() or '')} (its log is {job.paths.stderr})"
    return None


def _is_queued(job_id: str) -> bool:
    """Whether the job waits or runs. While Slurm does not answer, it is taken to."""
    answer = subprocess.run(["squeue", "-h", "-j", job_id], capture_output=True, text=True)
    return "Invalid job id" not in answer.stderr and bool(answer.returncode or answer.stdout)
