"""ROUGE on what fairseq decodes: ``--scoring rouge``, and that of validation and rewards."""

import json
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from statistics import fmean
from typing import Any

from fairseq import utils
from fairseq.dataclass import FairseqDataclass
from fairseq.scoring import BaseScorer, register_scorer

from fairseq_cbsum.data.dictionary import WordList
from fairseq_cbsum.data.folder import DataFolder
from fairseq_cbsum.errors import CbsumError
from fairseq_cbsum.metrics.rouge import Rouge, RougeScores
from fairseq_cbsum.plugin.compat import whole_config
from fairseq_cbsum.plugin.generator import Generator
from fairseq_cbsum.text.markup import check_decoded, without_markup
from fairseq_cbsum.text.sentences import find_sentences, is_tagged, rule_for_style
from fairseq_cbsum.text.subwords import join_subwords
from fairseq_cbsum.text.tokenizer import TextSettings

MEASURES = RougeScores._fields
EVAL_HELP = "decode the validation split, and log rouge1, rouge2 and rougeL"
EVAL_ARGS_HELP = 'decoding options for --eval-rouge, such as {"beam": 1}'


class Evaluator:
    """Scores lines of fairseq's tokens as words in sentences. ``<unk>`` never matches."""

    def __init__(self, join: Callable[[str], str], references: Iterable[str]) -> None:
        """``join`` turns subwords into words. Some ``references`` show the corpus's style."""
        texts, _ = without_markup([join(reference) for reference in references])
        # A toy task may well have small numbers for words.
        if any(word.isdecimal() and len(word) > 3 for text in texts for word in text.split()):
            check_decoded(texts, "the references of ROUGE")
        self._join, self.rule = join, rule_for_style(texts)
        self.rouge = Rouge(match_unknown=False).for_references(texts)

    def text(self, line: str) -> str:
        """``line`` in whole words, with one sentence a line."""
        (text,), _ = without_markup([self._join(line)])
        return "\n".join(find_sentences(text, "lines" if is_tagged(text) else self.rule))

    def score(self, summaries: Sequence[str], references: Sequence[str]) -> list[RougeScores]:
        return self.rouge.score_many([*map(self.text, summaries)], [*map(self.text, references)])

    def sums(self, summaries: Sequence[str], references: Sequence[str]) -> dict[str, float]:
        """Each measure's F1, from 0 to 100, summed for fairseq's log."""
        scores = self.score(summaries, references)
        return {name: 100 * sum(getattr(s, name).f for s in scores) for name in MEASURES}


def subword_joiner(words: WordList, text: TextSettings | None) -> Callable[[str], str]:
    return partial(join_subwords, scheme=words.subword_scheme(text))


def validation_search(options: str) -> dict[str, Any]:
    """The flags of ``--eval-rouge``: beam 4 and at most 120 words, unless ``options`` differ."""
    try:
        chosen = {"beam": 4, "max_len_b": 120, **json.loads(options)}
        Generator(chosen)
    except (ValueError, TypeError):
        raise CbsumError(
            f'--eval-rouge-args must be a JSON object such as {{"beam": 4}}, but is {options}'
        ) from None
    return chosen


@dataclass
class RougeFlags(FairseqDataclass):
    """There are none, but fairseq fails on a scorer without a dataclass."""


@register_scorer("rouge", dataclass=RougeFlags)
class RougeScorer(BaseScorer):
    def score(self) -> float:
        return self._means()[0]["rougeL"]

    def result_string(self) -> str:
        means, signature = self._means()
        scores = (f"ROUGE-{name[-1]} = {mean:.2f}" for name, mean in means.items())
        return f"{', '.join(scores)} (F1; {signature})"

    def _means(self) -> tuple[dict[str, float], str]:
        evaluator = self._evaluator(whole_config(self.cfg))
        scores = evaluator.score(self.pred, self.ref)
        means = {name: 100 * fmean(getattr(s, name).f for s in scores) for name in MEASURES}
        return means, f"{evaluator.rouge.signature}|sentences:{evaluator.rule}"

    def _evaluator(self, config: Any) -> Evaluator:
        try:
            sides = (getattr(config.task, f"{side}_lang", None) for side in ("source", "target"))
            folder = DataFolder(utils.split_paths(config.task.data)[0], *sides)
        except (CbsumError, AttributeError):
            # Another task's data need not be a folder that this plugin can read.
            return Evaluator(str, self.ref)
        text = folder.text_settings
        # If fairseq was told to join the subwords, it has done so.
        is_joined = config.bpe or config.common_eval.post_process
        join = str if is_joined else subword_joiner(WordList.read(folder.dictionary), text)
        return Evaluator(join, self.ref)
