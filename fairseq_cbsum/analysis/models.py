"""A checkpoint, whole, with what turns text into its ids. Every analysis loads through here."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from fairseq_cbsum.data.folder import DataFolder
from fairseq_cbsum.data.vocabulary import WordList
from fairseq_cbsum.errors import CbsumError
from fairseq_cbsum.nn.model import ClosedBookSummarizer
from fairseq_cbsum.plugin.checkpoints import DataStamp, check_vocabulary, read_checkpoint
from fairseq_cbsum.plugin.dictionary import OpenDictionary
from fairseq_cbsum.plugin.model import CbsumModel
from fairseq_cbsum.plugin.model_flags import ModelFlags, model_config
from fairseq_cbsum.symbols import CONTROL_SYMBOLS, EOS, PAD
from fairseq_cbsum.text.tokenizer import TextSettings, Tokenizer


class TrainedModel:
    """Unlike a model loaded for decoding, it keeps its closed-book decoder."""

    def __init__(self, path: str, data: str | None) -> None:
        """``data`` is a folder with the dictionary; by default, the one used in training."""
        state = read_checkpoint(path)
        saved = state["cfg"]["model"]
        stamp = DataStamp.load(saved, path)
        dictionary = DataFolder(data).dictionary if data else Path(stamp.dictionary)
        if not dictionary.is_file():
            raise CbsumError(f"{path}: its dictionary {dictionary} is gone; give --data FOLDER")
        words = WordList.read(dictionary)
        check_vocabulary(saved, path, words, dictionary)

        names = saved.keys() & {field.name for field in dataclasses.fields(ModelFlags)}
        config = model_config(ModelFlags(**{name: saved[name] for name in names}))
        model = CbsumModel(ClosedBookSummarizer(dataclasses.replace(config, bf16=False)))
        model.load_state_dict(state["model"])
        if not all(weight.isfinite().all() for weight in model.parameters()):
            raise CbsumError(f"{path}: its weights are not finite; the training diverged")
        self.path = path
        self.summarizer = model.summarizer.eval().requires_grad_(False)
        self.source_limit: int = saved["max_source_positions"]
        self.target_limit: int = saved["max_target_positions"]
        text = stamp.text or TextSettings(pretokenized=True)
        self._tokenizer = Tokenizer(text)
        self._splitter = Tokenizer(dataclasses.replace(text, pretokenized=True))
        size = config.vocab_size - len(CONTROL_SYMBOLS)
        self._dictionary = OpenDictionary(WordList(words.words[:size], words.counts[:size]))

    def article_words(self, text: str) -> list[str]:
        return self._tokenizer.words(text)

    def summary_words(self, text: str, tokenised: bool = False) -> list[str]:
        """A summary that is ``tokenised``, as fairseq prints it, is taken word for word."""
        return self._splitter.words(text) if tokenised else self._tokenizer.summary_words(text)

    def ids(self, words: Sequence[str]) -> list[int]:
        """A word outside the vocabulary gets an id of its own, so that it can be copied."""
        return [self._dictionary.add_symbol(word) for word in words]

    def words(self, ids: Sequence[int]) -> list[str]:
        return [self._dictionary[index] for index in ids]

    def source(self, texts: Sequence[Sequence[str]]) -> Tensor:
        """[B, S], the encoder's input: cut as in training, and the end symbol if it is empty."""
        rows = [torch.tensor(self.ids(words[: self.source_limit]) or [EOS]) for words in texts]
        return pad_sequence(rows, batch_first=True, padding_value=PAD)
