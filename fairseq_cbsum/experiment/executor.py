"""Jobs in processes of their own: side by side on this machine, or on a Slurm cluster."""

import hashlib
import logging
import os
import re
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

from fairseq_cbsum.errors import CbsumError
from fairseq_cbsum.train.stages import failure_cause, follow, start

logger = logging.getLogger(__name__)

# These options tie the jobs together, or tell submitit where their output is.
_RESERVED = re.compile("array|dependency|error|job-name|nodes|ntasks.*|output|signal|wrap")
# submitit queues a job again when its time is up, at most so often. The training then resumes.
_MOST_TIMEOUTS = 20
_SECONDS_BETWEEN_LOOKS, _SECONDS_BETWEEN_QUERIES, _SECONDS_TO_BE_KILLED = 0.2, 30, 120
# What sbatch says if the user, the account or the whole cluster has too many jobs queued.
_QUEUE_IS_FULL = re.compile(r"(Max|Grp)Submit|temporarily (unable|unavailable)", re.IGNORECASE)


class Command(NamedTuple):
    """The ``words`` that run job ``number``, and the job that has to succeed before it."""

    number: int
    words: list[str]
    after: int | None = None


class Started(NamedTuple):
    """A job that runs or is queued. ``has_ended`` raises ``CbsumError`` if it has failed."""

    has_ended: Callable[[], bool]
    cancel: Callable[[], object]


def execute(commands: Sequence[Command], backend: "Local | Slurm") -> dict[int, str]:
    """Run the ``commands``, and return the cause of each that failed.

    A failure stops only the jobs that need that one. An interruption cancels them all.
    """
    unfinished = {command.number: command for command in commands}
    started: dict[int, Started] = {}
    failed: dict[int, str] = {}

    def has_ended(command: Command) -> bool:
        if command.after in failed:
            if command.number in started:
                started[command.number].cancel()
            raise CbsumError(f"it needs job {command.after}")
        if command.number in started:
            return command.after not in unfinished and started[command.number].has_ended()
        if command.after in started or command.after not in unfinished:
            # A backend gives None if the job cannot go beside those that have started.
            job = backend.start(command, started)
            if job:
                started[command.number] = job
        return False

    try:
        while unfinished:
            time.sleep(_SECONDS_BETWEEN_LOOKS)
            for number, command in list(unfinished.items()):
                try:
                    if not has_ended(command):
                        continue
                except CbsumError as error:
                    failed[number] = str(error)
                logger.info("[job %d] %s", number, "failed" if number in failed else "has ended")
                del unfinished[number]
                started.pop(number, None)
    finally:
        for job in started.values():
            job.cancel()
    return failed


class Local:
    """Runs so many ``slots`` of jobs at a time, each with its share of the cores and the GPUs."""

    def __init__(self, slots: int) -> None:
        import torch

        visible = os.environ.get("CUDA_VISIBLE_DEVICES")
        gpus = visible.split(",") if visible else [*map(str, range(torch.cuda.device_count()))]
        self._free = share_out(slots, torch.get_num_threads(), gpus)
        self._readers = ThreadPoolExecutor(slots)

    def start(self, command: Command, started: Collection[int]) -> Started | None:
        if command.after in started or not self._free:
            return None
        share, label = self._free.pop(0), f"[job {command.number}] "
        process = start(command.words, share)

        def log(line: str) -> None:
            logger.info(label + line.rstrip().removeprefix(label))

        def read() -> bool:
            with process:
                cause = follow(process, log)
            self._free.append(share)
            if cause:
                raise CbsumError(cause)
            return True

        reader = self._readers.submit(read)
        return Started(lambda: reader.done() and reader.result(), process.terminate)


def share_out(slots: int, cores: int, gpus: Sequence[str]) -> list[dict[str, str]]:
    """The environment of each of so many ``slots``, which divides ``cores`` and ``gpus``."""
    shares = []
    for slot in range(slots):
        threads = str(len(range(slot, cores, slots)) or 1)
        shares.append({"OMP_NUM_THREADS": threads, "MKL_NUM_THREADS": threads})
        if gpus:
            own = gpus[slot::slots] or [gpus[slot % len(gpus)]]
            shares[-1]["CUDA_VISIBLE_DEVICES"] = ",".join(own)
    return shares


class Slurm:
    """Submits jobs with long ``options`` of ``sbatch``, as the queue takes them."""

    def __init__(self, options: Mapping[str, str | int], logs: Path) -> None:
        try:
            import submitit
        except ImportError:
            raise CbsumError("--slurm needs submitit; run: pip install submitit") from None
        self._options: dict[str, Any] = {"time": "1-0", "kill_on_invalid_dep": "yes"}
        for name, value in options.items():
            if not re.fullmatch("[a-z][a-z_-]+", name) or not str(value).isprintable():
                raise CbsumError(f"--slurm {name}: expected an option of sbatch, such as time=600")
            if _RESERVED.fullmatch(name.replace("_", "-")):
                raise CbsumError(f"--slurm cannot have {name}, which the experiment decides")
            # submitit writes an option that is True without a value.
            self._options[name.replace("-", "_")] = str(value) or True
        if not (shutil.which("sbatch") and shutil.which("srun")):
            raise CbsumError("--slurm needs sbatch and srun on the PATH; else use --parallel")
        self._executor = submitit.SlurmExecutor(logs, max_num_timeout=_MOST_TIMEOUTS)
        self._ids: dict[int | None, str] = {}
        self._next_try = 0.0

    def start(self, command: Command, started: Collection[int]) -> Started | None:
        from submitit.core.utils import FailedJobError

        if time.monotonic() < self._next_try:
            return None
        # With a name of its own and `singleton`, a job that is submitted twice waits for its twin.
        name = hashlib.sha256(repr((os.getcwd(), command.words)).encode()).hexdigest()[:10]
        # Slurm forgets a job that has ended, and would refuse to wait for it.
        needs = f"afterok:{self._ids[command.after]}," if command.after in started else ""
        ties = {"job_name": f"cbsum-{name}", "dependency": f"{needs}singleton"}
        self._executor.update_parameters(additional_parameters=ties | self._options)
        try:
            job = self._executor.submit(_OnNode(), command.words, os.getcwd())
        except FailedJobError as error:
            refusal = " ".join(str(error).split())
            # All jobs ask for the same, so after the first a limit can only be on their number.
            may_pass = started or (self._ids and "limit" in refusal.lower())
            if not (may_pass or _QUEUE_IS_FULL.search(refusal)):
                raise CbsumError(f"Slurm refused it: {refusal}") from None
            logger.info("[job %d] waits for room in the queue: %s", command.number, refusal)
            self._next_try = time.monotonic() + _SECONDS_BETWEEN_QUERIES
            return None
        self._ids[command.number], log = job.job_id, job.paths.stderr
        logger.info("[job %d] is %s on Slurm; its log is %s", command.number, job.job_id, log)
        return Started(_Queued(job).has_ended, lambda: job.cancel(check=False))


class _Queued:
    """submitit asks ``sacct``, which never tells of a killed job where there are no accounts."""

    def __init__(self, job: Any) -> None:
        self._job, self._asked, self._misses = job, time.monotonic(), 0

    def has_ended(self) -> bool:
        job, where = self._job, f"(its log is {self._job.paths.stderr})"
        if job.paths.result_pickle.exists():
            if job.exception():
                raise CbsumError(f"{failure_cause(job.stderr() or '', 'it ended')} {where}")
            return True
        if time.monotonic() > self._asked + _SECONDS_BETWEEN_QUERIES:
            query = ["squeue", "-h", "-j", job.job_id]
            told = subprocess.run(query, capture_output=True, text=True)
            # While Slurm does not answer, the job is taken to be there.
            is_gone = "Invalid job id" in told.stderr or not (told.returncode or told.stdout)
            self._asked, self._misses = time.monotonic(), self._misses + 1 if is_gone else 0
        # A job has to be missed twice, since its result may be slow to cross the network.
        if self._misses == 2:
            raise CbsumError(f"it was cancelled or killed {where}")
        return False


class _OnNode:
    """What submitit calls on a node, and queues again if its time is up."""

    def __call__(self, words: list[str], folder: str) -> None:
        os.chdir(folder)
        # Slurm limits a job's cores, but may not tell OpenMP.
        threads = {"OMP_NUM_THREADS": os.environ.get("SLURM_CPUS_ON_NODE", "1")}
        with start(words, threads) as process:
            sys.stderr.writelines(process.stdout or ())
            status = process.wait()
        if status in (-signal.SIGTERM, 128 + signal.SIGTERM):
            # Slurm ends this process next. A job that it queues again must leave no result.
            time.sleep(_SECONDS_TO_BE_KILLED)
        if status:
            raise subprocess.CalledProcessError(status, words)

    def checkpoint(self, *arguments: object) -> object:
        from submitit.helpers import DelayedSubmission

        return DelayedSubmission(self, *arguments)
