"""``--criterion cbsum_xe``: the gamma-mixed cross-entropy loss, and its log."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Optional

import torch
from fairseq.criterions import FairseqCriterion, register_criterion
from fairseq.dataclass import FairseqDataclass
from fairseq.logging import metrics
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
from fairseq_cbsum.nn.oracle import Selection
from fairseq_cbsum.plugin.flags import flag
from fairseq_cbsum.plugin.stock.encoders import refuse_stock_model

GAMMA_HELP = "share of the closed-book loss, from 0 to 1, such as 0.5 or 2/3"
Logs = Sequence[Mapping[str, Any]]


@dataclass
class CrossEntropyFlags(FairseqDataclass):
    """The flags of ``cbsum_xe``. Subclass it to add your own."""

    gamma: str = flag(GAMMA_HELP, "2/3")
    coverage_weight: float = flag("weight of the coverage loss", 1.0)
    loss_average: str = flag("summary: each summary counts alike; token: each word", "summary")
    gradient_cut: Optional[str] = flag("keep the closed-book gradient from: encoder or embedding")
    label_smoothing: float = flag("share of each word's target that goes to all others", 0.0)
    selector_weight: float = flag("weight of the selector's loss, with --selector", 1.0)
    gamma_decay: int = flag("let gamma fall linearly to 0 over this many updates", 0)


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
class CbsumCrossEntropy(FairseqCriterion):
    """``--criterion cbsum_xe``. Register a subclass with ``dataclass=CrossEntropyFlags``.

    Losses are logged in nats. In validation ``loss`` is the pointer decoder's alone, or with
    ``--selector-only`` the selector's.

    Args:
        cfg: The criterion's flags.
        task: The task.
    """

    def __init__(self, cfg: CrossEntropyFlags, task: Any) -> None:
        refuse_stock_model(cfg, "closed_book")
        super().__init__(task)
        self.cfg, self.settings = cfg, loss_settings(cfg)
        self._first_gamma = self.settings.gamma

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
        targets = self.targets(sample)
        losses = model(**sample["net_input"], objective=lambda x, y: self.losses(x, y, targets))
        loss = losses.total if model.training else losses.parts.get("pointer_loss", losses.total)
        return loss, losses.size, describe(sample, losses.size, loss=loss, **losses.parts)

    @classmethod
    def reduce_metrics(cls, logging_outputs: Logs) -> None:
        names = [x for x in logging_outputs[0] if x in ("loss", "p_gen") or x.endswith("_loss")]
        log_means(logging_outputs, names, "sample_size")

    def check(self, logging_outputs: Logs) -> None:
        """Called with all processes' ``logging_outputs`` after each step, to warn or to stop."""

    @staticmethod
    def logging_outputs_can_be_summed() -> bool:
        return True


def describe(sample: Mapping[str, Any], size: int, **sums: Tensor) -> dict[str, float]:
    """The batch's ``sums`` as Python numbers, since the safe loader has to read them back."""
    numbers = torch.stack([x.detach() for x in sums.values()]).tolist()
    counts = {"ntokens": sample["ntokens"], "nsentences": sample["nsentences"], "sample_size": size}
    return dict(zip(sums, numbers, strict=True)) | counts


def log_means(logging_outputs: Logs, names: Sequence[str], divisor: str) -> None:
    size = total(logging_outputs, divisor)
    for name in names:
        if size and name in logging_outputs[0]:
            metrics.log_scalar(name, total(logging_outputs, name) / size, size, round=4)


def total(logging_outputs: Logs, name: str) -> float:
    """The sum of ``name`` over batches and processes."""
    return float(sum(log.get(name, 0) for log in logging_outputs))
