"""``--rl-reward``: a weighted sum of ROUGE scores and users' own functions."""

import re
from collections.abc import Sequence

from fairseq_cbsum.errors import CbsumError
from fairseq_cbsum.metrics.functions import NAME, UserFunction
from fairseq_cbsum.metrics.rouge import Rouge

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
