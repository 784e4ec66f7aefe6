"""First weights."""

import torch
from torch import Tensor, nn

_AROUND_THE_POINTER_LSTM = (
    "input.weight",
    "W_h.weight",
    "W_s.weight",
    "output.weight",
    "gate.weight",
    "v",
)
# A layer that an extension adds under another name keeps the weights that it was given.
_STOCK = {
    *(name.partition(".")[0] for name in _AROUND_THE_POINTER_LSTM),
    *("lstm", "upper", "bridge_h", "bridge_c", "lower", "cell", "w_c", "vocabulary"),
}


@torch.no_grad()
def initialise(part: nn.Module, scheme: str) -> None:
    """Draw the weights of the embedding, the encoder or a decoder.

    ``tiny`` has LSTM weights uniform in +-0.02, and all others normal with deviation 1e-4,
    truncated at two deviations. ``paper`` is See et al.'s released system: the same, but for the
    layers around the pointer decoder's LSTM, which have TensorFlow's default, Glorot's draw.
    ``scaled`` keeps torch's draws, which follow each layer's width and learn sooner with Adam.
    In all, forget gates start with a bias of 1, and w_c at 0.
    """
    weights = dict(part.named_parameters())
    for path, weight in weights.items():
        if isinstance(part, nn.Embedding) or path.partition(".")[0] in _STOCK:
            _draw(weight, path.rpartition(".")[2], scheme, isinstance(part, nn.Embedding))
    for path in _AROUND_THE_POINTER_LSTM:
        if scheme == "paper" and path in weights:
            # TensorFlow takes a vector's length for both its inputs and its outputs.
            bound = (6 / (weights[path].size(0) + weights[path].size(-1))) ** 0.5
            weights[path].uniform_(-bound, bound)


def _draw(weight: Tensor, name: str, scheme: str, is_embedding: bool) -> None:
    if name == "w_c" or name.startswith("bias"):
        weight.zero_()
        if name.startswith("bias_ih"):
            weight.chunk(4)[1].fill_(1.0)
    elif scheme != "scaled" and name.startswith(("weight_ih", "weight_hh")):
        weight.uniform_(-0.02, 0.02)
    elif scheme != "scaled":
        nn.init.trunc_normal_(weight, std=1e-4, a=-2e-4, b=2e-4)
    elif is_embedding:
        weight.normal_(std=0.3)
    elif name == "v":
        weight.normal_(std=weight.numel() ** -0.5)
