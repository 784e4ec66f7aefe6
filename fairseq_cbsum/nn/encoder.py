"""The encoder, and what the other parts share with it: the embedding, a base class and the LSTM."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from typing import NamedTuple, cast

import torch
from torch import Tensor, nn
from torch.func import functional_call
from torch.nn.functional import pad
from torch.nn.utils.rnn import PackedSequence

from fairseq_cbsum.config import PAD, UNK, ModelConfig
from fairseq_cbsum.kernels import native
from fairseq_cbsum.kernels.native import Kernels, precise, without_autocast

# Larger counts of a word share the last embedding.
_MOST_COUNTED = 10
COUNT_KINDS = 2 * _MOST_COUNTED
# Without gradients, the product of fewer rows is faster in torch.
_MANY_ROWS = 1024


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
        kernels: Those that the model has chosen. A part on its own runs in plain torch.
    """

    embedding: Embedding
    kernels = Kernels()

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


class EncoderStates(NamedTuple):
    """What an encoder makes of some articles, before the bridge.

    Attributes:
        states: [B, S, 2 * encoder_dim], the h_i. Their values at padding do not matter.
        h: [B, 2 * encoder_dim], the final hidden state.
        c: [B, 2 * encoder_dim], the final cell state.
    """

    states: Tensor
    h: Tensor
    c: Tensor


class Encoded(NamedTuple):
    """A batch of articles as the decoders see it.

    Attributes:
        words: [B, S], padded on the right.
        lengths: [B].
        states: [B, S, 2 * encoder_dim], the h_i.
        h: [B, decoder_dim], both decoders' first hidden state.
        c: [B, decoder_dim], both decoders' first cell state.
    """

    words: Tensor
    lengths: Tensor
    states: Tensor
    h: Tensor
    c: Tensor

    def detach(self) -> "Encoded":
        """The same, through which no gradient reaches the encoder."""
        return Encoded(*map(Tensor.detach, self))


class Encoder(Part):
    """A bidirectional LSTM and the bridge. For another encoder, override ``build`` and ``read``.

    Attributes:
        dictionary: The spelling of each id, for calls that give none. fairseq's task sets it.
    """

    dictionary: Sequence[str] = ()

    def __init__(self, config: ModelConfig, embedding: nn.Module) -> None:
        super().__init__(config, embedding)
        self.bridge_h = nn.Linear(2 * config.encoder_dim, config.decoder_dim)
        self.bridge_c = nn.Linear(2 * config.encoder_dim, config.decoder_dim)

    def build(self, config: ModelConfig) -> None:
        """Make the layers that ``read`` uses, with the sizes in ``config``."""
        if config.word_counts:
            self.counts = CountEmbedding(config.embed_dim)
        self.lstm = nn.LSTM(config.embed_dim, config.encoder_dim, bidirectional=True)
        self.upper = nn.ModuleList(
            nn.LSTM(2 * config.encoder_dim, config.encoder_dim, bidirectional=True)
            for _ in range(config.layers - 1)
        )

    def read(self, words: Tensor, lengths: Tensor, dictionary: Sequence[str]) -> EncoderStates:
        """Compute a state for each word, and the final state.

        Args:
            words: [B, S], padded on the right.
            lengths: [B].
            dictionary: The spelling of each id, for an encoder with a tokenizer of its own.
        """
        embedded = self.embedding(words)
        if self.config.word_counts:
            embedded = embedded + self.counts(words)
        states, h, c = run_lstm(self.lstm, embedded, lengths, self.kernels)
        for lstm in self.upper:
            states, h, c = run_lstm(cast(nn.LSTM, lstm), states, lengths, self.kernels)
        return EncoderStates(states, h, c)

    def forward(
        self, src_tokens: Tensor, src_lengths: Tensor | None = None, dictionary: Sequence[str] = ()
    ) -> Encoded:
        """Read some articles, and bridge their final state to the decoders.

        Args:
            src_tokens: [B, S], padded on either side, with at least one word in each row.
            src_lengths: [B]. By default it is counted.
            dictionary: Goes to ``read``.
        """
        words = pad_right(src_tokens)
        lengths = (words != PAD).sum(dim=1) if src_lengths is None else src_lengths
        with self.precision():
            states, h, c = self.read(words, lengths, dictionary or self.dictionary)
            h = torch.relu(project(self.bridge_h, h, self.kernels))
            c = torch.relu(project(self.bridge_c, c, self.kernels))
        return Encoded(words, lengths, states, precise(h), precise(c))


def run_lstm(
    lstm: nn.LSTM,
    inputs: Tensor,
    lengths: Tensor,
    kernels: Kernels,
    start: tuple[Tensor, Tensor] | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    """The states [B, S, D * H] and the top layer's last h and c [B, D * H], for D directions.

    ``inputs`` is [B, S, E], padded on the right. ``start`` is h and c [B, H], by default zeros.
    """
    is_simple = native.is_exactly(nn.LSTM, lstm) and lstm.num_layers == 1 and not lstm.proj_size
    if is_simple and inputs.is_cpu and native.handles(precise(inputs)) and kernels.lstm:
        h, c = start or torch.zeros(2, len(inputs), lstm.hidden_size, dtype=torch.float32)
        return native.fused_lstm(lstm, inputs, lengths, h, c)

    # Many CPUs have no 16-bit LSTM. On a GPU autocast would mean fp16, even if bfloat16 is asked.
    weights = {name: precise(x) for name, x in lstm.named_parameters() if inputs.is_cpu}
    dtype = [*weights.values(), *lstm.parameters()][0].dtype
    directions = 2 if lstm.bidirectional else 1
    packing, copies = Packing.by_length(lengths, inputs.device), directions * lstm.num_layers
    packed = PackedSequence(packing.pack(inputs).to(dtype), torch.tensor(packing.rows_at_step))
    first = start and tuple(x[packing.order].to(dtype).repeat(copies, 1, 1) for x in start)
    # cuDNN has a backward pass only in training mode. Without dropout the modes are the same.
    was_training = lstm.training
    lstm.train(was_training or (torch.is_grad_enabled() and not lstm.dropout))
    try:
        with without_autocast(inputs):
            states, last = functional_call(lstm, weights, (packed, first))
    finally:
        lstm.train(was_training)
    h, c = (torch.cat([*x[-directions:]], dim=1)[packing.order.argsort()] for x in last)
    return packing.unpack(states.data, inputs.size(1)), h, c


def project(layer: nn.Linear, inputs: Tensor, kernels: Kernels) -> Tensor:
    """``layer(inputs)``. On a CPU a kernel may be faster, in training and for many rows."""
    pays = torch.is_grad_enabled() or inputs.shape[:-1].numel() >= _MANY_ROWS
    fits = native.is_unchanged(nn.Linear, layer) and native.handles(inputs, layer.weight)
    if not (pays and fits and kernels.matmul and native.has_product_for(layer.weight)):
        return cast(Tensor, layer(inputs))
    flat: Tensor = native.Projection.apply(inputs.reshape(-1, inputs.size(-1)), layer.weight)
    if layer.bias is not None:
        flat = flat.add_(layer.bias)
    return flat.view(*inputs.shape[:-1], len(layer.weight))


def pad_right(words: Tensor) -> Tensor:
    """``words`` [B, L] with all padding after the words."""
    return words.gather(1, torch.argsort((words == PAD).to(torch.uint8), dim=1, stable=True))


@dataclass(frozen=True)
class Packing:
    """The N real words of M texts, listed position by position.

    At each position the longest text comes first, so those that go on are always a prefix.

    Attributes:
        lengths: [M], on the CPU.
        order: [M], the texts from the longest to the shortest.
        rows_at_step: How many texts have a word at each position.
        row: [N], the text of each word.
        position: [N], its position in that text.
    """

    lengths: Tensor
    order: Tensor
    rows_at_step: list[int]
    row: Tensor
    position: Tensor

    @staticmethod
    def by_length(lengths: Tensor, device: torch.device) -> "Packing":
        """For texts of these ``lengths`` on ``device``. Only here is a GPU waited for."""
        lengths = lengths.cpu()
        order = lengths.argsort(descending=True, stable=True)
        is_word = torch.arange(int(lengths.max()))[:, None] < lengths[order]
        position, rank = is_word.nonzero(as_tuple=True)
        order, row, position = (
            x.to(device, non_blocking=True) for x in (order, order[rank], position)
        )
        return Packing(lengths, order, is_word.sum(dim=1).tolist(), row, position)

    def pack(self, padded: Tensor) -> Tensor:
        """From ``padded`` [M, T, ...] to [N, ...]."""
        return padded.flatten(0, 1).index_select(0, self.row * padded.size(1) + self.position)

    def unpack(self, packed: Tensor, length: int | None = None) -> Tensor:
        """From ``packed`` [N, ...] to [M, T, ...], with zeros as padding, up to any ``length``."""
        size = len(self.lengths), length or len(self.rows_at_step), *packed.shape[1:]
        return packed.new_zeros(size).index_put((self.row, self.position), packed)


class CountEmbedding(nn.Module):
    """How often an article has each word, which an LSTM can hardly work out for itself.

    It starts at zero, so that a trained encoder can take it on and lose nothing.
    """

    def __init__(self, dim: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.zeros(2, COUNT_KINDS, dim))

    def forward(self, words: Tensor) -> Tensor:
        of_words, of_bigrams = map(nn.functional.embedding, occurrences(words), self.weight)
        return of_words + of_bigrams


def occurrences(words: Tensor) -> tuple[Tensor, Tensor]:
    """A number below COUNT_KINDS for each of the ``words`` [B, S], and for the bigram it ends.

    It tells how often the row has that word or bigram, and whether this is the first time.
    """
    return _kinds(words), _kinds(pad(words, (1, -1), value=PAD) * 2**32 + words)


def _kinds(keys: Tensor) -> Tensor:
    ordered, order = keys.sort(dim=1, stable=True)
    start, end = (torch.searchsorted(ordered, ordered, right=x) for x in (False, True))
    is_first = start == torch.arange(keys.size(1), device=keys.device)
    found = 2 * ((end - start).clamp(max=_MOST_COUNTED) - 1) + is_first
    return torch.empty_like(found).scatter_(1, order, found)
