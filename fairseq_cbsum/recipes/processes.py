"""How many processes train, and how many articles each of them takes."""

from typing import NamedTuple

import torch

from fairseq_cbsum.errors import CbsumError
from fairseq_cbsum.recipes.flags import Flags, parse_flags

# Below this, launching kernels sets a GPU's time, and a smaller share of the batch is no faster.
LEAST_GPU_BATCH = 16


class Processes(NamedTuple):
    """How the recipe's batch is shared out."""

    number: int
    gpus: int  # of the machine, whether they are used or not
    batch_size: int
    update_freq: int

    @classmethod
    def choose(cls, batch: int, asked: int | None, update_freq: int, cpu: bool) -> "Processes":
        """Share out ``batch`` among the ``asked`` number of processes, or the GPUs that help."""
        gpus = 0 if cpu else torch.cuda.device_count()
        useful = range(min(gpus, batch // (update_freq * LEAST_GPU_BATCH)), 0, -1)
        count = asked or next((n for n in useful if batch % (n * update_freq) == 0), 1)
        if gpus and count > gpus:
            raise CbsumError(f"--processes is {count}, but there are {gpus} GPUs")
        if batch % (count * update_freq):
            raise CbsumError(
                f"the batch of {batch} cannot be shared evenly by --processes {count} "
                f"with --update-freq {update_freq}"
            )
        return cls(count, gpus, batch // (count * update_freq), update_freq)

    def program(self) -> list[str]:
        """The words that start ``fairseq-train`` in these processes."""
        if self.number == 1 or self.gpus:
            return ["fairseq-train"]
        return [
            "torchrun",
            "--standalone",
            f"--nproc-per-node={self.number}",
            "--no-python",
            "fairseq-train",
        ]

    def flags(self) -> Flags:
        """The flags that tell ``fairseq-train`` of them."""
        text = f"--batch-size {self.batch_size} --distributed-world-size {self.number}"
        if self.update_freq > 1:
            text += f" --update-freq {self.update_freq}"
        if self.number > 1 and not self.gpus:
            text += " --cpu --distributed-backend gloo --ddp-backend legacy_ddp"
        return parse_flags(text)
