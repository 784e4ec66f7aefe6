"""First weights."""

import torch
from torch import nn

WEIGHT_INITS = ("paper", "scaled")


@torch.no_grad()
def initialise(model: nn.Module, scheme: str) -> None:
    """Draw ``model``'s weights.

    ``paper`` is See et al.'s: LSTM weights uniform in +-0.02, others normal with deviation 1e-4,
    cut at two deviations. ``scaled`` keeps torch's draws, which follow each layer's width and
    learn sooner with Adam. In both, forget gates start with a bias of 1, and w_c at 0.
    """
    for module in model.modules():
        recurrent = isinstance(module, nn.LSTM | nn.LSTMCell)
        for name, weight in module.named_parameters(recurse=False):
            if name == "w_c":
                weight.zero_()
            elif name.startswith("bias"):
                weight.zero_()
                if name.startswith("bias_ih"):
                    weight.chunk(4)[1].fill_(1.0)
            elif scheme == "paper" and recurrent:
                weight.uniform_(-0.02, 0.02)
            elif scheme == "paper":
                nn.init.trunc_normal_(weight, std=1e-4, a=-2e-4, b=2e-4)
            elif isinstance(module, nn.Embedding):
                weight.normal_(std=0.3)
            elif name == "v":
                weight.normal_(std=weight.numel() ** -0.5)
