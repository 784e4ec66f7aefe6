"""The base of the four criteria: self-critical training, which ``--rl-lambda`` switches on."""

import argparse
import logging
import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Optional

from fairseq.criterions import FairseqCriterion
from fairseq.dataclass import FairseqDataclass
from fairseq.logging import metrics

from fairseq_cbsum.config import flag_name
from fairseq_cbsum.errors import CbsumError, check_bounds, check_choice, parse_share
from fairseq_cbsum.metrics.functions import RewardFormula
from fairseq_cbsum.metrics.tokens import repeated_share
from fairseq_cbsum.nn.self_critical import Estimator, SelfCritical
from fairseq_cbsum.plugin.flags import flag
from fairseq_cbsum.plugin.scoring import Evaluator
from fairseq_cbsum.symbols import EOS

# Notices reinforcement learning that has gone wrong.


logger = logging.getLogger(__name__)

WINDOW = 20
_SHORTEST_SHARE = 0.25
_MOST_REPETITION = 0.5


class CollapseWatch:
    """Looks at the sums of every ``WINDOW`` updates."""

    def __init__(self, reward_name: str) -> None:
        self._reward_name = reward_name
        self._sums: Counter[str] = Counter()
        self._updates = 0
        self._collapsed = False

    def observe(self, sums: Mapping[str, float]) -> None:
        self._sums.update(sums)
        self._updates += 1
        if self._updates % WINDOW:
            return
        window, self._sums = self._sums, Counter()
        if not window["rewarded"]:
            raise CbsumError(
                f"every reward ({self._reward_name}) has been 0 for {WINDOW} updates, so there is "
                "nothing to learn from; check --rl-reward, and start from a trained model with "
                "--finetune-from-model"
            )
        length, wanted, repetition = (
            window[name] / window["nsentences"]
            for name in ("greedy_length", "reference_length", "greedy_repetition")
        )
        collapsed = length < _SHORTEST_SHARE * wanted or repetition > _MOST_REPETITION
        if collapsed and not self._collapsed:
            logger.warning(
                f"the output has collapsed: greedy summaries have {length:.0f} words (references "
                f"{wanted:.0f}), and {repetition:.0%} of their trigrams are repeats; "
                "lower --lr or --rl-lambda"
            )
        self._collapsed = collapsed


Logs = Sequence[Mapping[str, Any]]
LAMBDA_HELP = "share of the self-critical loss, from 0 to 1"
PAPERS_LAMBDA = "0.9984"

_OF_ROLLOUTS = [
    f"{kind}_{name}" for name in ("reward", "length", "repetition") for kind in ("sample", "greedy")
]


@dataclass
class PolicyFlags(FairseqDataclass):
    rl_lambda: Optional[str] = flag(f"{LAMBDA_HELP}; switches reinforcement learning on")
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
    """The criterion's ``flags``, checked. Without ``--rl-lambda`` the share is 0."""
    check_bounds("--rl-samples", flags.rl_samples, 1)
    check_choice("--rl-length", flags.rl_length, ("sample", "greedy"))
    check_choice("--rl-baseline", flags.rl_baseline, ("greedy", "samples"))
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
    share = parse_share("--rl-lambda", flags.rl_lambda or 0)
    return ReinforcementSettings(share, estimator, RewardFormula(flags.rl_reward))


class Reinforcement(FairseqCriterion):
    """The part of a criterion that does not depend on the model.

    Every criterion can do reinforcement learning, so that a subclass's loss stays on in it.
    """

    # Whether the criterion's name promises reinforcement learning.
    NEEDS_LAMBDA = False

    @classmethod
    def add_args(cls, parser: argparse.ArgumentParser) -> None:
        super().add_args(parser)
        # The default depends on --rl-lambda, so a metric that was left out has to show.
        parser.set_defaults(best_checkpoint_metric="")
        if cls.NEEDS_LAMBDA and parser.get_default("rl_lambda") is None:
            parser.set_defaults(rl_lambda=PAPERS_LAMBDA)

    @classmethod
    def check_flags(cls, flags: Any) -> None:
        """Refuse ``flags`` that are out of range, or that would do nothing."""
        reinforcement_settings(flags)
        if flags.rl_lambda is not None:
            return
        if cls.NEEDS_LAMBDA:
            raise CbsumError(f"{cls.__name__} needs --rl-lambda")
        for name, field in PolicyFlags.__dataclass_fields__.items():
            if name.startswith("rl_") and getattr(flags, name) != field.default:
                raise CbsumError(f"{flag_name(name)} does nothing without --rl-lambda")

    def _set_up(self, flags: Any) -> None:
        self.rl_lambda = flags.rl_lambda
        self.share, self.estimator, self.formula = reinforcement_settings(flags)
        self._watch = CollapseWatch(flags.rl_reward)
        self._failure: CbsumError | None = None

    def _rolls_out(self, model: Any) -> bool:
        """With ``--rl-lambda 0`` only validation does, so that the rewards are logged."""
        return bool(self.share) if model.training else self.rl_lambda is not None

    def _estimator_for(self, model: Any) -> Estimator:
        """Validation goes by the greedy summary, and more samples would only make it slow."""
        if model.training:
            return self.estimator
        return self.estimator._replace(samples=1, against_samples=False)

    def _rewards_of_lines(
        self,
        evaluator: Evaluator,
        owners: Sequence[int],
        summaries: Sequence[str],
        references: Sequence[str],
        articles: Callable[[], Sequence[str]],
    ) -> list[float]:
        """Texts are lines of fairseq's tokens. The articles are long, so they come on request."""
        wanted = [*map(evaluator.text, references)]
        sources = [""] * len(wanted)
        if self.formula.needs_articles:
            sources = [*map(evaluator.text, articles())]
        try:
            return self.formula.rewards(
                evaluator.rouge,
                [*map(evaluator.text, summaries)],
                [wanted[owner] for owner in owners],
                [sources[owner] for owner in owners],
            )
        except CbsumError as error:
            # `check` raises it in all processes at once.
            self._failure = error
            return [0.0] * len(summaries)

    def _describe(self, sample: Mapping[str, Any], rl: SelfCritical) -> dict[str, float]:
        failures = int(self._failure is not None)
        sums = {"reference_length": sample["ntokens"], "reward_failures": failures}
        return _describe_rollouts(rl) | sums

    def check(self, logging_outputs: Logs) -> None:
        """Called with all processes' ``logging_outputs`` after each step, to warn or to stop."""
        # The sums are those of all processes, so all decide alike and none hangs.
        if total(logging_outputs, "reward_failures"):
            elsewhere = f"the reward {self.formula.formula} failed in another process"
            raise self._failure or CbsumError(elsewhere)
        if not (self.training and self.share):
            return
        if "rl_loss" not in logging_outputs[0]:
            raise CbsumError(
                f"--rl-lambda does nothing, since {type(self).__name__}.forward does not return "
                "the loss and the log of its base class"
            )
        self._watch.observe({name: total(logging_outputs, name) for name in logging_outputs[0]})


def log_means(logging_outputs: Logs, names: Sequence[str], divisor: str) -> None:
    size = total(logging_outputs, divisor)
    for name in names:
        if size and name in logging_outputs[0]:
            metrics.log_scalar(name, total(logging_outputs, name) / size, size, round=4)


def total(logging_outputs: Logs, name: str) -> float:
    """The sum of ``name`` over batches and processes."""
    return float(sum(log.get(name, 0) for log in logging_outputs))


def log_rollouts(logging_outputs: Logs) -> None:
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
