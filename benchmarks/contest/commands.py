"""Timing a whole training command by the lines of progress that it prints."""

import os
import re
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

# That of `cbsum train`, and that of OpenNMT-py.
_PROGRESS = re.compile(r"(?:^\[xe\] |\] Step +)(\d+)/")


class Timing(NamedTuple):
    seconds: float  # of an update, with the making of its batch
    megabytes: int


def time_training(command: Sequence[object], folder: Path, variables: Mapping[str, str]) -> Timing:
    """The clock runs from the first line of progress to the last, which leaves out the start-up."""
    lines, times = [], {}
    with subprocess.Popen(
        [str(word) for word in command],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        cwd=folder,
        env=os.environ | variables,
        text=True,
    ) as process:
        for line in process.stdout or ():
            lines.append(line)
            progress = _PROGRESS.search(line)
            if progress:
                times[int(progress[1])] = time.perf_counter()
        _, status, usage = os.wait4(process.pid, 0)
    if status or len(times) < 2:
        sys.exit(f"{command} failed:\n{''.join(lines[-30:])}")
    first, last = min(times), max(times)
    seconds = (times[last] - times[first]) / (last - first)
    return Timing(seconds, round(usage.ru_maxrss * 1024 / 1e6))
