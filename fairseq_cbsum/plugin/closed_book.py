"""``--criterion closed_book`` and ``closed_book_rl``: the method for fairseq's own models.

The closed-book decoder's weights belong to the criterion, so a checkpoint's model stays fairseq's.
"""

import logging
import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, Optional

import torch
from fairseq.criterions import register_criterion
from fairseq.criterions.label_smoothed_cross_entropy import (
    LabelSmoothedCrossEntropyCriterion,
    LabelSmoothedCrossEntropyCriterionConfig,
)
from fairseq.logging import metrics
from torch import Tensor

from fairseq_cbsum.config import EOS, PAD, RANGES, ModelConfig, pretrained_rates
from fairseq_cbsum.errors import CbsumError, check_bounds, parse_share
from fairseq_cbsum.nn import Losses, Targets
from fairseq_cbsum.nn import self_critical as rl
from fairseq_cbsum.nn.encoder import pad_right
from fairseq_cbsum.nn.model import BridgedDecoder
from fairseq_cbsum.nn.self_critical import Estimator, Rollouts
from fairseq_cbsum.plugin import checks, compat, criteria
from fairseq_cbsum.plugin.compat import flag
from fairseq_cbsum.plugin.criteria import Criterion, CriterionFlags, Logs, Step, WithRollouts
from fairseq_cbsum.plugin.dataset import Sample
from fairseq_cbsum.plugin.fairseq_models import family_of
from fairseq_cbsum.plugin.generator import fairseq_beam_search, validation_search
from fairseq_cbsum.plugin.scoring import ValidationFlags
from fairseq_cbsum.plugin.start import starting_gamma

logger = logging.getLogger(__name__)

# The start of the names of the closed-book decoder's weights.
_DECODER = "recall."
_FAIRSEQ_FLAGS = ("sentence_avg", "label_smoothing", "ignore_prefix_size", "report_accuracy")


@dataclass
class ClosedBookFlags(ValidationFlags, CriterionFlags, LabelSmoothedCrossEntropyCriterionConfig):
    """The flags of ``closed_book``. Subclass it to add your own."""

    gamma: Optional[str] = flag(  # type: ignore[assignment]
        f"{criteria.GAMMA_HELP} (default: that of the starting checkpoint, or else 0)"
    )
    closed_book_dim: int = flag("width of the closed-book decoder's LSTM", 256)
    closed_book_lr_factor: Optional[int] = flag(
        "the closed-book decoder learns at N times --lr (default: 1; more if pretrained)"
    )


@register_criterion("closed_book", dataclass=ClosedBookFlags)
class ClosedBookCriterion(Criterion, LabelSmoothedCrossEntropyCriterion):
    """``--criterion closed_book``. Register a subclass with ``dataclass=ClosedBookFlags``.

    Losses are logged in bits, and in validation ``loss`` is ``label_smoothed_cross_entropy``'s.
    With ``--rl-lambda`` it adds the self-critical loss.

    Args:
        cfg: The criterion's flags.
        task: The task, which may be one of fairseq's.
    """

    VALIDATION_LOSS = "cross_entropy"

    def __init__(self, cfg: ClosedBookFlags, task: Any) -> None:
        compat.require_dataclass(cfg, "criterion", "ClosedBookFlags")
        super().__init__(cfg, task, **{name: getattr(cfg, name) for name in _FAIRSEQ_FLAGS})
        compat.install()
        config = compat.whole_config(cfg)
        checks.check_criterion(cfg._name, config.model._name)
        _check_sizes(cfg)
        self.gamma, self._factor = parse_share("--gamma", cfg.gamma), cfg.closed_book_lr_factor or 1
        if cfg.closed_book_lr_factor is None and getattr(task, "pretrained", None):
            self._factor = pretrained_rates(task.pretrained.config["model_type"]).closed_book_factor
        self._family = family = family_of(config.model)
        self._search = validation_search(cfg.eval_rouge_args) if cfg.eval_rouge else None
        # Under --task cbsum_stock the model has dictionaries of its own, and BART has a prefix.
        self._vocabulary = getattr(task, "vocabulary", task)
        self._forced = max(self.ignore_prefix_size, len(getattr(self._vocabulary, "prefix", ())))
        if not self.gamma:
            return
        if config.distributed_training.ddp_backend == "fully_sharded":
            raise CbsumError(
                "--ddp-backend fully_sharded hides the embedding that the closed-book decoder "
                "shares; choose another"
            )
        size = len(self._vocabulary.target_dictionary)
        sizes = ModelConfig(size, embed_dim=family.embed_dim, decoder_dim=cfg.closed_book_dim)
        # Checkpoints know it by this name.
        self.recall = BridgedDecoder(family.memory_dim, sizes)
        for weight in self.recall.parameters():
            weight.data /= self._factor

    @classmethod
    def build_criterion(cls, cfg: ClosedBookFlags, task: Any) -> Any:
        """fairseq goes on with an optimizer's state only under a class of the same name. With
        gamma 0 that is its own criterion's, so that such a run goes on from one without us."""
        if cfg.gamma is None:
            config = compat.whole_config(cfg)
            # Checkpoints hold the flags of the whole config.
            cfg.gamma = config.criterion.gamma = starting_gamma(config.checkpoint)
            logger.info(f"--gamma is {cfg.gamma}; only one above 0 trains a closed-book decoder")
        if cls is ClosedBookCriterion and not parse_share("--gamma", cfg.gamma):
            return type(LabelSmoothedCrossEntropyCriterion.__name__, (cls,), {})(cfg, task)
        return cls(cfg, task)

    @classmethod
    def check_flags(cls, flags: Any) -> None:
        super().check_flags(flags)
        _check_sizes(flags)
        share = parse_share("--rl-lambda", flags.rl_lambda or 0)
        for name in ("checkpoint", "offload"):
            if share and vars(flags).get(f"{name}_activations"):
                raise CbsumError(
                    f"--{name}-activations would run the samples again with dropout, and so give "
                    "closed_book_rl a wrong gradient; save memory with --update-freq instead"
                )

    def losses(self, model: Any, encoder_out: Any, net_output: Any, sample: Sample) -> Losses:
        """Compute a batch's cross-entropy. Override it for a loss of your own.

        Each of the result's ``parts`` whose name ends in ``_loss`` is logged.

        Args:
            model: fairseq's model.
            encoder_out: What its encoder has returned for the batch.
            net_output: What it has returned itself.
            sample: fairseq's batch.
        """
        own, nll = self.compute_loss(model, net_output, sample)
        size = sample["nsentences"] if self.sentence_avg else sample["ntokens"]
        parts = {"cross_entropy": own, "nll_loss": nll}
        if self.report_accuracy:
            parts["n_correct"], parts["total"] = self.compute_accuracy(model, net_output, sample)
        if not (model.training and self.gamma):
            return Losses(own, size, parts)
        inputs, decoder = sample["net_input"], model.decoder
        memory = self.memory(encoder_out, sample)
        targets = Targets.of(sample["target"])
        previous = pad_right(inputs["prev_output_tokens"])[:, : targets.words.size(1)]
        embedded = decoder.embed_tokens(previous) * getattr(decoder, "embed_scale", 1)
        counts = (targets.position >= self.ignore_prefix_size).float()
        arguments = memory, embedded, targets, -self.gamma * counts, self.eps
        scores = torch.func.functional_call(self.recall, self._weights(), arguments)
        loss = (1 - self.gamma) * own - self.gamma * (counts * scores.smoothed).sum()
        parts["closed_book_loss"] = -(counts * scores.log_probs.detach()).sum()
        return Losses(loss, size, parts)

    @property
    def memory_dim(self) -> int:
        """The width of what ``memory`` returns."""
        return self._family.memory_dim

    def memory(self, encoder_out: Any, sample: Sample) -> Tensor:
        """[B, memory_dim], all that the closed-book decoder sees of the ``encoder_out`` for
        fairseq's batch ``sample``."""
        is_word = sample["net_input"]["src_tokens"] != self.padding_idx
        return self._family.memory(encoder_out, is_word)

    def forward(self, model: Any, sample: Sample, reduce: bool = True) -> Step:
        loss, size, log = super().forward(model, sample, reduce)
        if self._search and not model.training:
            prefix = pad_right(sample["target"])[:, : self._forced]
            found = fairseq_beam_search(self._vocabulary, model, sample, self._search, prefix)
            log |= self._evaluator.sums(self.task, sample, found)
        return loss, size, log

    def cross_entropy(self, model: Any, sample: Sample) -> Losses:
        compat.stop_renormalising(model)
        encoded: list[Any] = []
        with model.encoder.register_forward_hook(lambda *call: encoded.append(call[-1])):
            net_output = model(**sample["net_input"])
        return self.losses(model, encoded[0], net_output, sample)

    def self_critical(self, model: Any, sample: Sample, estimator: Estimator) -> WithRollouts:
        xe, inputs = self.cross_entropy(model, sample), sample["net_input"]
        start = pad_right(inputs["prev_output_tokens"])[:, : 1 + self._forced]
        # A rollout ends at twice the length of the longest reference.
        limit = min(2 * sample["target"].size(1), model.max_decoder_positions() - start.size(1))
        with rl.without_dropout(model):
            encoded = model.encoder(inputs["src_tokens"], src_lengths=inputs["src_lengths"])
            rollouts = roll_out(model, encoded, start, estimator, limit)
            rewards = rollouts.rewards(partial(self.rewards, sample))
            log_probs = sample_log_probs(model, encoded, start, rollouts)
        loss = rl.sample_weights(rollouts, rewards, estimator).to(log_probs) @ log_probs
        # L_RL is a mean over each summary's words, where fairseq's loss is their sum.
        return xe, rl.SelfCritical(loss * sample["ntokens"] / len(rewards), rewards, rollouts)

    def _weights(self) -> dict[str, Tensor]:
        """fairseq has one learning rate. So the decoder's parameters are its weights divided by the
        factor, but get the weights' own gradient, and a step moves a weight that much further."""
        parameters = self.recall.named_parameters() if self._factor > 1 else ()
        return {name: self._factor * x.detach() + (x - x.detach()) for name, x in parameters}

    def state_dict(self, *args: Any, **kwargs: Any) -> dict[str, Tensor]:
        """Checkpoints hold the weights themselves, so that a later run can take another factor."""
        weights = super().state_dict(*args, **kwargs).items()
        return {name: x * self._factor if name.startswith(_DECODER) else x for name, x in weights}

    def load_state_dict(self, state_dict: Mapping[str, Tensor] | None, strict: bool = True) -> Any:
        weights = dict(state_dict or {})
        saved = weights.get(f"{_DECODER}decoder.lstm.weight_hh_l0")
        if saved is not None and saved.size(1) != self.cfg.closed_book_dim:
            raise CbsumError(
                f"the checkpoint has --closed-book-dim {saved.size(1)}, but this run has "
                f"{self.cfg.closed_book_dim}; give the same, or start from its `cbsum export`"
            )
        weights |= {k: x / self._factor for k, x in weights.items() if k.startswith(_DECODER)}
        return super().load_state_dict(weights, strict)

    @classmethod
    def reduce_metrics(cls, logging_outputs: Logs) -> None:
        super().reduce_metrics(logging_outputs)
        for name in logging_outputs[0]:
            if name.endswith("_loss") and name != "nll_loss":
                divisor = "ntokens" if name == "closed_book_loss" else "sample_size"
                size = criteria.total(logging_outputs, divisor)
                bits = criteria.total(logging_outputs, name) / size / math.log(2)
                metrics.log_scalar(name, bits, size, round=3)


@dataclass
class ClosedBookReinforcementFlags(ClosedBookFlags):
    rl_lambda: Optional[str] = flag(criteria.LAMBDA_HELP, criteria.PAPERS_LAMBDA)


@register_criterion("closed_book_rl", dataclass=ClosedBookReinforcementFlags)
class ClosedBookReinforcement(ClosedBookCriterion):
    """It is ``closed_book`` with the paper's ``--rl-lambda`` by default."""

    NEEDS_LAMBDA = True


def _check_sizes(flags: Any) -> None:
    check_bounds("--closed-book-dim", flags.closed_book_dim, *RANGES["decoder_dim"])
    check_bounds("--closed-book-lr-factor", flags.closed_book_lr_factor, 1, 16_384)


@torch.no_grad()
def roll_out(model: Any, encoded: Any, start: Tensor, estimator: Estimator, limit: int) -> Rollouts:
    """Draw the samples and the greedy summary that follow each article's row of ``start``."""
    each = estimator.samples + 1
    rows = torch.arange(len(start) * each, device=start.device)
    words = start.new_full((len(rows), limit), PAD)
    previous, state = start[rows // each], dict[str, Any]()
    encoded = model.encoder.reorder_encoder_out(encoded, rows // each)
    for end in range(1, start.size(1)):
        model.decoder(previous[:, :end], encoder_out=encoded, incremental_state=state)
    for step in range(limit):
        log_probs = _policy(model, previous, encoded, state)[:, -1]
        is_greedy = rows % each == estimator.samples
        chosen = torch.where(is_greedy, log_probs.argmax(dim=1), _draw(log_probs, estimator))
        words[rows, step], previous = chosen, torch.cat([previous, chosen[:, None]], dim=1)
        going = (chosen != EOS).nonzero()[:, 0]
        if not len(going):
            break
        if len(going) < len(rows):
            rows, previous = rows[going], previous[going]
            encoded = model.encoder.reorder_encoder_out(encoded, going)
            model.decoder.reorder_incremental_state_scripting(state, going)
    words = words[:, : step + 1].cpu().unflatten(0, (len(start), each))
    return Rollouts(words, (words != PAD).sum(dim=2))


def sample_log_probs(model: Any, encoded: Any, start: Tensor, rollouts: Rollouts) -> Tensor:
    """[B * K], the log-probability of each whole sample, with its gradient."""
    words = rollouts.words[:, :-1, : rollouts.lengths[:, :-1].max()].to(start.device)
    owners = torch.arange(len(words), device=start.device).repeat_interleave(words.size(1))
    words = words.flatten(0, 1)
    previous = torch.cat([start[owners], words[:, :-1]], dim=1)
    log_probs = _policy(model, previous, model.encoder.reorder_encoder_out(encoded, owners))
    chosen = log_probs[:, start.size(1) - 1 :].gather(2, words[:, :, None])[:, :, 0]
    return chosen.masked_fill(words == PAD, 0).sum(dim=1)


def _policy(model: Any, previous: Tensor, encoded: Any, state: Any = None) -> Tensor:
    """The model's log-probabilities without the padding symbol, which it could not read back."""
    output = model.decoder(previous, encoder_out=encoded, incremental_state=state)
    log_probs: Tensor = model.get_normalized_probs(output, log_probs=True)
    return log_probs.index_fill(2, previous.new_tensor(PAD), -math.inf).log_softmax(dim=2)


def _draw(log_probs: Tensor, estimator: Estimator) -> Tensor:
    """By the Gumbel-max trick, which unlike ``multinomial`` survives the NaN of an overflow."""
    if not estimator.top_k:
        noise = -torch.empty_like(log_probs).exponential_().log()
        return (log_probs / estimator.temperature + noise).argmax(dim=1)
    best, words = log_probs.topk(min(estimator.top_k, log_probs.size(1)))
    return words.gather(1, _draw(best, estimator._replace(top_k=0))[:, None])[:, 0]
