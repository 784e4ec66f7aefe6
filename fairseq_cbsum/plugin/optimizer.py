"""The optimizers of our model: Adagrad with an initial accumulator, and a faster step for Adam."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, List

import torch
from fairseq.dataclass import FairseqDataclass
from fairseq.optim import FairseqOptimizer, register_optimizer
from fairseq.optim.adam import Adam, FairseqAdam
from omegaconf import II
from torch import Tensor
from torch.optim.adamw import adamw

from fairseq_cbsum.errors import check_bounds
from fairseq_cbsum.kernels.native import scale_and_clip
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
        if self._fused:
            _OnePassClipping(self)

    @property
    def optimizer_config(self) -> dict[str, Any]:
        return {
            "lr": self.cfg.lr[0],
            "initial_accumulator_value": self.cfg.initial_accumulator,
            "weight_decay": self.cfg.weight_decay,
        }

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
        optimizer.optimizer.step = partial(_adam_step, optimizer.optimizer)
        # A wrapper for 16 bits has a scaling of its own.
        if type(optimizer) is FairseqAdam:
            _OnePassClipping(optimizer)


class _OnePassClipping:
    """It takes over three methods of an ``optimizer`` on a CPU. The scaling of the gradients then
    waits for the clipping that follows, and shares its pass over memory."""

    def __init__(self, optimizer: FairseqOptimizer) -> None:
        self._optimizer, self._step, self._scale = optimizer, optimizer.step, 1.0
        optimizer.multiply_grads, optimizer.clip_grad_norm = self.multiply_grads, self.clip
        optimizer.step = self.step

    def multiply_grads(self, c: Any) -> None:
        self._scale *= float(c)

    def clip(self, max_norm: float, aggregate_norm_fn: Any = None) -> Tensor:
        scale, self._scale = self._scale, 1.0
        return scale_and_clip(self._optimizer.params, scale, max_norm)

    def step(self, *arguments: Any, **options: Any) -> Any:
        if self._scale != 1:
            self.clip(0)
        return self._step(*arguments, **options)


@torch.no_grad()
def _adam_step(optimizer: Adam, closure: Callable[[], Any] | None = None) -> Any:
    """The step of fairseq's Adam, in one pass over each weight in place of eight."""
    with torch.enable_grad():
        loss = closure() if closure else None
    for group in optimizer.param_groups:
        by_step = defaultdict(list)
        for weight in (x for x in group["params"] if x.grad is not None):
            state = optimizer.state[weight]
            if not state:
                mean, square = torch.zeros_like(weight), torch.zeros_like(weight)
                state.update(step=0, exp_avg=mean, exp_avg_sq=square)
            state["step"] += 1
            by_step[state["step"]].append(weight)
        beta1, beta2 = group["betas"]
        for step, weights in by_step.items():
            adamw(
                params=weights,
                grads=[x.grad for x in weights],
                exp_avgs=[optimizer.state[x]["exp_avg"] for x in weights],
                exp_avg_sqs=[optimizer.state[x]["exp_avg_sq"] for x in weights],
                max_exp_avg_sqs=[],
                state_steps=list(torch.full([len(weights)], step - 1.0)),
                fused=True,
                amsgrad=False,
                maximize=False,
                beta1=beta1,
                beta2=beta2,
                lr=group["lr"],
                weight_decay=group["weight_decay"],
                # fairseq adds epsilon before the correction of the bias, and torch after it.
                eps=group["eps"] / (1 - beta2**step) ** 0.5,
            )
    return loss
