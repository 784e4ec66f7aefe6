"""The ways to summarize a corpus that are compared, each with the length that suits it best."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from statistics import fmean, median
from typing import Any, NamedTuple

import numpy as np

from fairseq_cbsum.checkpoints.metadata import Lengths
from fairseq_cbsum.checkpoints.model import TrainedModel
from fairseq_cbsum.data.lead import lead_sentences
from fairseq_cbsum.io.pairs import Pair
from fairseq_cbsum.metrics import Settings, SystemScores, score
from fairseq_cbsum.metrics.settings import RESAMPLES
from fairseq_cbsum.metrics.significance import (
    Estimate,
    Statistics,
    bootstrap,
    estimates,
    widen_for_few,
)
from fairseq_cbsum.summarize.engine import Engine
from fairseq_cbsum.summarize.options import Options
from fairseq_cbsum.text.sentences import find_sentences

MEASURES = ("rouge1_f", "rouge2_f", "rougeL_f")
_SPLICE_PENALTIES = (0, 2, 5)
# Means that differ by less are printed as a difference of 0.0.
_LEAST_GAIN = 0.05


@dataclass(frozen=True)
class System:
    """A model with its options, or without a model the first ``options.num_sentences``."""

    model: TrainedModel | None
    options: Options

    def summarize(self, pairs: Sequence[Pair]) -> list[str]:
        """Each summary has one sentence a line."""
        if self.model is None:
            return [*map("\n".join, lead_sentences(pairs, self.options.num_sentences or 1))]
        summaries = Engine(self.model).run((pair.article for pair in pairs), self.options)
        return ["\n".join(summary.sentences) for summary in summaries]


class Trial(NamedTuple):
    """What a system made of some pairs."""

    system: System
    summaries: list[str]
    scores: SystemScores

    @property
    def mean(self) -> float:
        """Of the F1 of ROUGE-1, ROUGE-2 and ROUGE-L."""
        return fmean(self.scores.scores[name].value for name in MEASURES)

    @property
    def interval(self) -> Estimate:
        """The mean with its 95% interval."""
        each = np.mean([self.scores.per_example[name] for name in MEASURES], axis=0)
        mean, resampled = np.array([self.mean]), bootstrap(Statistics(each[:, None]), RESAMPLES, 1)
        return estimates(mean, widen_for_few(resampled, mean, len(each), 1).clip(0, 100))[0]

    def is_above(self, other: "Trial") -> bool:
        """Whether its interval lies wholly above the other's."""
        return self.interval.low > other.interval.high and self.mean - other.mean >= _LEAST_GAIN


class Evaluator:
    """Scores systems on some pairs."""

    def __init__(self, pairs: Sequence[Pair]) -> None:
        self.pairs = pairs

    def run(self, system: System) -> Trial:
        summaries, references = system.summarize(self.pairs), [x.summaries for x in self.pairs]
        scores = score(summaries, references, Settings(reference_lists="references"))
        return Trial(system, summaries, scores)

    def best(self, systems: Iterable[System]) -> Trial:
        return max(map(self.run, systems), key=lambda trial: trial.mean)


def of_each_length(model: TrainedModel | None, train: Sequence[Pair]) -> list[System]:
    """Whole sentences: about as many as the summaries in ``train`` have, and fewer and more."""
    usual = round(median(len(find_sentences(x.summaries[0], "prose")) for x in train))
    counts = {1, usual // 2, *range(usual, usual + 4), 3 * usual // 2, 2 * usual, 3 * usual} - {0}
    return [System(model, Options(whole_sentences=True, num_sentences=n)) for n in sorted(counts)]


def of_each_search(model: TrainedModel, sizes: Sequence[int]) -> list[System]:
    """The pointer with some splice penalties and least lengths, for summaries of ``sizes``."""
    usual = model.description.lengths
    penalties = (0,) if model.description.config.no_pointer else _SPLICE_PENALTIES
    lengths = {usual, Lengths(min(usual.most, int(median(sizes))), usual.most)}
    return [
        System(with_defaults(model, splice_penalty=x, lengths=y), Options(whole_sentences=False))
        for x in penalties
        for y in sorted(lengths)
    ]


def in_both_modes(model: TrainedModel) -> list[System]:
    """With its own defaults. Its default mode comes first."""
    default = model.description.whole_sentences
    return [System(model, Options(whole_sentences=whole)) for whole in (default, not default)]


def with_defaults(model: TrainedModel, **changes: Any) -> TrainedModel:
    """The same weights, with ``changes`` of the fields of their ``Description``."""
    return TrainedModel(model.network, replace(model.description, **changes), model.path)
