"""First weights."""

from collections.abc import Iterator

import torch
from torch import Tensor, nn

from fairseq_cbsum.nn.pointer_decoder import PointerDecoder

WEIGHT_INITS = ("paper", "scaled", "tiny")


@torch.no_grad()
def initialise(model: nn.Module, scheme: str) -> None:
    """Draw ``model``'s weights.

    ``tiny`` has LSTM weights uniform in +-0.02, and all others normal with deviation 1e-4, cut at
    two deviations. ``paper`` is See et al.'s released system: the same, but for the layers around
    the pointer decoder's LSTM, which have TensorFlow's default, Glorot's uniform draw.
    ``scaled`` keeps torch's draws, which follow each layer's width and learn sooner with Adam.
    In all, forget gates start with a bias of 1, and w_c at 0.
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
            elif scheme != "scaled" and recurrent:
                weight.uniform_(-0.02, 0.02)
            elif scheme != "scaled":
                nn.init.trunc_normal_(weight, std=1e-4, a=-2e-4, b=2e-4)
            elif isinstance(module, nn.Embedding):
                weight.normal_(std=0.3)
            elif name == "v":
                weight.normal_(std=weight.numel() ** -0.5)
    if scheme == "paper":
        for tensor in _around_the_pointer_lstm(model):
            # TensorFlow takes a vector's length for both its inputs and its outputs.
            bound = (6 / (tensor.size(0) + tensor.size(-1))) ** 0.5
            tensor.uniform_(-bound, bound)


def _around_the_pointer_lstm(model: nn.Module) -> Iterator[Tensor]:
    for decoder in model.modules():
        if isinstance(decoder, PointerDecoder):
            layers = decoder.input, decoder.W_h, decoder.W_s, decoder.output, decoder.gate
            yield from (layer.weight for layer in layers if layer is not None)
            yield decoder.v
