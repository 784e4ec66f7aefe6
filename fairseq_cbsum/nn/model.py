"""The summarizer: an embedding, an encoder, two decoders and a selector."""

from dataclasses import replace

from torch import nn

from fairseq_cbsum.config import ModelConfig
from fairseq_cbsum.nn import backend
from fairseq_cbsum.nn.closed_book import BridgedDecoder as BridgedDecoder
from fairseq_cbsum.nn.closed_book import ClosedBookDecoder
from fairseq_cbsum.nn.encoder import Encoder
from fairseq_cbsum.nn.layers import Embedding, initialise
from fairseq_cbsum.nn.pointer_decoder import PointerDecoder
from fairseq_cbsum.nn.selector import Selector

# The attributes for a second decoder, which serves only in training.
SECOND_DECODERS = ("closed_book", "second_pointer")
# The parts that a model may lack, and that a training may add to it, with their names in the log.
OPTIONAL_PARTS = dict.fromkeys(SECOND_DECODERS, "second decoder") | {
    "selector": "selector",
    "encoder.counts": "embedding of word counts",
}


class ClosedBookSummarizer(nn.Module):
    """A pointer-generator that shares its encoder with a closed-book decoder.

    Args:
        config: The sizes and switches.
        encoder: The class of the encoder.
        decoder: The class of the pointer decoder.
        closed_book: The class of the closed-book decoder, which is built if ``config`` asks.
        selector: The class of the selector, which is built if ``config`` asks.
    """

    def __init__(
        self,
        config: ModelConfig,
        encoder: type[Encoder] = Encoder,
        decoder: type[PointerDecoder] = PointerDecoder,
        closed_book: type[ClosedBookDecoder] = ClosedBookDecoder,
        selector: type[Selector] = Selector,
    ) -> None:
        super().__init__()
        self.config = config
        self.embedding = Embedding(config.vocab_size, config.embed_dim, config.dropout)
        self.encoder = encoder(config, self.embedding)
        self.decoder = decoder(config, self.embedding)
        for part in (self.embedding, self.encoder, self.decoder):
            initialise(part, config.weight_init)

        # Drawn last, so that with one seed the other weights are the same with and without it.
        self.closed_book: ClosedBookDecoder | None = None
        self.second_pointer: PointerDecoder | None = None
        if config.has_closed_book and config.second_decoder == "pointer":
            # Like the closed-book decoder that it stands in for, it has no coverage.
            self.second_pointer = decoder(replace(config, coverage=False), self.embedding)
            initialise(self.second_pointer, config.weight_init)
            for name, weight in self.second_pointer.named_parameters():
                weight.requires_grad_(weight.requires_grad and name != "w_c")
        elif config.has_closed_book:
            self.closed_book = closed_book(config, self.embedding)
            initialise(self.closed_book, config.weight_init)
            if config.share_output_layer:
                self.closed_book.share_vocabulary(self.decoder.vocabulary)

        if config.frozen_encoder:
            self.encoder.requires_grad_(False)
        if config.frozen_encoder and not config.train_embedding:
            self.frozen_embedding = Embedding(config.vocab_size, config.embed_dim, dropout=0.0)
            self.encoder.share(self.frozen_embedding.requires_grad_(False))

        if config.selector_only:
            self.requires_grad_(False)
        self.selector = selector(config, self.embedding) if config.selector else None
        self.kernels = None

    def choose_kernels(
        self, training: bool, triton: bool = False, skip_small_gradients: bool = False
    ) -> None:
        """Choose the kernels for a run."""
        backend.switch.is_wanted |= triton
        backend.cpu._screens.set({} if skip_small_gradients else None)


initialize = initialise
