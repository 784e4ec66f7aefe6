"""How many processes train, and how many articles each of them takes."""

from typing import NamedTuple

import torch

from fairseq_cbsum.errors import CbsumError
from fairseq_cbsum.train.flags import Flags, parse_flags
from fairseq_cbsum.train.options import TrainingOptions

# Below this, launching kernels sets a GPU's time, and a smaller share of the batch is no faster.
LEAST_GPU_BATCH = 16


class Processes(NamedTuple):
    """The words that start ``fairseq-train``, its flags for the batch, and notes for the user."""

    program: list[str]
    flags: Flags
    notes: list[str]


def share_batch(batch: int, options: TrainingOptions) -> Processes:
    """Share out ``batch`` among the processes that ``options`` ask for, or the GPUs that help."""
    gpus, parts = 0 if "--cpu" in options.flags else torch.cuda.device_count(), options.update_freq
    useful = range(min(gpus, batch // (parts * LEAST_GPU_BATCH)), 0, -1)
    count = options.processes or next((n for n in useful if batch % (n * parts) == 0), 1)
    if gpus and count > gpus:
        raise CbsumError(f"--processes is {count}, but there are {gpus} GPUs")
    if batch % (count * parts):
        raise CbsumError(
            f"the batch of {batch} cannot be shared evenly by --processes {count} "
            f"with --update-freq {parts}"
        )
    program, notes = "fairseq-train", []
    flags = f"--batch-size {batch // (count * parts)} --distributed-world-size {count}"
    if parts > 1:
        flags += f" --update-freq {parts}"
    if count > 1 and not gpus:
        program = f"torchrun --standalone --nproc-per-node={count} --no-python {program}"
        flags += " --cpu --distributed-backend gloo --ddp-backend legacy_ddp"
    if count < gpus and not options.processes:
        notes.append(
            f"using {count} of {gpus} GPUs: each needs an equal share of the batch, and one of "
            f"under {LEAST_GPU_BATCH} articles is no faster; see --batch-size and --processes"
        )
    return Processes(program.split(), parse_flags(flags), notes)
