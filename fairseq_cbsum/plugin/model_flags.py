"""The model's flags, the named architectures, and the way from both to a ``ModelConfig``."""

import argparse
import dataclasses
from dataclasses import dataclass, field
from typing import Any, Optional

from fairseq.dataclass import FairseqDataclass

from fairseq_cbsum.errors import CbsumError
from fairseq_cbsum.nn.config import ModelConfig
from fairseq_cbsum.nn.init import WEIGHT_INITS

# Each flag that is left out takes its value from here. Checkpoints store the values themselves.
ARCHITECTURES: dict[str, dict[str, Any]] = {
    "cbsum": {
        "vocab_size": 50_000,
        "max_source_positions": 400,
        "max_target_positions": 100,
        "embed_dim": 128,
        "encoder_dim": 256,
        "decoder_dim": 256,
        "attention_dim": 512,
        "output_dim": 256,
        "dropout": 0.0,
        "weight_init": "paper",
    },
    "cbsum_small": {
        "vocab_size": 10_000,
        "max_source_positions": 200,
        "max_target_positions": 100,
        "embed_dim": 64,
        "encoder_dim": 128,
        "decoder_dim": 128,
        "attention_dim": 64,
        "output_dim": 64,
        "dropout": 0.1,
        "weight_init": "scaled",
    },
}
# A big model is wider in all but its embedding, until it has as many parameters without a
# closed-book decoder as the plain one has with it.
_BIG = {
    "cbsum": {"encoder_dim": 444, "decoder_dim": 444, "attention_dim": 888, "output_dim": 444},
    "cbsum_small": {
        "encoder_dim": 236,
        "decoder_dim": 236,
        "attention_dim": 118,
        "output_dim": 118,
    },
}
for _name, _wider in _BIG.items():
    ARCHITECTURES[f"{_name}_big"] = ARCHITECTURES[_name] | _wider
    ARCHITECTURES[f"{_name}_2layer"] = ARCHITECTURES[_name] | {"layers": 2}
    ARCHITECTURES[f"{_name}_ptrdec"] = ARCHITECTURES[_name] | {"second_decoder": "pointer"}
# No ablation. A checkpoint may lack these flags, and then has these values.
PLAIN: dict[str, Any] = {"layers": 1, "second_decoder": "closed-book", "frozen_encoder": False}
SECOND_DECODERS = ("closed-book", "pointer")
TASK_SIZES = ("vocab_size", "max_source_positions", "max_target_positions")
WIDTHS = ("embed_dim", "encoder_dim", "decoder_dim", "attention_dim", "output_dim")
TASK_SIZE_HELP = {
    "vocab_size": "the model's vocabulary is the dictionary's first N entries; others are copied",
    "max_source_positions": "cut articles to this many words",
    "max_target_positions": "cut summaries to this many words for the loss",
}


def flag(help_text: str, default: Any = None) -> Any:
    """A dataclass field that fairseq turns into a command-line flag."""
    return field(default=default, metadata={"help": help_text})


def flag_name(name: str) -> str:
    return "--" + name.replace("_", "-")


@dataclass
class ModelFlags(FairseqDataclass):
    embed_dim: Optional[int] = flag("width of the shared embedding")
    encoder_dim: Optional[int] = flag("width of each direction of the encoder's LSTM")
    decoder_dim: Optional[int] = flag("width of both decoders' LSTMs")
    attention_dim: Optional[int] = flag("width of the attention's hidden layer")
    output_dim: Optional[int] = flag("width of the layer before the pointer decoder's softmax")
    dropout: Optional[float] = flag("dropout on the embeddings")
    weight_init: Optional[str] = flag("first weights: paper, scaled or tiny")
    embed_path: Optional[str] = flag("pretrained embeddings, as GloVe or word2vec text")
    coverage: bool = flag("let attention see its coverage, and add the coverage loss", False)
    no_pointer: bool = flag("switch copying off: a plain attention decoder", False)
    cbsum_bf16: bool = flag("compute matrix products in bfloat16", False)
    cbsum_cuda_graphs: bool = flag("train with a compiled decoder loop in CUDA graphs", False)
    layers: Optional[int] = flag("LSTM layers in the encoder and in the pointer decoder")
    second_decoder: Optional[str] = flag("the decoder that --gamma weighs: closed-book or pointer")
    fixed_encoder: Optional[str] = flag("take the encoder from this checkpoint, and freeze it")
    # The task fills in the rest, so that a checkpoint holds it.
    vocab_size: Optional[int] = flag(TASK_SIZE_HELP["vocab_size"])
    max_source_positions: Optional[int] = flag(TASK_SIZE_HELP["max_source_positions"])
    max_target_positions: Optional[int] = flag(TASK_SIZE_HELP["max_target_positions"])
    has_closed_book: bool = flag(argparse.SUPPRESS, False)
    frozen_encoder: bool = flag(argparse.SUPPRESS, False)
    data_stamp: Optional[str] = flag(argparse.SUPPRESS)


def complete(flags: Any) -> None:
    """Give the flags that were left out their architecture's values, and check them all."""
    for name, value in (PLAIN | ARCHITECTURES[flags._name]).items():
        if getattr(flags, name, None) is None:
            setattr(flags, name, value)
    for name in (*TASK_SIZES, *WIDTHS, "layers"):
        check_size(name, getattr(flags, name))
    if not 0 <= flags.dropout < 1:
        raise CbsumError(f"--dropout must be at least 0 and below 1, but is {flags.dropout}")
    if flags.weight_init not in WEIGHT_INITS:
        choices = " or ".join(WEIGHT_INITS)
        raise CbsumError(f"--weight-init must be {choices}, but is {flags.weight_init}")
    if flags.second_decoder not in SECOND_DECODERS:
        choices = " or ".join(SECOND_DECODERS)
        raise CbsumError(f"--second-decoder must be {choices}, but is {flags.second_decoder}")
    if flags.layers > 1 and getattr(flags, "cbsum_cuda_graphs", False):
        raise CbsumError(f"--cbsum-cuda-graphs does not work with --layers {flags.layers}")
    if getattr(flags, "fixed_encoder", None):
        flags.frozen_encoder = True


def check_size(name: str, value: int) -> None:
    # A vocabulary has the four control symbols and at least one word.
    least = 5 if name == "vocab_size" else 1
    if value < least:
        raise CbsumError(f"{flag_name(name)} must be at least {least}, but is {value}")


def model_config(flags: Any) -> ModelConfig:
    same_name = ARCHITECTURES["cbsum"].keys() & {f.name for f in dataclasses.fields(ModelConfig)}
    ablations = {name: getattr(flags, name, None) or plain for name, plain in PLAIN.items()}
    is_pointer = ablations.pop("second_decoder") == "pointer"
    return ModelConfig(
        **{name: getattr(flags, name) for name in same_name},
        **ablations,
        closed_book=flags.has_closed_book and not is_pointer,
        second_pointer=flags.has_closed_book and is_pointer,
        pointer=not flags.no_pointer,
        coverage=flags.coverage,
        bf16=flags.cbsum_bf16,
        cuda_graphs=getattr(flags, "cbsum_cuda_graphs", False),
    )
