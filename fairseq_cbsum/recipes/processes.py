"""How many processes train, and how many articles each of them takes."""

from typing import NamedTuple

import torch

from fairseq_cbsum.errors import CbsumError
from fairseq_cbsum.recipes.flags import Flags, parse_flags


class Processes(NamedTuple):
    """How the recipe's batch is shared out."""

    number: int
    on_gpu: bool
    batch_size: int
    update_freq: int

    @classmethod
    def choose(cls, batch: int, asked: int | None, update_freq: int, cpu: bool) -> "Processes":
        """Share out ``batch`` among the ``asked`` number of processes, or among the GPUs."""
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
        """The words that start ``fairseq-train`` in these processes."""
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
        """The flags that tell ``fairseq-train`` of them."""
        text = f"--batch-size {self.batch_size} --distributed-world-size {self.number}"
        if self.update_freq > 1:
            text += f" --update-freq {self.update_freq}"
        if self.number > 1 and not self.on_gpu:
            text += " --cpu --distributed-backend gloo --ddp-backend legacy_ddp"
        return parse_flags(text)
