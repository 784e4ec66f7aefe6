"""``--criterion cbsum_xe`` and ``cbsum_rl``: lambda L_RL + (1 - lambda) L_XE, and its log."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from typing import Any, Optional

import torch
from fairseq.criterions import register_criterion
from torch import Tensor

from fairseq_cbsum.errors import CbsumError, check_bounds, check_choice, parse_share
from fairseq_cbsum.nn import ClosedBookSummarizer, Encoded, Targets
from fairseq_cbsum.nn.losses import (
    GRADIENT_CUTS,
    Losses,
    LossSettings,
    cross_entropy,
    selector_loss,
)
from fairseq_cbsum.nn.self_critical import SelfCritical, self_critical, without_dropout
from fairseq_cbsum.nn.targets import Selection
from fairseq_cbsum.plugin.flags import flag
from fairseq_cbsum.plugin.reinforcement import (
    LAMBDA_HELP,
    PAPERS_LAMBDA,
    Logs,
    PolicyFlags,
    Reinforcement,
    log_means,
    log_rollouts,
)
from fairseq_cbsum.plugin.stock.encoders import refuse_stock_model
from fairseq_cbsum.symbols import PAD

GAMMA_HELP = "share of the closed-book loss, from 0 to 1, such as 0.5 or 2/3"


@dataclass
class CrossEntropyFlags(PolicyFlags):
    """The flags of ``cbsum_xe``. Subclass it to add your own."""

    gamma: str = flag(GAMMA_HELP, "2/3")
    coverage_weight: float = flag("weight of the coverage loss", 1.0)
    loss_average: str = flag("summary: each summary counts alike; token: each word", "summary")
    gradient_cut: Optional[str] = flag("keep the closed-book gradient from: encoder or embedding")
    label_smoothing: float = flag("share of each word's target that goes to all others", 0.0)
    selector_weight: float = flag("weight of the selector's loss, with --selector", 1.0)
    gamma_decay: int = flag("let gamma fall linearly to 0 over this many updates", 0)


@dataclass
class ReinforcementFlags(CrossEntropyFlags):
    """The flags of ``cbsum_rl``. Subclass it to add your own."""

    rl_lambda: Optional[str] = flag(LAMBDA_HELP, PAPERS_LAMBDA)


def loss_settings(flags: Any) -> LossSettings:
    selector_weight = getattr(flags, "selector_weight", 1.0)
    check_bounds("--coverage-weight", flags.coverage_weight, 0)
    check_bounds("--selector-weight", selector_weight, 0)
    check_bounds("--gamma-decay", getattr(flags, "gamma_decay", 0), 0)
    check_choice("--loss-average", flags.loss_average, ("summary", "token"))
    gamma = parse_share("--gamma", flags.gamma)
    cut, smoothing = getattr(flags, "gradient_cut", None), getattr(flags, "label_smoothing", 0.0)
    if cut is not None:
        check_choice("--gradient-cut", cut, GRADIENT_CUTS)
    if cut and not gamma:
        raise CbsumError("--gradient-cut does nothing with --gamma 0")
    if not 0 <= smoothing < 1:
        raise CbsumError(f"--label-smoothing must be at least 0 and below 1, but is {smoothing}")
    per_token = flags.loss_average == "token"
    return LossSettings(gamma, flags.coverage_weight, per_token, cut, smoothing, selector_weight)


@register_criterion("cbsum_xe", dataclass=CrossEntropyFlags)
class CbsumCrossEntropy(Reinforcement):
    """``--criterion cbsum_xe``. Register a subclass with ``dataclass=CrossEntropyFlags``.

    Losses are logged in nats. In validation ``loss`` is the pointer decoder's alone, or with
    ``--selector-only`` the selector's. With ``--rl-lambda`` it adds the self-critical loss.

    Args:
        cfg: The criterion's flags.
        task: The task.
    """

    def __init__(self, cfg: CrossEntropyFlags, task: Any) -> None:
        refuse_stock_model(cfg, "closed_book_rl" if self.NEEDS_LAMBDA else "closed_book")
        super().__init__(task)
        self.cfg, self.settings = cfg, loss_settings(cfg)
        self._first_gamma = self.settings.gamma
        self._set_up(cfg)

    @classmethod
    def check_flags(cls, flags: Any) -> None:
        loss_settings(flags)
        super().check_flags(flags)

    def set_num_updates(self, updates: int) -> None:
        """Called by the task before each update, with the number of ``updates`` so far."""
        if decay := getattr(self.cfg, "gamma_decay", 0):
            # Above 0, since distributed training expects a gradient for every weight.
            share = max(1 - updates / decay, 1e-6)
            self.settings = self.settings._replace(gamma=share * self._first_gamma)

    def losses(
        self, summarizer: ClosedBookSummarizer, encoded: Encoded, targets: Targets
    ) -> Losses:
        """Compute a batch's cross-entropy. Override it for a loss of your own.

        Each of the result's ``parts`` whose name ends in ``_loss`` is logged.

        Args:
            summarizer: The model.
            encoded: The articles.
            targets: The summaries.
        """
        if summarizer.config.selector_only and targets.selection:
            loss = selector_loss(summarizer, targets.selection)
            return Losses(loss, len(targets.words), {"selector_loss": loss})
        return cross_entropy(summarizer, encoded, targets, self.settings)

    def targets(self, sample: Mapping[str, Any]) -> Targets:
        """What ``losses`` is to train on, from fairseq's batch ``sample``."""
        labels = sample.get("selection")
        return Targets.of(sample["truncated_target"], selection=labels and Selection(**labels))

    def forward(
        self, model: Any, sample: Mapping[str, Any], reduce: bool = True
    ) -> tuple[Tensor, int, dict[str, float]]:
        if self._rolls_out(model):
            return self._self_critical(model, sample)
        targets = self.targets(sample)
        losses = model(**sample["net_input"], objective=lambda x, y: self.losses(x, y, targets))
        loss = losses.total if model.training else losses.parts.get("pointer_loss", losses.total)
        return loss, losses.size, describe(sample, losses.size, loss=loss, **losses.parts)

    def _self_critical(
        self, model: Any, sample: Mapping[str, Any]
    ) -> tuple[Tensor, int, dict[str, float]]:
        estimator = self._estimator_for(model)
        targets, reward = self.targets(sample), partial(self.rewards, sample)
        # The one pass of the encoder also serves the greedy summary, which has no dropout.
        undropped = ExitStack()
        undropped.enter_context(without_dropout(model))

        def objective(
            summarizer: ClosedBookSummarizer, encoded: Encoded
        ) -> tuple[Losses, SelfCritical]:
            rl = self_critical(
                summarizer.decoder, encoded, reward, estimator, self.task.max_lengths.target
            )
            undropped.close()
            return self.losses(summarizer, encoded, targets), rl

        with undropped:
            xe, rl = model(**sample["net_input"], objective=objective)
        # fairseq divides by `size`, which counts words under `--loss-average token`.
        rl_loss, loss = rl.loss * xe.size / sample["nsentences"], xe.parts["pointer_loss"]
        if model.training:
            loss = self.share * rl_loss + (1 - self.share) * xe.total
        log = describe(sample, xe.size, loss=loss, **xe.parts, rl_loss=rl_loss, xe_loss=xe.total)
        return loss, xe.size, log | self._describe(sample, rl)

    def rewards(
        self, sample: Mapping[str, Any], owners: Sequence[int], summaries: Sequence[list[int]]
    ) -> list[float]:
        """The reward of each summary. Override it for one that a function cannot give.

        Args:
            sample: fairseq's batch, whose ``target`` has the whole references.
            owners: The row in the batch of each summary's article.
            summaries: The words of each, as ids.
        """

        def lines(rows: Sequence[list[int]]) -> list[str]:
            string = self.task.target_dictionary.string
            return [string(row, extra_symbols_to_ignore={PAD}) for row in rows]

        return self._rewards_of_lines(
            self.task.evaluator,
            owners,
            lines(summaries),
            lines(sample["target"].tolist()),
            lambda: lines(sample["net_input"]["src_tokens"].tolist()),
        )

    @classmethod
    def reduce_metrics(cls, logging_outputs: Logs) -> None:
        names = [x for x in logging_outputs[0] if x in ("loss", "p_gen") or x.endswith("_loss")]
        log_means(logging_outputs, names, "sample_size")
        log_rollouts(logging_outputs)

    @staticmethod
    def logging_outputs_can_be_summed() -> bool:
        return True


@register_criterion("cbsum_rl", dataclass=ReinforcementFlags)
class CbsumReinforcement(CbsumCrossEntropy):
    """``--criterion cbsum_rl``. Register a subclass with ``dataclass=ReinforcementFlags``.

    It is ``cbsum_xe`` with the paper's ``--rl-lambda`` by default.

    Args:
        cfg: The criterion's flags.
        task: The task.
    """

    NEEDS_LAMBDA = True


def describe(sample: Mapping[str, Any], size: int, **sums: Tensor) -> dict[str, float]:
    """The batch's ``sums`` as Python numbers, since the safe loader has to read them back."""
    numbers = torch.stack([x.detach() for x in sums.values()]).tolist()
    counts = {"ntokens": sample["ntokens"], "nsentences": sample["nsentences"], "sample_size": size}
    return dict(zip(sums, numbers, strict=True)) | counts
