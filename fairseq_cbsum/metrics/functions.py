"""A user's own metric, which is named as ``module:function``."""

import importlib
import inspect
import numbers
import os
import re
import sys
from collections.abc import Sequence
from typing import Any

from fairseq_cbsum.errors import CbsumError
from fairseq_cbsum.metrics.rouge import Rouge

NAME = re.compile(r"\w[\w.]*:\w+")
# Sums and squares of larger numbers lose their digits.
MAX_VALUE = 1e15
_FOR_LISTS = ("summaries", "hypotheses", "predictions")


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
        if not isinstance(value, numbers.Real) or not abs(value) <= MAX_VALUE:  # type: ignore[operator]
            raise CbsumError(
                f"{self._label} returned {value!r:.60}{place}, not a finite number of at most "
                f"{MAX_VALUE:.0e}"
            )
        return float(value)


# ``--rl-reward``: a weighted sum of ROUGE scores and users' own functions.


_MEASURES = {"rouge-1": "rouge1", "rouge-2": "rouge2", "rouge-l": "rougeL"}
_TERM = re.compile(rf"(?:(-?(?:\d+\.?\d*|\.\d+))\*)?(rouge-[12lL]|{NAME.pattern})")


class RewardFormula:
    """Such as ``rouge-l`` or ``0.5*rouge-2+0.5*my_module:my_function``. ROUGE is F1, 0 to 1."""

    def __init__(self, formula: str) -> None:
        self.formula = formula
        self._measures: list[tuple[float, str]] = []
        self._functions: list[tuple[float, UserFunction]] = []
        for term in formula.replace(" ", "").split("+"):
            match = _TERM.fullmatch(term)
            if not match:
                raise CbsumError(
                    f'--rl-reward: cannot read "{term}"; join terms such as rouge-l, 0.5*rouge-2 '
                    "and module:function with +"
                )
            weight, name = float(match[1] or 1), match[2]
            if ":" in name:
                self._functions.append((weight, _load(name)))
            else:
                self._measures.append((weight, _MEASURES[name.lower()]))

    @property
    def needs_articles(self) -> bool:
        return any(function.takes_article for _, function in self._functions)

    def rewards(
        self,
        rouge: Rouge,
        summaries: Sequence[str],
        references: Sequence[str],
        articles: Sequence[str],
    ) -> list[float]:
        """Each summary's reward. Texts have one sentence a line."""
        totals = [0.0] * len(summaries)
        all_scores = rouge.score_many(summaries, references) if self._measures else []
        for i, scores in enumerate(all_scores):
            totals[i] = sum(weight * getattr(scores, name).f for weight, name in self._measures)
        for weight, function in self._functions:
            for i, value in enumerate(function(summaries, references, articles)):
                totals[i] += weight * value
        return totals


def _load(name: str) -> UserFunction:
    try:
        return UserFunction(name, "reward")
    except CbsumError as error:
        raise CbsumError(f"--rl-reward: {error}") from error
