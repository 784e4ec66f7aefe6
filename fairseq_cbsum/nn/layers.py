"""The one embedding that the encoder and both decoders share, and their base class."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from fairseq_cbsum.config import ModelConfig
from fairseq_cbsum.symbols import PAD, UNK


def in_vocabulary(words: Tensor, vocab_size: int) -> Tensor:
    """``words`` with ``<unk>`` in place of those outside the vocabulary."""
    return torch.where(words < vocab_size, words, UNK)


class Embedding(nn.Embedding):
    """Takes any dictionary id. A word outside the vocabulary gets ``<unk>``'s vector."""

    def __init__(self, vocab_size: int, dim: int, dropout: float) -> None:
        super().__init__(vocab_size, dim)
        self.dropout = nn.Dropout(dropout)

    def forward(self, words: Tensor) -> Tensor:
        embedded: Tensor = self.dropout(super().forward(in_vocabulary(words, self.num_embeddings)))
        return embedded

    @contextmanager
    def detached(self) -> Iterator[None]:
        """What is embedded within the block sends no gradient back."""
        was_trained = self.weight.requires_grad
        self.requires_grad_(False)
        try:
            yield
        finally:
            self.requires_grad_(was_trained)


class Part(nn.Module):
    """The encoder, a decoder or the selector. ``build`` makes its layers.

    Attributes:
        config: The model's settings.
        embedding: The shared embedding, whose weights belong to the model and not to this part.
    """

    embedding: Embedding

    def __init__(self, config: ModelConfig, embedding: nn.Module) -> None:
        super().__init__()
        self.config = config
        self.share(embedding)
        self.build(config)

    def share(self, embedding: nn.Module) -> None:
        """Use ``embedding`` without making it a child of this module."""
        vars(self)["embedding"] = embedding

    def build(self, config: ModelConfig) -> None:
        raise NotImplementedError

    def precision(self) -> AbstractContextManager[object]:
        """The context to compute in: with 16-bit products if asked for, or if the weights are."""
        weight = self.embedding.weight
        if weight.dtype.itemsize == 2:
            return torch.autocast(weight.device.type, weight.dtype)
        if self.config.cbsum_bf16:
            return torch.autocast(weight.device.type, torch.bfloat16)
        return nullcontext()


# First weights.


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


# How often an article has each of its words, which an LSTM can hardly work out for itself.


# Larger counts share the last embedding.
_MOST_COUNTED = 10
KINDS = 2 * _MOST_COUNTED


def occurrences(words: Tensor) -> tuple[Tensor, Tensor]:
    """For each of the ``words`` [B, S], and for the bigram that it ends, a number below KINDS.

    It tells how often the row has that word or bigram, and whether this is the first time.
    """
    return _kinds(words), _kinds(pad(words, (1, -1), value=PAD) * 2**32 + words)


def _kinds(keys: Tensor) -> Tensor:
    ordered, order = keys.sort(dim=1, stable=True)
    start, end = (torch.searchsorted(ordered, ordered, right=x) for x in (False, True))
    is_first = start == torch.arange(keys.size(1), device=keys.device)
    found = 2 * ((end - start).clamp(max=_MOST_COUNTED) - 1) + is_first
    return torch.empty_like(found).scatter_(1, order, found)


class CountEmbedding(nn.Module):
    """It starts at zero, so that a trained encoder can take it on and lose nothing."""

    def __init__(self, dim: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.zeros(2, KINDS, dim))

    def forward(self, words: Tensor) -> Tensor:
        of_words, of_bigrams = map(nn.functional.embedding, occurrences(words), self.weight)
        return of_words + of_bigrams
