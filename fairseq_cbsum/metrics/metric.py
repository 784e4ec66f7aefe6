"""What a metric is, and a user's own function as one.

To add a metric, subclass ``Metric`` and enter the class in ``METRICS`` in ``settings.py``. It then
has intervals, paired tests and tables in every command and in plans::

    class LengthRatio(Metric):
        measures = {"length_ratio": Measure("length ratio", best=None)}

        def statistics(self, run, corpus):
            pairs = zip(*corpus.pairs(run))
            return Statistics(np.array([[len(ours) / len(theirs[0])] for ours, theirs in pairs]))

        def signature(self, corpus):
            return ["length:characters"]
"""

import importlib
import inspect
import numbers
import os
import re
import sys
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import islice
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np

from fairseq_cbsum.errors import CbsumError
from fairseq_cbsum.io.summaries import Texts
from fairseq_cbsum.limits import MAX_METRIC_VALUE
from fairseq_cbsum.metrics.corpus import Corpus, Source
from fairseq_cbsum.metrics.significance import Statistics

if TYPE_CHECKING:
    from fairseq_cbsum.metrics.settings import Settings

NAME = re.compile(r"\w[\w.]*:\w+")
_FOR_LISTS = ("summaries", "hypotheses", "predictions")


class Measure(NamedTuple):
    """One score of a metric, as tables show it.

    Attributes:
        title: Its heading.
        best: Which end is the best. Of a length, for example, neither is.
        decimals: How many to show, or None if the scale is unknown.
        is_percent: Whether its intervals end at 0 and 100.
        group: A plan tests each group of measures apart. The random draws depend on the number of
            measures, so adding a metric of another group moves no interval.
    """

    title: str
    best: Literal["highest", "lowest"] | None = "highest"
    decimals: int | None = 2
    is_percent: bool = False
    group: str = ""

    def places(self, scores: Iterable[float]) -> int:
        """The decimals for a column of ``scores``: on an unknown scale, enough for four digits."""
        if self.decimals is not None:
            return self.decimals
        exponent = int(f"{max(map(abs, scores)):.3e}".partition("e")[2])
        return min(max(3 - exponent, 2), 8)


class Metric(ABC):
    """Gives statistics for each example, from which scores, intervals and tests follow.

    Attributes:
        measures: The scores that it gives, under their names in JSON.
        has_parts: Whether each measure has three columns: precision, recall and F1.
        needs_articles: Whether the corpus has to have the articles.
        needs_references: Whether it compares with the references, which the signature then counts.
        needs_raw_text: Whether it reads ``corpus.raw``, as a pretrained model should.
        model: The name or folder of the pretrained model that the user has chosen for it.
    """

    measures: Mapping[str, Measure]
    has_parts = False
    needs_articles = False
    needs_references = True
    needs_raw_text = False
    model: str | None = None

    def __init__(self, settings: "Settings | None" = None) -> None:  # noqa: B027
        """A metric that ``--metrics`` names is given the ``settings``, in case it has flags."""

    def names(self, in_parts: bool) -> dict[str, Measure]:
        """Its measures, or ``in_parts`` its columns, such as "rouge1_p"."""
        suffixes = ["_p", "_r", "_f"] if in_parts and self.has_parts else [""]
        return {name + suffix: x for name, x in self.measures.items() for suffix in suffixes}

    @abstractmethod
    def statistics(self, run: Any, corpus: Corpus) -> Statistics:
        """One row for each example of ``run``, which is one seed's ``Texts`` or its model.

        ``corpus.pairs(run)`` has the summaries and their references. Most metrics return
        ``Statistics(scores)``, with a column for each measure.
        """

    @abstractmethod
    def signature(self, corpus: Corpus) -> list[str]:
        """Everything that can change a score, each as "name:value"."""

    def check(self) -> None:  # noqa: B027
        """Refuse to go on if a program is missing. A plan asks this before it trains."""

    def load(self, references: Source) -> None:  # noqa: B027
        """Load its model for these ``references``. A plan does so too, if it may import code."""


class UserFunction:
    """Imports the function ``name``, which errors call the ``role``, such as "metric".

    It takes a summary and a reference, and the ``article`` if it has such an argument. If its first
    argument is ``summaries``, it takes lists of these, ``articles`` too, and returns a list.
    """

    def __init__(self, name: str, role: str) -> None:
        self._label = f"the {role} {name}"
        module, _, attribute = name.partition(":")
        # A console script, unlike `python`, does not look in the current folder.
        if os.getcwd() not in sys.path:
            sys.path.append(os.getcwd())
        try:
            self._function = getattr(importlib.import_module(module), attribute)
            arguments = list(inspect.signature(self._function).parameters)
        except Exception as error:
            raise CbsumError(f"cannot load {self._label}: {error!r}") from error
        self._takes_lists = bool(arguments) and arguments[0] in _FOR_LISTS
        self._keyword = "articles" if self._takes_lists else "article"
        self.takes_article = self._keyword in arguments
        self.lower_is_better = bool(getattr(self._function, "lower_is_better", False))
        self.raw_text = bool(getattr(self._function, "raw_text", False))

    def __call__(
        self,
        summaries: Sequence[str],
        references: Sequence[str],
        articles: Sequence[str],
        ids: Sequence[str] = (),
    ) -> list[float]:
        """The value of each of the ``summaries``. Errors name its place among the ``ids``."""
        places = [f" for the example {name}" for name in ids] or [""] * len(summaries)
        if not self._takes_lists:
            values = map(self._call, summaries, references, articles, places)
            return list(map(self._number, values, places))
        found = self._call(list(summaries), list(references), list(articles), "")
        found = found.tolist() if hasattr(found, "tolist") else found
        if not isinstance(found, list | tuple) or len(found) != len(summaries):
            raise CbsumError(
                f"{self._label} was given {len(summaries):,} summaries, and has to return a number "
                f"for each, but returned {found!r:.60}"
            )
        return list(map(self._number, found, places))

    def _call(self, summary: object, reference: object, article: object, place: str) -> Any:
        extra = {self._keyword: article} if self.takes_article else {}
        try:
            return self._function(summary, reference, **extra)
        except Exception as error:
            raise CbsumError(f"{self._label} raised {error!r}{place}") from error

    def _number(self, value: Any, place: str) -> float:
        # A scalar of numpy or torch is as good as a number.
        value = value.item() if getattr(value, "ndim", None) == 0 else value
        if not isinstance(value, numbers.Real) or not abs(value) <= MAX_METRIC_VALUE:  # type: ignore[operator]
            raise CbsumError(
                f"{self._label} returned {value!r:.60}{place}, not a finite number of at most "
                f"{MAX_METRIC_VALUE:.0e}"
            )
        return float(value)


class UserMetric(Metric):
    """The user's function ``name``. With several references, a summary takes its best value."""

    def __init__(self, name: str, all_names: Collection[str] = ()) -> None:
        self._name, self._function = name, UserFunction(name, "metric")
        self.measures = {name: own_measure(name, all_names, self._function.lower_is_better)}
        self.needs_articles = self._function.takes_article
        self.needs_raw_text = self._function.raw_text

    def statistics(self, run: Texts, corpus: Corpus) -> Statistics:
        summaries, references = corpus.pairs(run)
        articles = corpus.articles.untagged() if corpus.articles else [""] * len(summaries)
        if self.needs_raw_text and corpus.references:
            summaries = corpus.raw(run).summaries()
            references = corpus.raw(corpus.references).in_sentences()
            articles = corpus.raw(corpus.articles).untagged() if corpus.articles else articles
        examples = zip(summaries, references, articles, corpus.ids, strict=True)
        calls = [
            (summary, reference, article, name)
            for summary, texts, article, name in examples
            for reference in texts
        ]
        values = iter(self._function(*zip(*calls, strict=True)))
        best = min if self._function.lower_is_better else max
        return Statistics(np.array([[best(islice(values, len(texts)))] for texts in references]))

    def signature(self, corpus: Corpus) -> list[str]:
        return [f"metric:{self._name}"]


def is_own(name: str) -> bool:
    """Whether the metric or measure ``name`` is a user's ``module:function``."""
    return bool(NAME.fullmatch(name))


def own_measure(name: str, all_names: Collection[str], lower_is_better: bool) -> Measure:
    """Its title is the function's name, unless another of ``all_names`` has that too."""
    function = name.partition(":")[2]
    is_shared = sum(other.endswith(f":{function}") for other in set(all_names)) > 1
    title = name if is_shared else function
    return Measure(title, "lowest" if lower_is_better else "highest", decimals=None)
