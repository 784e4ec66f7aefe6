"""``--criterion cbsum_rl``: lambda L_RL + (1 - lambda) L_XE."""

import math
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from fairseq.criterions import register_criterion
from torch import Tensor

from fairseq_cbsum.errors import CbsumError
from fairseq_cbsum.metrics.repetition import repeated_share
from fairseq_cbsum.metrics.reward import RewardFormula
from fairseq_cbsum.nn import ClosedBookSummarizer, Encoded, Losses, Targets
from fairseq_cbsum.nn.self_critical import Estimator, SelfCritical, self_critical, without_dropout
from fairseq_cbsum.plugin.criterion import (
    CbsumCrossEntropy,
    CrossEntropyFlags,
    Logs,
    describe,
    log_means,
    total,
)
from fairseq_cbsum.plugin.flags import flag, parse_share
from fairseq_cbsum.plugin.rl_watch import CollapseWatch
from fairseq_cbsum.symbols import EOS, PAD

_OF_ROLLOUTS = [
    f"{kind}_{name}" for name in ("reward", "length", "repetition") for kind in ("sample", "greedy")
]


@dataclass
class ReinforcementFlags(CrossEntropyFlags):
    """The flags of ``cbsum_rl``. Subclass it to add your own."""

    rl_lambda: str = flag("share of the self-critical loss, from 0 to 1", "0.9984")
    rl_reward: str = flag("rouge-l, rouge-1, rouge-2, module:function, or a*X+b*Y", "rouge-l")
    rl_samples: int = flag("samples for each article", 1)
    rl_length: str = flag("whose length divides the loss: sample or greedy", "sample")
    rl_baseline: str = flag("what a sample has to beat: greedy, or the other samples", "greedy")
    rl_top_k: int = flag("draw each word from the K likeliest; 0 for all", 0)
    rl_temperature: float = flag("draw from P_attn to the power of 1 / this", 1.0)


class ReinforcementSettings(NamedTuple):
    share: float
    estimator: Estimator
    formula: RewardFormula


def reinforcement_settings(flags: Any) -> ReinforcementSettings:
    if flags.rl_samples < 1:
        raise CbsumError(f"--rl-samples must be at least 1, but is {flags.rl_samples}")
    if flags.rl_length not in ("sample", "greedy"):
        raise CbsumError(f"--rl-length must be sample or greedy, but is {flags.rl_length}")
    if flags.rl_baseline not in ("greedy", "samples"):
        raise CbsumError(f"--rl-baseline must be greedy or samples, but is {flags.rl_baseline}")
    if flags.rl_baseline == "samples" and flags.rl_samples < 2:
        raise CbsumError(
            "--rl-baseline samples, which the small recipe sets, needs --rl-samples 2 or more; "
            "for one sample, give --rl-baseline greedy"
        )
    if flags.rl_top_k < 0 or flags.rl_top_k == 1:
        raise CbsumError(f"--rl-top-k must be 0 or at least 2, but is {flags.rl_top_k}")
    if not 0 < flags.rl_temperature < math.inf:
        raise CbsumError(f"--rl-temperature must be above 0, but is {flags.rl_temperature}")
    estimator = Estimator(
        samples=flags.rl_samples,
        by_greedy_length=flags.rl_length == "greedy",
        against_samples=flags.rl_baseline == "samples",
        top_k=flags.rl_top_k,
        temperature=flags.rl_temperature,
    )
    share, formula = parse_share("--rl-lambda", flags.rl_lambda), RewardFormula(flags.rl_reward)
    return ReinforcementSettings(share, estimator, formula)


@register_criterion("cbsum_rl", dataclass=ReinforcementFlags)
class CbsumReinforcement(CbsumCrossEntropy):
    """``--criterion cbsum_rl``. Register a subclass with ``dataclass=ReinforcementFlags``.

    Args:
        cfg: The criterion's flags.
        task: The task.
    """

    def __init__(self, cfg: ReinforcementFlags, task: Any) -> None:
        super().__init__(cfg, task)
        self.share, self.estimator, self.formula = reinforcement_settings(cfg)
        self._watch = CollapseWatch(cfg.rl_reward)
        self._failure: CbsumError | None = None

    def forward(
        self, model: Any, sample: Mapping[str, Any], reduce: bool = True
    ) -> tuple[Tensor, int, dict[str, float]]:
        if model.training and not self.share:
            return super().forward(model, sample)

        # Validation goes by the greedy summary, and more samples would only make it slow.
        estimator = self.estimator
        if not model.training:
            estimator = estimator._replace(samples=1, against_samples=False)

        targets, reward = Targets.of(sample["truncated_target"]), partial(self.rewards, sample)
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
        log |= _describe_rollouts(rl)
        log["reference_length"] = sample["ntokens"]
        log["reward_failures"] = int(self._failure is not None)
        return loss, xe.size, log

    def rewards(
        self, sample: Mapping[str, Any], owners: Sequence[int], summaries: Sequence[list[int]]
    ) -> list[float]:
        """The reward of each summary. Override it for one that a function cannot give.

        Args:
            sample: fairseq's batch, whose ``target`` has the whole references.
            owners: The row in the batch of each summary's article.
            summaries: The words of each, as ids.
        """

        def texts(rows: Sequence[list[int]]) -> list[str]:
            string = self.task.target_dictionary.string
            return [
                self.task.evaluator.text(string(row, extra_symbols_to_ignore={PAD})) for row in rows
            ]

        references = texts(sample["target"].tolist())
        articles = [""] * len(references)
        if self.formula.needs_articles:
            articles = texts(sample["net_input"]["src_tokens"].tolist())
        try:
            return self.formula.rewards(
                self.task.evaluator.rouge,
                texts(summaries),
                [references[owner] for owner in owners],
                [articles[owner] for owner in owners],
            )
        except CbsumError as error:
            # `check` raises it in all processes at once.
            self._failure = error
            return [0.0] * len(summaries)

    def check(self, logging_outputs: Logs) -> None:
        # The sums are those of all processes, so all decide alike and none hangs.
        if total(logging_outputs, "reward_failures"):
            elsewhere = f"the reward {self.formula.formula} failed in another process"
            raise self._failure or CbsumError(elsewhere)
        if self.training and "rl_loss" in logging_outputs[0]:
            self._watch.observe({name: total(logging_outputs, name) for name in logging_outputs[0]})

    @classmethod
    def reduce_metrics(cls, logging_outputs: Logs) -> None:
        super().reduce_metrics(logging_outputs)
        log_means(logging_outputs, _OF_ROLLOUTS, "nsentences")


def _describe_rollouts(rl: SelfCritical) -> dict[str, float]:
    """Sums over the articles, of the greedy summary and of the mean sample."""
    texts = [[word for word in text if word != EOS] for text in rl.rollouts.texts()]
    measures = {
        "reward": rl.rewards,
        "length": rl.rewards.new_tensor([len(text) for text in texts]),
        "repetition": rl.rewards.new_tensor([repeated_share(text, 3) for text in texts]),
    }
    sums = {"rewarded": float(rl.rewards.count_nonzero())}
    for name, values in measures.items():
        by_article = values.view_as(rl.rewards)
        sums[f"sample_{name}"] = by_article[:, :-1].mean(dim=1).sum().item()
        sums[f"greedy_{name}"] = by_article[:, -1].sum().item()
    return sums
