"""``--criterion closed_book``: fairseq's cross-entropy, mixed with a closed-book decoder's.

The decoder's weights belong to the criterion, so the model in a checkpoint stays a stock one.
"""

import logging
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from fairseq.criterions import register_criterion
from fairseq.criterions.label_smoothed_cross_entropy import (
    LabelSmoothedCrossEntropyCriterion,
    LabelSmoothedCrossEntropyCriterionConfig,
)
from fairseq.logging import metrics
from torch import Tensor

from fairseq_cbsum.config import ModelConfig, check_range
from fairseq_cbsum.errors import CbsumError
from fairseq_cbsum.nn.bridged import BridgedDecoder
from fairseq_cbsum.nn.targets import Targets, pad_right
from fairseq_cbsum.plugin import compat
from fairseq_cbsum.plugin.criterion import GAMMA_HELP, total
from fairseq_cbsum.plugin.flags import flag, parse_share
from fairseq_cbsum.plugin.stock.encoders import Family, family_of

logger = logging.getLogger(__name__)

NAME = "closed_book"
_STOCK_FLAGS = ("sentence_avg", "label_smoothing", "ignore_prefix_size", "report_accuracy")


@dataclass
class ClosedBookFlags(LabelSmoothedCrossEntropyCriterionConfig):
    gamma: str = flag(GAMMA_HELP, "2/3")
    closed_book_dim: int = flag("width of the closed-book decoder's LSTM", 256)


@register_criterion(NAME, dataclass=ClosedBookFlags)
class ClosedBookCriterion(LabelSmoothedCrossEntropyCriterion):
    """In validation it is ``label_smoothed_cross_entropy``, so that runs compare."""

    def __init__(self, task: Any, gamma: float, dim: int, family: Family, **stock: Any) -> None:
        super().__init__(task, **stock)
        self.gamma, self._family = gamma, family
        sizes = ModelConfig(
            len(task.target_dictionary), embed_dim=family.embed_dim, decoder_dim=dim
        )
        # Checkpoints know it by this name.
        self.recall = BridgedDecoder(family.memory_dim, sizes)

    @classmethod
    def build_criterion(cls, cfg: ClosedBookFlags, task: Any) -> Any:
        """Gamma 0 gives the stock criterion, so such a run goes on from a stock run's optimizer."""
        gamma, config = parse_share("--gamma", cfg.gamma), compat.whole_config(cfg)
        check_range("closed_book_dim", cfg.closed_book_dim, like="decoder_dim")
        compat.install()
        if config.ema.store_ema:
            compat.accept_checkpoints_without_ema()
        family, stock = family_of(config.model), {name: getattr(cfg, name) for name in _STOCK_FLAGS}
        if not gamma:
            return LabelSmoothedCrossEntropyCriterion(task, **stock)
        if config.distributed_training.ddp_backend == "fully_sharded":
            raise CbsumError(
                "--ddp-backend fully_sharded hides the embedding that the closed-book decoder "
                "shares; choose another"
            )
        compat.accept_checkpoints_without_criterion()
        return cls(task, gamma, cfg.closed_book_dim, family, **stock)

    def forward(
        self, model: Any, sample: Mapping[str, Any], reduce: bool = True
    ) -> tuple[Tensor, int, dict[str, Any]]:
        outputs: list[Any] = []
        with model.encoder.register_forward_hook(lambda *call: outputs.append(call[-1])):
            own, size, log = super().forward(model, sample, reduce)
        if not model.training:
            return own, size, log
        inputs, decoder = sample["net_input"], model.decoder
        memory = self._family.memory(outputs[0], inputs["src_tokens"] != self.padding_idx)
        targets = Targets.of(sample["target"])
        previous = pad_right(inputs["prev_output_tokens"])[:, : targets.words.size(1)]
        embedded = decoder.embed_tokens(previous) * getattr(decoder, "embed_scale", 1)
        counts = (targets.position >= self.ignore_prefix_size).float()
        scores = self.recall(memory, embedded, targets, -self.gamma * counts, self.eps)
        loss = (1 - self.gamma) * own - self.gamma * (counts * scores.smoothed).sum()
        nll = -(counts * scores.log_probs.detach()).sum()
        return loss, size, log | {"loss": loss.detach(), "closed_book_loss": nll}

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
        return super().load_state_dict(state_dict, strict)

    @classmethod
    def reduce_metrics(cls, logging_outputs: Sequence[Mapping[str, Any]]) -> None:
        super().reduce_metrics(logging_outputs)
        if "closed_book_loss" in logging_outputs[0]:
            words = total(logging_outputs, "ntokens")
            bits = total(logging_outputs, "closed_book_loss") / words / math.log(2)
            metrics.log_scalar("closed_book_loss", bits, words, round=3)
