"""``--criterion closed_book``: fairseq's cross-entropy, mixed with a closed-book decoder's.

The decoder's weights belong to the criterion, so the model in a checkpoint stays a stock one.
With ``--rl-lambda``, as in ``closed_book_rl``, the loss is lambda L_RL + (1 - lambda) times that.
"""

import logging
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Optional

from fairseq.criterions import register_criterion
from fairseq.criterions.label_smoothed_cross_entropy import (
    LabelSmoothedCrossEntropyCriterion,
    LabelSmoothedCrossEntropyCriterionConfig,
)
from fairseq.logging import metrics
from torch import Tensor
from torch.func import functional_call

from fairseq_cbsum.config import ModelConfig, check_range
from fairseq_cbsum.errors import CbsumError, parse_share
from fairseq_cbsum.nn.closed_book import BridgedDecoder
from fairseq_cbsum.nn.targets import Targets, pad_right
from fairseq_cbsum.plugin import compat
from fairseq_cbsum.plugin.criterion import GAMMA_HELP
from fairseq_cbsum.plugin.flags import flag
from fairseq_cbsum.plugin.reinforcement import (
    LAMBDA_HELP,
    PAPERS_LAMBDA,
    Logs,
    PolicyFlags,
    Reinforcement,
    log_means,
    log_rollouts,
    total,
)
from fairseq_cbsum.plugin.scoring import (
    EVAL_ARGS_HELP,
    EVAL_HELP,
    MEASURES,
    validation_search,
)
from fairseq_cbsum.plugin.stock.encoders import family_of, require_stock
from fairseq_cbsum.plugin.stock.search import beam_search, self_critical
from fairseq_cbsum.plugin.stock.task import CbsumStockTask, StockWording
from fairseq_cbsum.plugin.stock.wording import Wording

logger = logging.getLogger(__name__)

_STOCK_FLAGS = ("sentence_avg", "label_smoothing", "ignore_prefix_size", "report_accuracy")


@dataclass
class ClosedBookFlags(PolicyFlags, LabelSmoothedCrossEntropyCriterionConfig):
    gamma: str = flag(GAMMA_HELP, "2/3")
    closed_book_dim: int = flag("width of the closed-book decoder's LSTM", 256)
    closed_book_lr_factor: int = flag("the closed-book decoder learns at N times --lr", 1)
    eval_rouge: bool = flag(EVAL_HELP, False)
    eval_rouge_args: str = flag(EVAL_ARGS_HELP, "{}")


@dataclass
class ClosedBookReinforcementFlags(ClosedBookFlags):
    rl_lambda: Optional[str] = flag(LAMBDA_HELP, PAPERS_LAMBDA)


def closed_book_share(flags: Any) -> float:
    """Gamma, once the criterion's ``flags`` have been checked."""
    check_range("closed_book_dim", flags.closed_book_dim, like="decoder_dim")
    check_range("closed_book_lr_factor", flags.closed_book_lr_factor, like="decoder_dim")
    validation_search(flags.eval_rouge_args)
    return parse_share("--gamma", flags.gamma)


@register_criterion("closed_book", dataclass=ClosedBookFlags)
class ClosedBookCriterion(Reinforcement, LabelSmoothedCrossEntropyCriterion):
    """In validation it is ``label_smoothed_cross_entropy``, so that runs compare."""

    def __init__(self, cfg: ClosedBookFlags, task: Any) -> None:
        super().__init__(task, **{name: getattr(cfg, name) for name in _STOCK_FLAGS})
        compat.install()
        self.gamma, config = closed_book_share(cfg), compat.whole_config(cfg)
        ours = "cbsum_rl" if self.NEEDS_LAMBDA else "cbsum_xe"
        require_stock(config.model._name, f"--criterion {cfg._name}", f"--criterion {ours}")
        self._set_up(cfg)
        if self.rl_lambda is not None:
            _check_each_step(task)
        self._family = family = family_of(config.model)
        self._search = validation_search(cfg.eval_rouge_args) if cfg.eval_rouge else None
        self._wording = (StockWording if isinstance(task, CbsumStockTask) else Wording)(
            task, config
        )
        self._prefix_size = max(self.ignore_prefix_size, self._wording.prefix_size)
        self._factor = cfg.closed_book_lr_factor
        if not self.gamma:
            return
        if config.distributed_training.ddp_backend == "fully_sharded":
            raise CbsumError(
                "--ddp-backend fully_sharded hides the embedding that the closed-book decoder "
                "shares; choose another"
            )
        size = len(self._wording.lexicon.target_dictionary)
        sizes = ModelConfig(size, embed_dim=family.embed_dim, decoder_dim=cfg.closed_book_dim)
        # Checkpoints know it by this name.
        self.recall = BridgedDecoder(family.memory_dim, sizes)
        for weight in self.recall.parameters():
            weight.data /= self._factor

    @classmethod
    def build_criterion(cls, cfg: ClosedBookFlags, task: Any) -> Any:
        """fairseq goes on with an optimizer's state only under a class of the same name. With
        gamma 0 that is the stock criterion's, so that such a run goes on from a stock run."""
        if cls is ClosedBookCriterion and not closed_book_share(cfg):
            return type(LabelSmoothedCrossEntropyCriterion.__name__, (cls,), {})(cfg, task)
        return cls(cfg, task)

    @classmethod
    def check_flags(cls, flags: Any) -> None:
        closed_book_share(flags)
        super().check_flags(flags)
        share = parse_share("--rl-lambda", flags.rl_lambda or 0)
        for name in ("checkpoint", "offload"):
            if share and getattr(flags, f"{name}_activations", False):
                raise CbsumError(
                    f"--{name}-activations would run the samples again with dropout, and so give "
                    "closed_book_rl a wrong gradient; save memory with --update-freq instead"
                )

    def forward(
        self, model: Any, sample: Mapping[str, Any], reduce: bool = True
    ) -> tuple[Tensor, int, dict[str, Any]]:
        xe, size, log = self._cross_entropy(model, sample, reduce)
        if not self._rolls_out(model):
            return xe, size, log
        reward, estimator = partial(self.rewards, sample), self._estimator_for(model)
        rl = self_critical(model, sample, reward, estimator, self._prefix_size)
        # L_RL is a mean over each summary's words, where fairseq's loss is their sum.
        rl_loss = rl.loss * sample["ntokens"] / len(rl.rewards)
        loss = self.share * rl_loss + (1 - self.share) * xe if model.training else xe
        log |= {"loss": loss.detach(), "rl_loss": rl_loss.detach(), "xe_loss": xe.detach()}
        return loss, size, log | self._describe(sample, rl)

    def rewards(
        self, sample: Mapping[str, Any], owners: Sequence[int], summaries: Sequence[list[int]]
    ) -> list[float]:
        """The reward of each of the ``summaries``, whose articles are the ``owners`` in a batch."""
        wording = self._wording
        lines = wording.summaries(sample, owners, summaries), wording.references(sample)
        articles = partial(wording.articles, sample)
        return self._rewards_of_lines(wording.evaluator, owners, *lines, articles)

    def _cross_entropy(
        self, model: Any, sample: Mapping[str, Any], reduce: bool
    ) -> tuple[Tensor, int, dict[str, Any]]:
        _stop_renormalising(model)
        outputs: list[Any] = []
        with model.encoder.register_forward_hook(lambda *call: outputs.append(call[-1])):
            own, size, log = super().forward(model, sample, reduce)
        if not model.training:
            return own, size, log | self._rouge(model, sample)
        if not self.gamma:
            return own, size, log
        inputs, decoder = sample["net_input"], model.decoder
        memory = self._family.memory(outputs[0], inputs["src_tokens"] != self.padding_idx)
        targets = Targets.of(sample["target"])
        previous = pad_right(inputs["prev_output_tokens"])[:, : targets.words.size(1)]
        embedded = decoder.embed_tokens(previous) * getattr(decoder, "embed_scale", 1)
        counts = (targets.position >= self.ignore_prefix_size).float()
        arguments = memory, embedded, targets, -self.gamma * counts, self.eps
        scores = functional_call(self.recall, self._weights(), arguments)
        loss = (1 - self.gamma) * own - self.gamma * (counts * scores.smoothed).sum()
        nll = -(counts * scores.log_probs.detach()).sum()
        return loss, size, log | {"loss": loss.detach(), "closed_book_loss": nll}

    def _weights(self) -> dict[str, Tensor]:
        """fairseq has one learning rate. So the decoder's parameters are its weights divided by the
        factor, but get the weights' own gradient, and a step moves a weight that much further."""
        parameters = self.recall.named_parameters() if self._factor > 1 else ()
        return {name: self._factor * x.detach() + (x - x.detach()) for name, x in parameters}

    def state_dict(self, *arguments: Any, **options: Any) -> dict[str, Tensor]:
        """Checkpoints hold the weights themselves, so that a later run can take another factor."""
        parameters = super().state_dict(*arguments, **options).items()
        return {name: self._factor * x for name, x in parameters}

    def _rouge(self, model: Any, sample: Mapping[str, Any]) -> dict[str, float]:
        if not self._search:
            return {}
        wording, prefix = self._wording, pad_right(sample["target"])[:, : self._prefix_size]
        found = beam_search(wording.lexicon, model, sample, self._search, prefix)
        summaries = wording.summaries(sample, range(len(found)), found)
        return wording.evaluator.sums(summaries, wording.references(sample))

    def load_state_dict(self, state_dict: Mapping[str, Tensor] | None, strict: bool = True) -> Any:
        if not state_dict:
            logger.info("the checkpoint has no closed-book decoder, so it starts from new weights")
            return None
        saved = state_dict.get("recall.decoder.lstm.weight_hh_l0")
        if saved is not None and saved.size(1) != (dim := self.recall.decoder.lstm.hidden_size):
            raise CbsumError(
                f"the checkpoint has --closed-book-dim {saved.size(1)}, but this run has {dim}; "
                "give the same, or start from the checkpoint's `cbsum export`"
            )
        return super().load_state_dict({k: x / self._factor for k, x in state_dict.items()}, strict)

    @classmethod
    def reduce_metrics(cls, logging_outputs: Logs) -> None:
        super().reduce_metrics(logging_outputs)
        divisors = {
            "closed_book_loss": "ntokens",
            "rl_loss": "sample_size",
            "xe_loss": "sample_size",
        }
        for name, divisor in divisors.items():
            if name in logging_outputs[0]:
                size = total(logging_outputs, divisor)
                bits = total(logging_outputs, name) / size / math.log(2)
                metrics.log_scalar(name, bits, size, round=3)
        log_means(logging_outputs, MEASURES, "nsentences")
        log_rollouts(logging_outputs)


@register_criterion("closed_book_rl", dataclass=ClosedBookReinforcementFlags)
class ClosedBookReinforcement(ClosedBookCriterion):
    """It is ``closed_book`` with the paper's ``--rl-lambda`` by default."""

    NEEDS_LAMBDA = True


def _check_each_step(task: Any) -> None:
    """fairseq shows all processes' logs only to a criterion's class, which keeps no history."""
    reduce = task.reduce_metrics

    def checked(logging_outputs: Logs, criterion: Reinforcement) -> None:
        criterion.check(logging_outputs)
        reduce(logging_outputs, criterion)

    task.reduce_metrics = checked


def _stop_renormalising(model: Any) -> None:
    """fairseq's pointer-generator limits its embeddings' norm to infinity. That changes no value,
    but counts as writing to them, so the backward pass would refuse a second use of them."""
    for embedding in (model.encoder.embed_tokens, model.decoder.embed_tokens):
        if getattr(embedding, "max_norm", None) == math.inf:
            embedding.max_norm = None
