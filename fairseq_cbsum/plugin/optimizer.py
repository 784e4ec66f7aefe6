"""The optimizers of our model: Adagrad with an initial accumulator, and a faster step for Adam."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, List

import torch
from fairseq.dataclass import FairseqDataclass
from fairseq.optim import FairseqOptimizer, adam, register_optimizer
from omegaconf import II
from torch import Tensor
from torch.optim.adamw import adamw

from fairseq_cbsum.errors import check_bounds
from fairseq_cbsum.kernels.native import scale_and_clip
from fairseq_cbsum.plugin.compat import flag


class _OnePassClipping(FairseqOptimizer):
    """On a CPU the gradients' scaling waits for the clipping, and shares its pass over memory."""

    _fused: bool | None = True
    _scale = 1.0

    def multiply_grads(self, c: Any) -> None:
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


@dataclass
class AdagradFlags(FairseqDataclass):
    initial_accumulator: float = flag("the sum of squared gradients starts at this", 0.1)
    weight_decay: float = flag("weight decay", 0.0)
    lr: List[float] = II("optimization.lr")


@register_optimizer("cbsum_adagrad", dataclass=AdagradFlags)
class CbsumAdagrad(_OnePassClipping):
    """fairseq's own Adagrad starts at 0, so its first step moves every weight by the full rate."""

    def __init__(self, cfg: AdagradFlags, params: Sequence[Tensor]) -> None:
        super().__init__(cfg)
        check_bounds("--initial-accumulator", cfg.initial_accumulator, 0)
        check_bounds("--weight-decay", cfg.weight_decay, 0)
        self._fused = all(param.is_cpu for param in params) or None
        self._optimizer = torch.optim.Adagrad(params, fused=self._fused, **self.optimizer_config)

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


class FairseqAdam(_OnePassClipping, adam.FairseqAdam):
    """It keeps the name of fairseq's class, since a checkpoint holds that."""


def fuse_adam(optimizer: FairseqOptimizer) -> None:
    """On a CPU, give fairseq's own Adam a fused step, and one pass for scaling and clipping."""
    is_float32 = all(x.is_cpu and x.dtype == torch.float32 for x in optimizer.params)
    is_default = type(optimizer) is adam.FairseqAdam and type(optimizer.optimizer) is adam.Adam
    if is_float32 and is_default:
        optimizer.__class__ = FairseqAdam
        optimizer.optimizer.step = partial(_adam_step, optimizer.optimizer)


@torch.no_grad()
def _adam_step(optimizer: adam.Adam, closure: Callable[[], Any] | None = None) -> Any:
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
