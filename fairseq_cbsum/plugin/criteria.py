"""The criteria: lambda L_RL + (1 - lambda) L_XE, and their log.

``Criterion`` is the base of all four. ``cbsum_xe`` and ``cbsum_rl`` train our model, and those in
``closed_book.py`` train fairseq's.
"""

import argparse
import logging
import math
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, fields
from functools import cached_property, partial
from typing import Any, Optional

import torch
from fairseq.criterions import FairseqCriterion, register_criterion
from fairseq.dataclass import FairseqDataclass
from fairseq.logging import metrics
from torch import Tensor

from fairseq_cbsum import nn
from fairseq_cbsum.config import EOS
from fairseq_cbsum.errors import CbsumError, check_bounds, check_choice, parse_share
from fairseq_cbsum.metrics.rouge import RewardFormula
from fairseq_cbsum.metrics.tokens import repeated_share
from fairseq_cbsum.nn import ClosedBookSummarizer, Encoded, Losses, Targets
from fairseq_cbsum.nn.losses import GRADIENT_CUTS, selector_loss
from fairseq_cbsum.nn.self_critical import Estimator, SelfCritical, self_critical, without_dropout
from fairseq_cbsum.nn.targets import Selection
from fairseq_cbsum.options import flag_name
from fairseq_cbsum.plugin import scoring
from fairseq_cbsum.plugin.compat import flag, whole_config
from fairseq_cbsum.plugin.dataset import Sample

logger = logging.getLogger(__name__)

Logs = Sequence[Mapping[str, Any]]
# What fairseq asks of a criterion: the summed loss, the size to divide it by, and the log.
Step = tuple[Tensor, int, dict[str, float]]
WithRollouts = tuple[Losses, SelfCritical]
GAMMA_HELP = "share of the closed-book loss, from 0 to 1, such as 0.5 or 2/3"
LAMBDA_HELP = "share of the self-critical loss, from 0 to 1"
PAPERS_LAMBDA = "0.9984"
# Over this many updates, the output has collapsed if it is this short or this repetitive.
WINDOW, _SHORTEST_SHARE, _MOST_REPETITION = 20, 0.25, 0.5


@dataclass
class CriterionFlags(FairseqDataclass):
    gamma: str = flag(GAMMA_HELP, "2/3")
    rl_lambda: Optional[str] = flag(f"{LAMBDA_HELP}; switches reinforcement learning on")
    rl_reward: str = flag("the reward: rouge-l, -1 or -2, module:function, or a*X+b*Y", "rouge-l")
    rl_samples: int = flag("samples for each article", 1)
    rl_length: str = flag("whose length divides the loss: sample or greedy", "sample")
    rl_baseline: str = flag("what a sample has to beat: greedy, or the other samples", "greedy")
    rl_top_k: int = flag("draw each word from the K likeliest; 0 for all", 0)
    rl_temperature: float = flag("draw from P_attn to the power of 1 / this", 1.0)


class Criterion(FairseqCriterion):
    """A cross-entropy, to which ``--rl-lambda`` adds the self-critical loss.

    Every criterion can do reinforcement learning, so that a subclass's loss stays on in it. For
    each kind of model, a subclass gives ``cross_entropy`` and ``self_critical``.
    """

    # Whether the criterion's name promises reinforcement learning.
    NEEDS_LAMBDA = False
    # The part of the losses that is the `loss` of validation, so that runs compare.
    VALIDATION_LOSS = "pointer_loss"

    def __init__(self, cfg: Any, task: Any, **others: Any) -> None:
        super().__init__(task, **others)
        self.cfg, self.rl_lambda = cfg, parse_share("--rl-lambda", cfg.rl_lambda or 0)
        self.estimator, self.formula = _estimator(cfg), RewardFormula(cfg.rl_reward)
        self._watch = CollapseWatch(cfg.rl_reward)
        self._failure: CbsumError | None = None
        watch_logs(task)

    @classmethod
    def add_args(cls, parser: argparse.ArgumentParser) -> None:
        super().add_args(parser)
        # The default depends on --rl-lambda, so a metric that was left out has to show.
        parser.set_defaults(best_checkpoint_metric="")
        if cls.NEEDS_LAMBDA and parser.get_default("rl_lambda") is None:
            parser.set_defaults(rl_lambda=PAPERS_LAMBDA)

    @classmethod
    def check_flags(cls, flags: Any) -> None:
        """Refuse the command's ``flags`` if they are out of range, or would do nothing."""
        parse_share("--gamma", 0 if flags.gamma is None else flags.gamma)
        parse_share("--rl-lambda", flags.rl_lambda or 0)
        _estimator(flags)
        RewardFormula(flags.rl_reward)
        if flags.rl_lambda is not None:
            return
        if cls.NEEDS_LAMBDA:
            raise CbsumError(f"{cls.__name__} needs --rl-lambda")
        for field in fields(CriterionFlags):
            if field.name.startswith("rl_") and getattr(flags, field.name) != field.default:
                raise CbsumError(f"{flag_name(field.name)} does nothing without --rl-lambda")

    def cross_entropy(self, model: Any, sample: Sample) -> Losses:
        """Run fairseq's ``model`` on the batch ``sample`` with teacher forcing."""
        raise NotImplementedError

    def self_critical(self, model: Any, sample: Sample, estimator: Estimator) -> WithRollouts:
        """The cross-entropy, and the rollouts of the ``estimator`` with L_RL on its scale."""
        raise NotImplementedError

    def forward(self, model: Any, sample: Sample, reduce: bool = True) -> Step:
        rl = None
        if model.training and self.rl_lambda:
            xe, rl = self.self_critical(model, sample, self.estimator)
        elif not model.training and self.cfg.rl_lambda is not None:
            # Validation goes by the greedy summary, and more samples would only make it slow.
            estimator = self.estimator._replace(samples=1, against_samples=False)
            xe, rl = self.self_critical(model, sample, estimator)
        else:
            xe = self.cross_entropy(model, sample)

        if not model.training:
            loss = xe.parts.get(self.VALIDATION_LOSS, xe.total)
        elif rl:
            loss = self.rl_lambda * rl.loss + (1 - self.rl_lambda) * xe.total
        else:
            loss = xe.total

        sums = {"loss": loss, **xe.parts}
        log = {"ntokens": sample["ntokens"], "nsentences": sample["nsentences"]}
        if rl:
            sums |= {"rl_loss": rl.loss, "xe_loss": xe.total}
            log |= _describe_rollouts(rl) | {"reward_failures": int(self._failure is not None)}
        # The log holds Python's numbers, since the safe loader has to read them from a checkpoint.
        numbers = torch.stack([x.detach() for x in sums.values()]).tolist()
        return loss, xe.size, dict(zip(sums, numbers, strict=True), sample_size=xe.size) | log

    def rewards(
        self, sample: Sample, owners: Sequence[int], summaries: Sequence[list[int]]
    ) -> list[float]:
        """The reward of each summary. Override it for one that a function cannot give.

        Args:
            sample: fairseq's batch, whose ``target`` has the whole references.
            owners: The row in the batch of each summary's article.
            summaries: The words of each, as ids.
        """
        task, text = self.task, self._evaluator.text
        references = [text(line) for line in scoring.reference_lines(task, sample)]
        articles = [""] * len(references)
        if self.formula.needs_articles:
            articles = [text(line) for line in scoring.article_lines(task, sample)]
        try:
            return self.formula.rewards(
                self._evaluator.rouge,
                [text(line) for line in scoring.summary_lines(task, sample, owners, summaries)],
                [references[owner] for owner in owners],
                [articles[owner] for owner in owners],
            )
        except CbsumError as error:
            # `check` raises it in all processes at once.
            self._failure = error
            return [0.0] * len(summaries)

    def load_state_dict(self, state_dict: Mapping[str, Tensor] | None, strict: bool = True) -> Any:
        """A run may start from a checkpoint of a criterion with other weights, or with none."""
        found = super().load_state_dict(state_dict or {}, strict=False)
        for part in dict.fromkeys(name.partition(".")[0] for name in found.missing_keys):
            name = "closed-book decoder" if part == "recall" else part
            logger.info(f"the checkpoint has no {name}, so it starts from new weights")
        return found

    @cached_property
    def _evaluator(self) -> scoring.Evaluator:
        """fairseq's own tasks have none."""
        return getattr(self.task, "evaluator", None) or scoring.task_evaluator(self.task)

    def check(self, logging_outputs: Logs) -> None:
        """Called with all processes' ``logging_outputs`` after each step, to warn or to stop."""
        # The sums are those of all processes, so all decide alike and none hangs.
        if total(logging_outputs, "reward_failures"):
            elsewhere = f"the reward {self.cfg.rl_reward} failed in another process"
            raise self._failure or CbsumError(elsewhere)
        if not (self.training and self.rl_lambda):
            return
        if "rl_loss" not in logging_outputs[0]:
            raise CbsumError(
                f"--rl-lambda does nothing, since {type(self).__name__}.forward does not return "
                "the loss and the log of its base class"
            )
        self._watch.observe({name: total(logging_outputs, name) for name in logging_outputs[0]})

    @staticmethod
    def logging_outputs_can_be_summed() -> bool:
        return True


@dataclass
class CrossEntropyFlags(CriterionFlags):
    """The flags of ``cbsum_xe``. Subclass it to add your own."""

    coverage_weight: float = flag("weight of the coverage loss", 1.0)
    loss_average: str = flag("summary: each summary counts alike; token: each word", "summary")
    gradient_cut: Optional[str] = flag("keep the closed-book gradient from: encoder or embedding")
    label_smoothing: float = flag("share of each word's target that goes to all others", 0.0)
    selector_weight: float = flag("weight of the selector's loss, with --selector", 1.0)
    gamma_decay: int = flag("let gamma fall linearly to 0 over the run's first N updates", 0)


@register_criterion("cbsum_xe", dataclass=CrossEntropyFlags)
class CbsumCrossEntropy(Criterion):
    """``--criterion cbsum_xe``. Register a subclass with ``dataclass=CrossEntropyFlags``.

    Losses are logged in nats. In validation ``loss`` is the pointer decoder's alone, or with
    ``--selector-only`` the selector's. With ``--rl-lambda`` it adds the self-critical loss.

    Args:
        cfg: The criterion's flags.
        task: The task.
    """

    def __init__(self, cfg: CrossEntropyFlags, task: Any) -> None:
        super().__init__(cfg, task)
        self.settings = loss_settings(cfg)
        self._first_gamma = self.settings.gamma

    @property
    def memory_dim(self) -> int:
        """The width of what ``memory`` returns."""
        return 2 * int(whole_config(self.cfg).model.decoder_dim)

    @classmethod
    def check_flags(cls, flags: Any) -> None:
        super().check_flags(flags)
        loss_settings(flags)

    def set_num_updates(self, updates: int) -> None:
        """Called before each batch of training, with the number of ``updates`` so far."""
        if self.cfg.gamma_decay:
            # Above 0, since distributed training expects a gradient for every weight.
            share = max(1 - updates / self.cfg.gamma_decay, 1e-6)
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
        return nn.cross_entropy(summarizer, encoded, targets, self.settings)

    def memory(self, encoded: Encoded) -> Tensor:
        """[B, memory_dim], all that the closed-book decoder sees of the ``encoded`` articles."""
        return torch.cat([encoded.h, encoded.c], dim=1)

    def targets(self, sample: Sample) -> Targets:
        """What ``losses`` is to train on, from fairseq's batch ``sample``."""
        selection = Selection(**sample["selection"]) if "selection" in sample else None
        return Targets.of(sample["truncated_target"], selection=selection)

    def forward(self, model: Any, sample: Sample, reduce: bool = True) -> Step:
        if model.training:
            self.set_num_updates(model.num_updates)
        return super().forward(model, sample, reduce)

    def cross_entropy(self, model: Any, sample: Sample) -> Losses:
        targets = self.targets(sample)

        def objective(summarizer: ClosedBookSummarizer, encoded: Encoded) -> Losses:
            return self.losses(summarizer, encoded, targets)

        xe: Losses = model(**sample["net_input"], objective=objective)
        return xe

    def self_critical(self, model: Any, sample: Sample, estimator: Estimator) -> WithRollouts:
        targets, reward = self.targets(sample), partial(self.rewards, sample)

        def objective(summarizer: ClosedBookSummarizer, encoded: Encoded) -> WithRollouts:
            limit = summarizer.config.max_target_positions
            rl = self_critical(summarizer.decoder, encoded, reward, estimator, limit)
            undropped.close()
            return self.losses(summarizer, encoded, targets), rl

        # One pass of the encoder serves the greedy summary too, so dropout is off until the
        # rollouts are done.
        with ExitStack() as undropped:
            undropped.enter_context(without_dropout(model))
            xe, rl = model(**sample["net_input"], objective=objective)
        # fairseq divides by `size`, which counts words under `--loss-average token`.
        return xe, rl._replace(loss=rl.loss * xe.size / sample["nsentences"])

    @classmethod
    def reduce_metrics(cls, logging_outputs: Logs) -> None:
        names = [x for x in logging_outputs[0] if x in ("loss", "p_gen") or x.endswith("_loss")]
        log_means(logging_outputs, names, "sample_size")


@dataclass
class ReinforcementFlags(CrossEntropyFlags):
    """The flags of ``cbsum_rl``. Subclass it to add your own."""

    rl_lambda: Optional[str] = flag(LAMBDA_HELP, PAPERS_LAMBDA)


@register_criterion("cbsum_rl", dataclass=ReinforcementFlags)
class CbsumReinforcement(CbsumCrossEntropy):
    """``--criterion cbsum_rl``. Register a subclass with ``dataclass=ReinforcementFlags``.

    It is ``cbsum_xe`` with the paper's ``--rl-lambda`` by default.

    Args:
        cfg: The criterion's flags.
        task: The task.
    """

    NEEDS_LAMBDA = True


def loss_settings(flags: Any) -> nn.LossSettings:
    """Those that the ``flags`` of ``cbsum_xe`` ask for, checked."""
    for name in ("coverage_weight", "selector_weight", "gamma_decay"):
        check_bounds(flag_name(name), getattr(flags, name), 0)
    check_choice("--loss-average", flags.loss_average, ("summary", "token"))
    gamma = parse_share("--gamma", flags.gamma)
    cut, smoothing = flags.gradient_cut, flags.label_smoothing
    if cut is not None:
        check_choice("--gradient-cut", cut, GRADIENT_CUTS)
    if cut and not gamma:
        raise CbsumError("--gradient-cut does nothing with --gamma 0")
    if not 0 <= smoothing < 1:
        raise CbsumError(f"--label-smoothing must be at least 0 and below 1, but is {smoothing}")
    per_token, weight = flags.loss_average == "token", flags.selector_weight
    return nn.LossSettings(gamma, flags.coverage_weight, per_token, cut, smoothing, weight)


def _estimator(flags: Any) -> Estimator:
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
    return Estimator(
        samples=flags.rl_samples,
        by_greedy_length=flags.rl_length == "greedy",
        against_samples=flags.rl_baseline == "samples",
        top_k=flags.rl_top_k,
        temperature=flags.rl_temperature,
    )


class CollapseWatch:
    """Notices reinforcement learning that has gone wrong, by the logs of ``WINDOW`` updates."""

    def __init__(self, reward_name: str) -> None:
        self._reward_name, self._updates, self._collapsed = reward_name, 0, False
        self._sums: Counter[str] = Counter()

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
        length = window["greedy_length"] / window["nsentences"]
        wanted = window["ntokens"] / window["nsentences"]
        repetition = window["greedy_repetition"] / window["nsentences"]
        collapsed = length < _SHORTEST_SHARE * wanted or repetition > _MOST_REPETITION
        if collapsed and not self._collapsed:
            logger.warning(
                f"the output has collapsed: greedy summaries have {length:.0f} words (references "
                f"{wanted:.0f}), and {repetition:.0%} of their trigrams are repeats; "
                "lower --lr or --rl-lambda"
            )
        self._collapsed = collapsed


def watch_logs(task: Any) -> None:
    """Let the criterion check each step's logs, and log ROUGE and the rollouts, under any ``task``.

    fairseq shows all processes' logs only to a criterion's class, which keeps no history.
    """

    def reduce_metrics(logs: Logs, criterion: Any) -> None:
        if isinstance(criterion, Criterion):
            criterion.check(logs)
        type(task).reduce_metrics(task, logs, criterion)
        for name in ("reward", "length", "repetition"):
            log_means(logs, [f"sample_{name}", f"greedy_{name}"], "nsentences")
        log_means(logs, scoring.MEASURES, "nsentences")

    task.reduce_metrics = reduce_metrics


def log_means(logs: Logs, names: Sequence[str], divisor: str) -> None:
    size = total(logs, divisor)
    for name in names:
        if size and name in logs[0]:
            metrics.log_scalar(name, total(logs, name) / size, size, round=4)


def total(logs: Logs, name: str) -> float:
    """The sum of ``name`` over batches and processes."""
    return float(sum(log.get(name, 0) for log in logs))


def _describe_rollouts(rl: SelfCritical) -> dict[str, float]:
    """Sums over the articles, of the greedy summary and of the mean sample."""
    texts = [[word for word in text if word != EOS] for text in rl.rollouts.texts()]
    lengths = rl.rewards.new_tensor([len(text) for text in texts])
    repetitions = rl.rewards.new_tensor([repeated_share(text, 3) for text in texts])
    sums = {"rewarded": float(rl.rewards.count_nonzero())}
    for name, values in ("reward", rl.rewards), ("length", lengths), ("repetition", repetitions):
        by_article = values.view_as(rl.rewards)
        sums[f"sample_{name}"] = by_article[:, :-1].mean(dim=1).sum().item()
        sums[f"greedy_{name}"] = by_article[:, -1].sum().item()
    return sums
