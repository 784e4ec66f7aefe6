"""The pointer-generator's decoder. One step serves teacher forcing, sampling and beam search."""

import inspect
from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

import torch
from torch import Tensor, nn
from torch.nn.functional import logsigmoid

from fairseq_cbsum.config import EOS, PAD, UNK, ModelConfig
from fairseq_cbsum.kernels.native import is_exactly, precise, without_autocast
from fairseq_cbsum.nn.encoder import Embedding, Encoded, Part, in_vocabulary, pad_right, project
from fairseq_cbsum.nn.extended_vocabulary import LOG_ZERO, OovMap, OutputDistribution
from fairseq_cbsum.nn.targets import Targets, smooth, word_log_probs


class State(NamedTuple):
    """What R rows carry from one step to the next."""

    h: Tensor  # [R, layers, decoder_dim]
    c: Tensor  # [R, layers, decoder_dim]
    context: Tensor  # [R, 2 * encoder_dim]
    coverage: Tensor  # [R, S]

    def reorder(self, rows: Tensor | slice) -> "State":
        if isinstance(rows, slice):
            return State(*(x[rows] for x in self))
        return State(*(x.index_select(0, rows) for x in self))


class Step(NamedTuple):
    """What one step computes for each of R rows, or all steps for each of N words."""

    x: Tensor  # [R, embed_dim], the LSTM's input
    h: Tensor  # [R, layers, decoder_dim]
    c: Tensor  # [R, layers, decoder_dim]
    context: Tensor  # [R, 2 * encoder_dim]
    attention: Tensor  # [R, S], 0 at padding
    log_attention: Tensor  # [R, S], finite even where the attention underflows
    coverage: Tensor  # [R, S], as this step found it


class Memory(NamedTuple):
    """What attention reads. ``group`` neighbouring rows share each of these articles."""

    keys: Tensor  # [B, S, attention_dim]
    states: Tensor  # [B, S, 2 * encoder_dim]
    lengths: Tensor  # [B]
    group: int


class Recurrence(Protocol):
    """A decoder's ``unroll``, bound to some articles."""

    def __call__(
        self, embedded: Tensor, state: State, rows_at_step: Sequence[int]
    ) -> tuple[Tensor, ...]:
        """The fields of ``Step``."""

    def select(self, groups: Tensor) -> "Recurrence":
        """The same for these of its articles, in that order. One may occur several times."""


class PointerScores(NamedTuple):
    """What the pointer decoder makes of the N words of some summaries."""

    log_probs: Tensor  # [N], log P_attn
    smoothed: Tensor  # [N], the same with label smoothing
    words: Tensor  # [N], <unk> for a word that it can neither generate nor copy
    p_gen: Tensor  # [N]
    steps: Step


class PointerDecoder(Part):
    """An LSTM with attention, coverage and a pointer. Each equation is a method to override."""

    def build(self, config: ModelConfig) -> None:
        """Make the layers, with the sizes in ``config``."""
        context_dim, state_dim = 2 * config.encoder_dim, 2 * config.decoder_dim
        self.input = nn.Linear(config.embed_dim + context_dim, config.embed_dim)
        *lower, top = [config.embed_dim] + [config.decoder_dim] * (config.layers - 1)
        self.lower = nn.ModuleList(nn.LSTMCell(inputs, config.decoder_dim) for inputs in lower)
        self.cell = nn.LSTMCell(top, config.decoder_dim)
        self.W_h = nn.Linear(context_dim, config.attention_dim, bias=False)
        self.W_s = nn.Linear(state_dim, config.attention_dim)
        self.v = nn.Parameter(torch.zeros(config.attention_dim))
        # It exists, at zero, without coverage too, so that a later stage can switch coverage on
        # and keep the optimizer's state.
        self.w_c = nn.Parameter(torch.zeros(config.attention_dim))
        self.output = nn.Linear(config.decoder_dim + context_dim, config.output_dim)
        self.vocabulary = nn.Linear(config.output_dim, config.vocab_size)
        gate_inputs = context_dim + state_dim + config.embed_dim
        self.gate = None if config.no_pointer else nn.Linear(gate_inputs, 1)

    def keys(self, states: Tensor) -> Tensor:
        """W_h h_i, [B, S, attention_dim], from the encoder's ``states``. It runs once a batch."""
        return project(self.W_h, states, self.kernels)

    def scores(self, keys: Tensor, query: Tensor, coverage: Tensor) -> Tensor:
        """e_i = v . tanh(W_h h_i + W_s s_t + w_c cov_i + b), as [B, K, S].

        Args:
            keys: [B, S, attention_dim].
            query: [B, K, attention_dim], W_s s_t + b for each of an article's K rows.
            coverage: [B, K, S]. It is zero without ``--coverage``.
        """
        features = keys[:, None] + query[:, :, None] + coverage[..., None] * self.w_c
        return torch.tanh(features) @ self.v

    def attend(self, s: Tensor, coverage: Tensor, memory: Memory) -> tuple[Tensor, ...]:
        """The context sum_i a_i h_i, a = softmax(e) and log a, for R rows.

        Args:
            s: [R, 2 * decoder_dim], the decoder's state.
            coverage: [R, S].
            memory: The articles' keys, states and lengths.
        """
        keys, states, lengths = (x[: len(s) // memory.group] for x in memory[:3])
        query, coverage = (x.unflatten(0, (len(keys), -1)) for x in (self.W_s(s), coverage))
        e = precise(self.scores(keys, query, coverage))
        padding = torch.arange(e.size(2), device=e.device) >= lengths[:, None, None]
        e = e.masked_fill(padding, LOG_ZERO)
        a = torch.softmax(e, dim=2)
        return tuple(precise(x).flatten(0, 1) for x in (a @ states, a, torch.log_softmax(e, dim=2)))

    def step(self, embedded: Tensor, state: State, memory: Memory) -> Step:
        """From ``state``, read the last word, ``embedded`` [R, embed_dim]; attend to ``memory``."""
        x = h = precise(self.input(torch.cat([embedded, state.context], dim=1)))
        layers = []
        for index, cell in enumerate([*self.lower, self.cell]):
            h, c = map(precise, cell(h, (state.h[:, index], state.c[:, index])))
            layers.append((h, c))
        attended = self.attend(torch.cat([c, h], dim=1), state.coverage, memory)
        h, c = (torch.stack(each, dim=1) for each in zip(*layers, strict=True))
        return Step._make([x, h, c, *attended, state.coverage])

    def coverage_after(self, step: Step) -> Tensor:
        """[R, S], the sum of the attention up to and including ``step``."""
        return step.coverage + step.attention if self.config.coverage else step.coverage

    def features(self, step: Step) -> Tensor:
        """[R, output_dim] for ``step``, of which P_vocab = softmax(vocabulary(features))."""
        return project(self.output, torch.cat([step.h[:, -1], step.context], dim=1), self.kernels)

    def gate_logit(self, step: Step) -> Tensor:
        """[R] for ``step``, of which p_gen = sigmoid(gate_logit). With no pointer p_gen is 1."""
        if self.gate is None:
            return step.x.new_full((len(step.x),), torch.inf)
        inputs = torch.cat([step.context, step.c[:, -1], step.h[:, -1], step.x], dim=1)
        with without_autocast(inputs):
            return precise(self.gate(inputs.to(self.embedding.weight.dtype))[:, 0])

    def mix(self, log_p_vocab: Tensor, log_p_copy: Tensor, gate_logit: Tensor) -> Tensor:
        """log P_attn(w), where P_attn(w) = p_gen P_vocab(w) + (1 - p_gen) P_copy(w).

        The arguments broadcast against each other, and -1e30 stands for log 0.

        Args:
            log_p_vocab: The words' log-probabilities in the vocabulary.
            log_p_copy: The log of the attention on all of each word's occurrences.
            gate_logit: That of each word's step.
        """
        generated = logsigmoid(gate_logit) + log_p_vocab
        return torch.logaddexp(generated, logsigmoid(-gate_logit) + log_p_copy)

    def start(self, encoded: Encoded) -> State:
        """The state before the first word, with one row for each ``encoded`` article."""
        h, c = (x[:, None].expand(-1, self.config.layers, -1) for x in (encoded.h, encoded.c))
        count, length, width = encoded.states.shape
        return State(h, c, h.new_zeros(count, width), h.new_zeros(count, length))

    def unroll(
        self, embedded: Tensor, state: State, memory: Memory, rows_at_step: Sequence[int]
    ) -> Step:
        """The steps of N words.

        Args:
            embedded: [N, embed_dim], the previous words, listed step by step.
            state: The state before the first step.
            memory: The articles' keys, states and lengths.
            rows_at_step: How many rows have a word at each step. Rows leave from the end.
        """
        steps = []
        for previous in embedded.split(list(rows_at_step)):
            step = self.step(previous, state.reorder(slice(len(previous))), memory)
            steps.append(step)
            state = State(step.h, step.c, step.context, self.coverage_after(step))
        return Step._make(torch.cat(field) for field in zip(*steps, strict=True))

    def recurrence(self, encoded: Encoded, group: int) -> Recurrence:
        """``unroll`` or its kernel, bound to the ``encoded`` articles, each with ``group`` rows."""
        memory = Memory(self.keys(encoded.states), encoded.states, encoded.lengths, group)
        fits = self.has_default_step() and self.kernels.take(encoded.h, encoded.words.size(1))
        if fits and self.kernels.loop:
            fused: Recurrence = self.kernels.ops().Recurrence.of(self, memory)
            return fused
        return _PlainRecurrence(self.unroll, memory)

    def has_default_step(self) -> bool:
        """Whether no method or layer of the loop is overridden, replaced or hooked."""
        return (
            _are_default(self.unroll, self.step, self.attend, self.scores, self.coverage_after)
            and is_exactly(nn.Linear, self.input, self.W_s)
            and is_exactly(nn.LSTMCell, *self.lower, self.cell)
        )

    def has_default_output(self) -> bool:
        """The same for the output layer and the mixture."""
        return _are_default(self.next_word, self.mix) and is_exactly(nn.Linear, self.vocabulary)

    def has_default_search(self) -> bool:
        """The same for all else that a search runs, which must have no dropout and no 16 bits."""
        return (
            _are_default(self.recurrence, self.features, self.gate_logit)
            and is_exactly(nn.Linear, self.output, self.gate)
            and is_exactly(Embedding, self.embedding)
            and not (self.training or self.embedding.dropout.training or self.config.cbsum_bf16)
        )

    def teacher_force(self, encoded: Encoded, targets: Targets) -> Step:
        """The steps of all N words of ``targets``, which summarize the ``encoded`` articles."""
        articles = targets.articles[targets.order]
        embedded = self.embedding(targets.pack(targets.previous_words()))
        unroll = self.recurrence(encoded, 1).select(articles)
        state = self.start(encoded).reorder(articles)
        return Step._make(unroll(embedded, state, targets.rows_at_step))

    def copyable(self, words: Tensor) -> Tensor:
        """The articles' ``words``, or PAD for each if there is no pointer."""
        return torch.full_like(words, PAD) if self.gate is None else words

    def next_word(self, step: Step, slots: OovMap) -> OutputDistribution:
        """P_attn after ``step``, over the extended vocabulary of the OOV map ``slots``."""
        log_p_vocab = torch.log_softmax(precise(self.vocabulary(self.features(step))), dim=1)
        only_shifts = _are_default(self.mix) and self.kernels.output
        return OutputDistribution.mixed(
            self.mix, log_p_vocab, step.attention, self.gate_logit(step), slots, only_shifts
        )

    def score(
        self,
        encoded: Encoded,
        targets: Targets,
        weights: Tensor | None = None,
        smoothing: float = 0.0,
    ) -> PointerScores:
        """log P_attn of each word of ``targets``, with the steps that led to it.

        Args:
            encoded: The articles.
            targets: The summaries.
            weights: [N], each result's factor in the loss, if it is known. It only saves time.
            smoothing: The share of label smoothing.
        """
        steps, size = self.teacher_force(encoded, targets), self.config.vocab_size
        source, words = self.copyable(encoded.words), targets.pack(targets.words)
        source_of_word, gate_logit = source[targets.article_of_word()], self.gate_logit(steps)
        is_writable = (words < size) | (source_of_word == words[:, None]).any(dim=1)
        words = torch.where(is_writable, words, UNK)
        if smoothing:
            oov_map = OovMap.of(source, size).reorder(targets.article_of_word())
            p_attn = self.next_word(steps, oov_map)
            log_probs = p_attn.at(oov_map.ids_of(words)[:, None])[:, 0]
            mean, choices = p_attn.mean_log_prob(oov_map)
            smoothed = smooth(log_probs, log_probs - mean, choices, smoothing)
            return PointerScores(log_probs, smoothed, words, gate_logit.sigmoid(), steps)

        # The loss needs only each target's own entry of the distribution.
        is_other_word = source_of_word != words[:, None]
        log_p_copy = logsumexp(steps.log_attention.masked_fill(is_other_word, LOG_ZERO))

        def mixed(log_p_vocab: Tensor, rows: slice) -> Tensor:
            log_p_vocab = torch.where(words[rows] < size, log_p_vocab, LOG_ZERO)
            return self.mix(log_p_vocab, log_p_copy[rows], gate_logit[rows])

        loss = None if weights is None else lambda x, rows: torch.dot(weights[rows], mixed(x, rows))
        features, known = self.features(steps), in_vocabulary(words, size)
        log_p_vocab = word_log_probs(self.vocabulary, features, known, self.kernels, loss)
        log_probs = mixed(log_p_vocab, slice(None))
        return PointerScores(log_probs, log_probs, words, gate_logit.sigmoid(), steps)

    def forward(
        self, prev_output_tokens: Tensor, encoder_out: Encoded
    ) -> tuple[Tensor, dict[str, Tensor]]:
        """The whole distribution at every position, as fairseq's decoders give it.

        Args:
            prev_output_tokens: [B, T], each summary moved right by one. The first is not read.
            encoder_out: The articles.

        Returns:
            log P_attn, [B, T, V + S], and a dictionary with ``attn`` and ``coverage`` [B, T, S],
            ``p_gen`` [B, T] and ``source`` [B, S]. A word of the vocabulary is at its id. Any other
            word of the article is at V plus its first position there. The rest is -inf.
        """
        previous = pad_right(prev_output_tokens)
        words = torch.nn.functional.pad(previous[:, 1:], (0, 1), value=EOS)
        targets = Targets.of(words, lengths=torch.full(words.shape[:1], words.size(1)))
        source = self.copyable(encoder_out.words)
        oov_map = OovMap.of(source, self.config.vocab_size).reorder(targets.article_of_word())
        with self.precision():
            steps = self.teacher_force(encoder_out, targets)
            log_probs = self.next_word(steps, oov_map).extended(oov_map)
        p_gen = self.gate_logit(steps).sigmoid()
        extra = {"attn": steps.attention, "coverage": steps.coverage, "p_gen": p_gen}
        extra = {name: targets.unpack(x) for name, x in extra.items()}
        return targets.unpack(log_probs), extra | {"source": source}


_DEFAULT_METHODS = frozenset(filter(inspect.isfunction, vars(PointerDecoder).values()))


def _are_default(*methods: object) -> bool:
    return all(inspect.ismethod(x) and x.__func__ in _DEFAULT_METHODS for x in methods)


class _PlainRecurrence(NamedTuple):
    unroll: Callable[[Tensor, State, Memory, Sequence[int]], Step]
    memory: Memory

    def __call__(self, embedded: Tensor, state: State, rows_at_step: Sequence[int]) -> Step:
        return self.unroll(embedded, state, self.memory, rows_at_step)

    def select(self, groups: Tensor) -> "_PlainRecurrence":
        keys, states, lengths = (x[groups] for x in self.memory[:3])
        return _PlainRecurrence(self.unroll, Memory(keys, states, lengths, self.memory.group))


def logsumexp(log_weights: Tensor) -> Tensor:
    """The logsumexp of each row. On a CPU, torch's own is slow for entries that underflow."""
    largest = log_weights.argmax(dim=1, keepdim=True)
    return (log_weights.gather(1, largest) - log_weights.log_softmax(1).gather(1, largest))[:, 0]
