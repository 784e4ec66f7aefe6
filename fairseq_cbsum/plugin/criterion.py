"""``--criterion cbsum_xe``: the gamma-mixed cross-entropy loss, and its log."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, Optional

from fairseq.criterions import FairseqCriterion, register_criterion
from fairseq.dataclass import FairseqDataclass
from fairseq.logging import metrics
from torch import Tensor

from fairseq_cbsum.errors import CbsumError
from fairseq_cbsum.nn.losses import GRADIENT_CUTS, Losses, LossSettings, cross_entropy
from fairseq_cbsum.nn.model import ClosedBookSummarizer
from fairseq_cbsum.plugin.model_flags import flag

GAMMA_HELP = "share of the closed-book loss, from 0 to 1, such as 0.5 or 2/3"
_PARTS = ("pointer_loss", "closed_book_loss", "second_pointer_loss", "coverage_loss", "p_gen")


@dataclass
class CrossEntropyFlags(FairseqDataclass):
    # A string, since fairseq's float flags refuse fractions.
    gamma: str = flag(GAMMA_HELP, "2/3")
    coverage_weight: float = flag("weight of the coverage loss", 1.0)
    loss_average: str = flag("summary: each summary counts alike; token: each word", "summary")
    gradient_cut: Optional[str] = flag("keep the closed-book gradient from: encoder or embedding")


def parse_share(name: str, value: object) -> float:
    """A number or a fraction from 0 to 1."""
    try:
        share = Fraction(str(value))
        if 0 <= share <= 1:
            return float(share)
    except (ValueError, ZeroDivisionError):
        pass
    raise CbsumError(f"{name} must be a number or a fraction from 0 to 1, but is {value}")


def loss_settings(flags: Any) -> LossSettings:
    if not 0 <= flags.coverage_weight < math.inf:
        raise CbsumError(f"--coverage-weight must be 0 or more, but is {flags.coverage_weight}")
    if flags.loss_average not in ("summary", "token"):
        raise CbsumError(f"--loss-average must be summary or token, but is {flags.loss_average}")
    gamma = parse_share("--gamma", flags.gamma)
    cut = getattr(flags, "gradient_cut", None)
    if cut not in (None, *GRADIENT_CUTS):
        raise CbsumError(f"--gradient-cut must be {' or '.join(GRADIENT_CUTS)}, but is {cut}")
    if cut and not gamma:
        raise CbsumError("--gradient-cut does nothing with --gamma 0")
    return LossSettings(gamma, flags.coverage_weight, flags.loss_average == "token", cut)


@register_criterion("cbsum_xe", dataclass=CrossEntropyFlags)
class CbsumCrossEntropy(FairseqCriterion):
    """Losses are logged in nats. In validation ``loss`` is the pointer decoder's alone."""

    def __init__(self, cfg: CrossEntropyFlags, task: Any) -> None:
        super().__init__(task)
        self.settings = loss_settings(cfg)

    def forward(
        self, model: Any, sample: Mapping[str, Any], reduce: bool = True
    ) -> tuple[Tensor, int, dict[str, float]]:
        def objective(summarizer: ClosedBookSummarizer) -> Losses:
            articles = summarizer.encode(sample["net_input"]["src_tokens"])
            return cross_entropy(summarizer, articles, sample["cut_target"], self.settings)

        losses = model(objective)
        loss = losses.total if model.training else losses.pointer
        return loss, losses.size, self.describe(sample, loss, losses)

    @staticmethod
    def describe(sample: Mapping[str, Any], loss: Tensor, losses: Losses) -> dict[str, float]:
        """The batch's sums, as Python numbers: the safe loader has to read them back."""
        parts = (
            losses.pointer,
            losses.closed_book,
            losses.second_pointer,
            losses.coverage,
            losses.p_gen,
        )
        sums = {name: x.item() for name, x in zip(_PARTS, parts, strict=True) if x is not None}
        counts = {"ntokens": sample["ntokens"], "nsentences": sample["nsentences"]}
        return {"loss": loss.item(), **sums, **counts, "sample_size": losses.size}

    @classmethod
    def reduce_metrics(cls, logging_outputs: Sequence[Mapping[str, Any]]) -> None:
        cls.log_means(logging_outputs, ["loss", *_PARTS], "sample_size")

    def check(self, logging_outputs: Sequence[Mapping[str, Any]]) -> None:
        """Called with all processes' sums after each step. Cross-entropy has nothing to watch."""

    @staticmethod
    def log_means(
        logging_outputs: Sequence[Mapping[str, Any]], names: Sequence[str], divisor: str
    ) -> None:
        size = total(logging_outputs, divisor)
        for name in names:
            if size and name in logging_outputs[0]:
                metrics.log_scalar(name, total(logging_outputs, name) / size, size, round=4)

    @staticmethod
    def logging_outputs_can_be_summed() -> bool:
        return True


def total(logging_outputs: Sequence[Mapping[str, Any]], name: str) -> float:
    """The sum of ``name`` over batches and processes."""
    return float(sum(log.get(name, 0) for log in logging_outputs))
