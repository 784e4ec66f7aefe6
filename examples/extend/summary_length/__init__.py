"""A loss with weights of its own: the encoder's memory has to tell how long the summary is.

It serves the pointer-generator, and fairseq's own and pretrained models:

fairseq-train data --user-dir examples/extend/summary_length --task cbsum \
    --arch cbsum_small --criterion cbsum_length ...
fairseq-train data --user-dir examples/extend/summary_length --task cbsum_stock \
    --arch hf_seq2seq --pretrained google-t5/t5-small --criterion closed_book_length ...
"""

from dataclasses import dataclass
from typing import Any

from fairseq.criterions import register_criterion
from torch import Tensor, nn

from fairseq_cbsum import plugin
from fairseq_cbsum.nn import ClosedBookSummarizer, Encoded, Losses, Targets


class LengthLoss(nn.Module):
    def __init__(self, memory_dim: int, weight: float) -> None:
        super().__init__()
        self.predict, self.weight = nn.Linear(memory_dim, 1), weight

    def forward(self, found: Losses, memory: Tensor, lengths: Tensor) -> Losses:
        """``found`` and the squared error of the log length. fairseq divides by its ``size``."""
        errors = self.predict(memory.to(self.predict.weight))[:, 0] - lengths.to(memory).log()
        loss = errors.float().square().mean() * found.size
        total, parts = found.total + self.weight * loss, found.parts | {"length_loss": loss}
        return found._replace(total=total, parts=parts)


@dataclass
class PointerFlags(plugin.CrossEntropyFlags):
    length_weight: float = plugin.flag("weight of the loss for the summary's length", 0.1)


@register_criterion("cbsum_length", dataclass=PointerFlags)
class PointerWithLength(plugin.CbsumCrossEntropy):
    def __init__(self, cfg: PointerFlags, task: Any) -> None:
        super().__init__(cfg, task)
        self.length = LengthLoss(self.memory_dim, cfg.length_weight)

    def losses(
        self, summarizer: ClosedBookSummarizer, encoded: Encoded, targets: Targets
    ) -> Losses:
        found = super().losses(summarizer, encoded, targets)
        return self.length(found, self.memory(encoded), targets.lengths)


@dataclass
class AnyModelFlags(plugin.ClosedBookFlags):
    length_weight: float = plugin.flag("weight of the loss for the summary's length", 0.1)


@register_criterion("closed_book_length", dataclass=AnyModelFlags)
class AnyModelWithLength(plugin.ClosedBookCriterion):
    def __init__(self, cfg: AnyModelFlags, task: Any) -> None:
        super().__init__(cfg, task)
        self.length = LengthLoss(self.memory_dim, cfg.length_weight)

    def losses(self, model: Any, encoder_out: Any, net_output: Any, sample: Any) -> Losses:
        found = super().losses(model, encoder_out, net_output, sample)
        lengths = (sample["target"] != self.padding_idx).sum(dim=1)
        return self.length(found, self.memory(encoder_out, sample), lengths)
