"""A trained model, with what turns text into its ids. Every analysis loads through here."""

from collections.abc import Iterable, Sequence
from functools import cache
from itertools import chain, islice

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from fairseq_cbsum.inference.trained import Trained
from fairseq_cbsum.symbols import CONTROL_SYMBOLS, EOS, PAD
from fairseq_cbsum.text.subwords import JOINER, Subwords
from fairseq_cbsum.text.tokenizer import Tokenizer


class TrainedModel:
    """It keeps its closed-book decoder, if it has one. Its words may be subwords."""

    def __init__(self, path: str) -> None:
        self.path = path
        self.summarizer, description, _ = Trained.load(path, closed_book=True)
        self.source_limit = description.shape.max_source_positions
        self.target_limit = description.shape.max_target_positions
        self._tokenizer = Tokenizer(description.text)
        self._splitter = Tokenizer(description.text, pretokenized=True)
        self._split = cache(Subwords(description.text.bpe_codes).split)
        words = description.vocabulary.words
        self._symbols = [*CONTROL_SYMBOLS, *words]
        self._ids = {word: index for index, word in enumerate(words, len(CONTROL_SYMBOLS))}

    def article_words(self, text: str, limit: int | None = None) -> list[str]:
        return self._pieces((token.word for token in self._tokenizer.tokens(text)), limit)

    def summary_words(self, text: str, tokenised: bool = False) -> list[str]:
        """A summary that is ``tokenised``, as fairseq prints it, is taken word for word."""
        words = self._splitter.words(text) if tokenised else self._tokenizer.summary_words(text)
        return words if tokenised and f"{JOINER} " in text else self._pieces(words)

    def ids(self, words: Sequence[str]) -> list[int]:
        """A word outside the vocabulary gets an id of its own, so that it can be copied."""
        first = len(CONTROL_SYMBOLS)
        return [self._ids.setdefault(word, first + len(self._ids)) for word in words]

    def words(self, ids: Sequence[int]) -> list[str]:
        """The spellings of ``ids`` in the vocabulary."""
        return [self._symbols[index] for index in ids]

    def source(self, texts: Sequence[Sequence[str]]) -> Tensor:
        """[B, S], the encoder's input: cut as in training, and the end symbol if it is empty."""
        rows = [torch.tensor(self.ids(words[: self.source_limit]) or [EOS]) for words in texts]
        return pad_sequence(rows, batch_first=True, padding_value=PAD)

    def _pieces(self, words: Iterable[str], limit: int | None = None) -> list[str]:
        return list(islice(chain.from_iterable(map(self._split, words)), limit))
