"""Running one of fairseq's commands: its processes, its log file and its progress."""

import json
import re
import shutil
import sys
import sysconfig
from collections import deque
from collections.abc import Sequence
from pathlib import Path
from subprocess import DEVNULL, PIPE, STDOUT, Popen
from typing import NamedTuple

import torch

from fairseq_cbsum.errors import CbsumError
from fairseq_cbsum.recipes.flags import Flags, parse_flags

_PROGRAMS = ("fairseq-train", "fairseq-generate", "torchrun")
_ERROR = re.compile(r"fairseq-\w+: error: (.*)")
_RECORD = re.compile(r" \| INFO \| (train_inner|valid) \| (\{.*\})$")
_SHOWN = ("loss", "coverage_loss", "greedy_reward", "greedy_length", "rougeL")


class Processes(NamedTuple):
    """How the recipe's batch is shared out."""

    number: int
    on_gpu: bool
    batch_size: int
    update_freq: int

    @classmethod
    def choose(cls, batch: int, asked: int | None, update_freq: int, cpu: bool) -> "Processes":
        gpus = 0 if cpu else torch.cuda.device_count()
        fitting = (n for n in range(gpus, 0, -1) if batch % (n * update_freq) == 0)
        count = asked or next(fitting, 1)
        if gpus and count > gpus:
            raise CbsumError(f"--processes is {count}, but there are {gpus} GPUs")
        if batch % (count * update_freq):
            raise CbsumError(
                f"the batch of {batch} cannot be shared evenly by --processes {count} "
                f"with --update-freq {update_freq}"
            )
        return cls(count, gpus > 0, batch // (count * update_freq), update_freq)

    def program(self) -> list[str]:
        if self.number == 1 or self.on_gpu:
            return ["fairseq-train"]
        return [
            "torchrun",
            "--standalone",
            f"--nproc-per-node={self.number}",
            "--no-python",
            "fairseq-train",
        ]

    def flags(self) -> Flags:
        text = f"--batch-size {self.batch_size} --distributed-world-size {self.number}"
        if self.update_freq > 1:
            text += f" --update-freq {self.update_freq}"
        if self.number > 1 and not self.on_gpu:
            text += " --cpu --distributed-backend gloo --ddp-backend legacy_ddp"
        return parse_flags(text.split())


def run_fairseq(
    command: Sequence[str], name: str, log: Path, last_update: int = 0, locks: Sequence[int] = ()
) -> None:
    """Run ``command``, append all that it prints to ``log``, and show its progress as ``name``.

    The command holds the file descriptors ``locks`` too, in case it outlives this process.
    """
    # The programs of this Python's environment, whether or not that is on the PATH.
    scripts = sysconfig.get_path("scripts")
    programs = {word: shutil.which(word, path=scripts) for word in _PROGRAMS}
    tail: deque[str] = deque(maxlen=12)
    cause = None
    with (
        open(log, "a", encoding="utf-8", buffering=1) as file,
        Popen(
            [programs.get(word) or word for word in command],
            stdin=DEVNULL,
            stdout=PIPE,
            stderr=STDOUT,
            encoding="utf-8",
            errors="replace",
            pass_fds=locks,
        ) as process,
    ):
        try:
            for line in process.stdout or ():
                file.write(line)
                tail.append(line[:300].rstrip())
                if not cause and (error := _ERROR.search(line)):
                    cause = error[1].strip()
                if shown := _progress(line.rstrip(), last_update):
                    print(f"[{name}] {shown}", file=sys.stderr, flush=True)
        except BaseException:
            process.terminate()
            raise
    if process.returncode:
        cause = cause or "\n".join([f"exit status {process.returncode}, after:", *tail])
        raise CbsumError(f"the {name} stage failed (its log is {log}): {cause}")


def _progress(line: str, last_update: int) -> str | None:
    if " | WARNING | " in line:
        return "warning: " + line.split(" | ", 3)[-1]
    match = _RECORD.search(line)
    if not match:
        return None
    values = {key.removeprefix("valid_"): value for key, value in json.loads(match[2]).items()}
    figures = ", ".join(f"{name} {values[name]}" for name in _SHOWN if name in values)
    if match[1] == "valid":
        return f"validation: {figures}"
    done, rate = int(values["num_updates"]), float(values.get("ups") or 0)
    left = f", about {(last_update - done) / rate / 60:.0f} min left" if rate else ""
    return f"{done}/{last_update}: {figures}{left}"
