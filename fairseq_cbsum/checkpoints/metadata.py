"""All that there is to know about a model, but for its weights."""

import functools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from fairseq_cbsum.config import ModelConfig
from fairseq_cbsum.data.dictionary import WordList
from fairseq_cbsum.symbols import CONTROL_SYMBOLS, EOS, PAD
from fairseq_cbsum.text.subwords import JOINER, Subwords
from fairseq_cbsum.text.tokenizer import TextSettings, Token, Tokenizer

MAX_SPLICE_PENALTY, MAX_SUMMARY_WORDS, MAX_SENTENCES = 100, 10_000, 1_000


class Lengths(NamedTuple):
    """The fewest and the most words that a summary gets unless the user says otherwise."""

    least: int
    most: int

    @classmethod
    def of(cls, sizes: NDArray[np.int64]) -> "Lengths":
        """For training summaries of ``sizes`` ids, each with its end symbol."""
        short, long = np.percentile(sizes - 1, [15, 98]).clip(max=MAX_SUMMARY_WORDS - 20)
        return cls(max(1, int(short)), int(long) + 20)


@dataclass(frozen=True)
class Description:
    """What a checkpoint or an export says about its model.

    Attributes:
        config: The sizes and switches.
        vocabulary: The model's words, without those that it can only copy.
        text: How raw text becomes such words.
        lengths: Of a summary, unless the user asks for others.
        splice_penalty: The default of ``Summarizer.summarize``'s option.
        classes: ``module:Class`` for each part that is an extension's. They are never imported.
        whole_sentences: Whether a summary is whole sentences of the article, unless the user says.
        num_sentences: How many such a summary has, unless the user says.
        lead_bias: Whether it favours the opening sentences more than the model's scores do.
        dictionary: The dictionary's file of a checkpoint's data, as its training named it.
    """

    config: ModelConfig
    vocabulary: WordList
    text: TextSettings
    lengths: Lengths
    splice_penalty: int = 0
    classes: Mapping[str, str] = field(default_factory=dict)
    whole_sentences: bool = False
    num_sentences: int = 3
    lead_bias: bool = False
    dictionary: Path | None = field(default=None, compare=False)


# The one way from raw text to a model's words, and from those to ids.


class Article(NamedTuple):
    """``words`` are the model's, so perhaps subwords. ``tokens`` have their typed spellings."""

    tokens: list[Token]
    words: list[str]
    is_truncated: bool


class Splitter:
    """Splits raw text as the training data was split. It caches words, so make one for each job."""

    def __init__(self, settings: TextSettings, subwords: Subwords) -> None:
        self.settings, self._tokenizer = settings, Tokenizer(settings)
        self._as_it_is, self._as_raw = (Tokenizer(settings, x) for x in (True, False))
        self._split = functools.lru_cache(10_000)(subwords.split)

    def article(self, text: str, limit: int | None = None) -> Article:
        """Only as much of ``text`` is read as gives ``limit`` words."""
        tokens, words = [], []
        for token in self._tokenizer.tokens(text):
            tokens.append(token)
            words += self._split(token.word)
            if limit and len(words) > limit:
                return Article(tokens, words[:limit], True)
        return Article(tokens, words, False)

    def is_tokenized(self, text: str) -> bool:
        """Whether ``text`` is only to be split at its spaces."""
        return self._tokenizer.is_tokenized(text)

    def words(self, text: str, is_tokenized: bool) -> list[str]:
        """The model's words for a part of a text that ``is_tokenized`` or not."""
        words = (self._as_it_is if is_tokenized else self._as_raw).words(text)
        return (
            [x for word in words for x in self._split(word)] if self.settings.bpe_codes else words
        )

    def summary(self, text: str, tokenised: bool = False) -> list[str]:
        """A summary that is ``tokenised``, as fairseq prints it, is taken word for word."""
        words = self._as_it_is.words(text) if tokenised else self._tokenizer.summary_words(text)
        if tokenised and f"{JOINER} " in text:
            return words
        return [piece for word in words for piece in self._split(word)]


class Batch(NamedTuple):
    """Texts as ids.

    Attributes:
        ids: [B, L], padded on the right. An empty text is the end symbol alone.
        dictionary: The spelling of each id: the vocabulary, then the new words of these texts.
    """

    ids: Tensor
    dictionary: list[str]


class Vocabulary:
    """A model's words. A new word gets an id for its batch alone, so that it can be copied."""

    def __init__(self, words: WordList) -> None:
        self.symbols = [*CONTROL_SYMBOLS, *words.words]
        self.ids = {word: index for index, word in enumerate(words.words, len(CONTROL_SYMBOLS))}

    def batch(self, texts: Iterable[Sequence[str]]) -> Batch:
        new: dict[str, int] = {}
        size = len(self.symbols)
        rows = [
            torch.tensor(
                [self.ids.get(x) or new.setdefault(x, size + len(new)) for x in words] or [EOS]
            )
            for words in texts
        ]
        return Batch(pad_sequence(rows, batch_first=True, padding_value=PAD), [*self.symbols, *new])
