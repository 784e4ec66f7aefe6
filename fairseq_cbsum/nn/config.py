"""The sizes and switches of a model."""

from dataclasses import dataclass


@dataclass(frozen=True)
class ModelConfig:
    """The defaults are the paper's. ``encoder_dim`` is the width of each direction."""

    vocab_size: int = 50_000
    embed_dim: int = 128
    encoder_dim: int = 256
    decoder_dim: int = 256
    attention_dim: int = 512
    output_dim: int = 256
    closed_book: bool = True
    pointer: bool = True
    coverage: bool = False
    dropout: float = 0.0
    weight_init: str = "paper"
    bf16: bool = False
    cuda_graphs: bool = False
    # The ablations.
    layers: int = 1
    second_pointer: bool = False
    frozen_encoder: bool = False
