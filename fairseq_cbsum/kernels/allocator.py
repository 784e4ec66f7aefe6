"""Keeps freed memory for the next update, instead of handing it back to the system."""

import ctypes
import mmap
import os
import platform

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4
# Address space only, until it is used. It stays below the threshold for trimming.
_HUGE_HEAP = 1_800_000_000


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
    if start := libc.malloc(ctypes.c_size_t(_HUGE_HEAP)):
        page = ctypes.c_void_p(start - start % mmap.PAGESIZE)
        libc.madvise(page, ctypes.c_size_t(_HUGE_HEAP), mmap.MADV_HUGEPAGE)
        libc.free(ctypes.c_void_p(start))
