"""How ROUGE and rewards get from a batch of ids to words, whatever the task and the BPE."""

import re
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any

from fairseq import utils
from fairseq.data.data_utils import post_process

from fairseq_cbsum.data.dictionary import FILLER, WordList
from fairseq_cbsum.data.folder import DataFolder
from fairseq_cbsum.errors import CbsumError
from fairseq_cbsum.plugin.scoring import Evaluator, subword_joiner
from fairseq_cbsum.symbols import CONTROL_SYMBOLS, PAD, UNK
from fairseq_cbsum.text.tokenizer import TextSettings

Sample = Mapping[str, Any]

_STYLE_SAMPLE = 200
# GPT-2's BPE is stored as numbers. Among words, not nearly this many are.
_NUMBER_SHARE, _LEAST_BPE = 0.99, 256
_MARKER = re.compile(r"<unk-(\d+)>")


class Wording:
    """For one of fairseq's own tasks, whose batches hold the ids of its dictionaries.

    Attributes:
        lexicon: The task that has the model's own dictionaries.
        prefix_size: How many ids at the start of a summary are given, not searched for.
    """

    def __init__(self, task: Any, config: Any) -> None:
        self._task, self._config = task, config
        self.lexicon, self.prefix_size = task, 0

    def summaries(
        self, sample: Sample, owners: Sequence[int], found: Sequence[list[int]]
    ) -> list[str]:
        """A line of tokens for each summary that was ``found`` for a row of ``sample``."""
        return _lines(self._task.target_dictionary, found)

    def references(self, sample: Sample) -> list[str]:
        return _lines(self._task.target_dictionary, sample["target"].tolist())

    def articles(self, sample: Sample) -> list[str]:
        return _lines(self._task.source_dictionary, sample["net_input"]["src_tokens"].tolist())

    @cached_property
    def evaluator(self) -> Evaluator:
        """Its style is that of the first split loaded, so every process and batch has the same."""
        task, pairs = self._task, next(iter(self._task.datasets.values()))
        some = [pairs[index]["target"].tolist() for index in range(min(len(pairs), _STYLE_SAMPLE))]
        dictionary, text = task.target_dictionary, text_settings_of(task.cfg)
        words = WordList(dictionary.symbols[len(CONTROL_SYMBOLS) :], [])
        return Evaluator(joiner(task, self._config, words, text), _lines(dictionary, some))


def joiner(
    task: Any, config: Any, words: WordList, text: TextSettings | None
) -> Callable[[str], str]:
    """What makes words of a line of the dictionary's ``words``, by the flags or else their look."""
    if bpe := task.build_bpe(config.bpe):
        return decoder_of(bpe)
    if scheme := getattr(config.task, "eval_bleu_remove_bpe", None):
        return lambda line: str(post_process(line, scheme))
    if is_numbers(words):
        raise CbsumError(
            "the dictionary holds the numbers of a BPE, but ROUGE and rewards need words; "
            "name that BPE, as in --bpe gpt2"
        )
    join = subword_joiner(words, text)
    # A position marker of fairseq's pointer-generator stands for one word, in both summaries.
    return lambda line: join(_MARKER.sub(r"copied\1", line))


def decoder_of(bpe: Any) -> Callable[[str], str]:
    """fairseq's BPEs of numbers know neither the words that fill a dictionary nor ``<unk>``."""
    unknown = CONTROL_SYMBOLS[UNK]
    return lambda line: f" {unknown} ".join(map(bpe.decode, FILLER.sub("", line).split(unknown)))


def is_numbers(words: WordList) -> bool:
    return sum(map(str.isdecimal, words.words)) > _NUMBER_SHARE * max(len(words.words), _LEAST_BPE)


def text_settings_of(flags: Any) -> TextSettings | None:
    """Those of a task's data, if ``cbsum preprocess`` made it."""
    try:
        folder = utils.split_paths(flags.data)[0]
        return DataFolder(folder, flags.source_lang, flags.target_lang).text_settings
    except (CbsumError, AttributeError):
        return None


def _lines(dictionary: Any, rows: Sequence[list[int]]) -> list[str]:
    return [dictionary.string(row, extra_symbols_to_ignore={PAD}) for row in rows]
