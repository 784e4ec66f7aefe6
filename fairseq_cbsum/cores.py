"""Settings for a whole process: how it shares the cores, forks workers and reuses memory.

torch's threads spin while they wait for each other. That is fastest on an idle machine, but on a
busy one a spinning thread takes the core from the thread that it is waiting for.
"""

import ctypes
import functools
import math
import mmap
import os
import platform
import resource
import threading
from contextlib import suppress
from pathlib import Path
from threading import Event, Thread
from time import monotonic, process_time, sleep

import torch

_SECONDS_BETWEEN_LOOKS, _LONGEST_WAIT_TO_FORK = 0.25, 2.0
# The cores count as shared if other programs leave this much less than one for each thread, and
# our threads are interrupted so often a second. Without the latter, we were not at work.
_SHORTFALL, _INTERRUPTIONS = 0.3, 40
# The quota and the period, under cgroup 2 and cgroup 1.
_QUOTA_FILES = (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"])
_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4
# Address space only, until it is used. It stays below the threshold for trimming.
_HUGE_HEAP = 1_800_000_000


@functools.cache
def share() -> None:
    """Keep to the container's quota, and stop the spinning whenever other programs need the cores.

    The number of threads then stays as it is, so results do not depend on the machine's load.
    """
    if "OMP_NUM_THREADS" not in os.environ and quota() < torch.get_num_threads():
        torch.set_num_threads(math.ceil(quota()))
    parallel = getattr(ctypes.CDLL(torch._C.__file__), "GOMP_parallel", None)
    is_chosen = not {"OMP_WAIT_POLICY", "GOMP_SPINCOUNT"}.isdisjoint(os.environ)
    if parallel and not is_chosen and torch.get_num_threads() > 1 and os.path.exists("/proc/stat"):
        Thread(target=_watch, args=(parallel, torch.get_num_threads()), daemon=True).start()


@functools.cache
def prepare_for_forks() -> None:
    """Let a forked process use torch. It has one thread, as the workers of a ``DataLoader`` do.

    OpenMP's threads do not survive a fork, and a child that wanted them would wait for ever.
    """
    os.register_at_fork(before=_let_threads_end, after_in_child=lambda: torch.set_num_threads(1))


def _let_threads_end() -> None:
    """A thread that Python has joined still runs the clean-up of torch's libraries, under their
    locks. A child that is forked just then would find a lock held, with no thread to release it."""
    deadline = monotonic() + _LONGEST_WAIT_TO_FORK
    alive = {str(thread.native_id) for thread in threading.enumerate()}
    for status in [task / "status" for task in Path("/proc/self/task").glob("*")]:
        with suppress(OSError):
            while status.parent.name not in alive and monotonic() < deadline:
                if "State:\tS" in status.read_text():
                    break
                sleep(0.001)


def reuse_freed_memory() -> None:
    """glibc maps each large tensor afresh, and the system then clears it page by page, at every
    update. This setting holds for the whole process, so only fairseq's commands ask for it."""
    # torch's bfloat16 products keep buffers for each of the last 1,024 shapes, and batches hardly
    # ever have the same. That comes to gigabytes.
    for cache in ("LRU_CACHE_CAPACITY", "ONEDNN_PRIMITIVE_CACHE_CAPACITY"):
        os.environ.setdefault(cache, "4")
    if platform.libc_ver()[0] != "glibc" or "MALLOC_MMAP_MAX_" in os.environ:
        return
    libc = ctypes.CDLL(None)
    libc.mallopt(_M_MMAP_MAX, 0)
    libc.mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)
    # The kernels stride through far more small pages than the CPU can keep track of.
    libc.malloc.restype = ctypes.c_void_p
    start = libc.malloc(ctypes.c_size_t(_HUGE_HEAP))
    if start:
        page = ctypes.c_void_p(start - start % mmap.PAGESIZE)
        libc.madvise(page, ctypes.c_size_t(_HUGE_HEAP), mmap.MADV_HUGEPAGE)
        libc.free(ctypes.c_void_p(start))


def quota(cgroup: Path = Path("/sys/fs/cgroup")) -> float:
    """How many cores' time this container may use; inf without a limit."""
    for names in _QUOTA_FILES:
        if (cgroup / names[0]).exists():
            limit, period = " ".join((cgroup / name).read_text() for name in names).split()
            return math.inf if limit in ("max", "-1") else int(limit) / int(period)
    return math.inf


def _watch(parallel: "ctypes._NamedFuncPointer", threads: int) -> None:
    """libgomp hardly spins while it has more threads than cores, and has no other switch for that
    once it is loaded. So an idle team of threads is kept for as long as the machine is busy."""

    def keep_idle_team(until: Event) -> None:
        parallel(ctypes.CDLL(None).getpid, None, len(os.sched_getaffinity(0)) + 1, 0)
        until.wait()

    is_idle, now = Event(), _counters()
    is_idle.set()
    while True:
        sleep(_SECONDS_BETWEEN_LOOKS)
        before, now = now, _counters()
        seconds, free, interruptions = (b - a for a, b in zip(before, now, strict=True))
        if free / seconds > threads - _SHORTFALL or interruptions / seconds < _INTERRUPTIONS:
            is_idle.set()
        elif is_idle.is_set():
            is_idle = Event()
            Thread(target=keep_idle_team, args=(is_idle,), daemon=True).start()


def _counters() -> tuple[float, float, int]:
    """The clock, the time that our cores were idle or ours, and how often we lost one."""
    ours = {f"cpu{core}" for core in os.sched_getaffinity(0)}
    rows = [line.split() for line in Path("/proc/stat").read_text().splitlines()]
    # The columns for idling, and for waiting for a disk.
    ticks = sum(int(row[4]) + int(row[5]) for row in rows if row[0] in ours)
    free = ticks / os.sysconf("SC_CLK_TCK") + process_time()
    return monotonic(), free, resource.getrusage(resource.RUSAGE_SELF).ru_nivcsw
