"""The table of metrics, and how texts are read, scored and resampled."""

import argparse
import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, fields
from typing import Literal

from fairseq_cbsum.errors import CbsumError
from fairseq_cbsum.io.files import Lists, ReadOptions
from fairseq_cbsum.limits import MAX_NGRAM, MAX_RESAMPLES
from fairseq_cbsum.metrics.metric import Measure, Metric, UserMetric, is_own, own_measure
from fairseq_cbsum.metrics.programs import BertScore, ExactMeteor, Meteor
from fairseq_cbsum.metrics.rouge import Rouge, RougeMetric, RougeOptions
from fairseq_cbsum.metrics.significance import RESAMPLES
from fairseq_cbsum.options import FlagParser, add_options, flag_name, option, options_from
from fairseq_cbsum.text.sentences import Rule
from fairseq_cbsum.text.tokenizer import language_code

# What --metrics can name, in the order of the tables. A new metric needs only an entry here.
METRICS: dict[str, type[Metric]] = {
    "rouge": RougeMetric,
    "meteor": Meteor,
    "meteor-exact": ExactMeteor,
    "bertscore": BertScore,
}

COMPARE_RESAMPLES = 10_000
MIN_RESAMPLES = 100

_OF_THE_SCORER = tuple(declared.name for declared in fields(RougeOptions))
_OF_ROUGE = ("sentences", "eos", "max_ngram", *_OF_THE_SCORER)
_NOT_IN_FILES2ROUGE = ("unicode", "multi_reference", "sentences")


@dataclass(frozen=True, kw_only=True)
class Settings(RougeOptions):
    """The flags of ``cbsum score``, under the same names. None stands for the default.

    The analyses use only the settings for resampling and for reading.

    Raises:
        CbsumError: If a value is unknown, or contradicts another.
    """

    metrics: Sequence[str] = option(
        f"any of {', '.join(METRICS)} and your own module:function, with commas (default: rouge)",
        ("rouge",),
        action="store",
        metavar="LIST",
    )
    preset: Literal["files2rouge"] | None = option(
        "give the numbers of that tool, without running it"
    )
    sentences: Literal["auto", Rule] | None = option(
        "where sentences end: at newlines only, also after a full stop that stands alone, or also "
        "as in untokenised prose (default: auto, chosen for each file)"
    )
    eos: str | None = option(
        "a token that ends a sentence, in place of --sentences", metavar="TOKEN"
    )
    max_ngram: int | None = option("give ROUGE-1 to ROUGE-N (default: 2)", bounds=(1, MAX_NGRAM))
    bertscore_model: str | None = option("hub name or folder (default: by --lang)", metavar="NAME")
    bertscore_layer: int | None = option("its layer (default: the library's)", bounds=(1, math.inf))
    lang: str | None = option("the texts' language (default: English or not)", metavar="CODE")
    detokenize: bool | None = option(
        "make tokenised files raw text (default: if one is fairseq's output, or only some are)"
    )
    ignore_empty_reference: bool = option(
        "leave out each example with a blank reference, which would score 0", False
    )
    ignore_empty_summary: bool = option(
        "leave out each example for which any system's summary is blank", False
    )
    resamples: int | None = option(
        f"resamples of the test set (default: {RESAMPLES}, and {COMPARE_RESAMPLES} in compare)",
        bounds=(MIN_RESAMPLES, MAX_RESAMPLES),
    )
    resample_seeds: bool = option(
        "has no effect: intervals and tests always count the seeds", True, action="store_true"
    )
    seed: int = option("the seed of all random draws (default: 1)", 1, bounds=(0, math.inf))
    article_field: str | None = option("the field with the article", metavar="NAME")
    hypothesis_field: str | None = option("the field with a system's summary", metavar="NAME")
    reference_field: str | None = option("the field with the reference", metavar="NAME")
    reference_lists: Lists | None = option(
        "what a list in the reference's field holds, if its name does not tell"
    )
    encoding: str | None = option("of the files, such as cp1252 (default: UTF-8)", metavar="NAME")
    delimiter: str | None = option("between a table's cells, such as ';' or tab", metavar="CHAR")

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "metrics", _metric_names(self.metrics))
        object.__setattr__(self, "lang", self.lang and language_code(self.lang))
        if self.eos is not None and not (self.eos.isprintable() and self.eos.split() == [self.eos]):
            raise CbsumError(f"--eos must be one token without spaces, but is {self.eos!r}")
        if self.eos and self.sentences:
            raise CbsumError("give --eos or --sentences, not both")
        for name in _OF_ROUGE:
            flag = flag_name(name)
            if getattr(self, name) and "rouge" not in self.metrics:
                raise CbsumError(f"{flag} is a setting of ROUGE, but --metrics has no rouge")
            if getattr(self, name) and self.preset and name in _NOT_IN_FILES2ROUGE:
                raise CbsumError(f"{flag} is a setting of ROUGE that files2rouge does not have")
        # This checks the encoding and the delimiter.
        self.read_options()

    @classmethod
    def from_flags(cls, flags: Sequence[str] | argparse.Namespace) -> "Settings":
        """The settings that a command line stands for.

        Args:
            flags: Words such as ``["--stemmer", "none"]``, or what argparse has made of them.

        Raises:
            CbsumError: If a flag or a value is wrong.
        """
        if not isinstance(flags, argparse.Namespace):
            parser = FlagParser()
            add_scoring_flags(parser)
            flags = parser.parse_args(flags)
        return options_from(cls, flags)

    def read_options(self) -> ReadOptions:
        """The options for reading files with these settings."""
        return ReadOptions(encoding=self.encoding, delimiter=self.delimiter)

    def rouge(self) -> Rouge:
        """The scorer with these settings."""
        given = {name: getattr(self, name) for name in _OF_THE_SCORER}
        if self.preset and not self.stemmer:
            # files2rouge ships an empty database of WordNet's exceptions.
            given["stemmer"] = "porter"
        return Rouge(**{name: value for name, value in given.items() if value is not None})

    def measures(self, metric: str) -> list[str]:
        """The names of the scores that ``metric``, which is one of ``metrics``, gives."""
        return [metric] if is_own(metric) else list(METRICS[metric](self).measures)

    def load_metrics(self) -> list[Metric]:
        """The ``metrics``, for ``evaluate``. This imports the user's own functions."""
        own = [UserMetric(name, self.metrics) for name in self.metrics if is_own(name)]
        return [*self.builtin_metrics(), *own]

    def builtin_metrics(self) -> list[Metric]:
        """Those of the ``metrics`` that are ours. This imports no code of the user's."""
        return [METRICS[name](self) for name in self.metrics if name in METRICS]

    def check_programs(self) -> None:
        """Refuse metrics whose program is missing. This imports no code of the user's."""
        for metric in self.builtin_metrics():
            metric.check()


def _metric_names(given: str | Sequence[str]) -> tuple[str, ...]:
    """Each name once: ours in the order of ``METRICS``, and then the user's."""
    names = [name.strip() for name in (given.split(",") if isinstance(given, str) else given)]
    own = dict.fromkeys(filter(is_own, names))
    ours = {name.lower() for name in names or [""] if name not in own}
    unknown = ours - METRICS.keys()
    if unknown:
        raise CbsumError(
            f"--metrics: {min(unknown)!r} is not one of {', '.join(METRICS)}, "
            "nor of the form module:function"
        )
    return (*(name for name in METRICS if name in ours), *own)


def score_measures(
    names: Collection[str], lower_is_better: Collection[str] = ()
) -> dict[str, Measure]:
    """The measures of ``--metrics`` that are among the ``names`` of some stored scores."""
    ours = {name: x for kind in METRICS.values() for name, x in kind.measures.items()}
    own = {x: own_measure(x, names, x in lower_is_better) for x in filter(is_own, names)}
    return {name: measure for name, measure in ours.items() if name in names} | own


def add_scoring_flags(parser: argparse.ArgumentParser) -> None:
    """Add the flags for the metrics, for resampling and for reading."""
    add_options(parser, Settings, ["metrics", "ignore_empty_reference", "ignore_empty_summary"])
    add_resampling_flags(parser)
    group = parser.add_argument_group("ROUGE", "The defaults give the published figures.")
    add_options(group, Settings, ["preset", *_OF_ROUGE])
    group = parser.add_argument_group("BERTScore, and other metrics that read raw text")
    add_options(group, Settings, ["bertscore_model", "bertscore_layer", "lang", "detokenize"])
    add_reading_flags(parser)


def add_resampling_flags(parser: argparse.ArgumentParser) -> None:
    """Add the flags for resampling."""
    add_options(parser, Settings, ["resamples", "resample_seeds", "seed"])


def add_reading_flags(parser: argparse.ArgumentParser) -> None:
    """Add the flags that say how to read the summaries and the references."""
    group = parser.add_argument_group(
        "reading",
        "A field is a name, a dotted path or a column's number (default: by the usual names).",
    )
    names = ["hypothesis_field", "reference_field", "reference_lists", "encoding", "delimiter"]
    add_options(group, Settings, names)


DEFAULTS = Settings()
