"""ROUGE on fairseq's tokens: for ``--scoring rouge``, for validation and for rewards."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from statistics import fmean
from typing import Any

from fairseq import utils
from fairseq.data.data_utils import post_process
from fairseq.dataclass import FairseqDataclass
from fairseq.scoring import BaseScorer, register_scorer

from fairseq_cbsum.config import CONTROL_SYMBOLS, PAD, UNK
from fairseq_cbsum.data.dictionary import FILLER, WordList
from fairseq_cbsum.data.folder import DataFolder
from fairseq_cbsum.errors import CbsumError
from fairseq_cbsum.metrics.rouge import Rouge, RougeScores
from fairseq_cbsum.plugin.compat import flag, whole_config
from fairseq_cbsum.plugin.dataset import Sample
from fairseq_cbsum.text.markup import check_decoded, without_markup
from fairseq_cbsum.text.sentences import find_sentences, is_tagged, rule_for_style
from fairseq_cbsum.text.subwords import join_subwords

MEASURES = RougeScores._fields
# So many references show the corpus's style.
_STYLE_SAMPLE = 200
_MARKER = re.compile(r"<unk-(\d+)>")


@dataclass
class ValidationFlags(FairseqDataclass):
    eval_rouge: bool = flag("decode the validation split, and log rouge1, rouge2 and rougeL", False)
    eval_rouge_args: str = flag('decoding options for --eval-rouge, such as {"beam": 1}', "{}")


class Evaluator:
    """Scores lines of fairseq's tokens as words in sentences. ``<unk>`` never matches."""

    def __init__(self, join: Callable[[str], str], references: Iterable[str]) -> None:
        """``join`` turns subwords into words. Some ``references`` show the corpus's style."""
        texts, _ = without_markup([join(reference) for reference in references])
        # A toy task may well have small numbers for words.
        if any(word.isdecimal() and len(word) > 3 for text in texts for word in text.split()):
            check_decoded(texts, "ROUGE's references (is --bpe gpt2 missing?)")
        self._join, self.rule = join, rule_for_style(texts)
        self.rouge = Rouge(match_unknown=False).for_references(texts)

    def text(self, line: str) -> str:
        """``line`` in whole words, with one sentence a line."""
        (text,), _ = without_markup([self._join(line)])
        return "\n".join(find_sentences(text, "lines" if is_tagged(text) else self.rule))

    def score(self, summaries: Sequence[str], references: Sequence[str]) -> list[RougeScores]:
        return self.rouge.score_many([*map(self.text, summaries)], [*map(self.text, references)])

    def sums(self, task: Any, sample: Sample, found: Sequence[list[int]]) -> dict[str, float]:
        """Each F1 of the summaries ``found`` for a batch, from 0 to 100, summed for the log."""
        summaries = summary_lines(task, sample, range(len(found)), found)
        scores = self.score(summaries, reference_lines(task, sample))
        return {name: 100 * sum(getattr(s, name).f for s in scores) for name in MEASURES}


def build_evaluator(
    references: Iterable[str], flags: Any, words: WordList | None, bpe: Any = None
) -> Evaluator:
    """Subwords are joined by fairseq's ``bpe``, else by the task's ``flags``, else by the look of
    the dictionary's ``words``. Without those, the lines are in whole words already."""
    join: Callable[[str], str] = str
    if bpe:
        join = decoder_of(bpe)
    elif words and getattr(flags, "eval_bleu_remove_bpe", None):
        join = partial(post_process, symbol=flags.eval_bleu_remove_bpe)
    elif words:
        folder = data_folder(flags)
        scheme = words.subword_scheme(folder.text_settings if folder else None)
        join = partial(join_subwords, scheme=scheme)
    # A position marker of fairseq's pointer-generator stands for one word, in both summaries.
    return Evaluator(lambda line: join(_MARKER.sub(r"copied\1", line)), references)


def task_evaluator(task: Any) -> Evaluator:
    """Its style is that of the first split loaded, so every process and batch has the same."""
    pairs, dictionary = next(iter(task.datasets.values())), task.target_dictionary
    some = [pairs[index]["target"].tolist() for index in range(min(len(pairs), _STYLE_SAMPLE))]
    words, config = WordList(dictionary.symbols[len(CONTROL_SYMBOLS) :], []), whole_config(task.cfg)
    bpe = task.build_bpe(config.bpe) if config else None
    return build_evaluator(_lines(dictionary, some), task.cfg, words, bpe)


def decoder_of(bpe: Any) -> Callable[[str], str]:
    """fairseq's BPEs of numbers know neither the words that fill a dictionary nor ``<unk>``."""
    unknown = CONTROL_SYMBOLS[UNK]
    return lambda line: f" {unknown} ".join(map(bpe.decode, FILLER.sub("", line).split(unknown)))


def data_folder(flags: Any) -> DataFolder | None:
    """That of a task's ``flags``. Another task's data need not be a folder that we can read."""
    source, target = (getattr(flags, f"{side}_lang", None) for side in ("source", "target"))
    try:
        return DataFolder(utils.split_paths(flags.data)[0], source, target)
    except (CbsumError, AttributeError):
        return None


def summary_lines(
    task: Any, sample: Sample, owners: Sequence[int], summaries: Sequence[list[int]]
) -> list[str]:
    """A line of tokens for each of the ``summaries``, whose articles are the rows ``owners``.

    A batch of ``--task cbsum_stock`` is in the model's own ids, and brings its words along.
    """
    if "articles" not in sample:
        return _lines(task.target_dictionary, summaries)
    pairs = zip(summaries, owners, strict=True)
    return [" ".join(task.vocabulary.words(ids, sample["articles"][owner])) for ids, owner in pairs]


def reference_lines(task: Any, sample: Sample) -> list[str]:
    if "references" in sample:
        return [" ".join(words) for words in sample["references"]]
    return _lines(task.target_dictionary, sample["target"].tolist())


def article_lines(task: Any, sample: Sample) -> list[str]:
    if "articles" in sample:
        return [" ".join(words) for words in sample["articles"]]
    return _lines(task.source_dictionary, sample["net_input"]["src_tokens"].tolist())


def _lines(dictionary: Any, rows: Sequence[list[int]]) -> list[str]:
    return [dictionary.string(row, extra_symbols_to_ignore={PAD}) for row in rows]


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
        config = whole_config(self.cfg)
        # If fairseq was told to join the subwords, it has done so.
        folder = None if config.bpe or config.common_eval.post_process else data_folder(config.task)
        words = WordList.read(folder.dictionary) if folder else None
        evaluator = build_evaluator(self.ref, config.task, words)
        scores = evaluator.score(self.pred, self.ref)
        means = {name: 100 * fmean(getattr(s, name).f for s in scores) for name in MEASURES}
        return means, f"{evaluator.rouge.signature}|sentences:{evaluator.rule}"
