"""``--criterion closed_book_rl``: lambda L_RL + (1 - lambda) times the loss of ``closed_book``."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from fairseq.criterions import register_criterion
from fairseq.logging import metrics
from torch import Tensor

from fairseq_cbsum.errors import CbsumError
from fairseq_cbsum.plugin import compat
from fairseq_cbsum.plugin.continuation import starting_checkpoint
from fairseq_cbsum.plugin.criterion import Logs, total
from fairseq_cbsum.plugin.reinforcement import (
    PolicyFlags,
    Reinforcement,
    log_rollouts,
    warn_of_random_start,
)
from fairseq_cbsum.plugin.stock.criterion import ClosedBookCriterion, ClosedBookFlags
from fairseq_cbsum.plugin.stock.search import self_critical


@dataclass
class ClosedBookReinforcementFlags(PolicyFlags, ClosedBookFlags):
    pass


@register_criterion("closed_book_rl", dataclass=ClosedBookReinforcementFlags)
class ClosedBookReinforcement(Reinforcement, ClosedBookCriterion):
    """In validation ``loss`` is the model's own cross-entropy, beside the rollouts' rewards."""

    OWN_CRITERION = "cbsum_rl"

    def __init__(self, cfg: ClosedBookReinforcementFlags, task: Any) -> None:
        super().__init__(cfg, task)
        self._set_up(cfg)
        config = compat.whole_config(cfg)
        if not starting_checkpoint(config.checkpoint)[0]:
            warn_of_random_start()
        for name in ("checkpoint", "offload"):
            if self.share and getattr(config.model, f"{name}_activations", False):
                raise CbsumError(
                    f"--{name}-activations would run the samples again with dropout, and so give "
                    "closed_book_rl a wrong gradient; save memory with --update-freq instead"
                )
        _check_each_step(task)

    def forward(
        self, model: Any, sample: Mapping[str, Any], reduce: bool = True
    ) -> tuple[Tensor, int, dict[str, Any]]:
        xe, size, log = super().forward(model, sample, reduce)
        if model.training and not self.share:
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

    @classmethod
    def reduce_metrics(cls, logging_outputs: Logs) -> None:
        super().reduce_metrics(logging_outputs)
        size = total(logging_outputs, "sample_size")
        for name in ("rl_loss", "xe_loss") if "rl_loss" in logging_outputs[0] else ():
            bits = total(logging_outputs, name) / size / math.log(2)
            metrics.log_scalar(name, bits, size, round=3)
        log_rollouts(logging_outputs)


def _check_each_step(task: Any) -> None:
    """fairseq shows all processes' logs only to a criterion's class, which keeps no history."""
    reduce = task.reduce_metrics

    def checked(logging_outputs: Logs, criterion: ClosedBookReinforcement) -> None:
        criterion.check(logging_outputs)
        reduce(logging_outputs, criterion)

    task.reduce_metrics = checked
