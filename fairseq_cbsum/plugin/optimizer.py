"""The optimizers of our model: Adagrad with an initial accumulator, and a faster step for Adam."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, List

import torch
from fairseq.dataclass import FairseqDataclass
from fairseq.optim import FairseqOptimizer, register_optimizer
from fairseq.optim.adam import Adam
from omegaconf import II
from torch import Tensor

from fairseq_cbsum.errors import check_bounds
from fairseq_cbsum.kernels.native import adam_step, scale_and_clip
from fairseq_cbsum.plugin.compat import flag


@dataclass
class AdagradFlags(FairseqDataclass):
    initial_accumulator: float = flag("the sum of squared gradients starts at this", 0.1)
    weight_decay: float = flag("weight decay", 0.0)
    lr: List[float] = II("optimization.lr")


@register_optimizer("cbsum_adagrad", dataclass=AdagradFlags)
class CbsumAdagrad(FairseqOptimizer):
    """fairseq's own Adagrad starts at 0, so its first step moves every weight by the full rate."""

    def __init__(self, cfg: AdagradFlags, params: Sequence[Tensor]) -> None:
        super().__init__(cfg)
        check_bounds("--initial-accumulator", cfg.initial_accumulator, 0)
        check_bounds("--weight-decay", cfg.weight_decay, 0)
        self._fused = all(param.is_cpu for param in params) or None
        self._optimizer = torch.optim.Adagrad(params, fused=self._fused, **self.optimizer_config)
        self._scale = 1.0

    @property
    def optimizer_config(self) -> dict[str, Any]:
        return {
            "lr": self.cfg.lr[0],
            "initial_accumulator_value": self.cfg.initial_accumulator,
            "weight_decay": self.cfg.weight_decay,
        }

    def multiply_grads(self, c: Any) -> None:
        """On a CPU this waits for the clipping that follows, and shares its pass over memory."""
        if self._fused:
            self._scale *= float(c)
        else:
            super().multiply_grads(c)

    def clip_grad_norm(self, max_norm: float, aggregate_norm_fn: Any = None) -> Any:
        if not self._fused:
            return super().clip_grad_norm(max_norm, aggregate_norm_fn)
        scale, self._scale = self._scale, 1.0
        return scale_and_clip(self.params, scale, max_norm)

    def step(self, *arguments: Any, **options: Any) -> Any:
        if self._scale != 1:
            self.clip_grad_norm(0)
        return super().step(*arguments, **options)

    def load_state_dict(self, state_dict: dict[str, Any], optimizer_overrides: Any = None) -> None:
        # Whether the step is fused depends on this run's device, not on the checkpoint's.
        for group in state_dict["param_groups"]:
            group["fused"] = self._fused
        super().load_state_dict(state_dict, optimizer_overrides)

    @property
    def supports_flat_params(self) -> bool:
        return True


def fuse_adam(optimizer: FairseqOptimizer) -> None:
    """Give fairseq's Adam, and no other ``optimizer``, a fused step on a CPU."""
    is_float32 = all(x.is_cpu and x.dtype == torch.float32 for x in optimizer.params)
    if is_float32 and type(optimizer.optimizer) is Adam:
        optimizer.optimizer.step = partial(adam_step, optimizer.optimizer)
