"""For each family of fairseq's models: its sizes, and the one vector that its encoder gives."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from fairseq.models import ARCH_MODEL_REGISTRY
from fairseq.models.lstm import LSTMModel
from fairseq.models.transformer import TransformerModelBase
from torch import Tensor

from fairseq_cbsum.errors import CbsumError
from fairseq_cbsum.nn.bridged import mean_state


class Family(NamedTuple):
    memory_dim: int
    embed_dim: int
    # From the encoder's output and where the source has words [B, S], to [B, memory_dim].
    memory: Callable[[Any, Tensor], Tensor]


def family_of(flags: Any) -> Family:
    """``flags`` are those of a model that has been built."""
    kind = ARCH_MODEL_REGISTRY.get(flags._name, object)
    if issubclass(kind, LSTMModel):
        directions = 2 if flags.encoder_bidirectional else 1
        width = 2 * directions * flags.encoder_hidden_size
        return Family(width, flags.decoder_embed_dim, _final_state)
    if issubclass(kind, TransformerModelBase):
        return Family(flags.encoder_embed_dim, flags.decoder_embed_dim, _mean_output)
    cure = "; give --criterion cbsum_xe" if flags._name.startswith("cbsum") else ""
    raise CbsumError(
        "--criterion closed_book is for the encoder-decoder architectures transformer*, bart* "
        f"and lstm*, but --arch is {flags._name}{cure}"
    )


def _final_state(output: Any, is_word: Tensor) -> Tensor:
    """The top layer's last h and c."""
    _, h, c, _ = output
    return torch.cat([h[-1], c[-1]], dim=1)


def _mean_output(output: Any, is_word: Tensor) -> Tensor:
    return mean_state(output["encoder_out"][0].transpose(0, 1), is_word)
