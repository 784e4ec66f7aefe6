"""The summarizer, and what happens when it is built: initialization and the choice of kernels."""

import logging
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn

from fairseq_cbsum.config import EOS, PAD, UNK, WIDTHS, ModelConfig
from fairseq_cbsum.kernels import native
from fairseq_cbsum.kernels.native import Kernels, precise
from fairseq_cbsum.nn.closed_book import ClosedBookDecoder, WordScores
from fairseq_cbsum.nn.decoding import Candidates, Decoding, decode
from fairseq_cbsum.nn.encoder import Embedding, Encoded, Encoder, Part, run_lstm
from fairseq_cbsum.nn.extended_vocabulary import OovMap, OutputDistribution
from fairseq_cbsum.nn.pointer_decoder import PointerDecoder, State, Step
from fairseq_cbsum.nn.search import Beams, Constraints, SearchSettings, Splicing, beam_search
from fairseq_cbsum.nn.selector import Selector
from fairseq_cbsum.nn.targets import Targets, logit_margin, word_log_probs

logger = logging.getLogger(__name__)

# The attributes for a second decoder, which serves only in training.
SECOND_DECODERS = ("closed_book", "second_pointer")
# The parts that a model may lack, and that a training may add to it, with their names in the log.
OPTIONAL_PARTS = dict.fromkeys(SECOND_DECODERS, "second decoder") | {
    "selector": "selector",
    "encoder.counts": "embedding of word counts",
}
_AROUND_THE_LSTM = ("input.weight", "W_h.weight", "W_s.weight", "output.weight", "gate.weight", "v")
# A layer that an extension adds under another name keeps the weights that it was given.
_DEFAULT_LAYERS = {
    *(name.partition(".")[0] for name in _AROUND_THE_LSTM),
    *("lstm", "upper", "bridge_h", "bridge_c", "lower", "cell", "w_c", "vocabulary"),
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
            initialize(part, config.weight_init)

        # Drawn last, so that with one seed the other weights are the same with and without it.
        self.closed_book: ClosedBookDecoder | None = None
        self.second_pointer: PointerDecoder | None = None
        if config.has_closed_book and config.second_decoder == "pointer":
            # Like the closed-book decoder that it stands in for, it has no coverage.
            self.second_pointer = decoder(replace(config, coverage=False), self.embedding)
            initialize(self.second_pointer, config.weight_init)
            for name, weight in self.second_pointer.named_parameters():
                weight.requires_grad_(weight.requires_grad and name != "w_c")
        elif config.has_closed_book:
            self.closed_book = closed_book(config, self.embedding)
            initialize(self.closed_book, config.weight_init)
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

        self.kernels = KernelChoice(config)
        for module in self.modules():
            if isinstance(module, Part):
                module.kernels = self.kernels

    def choose_kernels(
        self, training: bool, triton: bool = False, skip_small_gradients: bool = False
    ) -> None:
        """Choose a run's kernels now, and not at their first use, and log the choice.

        Args:
            training: Whether the run trains, and does not only search.
            triton: Whether to use the Triton kernels, if there is a GPU.
            skip_small_gradients: Whether the output layer may skip most rare words' gradients.
        """
        kernels, decoder = self.kernels, self.decoder
        kernels.skip_small_gradients = skip_small_gradients
        if triton:
            kernels.ask_for_triton()
        fused = {}
        if not kernels.triton:
            lstms = [layer for layer in self.modules() if isinstance(layer, nn.LSTM)]
            fused["LSTM"] = any(native.is_exactly(nn.LSTM, x) for x in lstms) and kernels.lstm
        fused["decoder's loop"] = decoder.has_default_step() and kernels.loop
        if training:
            layers = [x for name, x in self.named_modules() if name.endswith(".vocabulary")]
            fused["output loss"] = native.is_exactly(nn.Linear, *layers) and kernels.output
        else:
            fused["search step"] = decoder.has_default_output() and kernels.search
        place = "in Triton" if kernels.triton else f"on a CPU ({native.instruction_set()})"
        parts = [f"{'fused' if is_fused else 'plain'} {name}" for name, is_fused in fused.items()]
        logger.info(f"kernels {place}: {', '.join(parts)}")


class BridgedDecoder(nn.Module):
    """The closed-book decoder beside any encoder-decoder model, which it knows by one vector."""

    def __init__(self, memory_dim: int, config: ModelConfig) -> None:
        super().__init__()
        self.bridge = nn.Linear(memory_dim, 2 * config.decoder_dim)
        nn.init.zeros_(self.bridge.bias)
        self.decoder = ClosedBookDecoder(config, embedding=nn.Identity())
        self.decoder.kernels = KernelChoice(config)
        initialize(self.decoder, "scaled")

    def forward(
        self, memory: Tensor, embedded: Tensor, targets: Targets, weights: Tensor, smoothing: float
    ) -> WordScores:
        """``memory`` is [B, memory_dim]. The rest is as in ``ClosedBookDecoder.score``."""
        start = torch.relu(self.bridge(memory.to(self.bridge.weight.dtype)))
        nothing = memory.new_empty(len(memory), 0)
        encoded = Encoded(nothing, nothing, nothing, *precise(start).chunk(2, dim=1))
        return self.decoder.score(encoded, targets, weights, smoothing, embedded)


@torch.no_grad()
def initialize(part: nn.Module, scheme: str) -> None:
    """Draw the weights of the embedding, the encoder or a decoder.

    ``tiny`` has LSTM weights uniform in +-0.02, and all others normal with deviation 1e-4,
    truncated at two deviations. ``paper`` is See et al.'s released system: the same, but for the
    layers around the pointer decoder's LSTM, which have TensorFlow's default, Glorot's draw.
    ``scaled`` keeps torch's draws, which follow each layer's width and learn sooner with Adam.
    In all, forget gates start with a bias of 1, and w_c at 0.
    """
    weights, is_embedding = dict(part.named_parameters()), isinstance(part, nn.Embedding)
    for path, weight in weights.items():
        if is_embedding or path.partition(".")[0] in _DEFAULT_LAYERS:
            _initialize_weight(weight, path.rpartition(".")[2], scheme, is_embedding)
    for path in _AROUND_THE_LSTM:
        if scheme == "paper" and path in weights:
            # TensorFlow takes a vector's length for both its inputs and its outputs.
            bound = (6 / (weights[path].size(0) + weights[path].size(-1))) ** 0.5
            weights[path].uniform_(-bound, bound)


def _initialize_weight(weight: Tensor, name: str, scheme: str, is_embedding: bool) -> None:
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


class KernelChoice(Kernels):
    """A model may call a kernel if that gives what the plain code gives on a tiny ``Trial``.

    So an edit of an equation in ``nn``, or of a helper, always takes effect. Each answer is found
    once, when it is first needed. Each call also looks for overridden methods, replaced layers and
    hooks, since those can come after a model is built. ``matmul`` replaces no code of ``nn``.
    """

    def __init__(self, config: ModelConfig) -> None:
        self._config, self.matmul = config, native.has_matmul()
        if native.limit() == "triton":
            self.ask_for_triton()

    def ask_for_triton(self) -> None:
        """It has to come before the first use."""
        self.triton = torch.cuda.is_available() or native.interprets_triton()

    @cached_property
    def lstm(self) -> bool:  # type: ignore[override]
        return native.library() is not None and self._agrees("lstm", Trial.lstm)

    @cached_property
    def output(self) -> bool:  # type: ignore[override]
        return self._agrees("output", Trial.output)

    @cached_property
    def loop(self) -> bool:  # type: ignore[override]
        exists = self._config.layers == 1 if self.triton else native.library() is not None
        return exists and self._agrees("loop", Trial.loop, self.triton)

    @cached_property
    def search(self) -> bool:  # type: ignore[override]
        exists = self.triton or native.library() is not None
        return exists and self._agrees("search", Trial.search, self.triton)

    def _agrees(
        self, name: str, run: Callable[["Trial"], list[Tensor]], triton: bool = False
    ) -> bool:
        if native.limit() == "plain":
            return False
        fused = Kernels()
        # In C, one article's search runs the loop's kernel too.
        fused.loop = name == "search" and not triton and self.loop
        vars(fused).update({name: True, "triton": triton})
        device = "cuda" if triton and torch.cuda.is_available() else "cpu"
        # TensorFloat-32 rounds products to 10 bits.
        tolerance = 1e-2 if device == "cuda" and torch.backends.cuda.matmul.allow_tf32 else 1e-4
        try:
            # Whatever mode the caller is in, and without a trace in torch's random generator.
            with (
                torch.random.fork_rng([torch.cuda.current_device()] if device == "cuda" else []),
                torch.inference_mode(False),
                torch.autocast(device, enabled=False),
            ):
                expected = run(Trial(self._config, Kernels(), device, triton))
                found = run(Trial(self._config, fused, device, triton))
            for plain, fast in zip(expected, found, strict=True):
                _check_close(plain.detach().float(), fast.detach().float(), tolerance)
        except Exception as error:
            cause = str(error).strip().rpartition("\n")[2]
            logger.warning(f"the {name} kernel is off, and plain torch runs instead ({cause})")
            return False
        return True


def _check_close(plain: Tensor, fast: Tensor, tolerance: float) -> None:
    # Both -inf and LOG_ZERO stand for log 0. No log-probability is positive.
    plain, fast = (x.masked_fill(x < -1e20, 0.5) for x in (plain, fast))
    largest = float(plain.abs().max()) if plain.numel() else 0.0
    if plain.shape != fast.shape or not plain.allclose(fast, 0, tolerance * max(largest, 1.0)):
        raise ArithmeticError("its results differ from those of the code in fairseq_cbsum/nn")


class Trial:
    """Made-up weights and inputs for which every term matters, and each kernel's results for them.

    The switches are the model's. With ``own_widths`` so are the widths, which Triton compiles in.
    """

    def __init__(
        self, config: ModelConfig, kernels: Kernels, device: str, own_widths: bool
    ) -> None:
        tiny: dict[str, Any] = dict(zip(WIDTHS, (3, 2, 5, 7, 6), strict=True))
        self.config = replace(config, vocab_size=6, cbsum_bf16=False, **{} if own_widths else tiny)
        self.kernels, self.device, self.own_widths = kernels, device, own_widths
        self.generator = torch.Generator().manual_seed(0)

    def lstm(self) -> list[Tensor]:
        """States and gradients, as the encoder and as the closed-book decoder get them."""
        results = []
        for bidirectional in (True, False):
            lstm = nn.LSTM(3, 4, bidirectional=bidirectional)
            inputs, h, c = self.normal(3, 4, 3), self.normal(3, 4), self.normal(3, 4)
            weights = self.randomize(lstm)
            start = None if bidirectional else (h, c)
            found = run_lstm(lstm, inputs, torch.tensor([2, 3, 1]), self.kernels, start)
            results += self.with_gradients(found, [inputs, h, c, *weights])
        return results

    def output(self) -> list[Tensor]:
        """The words' log-probabilities, what label smoothing needs, and their gradients."""
        decoder, encoded = self.decoder(), self.articles([6, 2, 4])
        layer, words = decoder.vocabulary, torch.tensor([5, UNK, EOS])
        features, state = 4 * self.normal(3, self.config.output_dim), self.state(decoder, encoded)
        attention = state.coverage.softmax(dim=1)
        x = self.normal(3, self.config.embed_dim)
        step = Step(x, state.h, state.c, state.context, attention, attention.log(), state.coverage)
        oov_map = OovMap.of(encoded.words, self.config.vocab_size)
        p_attn = decoder.next_word(step, oov_map)
        found = [
            word_log_probs(layer, features, words, self.kernels),
            logit_margin(layer, features, words, self.kernels),
            p_attn.dense(),
            p_attn.mean_log_prob(oov_map)[0],
        ]
        return self.with_gradients(found, [features, *decoder.parameters()])

    def loop(self) -> list[Tensor]:
        """The steps of teacher forcing with their gradients, and a step of two rows an article."""
        decoder = self.decoder()
        encoded = self.articles([2, min(self.config.max_source_positions, 512), 5])
        articles = torch.tensor([1, 2, 1], device=self.device)
        state, embedded = self.state(decoder, encoded), self.normal(7, self.config.embed_dim)
        steps = decoder.recurrence(encoded, 1).select(articles)(embedded, state, [3, 2, 1, 1])
        inputs = [embedded, encoded.states, *state, *decoder.parameters()]
        results = self.with_gradients(steps, inputs)
        with torch.no_grad():
            unroll = decoder.eval().recurrence(encoded, 2).select(articles[:2] - 1)
            rows = torch.tensor([0, 1, 2, 1], device=self.device)
            return [*results, *unroll(embedded[:4], state.reorder(rows), [4])]

    @torch.no_grad()
    def search(self) -> list[Tensor]:
        """Each step of a beam search with every constraint on; long texts' bans; lone articles."""
        decoder, encoded = self.decoder().eval(), self.articles([7, 2, 4, 5])
        # Summaries end at different steps, by choice and at their limits.
        decoder.vocabulary.bias[EOS] += 2
        settings = SearchSettings(3, 1, 0.3, 2, unk_penalty=0.7, no_repeat_ngram_size=2)
        decoding = Decoding([decoder], [encoded], torch.arange(4, device=self.device), group=3)
        previous, zeros = torch.full_like(decoding.articles, UNK), encoded.h.new_zeros(4, 1)
        # Texts of <unk> and the article's first word, and one of every word.
        texts = torch.where(self.normal(len(previous), 40) > 0, UNK, self.config.vocab_size)
        every_word = torch.arange(EOS, 13, device=self.device).repeat(len(previous), 1)
        record: list[Tensor] = []
        for ngram, written in ((1, every_word), (3, texts[:, :3]), (4, texts)):
            longer = replace(settings, min_len=3, max_len_b=39, no_repeat_ngram_size=ngram)
            constraints = Constraints(decoding, encoded, longer, None)
            constraints.written = written.contiguous()
            beams = _RecordedBeams(constraints, zeros, record)
            beams.totals = -self.normal(4, 3).abs()
            beams.wanted = texts.new_tensor([[3], [1], [2], [3]])
            beams.choose(decoding.next_word(previous))
        constraints = Constraints(decoding, encoded, settings, None)
        found = decode(decoding, _RecordedBeams(constraints, zeros, record), constraints.most_steps)
        words = torch.tensor([[7, 8, 4, 8, 7, 6, 3, 7, 7, 5, 3, 8, 3, 4]])
        lone, splicing = self.articles([14])._replace(words=words), Splicing(1.5, (5, 4), (6,))
        for least, ngram in () if self.own_widths else ((0, 1), (6, 2)):
            wide = SearchSettings(24, least, 0, 7, 1, 0.7, ngram, splicing=splicing)
            record += [x for each in beam_search([decoder], [lone], wide)[0] for x in each[:2]]
        return [*record, *found]

    def normal(self, *sizes: int) -> Tensor:
        values = torch.randn(sizes, generator=self.generator, dtype=torch.float32)
        return values.to(self.device).requires_grad_()

    def randomize(self, module: nn.Module) -> list[nn.Parameter]:
        for weight in module.parameters():
            weight.data = 1.5 * self.normal(*weight.shape).detach() / weight.size(-1) ** 0.5
        return list(module.parameters())

    def decoder(self) -> PointerDecoder:
        embedding = Embedding(self.config.vocab_size, self.config.embed_dim, self.config.dropout)
        decoder = PointerDecoder(self.config, embedding)
        self.randomize(nn.ModuleList([decoder, embedding.eval()]))
        # Sharp attention.
        decoder.v.data *= 4
        decoder.kernels = self.kernels
        return decoder

    def articles(self, lengths: list[int]) -> Encoded:
        """They have repeated words, and words outside the vocabulary."""
        count, length = len(lengths), max(lengths)
        words = torch.randint(UNK, 9, (count, length), generator=self.generator).to(self.device)
        ends = words.new_tensor(lengths)
        words.masked_fill_(torch.arange(length, device=self.device) >= ends[:, None], PAD)
        h, c = (self.normal(count, self.config.decoder_dim) for _ in range(2))
        return Encoded(words, ends, self.normal(count, length, 2 * self.config.encoder_dim), h, c)

    def state(self, decoder: PointerDecoder, encoded: Encoded) -> State:
        h, c, context, coverage = (self.normal(*x.shape) for x in decoder.start(encoded))
        return State(h, 3 * c, context, 2 * coverage.abs())

    def with_gradients(self, results: Iterable[Tensor], inputs: list[Tensor]) -> list[Tensor]:
        results = list(results)
        loss = torch.stack([(x.clamp(min=-1e3) * self.normal(*x.shape)).sum() for x in results])
        return [*results, *torch.autograd.grad(loss.sum(), inputs, materialize_grads=True)]


class _RecordedBeams(Beams):
    def __init__(self, constraints: Constraints, zeros: Tensor, record: list[Tensor]) -> None:
        super().__init__(constraints, zeros)
        self._record = record

    def choose(self, p_attn: OutputDistribution) -> Candidates:
        # What a row without a hypothesis holds is arbitrary.
        is_live = self.totals.flatten().isfinite()
        found = super().choose(p_attn)
        best, ids = (x[is_live] for x in p_attn.top(4))
        self._record += [p_attn.dense()[is_live], best, ids[best.isfinite()]]
        self._record += [found.log_probs[found.is_final], found.is_open]
        self._record += [self.totals.clone(), self.wanted.clone()]
        return found
