"""fairseq's view of the dictionary, and of how raw text becomes words."""

from typing import Any

import torch
from fairseq.data import Dictionary
from torch import Tensor

from fairseq_cbsum.checkpoints.metadata import Splitter, Vocabulary
from fairseq_cbsum.data.dictionary import WordList
from fairseq_cbsum.text.subwords import Subwords
from fairseq_cbsum.text.tokenizer import TextSettings


class OpenDictionary(Dictionary):
    """Gives a new word an id of its own, in memory, so that it can be copied and printed.

    Control symbols have no spelling here: a ``</s>`` typed in a text is an ordinary word.
    """

    def __init__(self, words: WordList) -> None:
        super().__init__()
        vocabulary = Vocabulary(words)
        self.indices, self.symbols = vocabulary.ids, vocabulary.symbols
        self.count += words.counts

    def encode_line(self, line: str, **options: Any) -> Tensor:
        ids: Tensor = super().encode_line(line, **{**options, "add_if_not_exist": True})
        return ids

    def string(self, tensor: Any, *args: Any, **kwargs: Any) -> str:
        # fairseq walks a tensor element by element, which is slow for whole articles.
        if torch.is_tensor(tensor) and tensor.dim() == 1:
            tensor = tensor.tolist()
        return str(super().string(tensor, *args, **kwargs))


class InputTokenizer:
    """fairseq's tokenizer interface. Input is split as in training; output is in whole words but
    stays tokenised, as the references that it is scored against are."""

    def __init__(self, settings: TextSettings, subwords: bool) -> None:
        self._subwords = Subwords(settings.bpe_codes if subwords else "")
        self._splitter = Splitter(settings, self._subwords)

    def encode(self, text: str) -> str:
        return " ".join(self._splitter.article(text).words)

    def decode(self, text: str) -> str:
        return " ".join(self._subwords.join(text.split(" ")))
