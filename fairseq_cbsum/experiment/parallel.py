"""Jobs side by side on this machine, each with its share of the cores and the GPUs."""

import os
import re
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from subprocess import DEVNULL, PIPE, STDOUT, Popen

from fairseq_cbsum.experiment.jobs import Job
from fairseq_cbsum.train.launch import Notify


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


def run_side_by_side(
    jobs: Sequence[Job], command: Callable[[Job], list[str]], slots: int, notify: Notify
) -> dict[int, str]:
    """Run the ``command`` of up to ``slots`` ``jobs`` at a time. ``notify`` gets their output.

    Returns:
        The cause of each job that failed. It stops only the jobs that need it.
    """
    import torch

    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    gpus = visible.split(",") if visible else [*map(str, range(torch.cuda.device_count()))]
    free = share_out(min(slots, len(jobs)), torch.get_num_threads(), gpus)
    waiting, failed = {job.number: job for job in jobs}, {}
    running: dict[Future[str | None], tuple[int, dict[str, str], Popen[str]]] = {}
    with ThreadPoolExecutor(len(free)) as readers:
        try:
            while waiting or running:
                for number, job in list(waiting.items()):
                    unfinished = {*waiting, *(other for other, _, _ in running.values())}
                    if job.after in failed:
                        failed[waiting.pop(number).number] = f"it needs job {job.after}"
                    elif free and job.after not in unfinished:
                        process = _start(command(waiting.pop(number)), share := free.pop(0))
                        reader = readers.submit(_follow, process, number, notify)
                        running[reader] = number, share, process
                for reader in wait(running, return_when=FIRST_COMPLETED).done:
                    number, share, _ = running.pop(reader)
                    free.append(share)
                    if cause := reader.result():
                        failed[number] = cause
        finally:
            for _, _, process in running.values():
                process.terminate()
    return failed


def _start(command: list[str], share: dict[str, str]) -> "Popen[str]":
    return Popen(
        command,
        env=os.environ | share,
        stdin=DEVNULL,
        stdout=PIPE,
        stderr=STDOUT,
        encoding="utf-8",
        errors="replace",
    )


def _follow(process: "Popen[str]", number: int, notify: Notify) -> str | None:
    """Pass on the output of a job, and return why it failed, if it did."""
    label, lines = f"[job {number}] ", []
    with process:
        for line in process.stdout or ():
            lines.append(line)
            notify(label + line.rstrip().removeprefix(label))
    return failure_cause("".join(lines)) if process.returncode else None


def failure_cause(output: str) -> str:
    """The error in the ``output`` of ``cbsum experiment --job``, or else how that ends."""
    errors = re.findall(r"(?m)^cbsum experiment: error: (.*)", output)
    last = output.strip().rpartition("\n")[2]
    return errors[-1] if errors else f"it was stopped after: {last}"
