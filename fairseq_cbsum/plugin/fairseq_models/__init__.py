"""fairseq's own Transformer, BART and LSTM, and the models of ``transformers``: which they are."""

import argparse
import os
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

import fairseq
import torch
from fairseq import utils
from fairseq.models import ARCH_MODEL_REGISTRY
from fairseq.models.lstm import LSTMModel
from fairseq.models.transformer import TransformerModelBase
from torch import Tensor

from fairseq_cbsum.nn.closed_book import mean_state
from fairseq_cbsum.plugin.fairseq_models.hf_seq2seq import HfSeq2Seq

_POINTER_GENERATOR = Path("examples/pointer_generator/pointer_generator_src")


class Family(NamedTuple):
    """A model's widths, and the one vector of its encoder that the closed-book decoder sees."""

    memory_dim: int
    embed_dim: int
    # From the encoder's output and where the source has words [B, S], to [B, memory_dim].
    memory: Callable[[Any, Tensor], Tensor]


def is_fairseq_model(architecture: str) -> bool:
    """Whether ``architecture`` is one of fairseq's own families, or a subclass of one."""
    if architecture.startswith("transformer_pointer_generator"):
        register_pointer_generator()
    kind = ARCH_MODEL_REGISTRY.get(architecture, object)
    return issubclass(kind, LSTMModel | TransformerModelBase | HfSeq2Seq)


def register_pointer_generator() -> None:
    """fairseq has it among its examples, and takes only one ``--user-dir``."""
    if "transformer_pointer_generator" in ARCH_MODEL_REGISTRY:
        return
    # A wheel has the examples inside the package, and a source checkout beside it.
    package = Path(fairseq.__file__).parent
    if (package / _POINTER_GENERATOR).is_dir():
        import_module(".".join([package.name, *_POINTER_GENERATOR.parts]))
    elif (package.parent / _POINTER_GENERATOR).is_dir():
        user_dir = str(package.parent / _POINTER_GENERATOR)
        utils.import_user_module(argparse.Namespace(user_dir=user_dir))


def offer_pointer_generator() -> None:
    """Only if this package is the ``--user-dir``. Another may be about to register a copy of it."""
    folders = getattr(utils.import_user_module, "memo", ())
    if any(os.path.basename(folder) == "fairseq_cbsum" for folder in folders):
        register_pointer_generator()


def family_of(flags: Any) -> Family:
    """``flags`` are those of a model that has been built."""
    if issubclass(ARCH_MODEL_REGISTRY[flags._name], LSTMModel):
        directions = 2 if flags.encoder_bidirectional else 1
        width = 2 * directions * flags.encoder_hidden_size
        return Family(width, flags.decoder_embed_dim, _final_state)
    return Family(flags.encoder_embed_dim, flags.decoder_embed_dim, _mean_output)


def _final_state(output: Any, is_word: Tensor) -> Tensor:
    """The top layer's last h and c."""
    _, h, c, _ = output
    return torch.cat([h[-1], c[-1]], dim=1)


def _mean_output(output: Any, is_word: Tensor) -> Tensor:
    return mean_state(output["encoder_out"][0].transpose(0, 1), is_word)
