"""``--rl-reward``: a weighted sum of ROUGE scores and users' own functions."""

import importlib
import inspect
import math
import numbers
import os
import re
import sys
from collections.abc import Callable, Sequence
from typing import NamedTuple

from fairseq_cbsum.errors import CbsumError
from fairseq_cbsum.metrics.rouge import Rouge

_MEASURES = {"rouge-1": "rouge1", "rouge-2": "rouge2", "rouge-l": "rougeL"}
_TERM = re.compile(r"(?:(-?(?:\d+\.?\d*|\.\d+))\*)?(rouge-[12lL]|\w[\w.]*:\w+)")


class _Function(NamedTuple):
    name: str
    weight: float
    call: Callable[..., object]
    takes_article: bool

    def reward(self, summary: str, reference: str, article: str) -> float:
        extra = {"article": article} if self.takes_article else {}
        try:
            value = self.call(summary, reference, **extra)
        except Exception as error:
            raise CbsumError(f"the reward {self.name} raised {error!r}") from error
        # A scalar of numpy or torch is as good as a number.
        value = value.item() if getattr(value, "ndim", None) == 0 else value  # type: ignore[attr-defined]
        if not isinstance(value, numbers.Real) or not math.isfinite(value):
            raise CbsumError(f"the reward {self.name} returned {value!r}, not a finite number")
        return self.weight * float(value)


class RewardFormula:
    """Such as ``rouge-l`` or ``0.5*rouge-2+0.5*my_module:my_function``. ROUGE is F1, 0 to 1."""

    def __init__(self, formula: str) -> None:
        self.formula = formula
        self._measures: list[tuple[float, str]] = []
        self._functions: list[_Function] = []
        for term in formula.replace(" ", "").split("+"):
            match = _TERM.fullmatch(term)
            if not match:
                raise CbsumError(
                    f'--rl-reward: cannot read "{term}"; join terms such as rouge-l, 0.5*rouge-2 '
                    "and module:function with +"
                )
            weight, name = float(match[1] or 1), match[2]
            if ":" in name:
                self._functions.append(_load(name, weight))
            else:
                self._measures.append((weight, _MEASURES[name.lower()]))

    @property
    def needs_articles(self) -> bool:
        return any(function.takes_article for function in self._functions)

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
        for i, texts in enumerate(zip(summaries, references, articles, strict=True)):
            totals[i] += sum(function.reward(*texts) for function in self._functions)
        return totals


def _load(name: str, weight: float) -> _Function:
    module, _, attribute = name.partition(":")
    # A console script, unlike `python`, does not look in the current folder.
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())
    try:
        function = getattr(importlib.import_module(module), attribute)
        takes_article = "article" in inspect.signature(function).parameters
    except Exception as error:
        raise CbsumError(f"--rl-reward: cannot load the function {name}: {error!r}") from error
    return _Function(name, weight, function, takes_article)
