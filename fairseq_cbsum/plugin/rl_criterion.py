"""``--criterion cbsum_rl``: lambda L_RL + (1 - lambda) L_XE."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from typing import Any

from fairseq.criterions import register_criterion
from torch import Tensor

from fairseq_cbsum.nn import ClosedBookSummarizer, Encoded, Losses
from fairseq_cbsum.nn.self_critical import SelfCritical, self_critical, without_dropout
from fairseq_cbsum.plugin.criterion import CbsumCrossEntropy, CrossEntropyFlags, Logs, describe
from fairseq_cbsum.plugin.reinforcement import PolicyFlags, Reinforcement, log_rollouts
from fairseq_cbsum.plugin.stock.encoders import refuse_stock_model
from fairseq_cbsum.symbols import PAD


@dataclass
class ReinforcementFlags(PolicyFlags, CrossEntropyFlags):
    """The flags of ``cbsum_rl``. Subclass it to add your own."""


@register_criterion("cbsum_rl", dataclass=ReinforcementFlags)
class CbsumReinforcement(Reinforcement, CbsumCrossEntropy):
    """``--criterion cbsum_rl``. Register a subclass with ``dataclass=ReinforcementFlags``.

    Args:
        cfg: The criterion's flags.
        task: The task.
    """

    def __init__(self, cfg: ReinforcementFlags, task: Any) -> None:
        refuse_stock_model(cfg, "closed_book_rl")
        super().__init__(cfg, task)
        self._set_up(cfg)

    def forward(
        self, model: Any, sample: Mapping[str, Any], reduce: bool = True
    ) -> tuple[Tensor, int, dict[str, float]]:
        if model.training and not self.share:
            return super().forward(model, sample)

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
        super().reduce_metrics(logging_outputs)
        log_rollouts(logging_outputs)
