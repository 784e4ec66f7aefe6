"""Keeps freed memory for the next update, instead of handing it back to the system."""

import ctypes
import os
import platform

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4


def reuse_freed_memory() -> None:
    """glibc maps each large tensor afresh, and the system then clears it page by page, at every
    update. This setting holds for the whole process, so only fairseq's commands ask for it."""
    if platform.libc_ver()[0] == "glibc" and "MALLOC_MMAP_MAX_" not in os.environ:
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_MAX, 0)
        mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)
