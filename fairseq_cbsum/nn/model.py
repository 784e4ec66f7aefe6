"""The two-decoder summarizer: what each decoder makes of a given summary."""

from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import logsigmoid

from fairseq_cbsum.nn.batch import Summaries, pad_right
from fairseq_cbsum.nn.closed_book import ClosedBookDecoder
from fairseq_cbsum.nn.config import ModelConfig
from fairseq_cbsum.nn.embedding import Embedding, in_vocabulary
from fairseq_cbsum.nn.encoder import Encoded, Encoder
from fairseq_cbsum.nn.init import initialise
from fairseq_cbsum.nn.pointer_decoder import PointerDecoder, Step
from fairseq_cbsum.nn.precision import LOG_ZERO
from fairseq_cbsum.ops.graphed_loop import GraphedLoop
from fairseq_cbsum.ops.output import Likelihood, Mixture, likelihood
from fairseq_cbsum.symbols import PAD, UNK


class Articles(NamedTuple):
    words: Tensor  # [B, S], padded on the right
    encoded: Encoded


class Forced(NamedTuple):
    """The pointer decoder's reading of summaries that it is given, for each of their N words."""

    likelihood: Likelihood
    words: Tensor  # [N], <unk> for a word that it can neither generate nor copy
    p_gen: Tensor  # [N]
    steps: Step


class ClosedBookSummarizer(nn.Module):
    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.config = config
        self.embedding = Embedding(config.vocab_size, config.embed_dim, config.dropout)
        self.encoder = Encoder(config)
        self.decoder = PointerDecoder(config)
        initialise(self, config.weight_init)
        # Drawn last, so that with one seed the other weights are the same with and without it.
        self.closed_book: ClosedBookDecoder | None = None
        if config.closed_book:
            self.closed_book = ClosedBookDecoder(
                config.embed_dim, config.decoder_dim, config.vocab_size
            )
            initialise(self.closed_book, config.weight_init)
        self.second_pointer: PointerDecoder | None = None
        if config.second_pointer:
            # Like the closed-book decoder that it stands in for, it has no coverage.
            self.second_pointer = PointerDecoder(replace(config, coverage=False))
            initialise(self.second_pointer, config.weight_init)
            self.second_pointer.w_c.requires_grad_(False)
        self.frozen_embedding: Embedding | None = None
        if config.frozen_encoder:
            self.frozen_embedding = Embedding(config.vocab_size, config.embed_dim, dropout=0.0)
            self.frozen_embedding.requires_grad_(False)
            self.encoder.requires_grad_(False)

    @property
    def source_embedding(self) -> Embedding:
        """The one that the encoder reads: the shared one, unless the encoder is frozen."""
        return self.frozen_embedding or self.embedding

    def precision(self) -> AbstractContextManager[object]:
        """The context to compute in: with 16-bit products if asked for, or if the weights are."""
        weight = self.embedding.weight
        if weight.dtype.itemsize == 2:
            return torch.autocast(weight.device.type, weight.dtype)
        if self.config.bf16:
            return torch.autocast(weight.device.type, torch.bfloat16)
        return nullcontext()

    def encode(self, source: Tensor) -> Articles:
        """``source`` is [B, S], padded on either side, with at least one word in each row."""
        words = pad_right(source)
        lengths = (words != PAD).sum(dim=1)
        return Articles(words, self.encoder(self.source_embedding(words), lengths))

    def force_pointer(self, articles: Articles, summaries: Summaries, weights: Tensor) -> Forced:
        """log P_attn of each word of ``summaries``, and its sum under ``weights`` [N]."""
        if self.config.cuda_graphs and self.training:
            embedded = self.embedding(summaries.previous_words())
            steps = self._graphed_loop(articles.encoded, summaries, embedded)
        else:
            embedded = self.embedding(summaries.pack(summaries.previous_words()))
            steps = _teacher_force(self.decoder, articles.encoded, summaries, embedded)
        return self._mix(self.decoder, steps, articles, summaries, weights)

    def force_closed_book(
        self,
        articles: Articles,
        summaries: Summaries,
        weights: Tensor,
        trains_embedding: bool = True,
    ) -> Likelihood:
        """log P_cbdec of each word of ``summaries``, and its sum under ``weights`` [N].

        Without ``trains_embedding`` this decoder's own inputs pass no gradient on.
        """
        if self.closed_book is None:
            raise ValueError("this model was built without a closed-book decoder")
        h, c = articles.encoded.h[summaries.articles], articles.encoded.c[summaries.articles]
        embedded = self.embedding(summaries.previous_words())
        embedded = embedded if trains_embedding else embedded.detach()
        features = self.closed_book(embedded, summaries.lengths, h, c)
        words = in_vocabulary(summaries.pack(summaries.words), self.config.vocab_size)
        return likelihood(summaries.pack(features), self.closed_book.vocabulary, words, weights)

    def force_second_pointer(
        self,
        articles: Articles,
        summaries: Summaries,
        weights: Tensor,
        trains_embedding: bool = True,
    ) -> Likelihood:
        """The same from the pointer decoder that takes its place in an ablation."""
        if self.second_pointer is None:
            raise ValueError("this model was built without a second pointer decoder")
        embedded = self.embedding(summaries.pack(summaries.previous_words()))
        embedded = embedded if trains_embedding else embedded.detach()
        steps = _teacher_force(self.second_pointer, articles.encoded, summaries, embedded)
        return self._mix(self.second_pointer, steps, articles, summaries, weights).likelihood

    def _mix(
        self,
        decoder: PointerDecoder,
        steps: Step,
        articles: Articles,
        summaries: Summaries,
        weights: Tensor,
    ) -> Forced:
        words = summaries.pack(summaries.words)
        source = articles.words[summaries.articles[summaries.row]]
        gate_logit = decoder.gate_logit(steps)
        vocab_size = self.config.vocab_size
        if self.config.pointer:
            copyable = (source == words[:, None]).any(dim=1)
            words = torch.where((words < vocab_size) | copyable, words, UNK)
            # P_attn(w) = p_gen P_vocab(w) + (1 - p_gen) * the attention on w's occurrences
            log_on_word = steps.log_attention.masked_fill(source != words[:, None], LOG_ZERO)
            mixture = Mixture(
                log_share=torch.where(words < vocab_size, logsigmoid(gate_logit), LOG_ZERO),
                log_rest=logsigmoid(-gate_logit) + torch.logsumexp(log_on_word, dim=1),
            )
        else:
            words, mixture = in_vocabulary(words, vocab_size), None
        features, known = decoder.features(steps), in_vocabulary(words, vocab_size)
        result = likelihood(features, decoder.vocabulary, known, weights, mixture)
        return Forced(result, words, torch.sigmoid(gate_logit), steps)

    @cached_property
    def _graphed_loop(self) -> GraphedLoop:
        return GraphedLoop(self.decoder)


def _teacher_force(
    decoder: PointerDecoder, encoded: Encoded, summaries: Summaries, embedded: Tensor
) -> Step:
    """``embedded`` is [N, embed_dim], the word before each of the summaries' words."""
    articles = summaries.articles[summaries.order]
    state = decoder.start(encoded).reorder(articles, articles)
    steps = []
    for previous in embedded.split(summaries.rows_at_step):
        if len(previous) < len(state.h):
            state = state.reorder(slice(len(previous)))
        step, state = decoder.step(previous, state)
        steps.append(step)
    fields = zip(*steps, strict=True)
    return Step._make(None if field[0] is None else torch.cat(field) for field in fields)
