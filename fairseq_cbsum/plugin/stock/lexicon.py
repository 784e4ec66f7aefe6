"""Between words and a stock model's own ids, which are those of its vocabulary or of BART's BPE."""

from collections.abc import Sequence
from typing import Any

import torch
from fairseq.data import Dictionary
from fairseq.tasks import FairseqTask
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from fairseq_cbsum.data.dictionary import FILLER, WordList
from fairseq_cbsum.errors import CbsumError
from fairseq_cbsum.plugin.dataset import MaxLengths, OpenDictionary
from fairseq_cbsum.symbols import BOS, CONTROL_SYMBOLS, EOS, PAD, UNK

Words = Sequence[str]
# How fairseq's example of a pointer-generator spells the unknown word at a position.
MARKER = "<unk-{}>"
# GPT-2's BPE is stored as numbers. Among words, not nearly this many are.
_NUMBER_SHARE, _LEAST_BPE = 0.99, 256


class Lexicon(FairseqTask):
    """It is all the task that fairseq needs to build a model and its search.

    Attributes:
        prefix: The ids with which every text starts.
    """

    prefix: tuple[int, ...] = ()

    def __init__(self, source: Dictionary, target: Dictionary) -> None:
        super().__init__(None)
        self._source, self._target = source, target

    @property
    def source_dictionary(self) -> Dictionary:
        return self._source

    @property
    def target_dictionary(self) -> Dictionary:
        return self._target

    def article_ids(self, article: Words) -> list[int]:
        raise NotImplementedError

    def summary_ids(self, summary: Words, article: Words) -> list[int]:
        return self.article_ids(summary)

    def words(self, ids: Sequence[int], article: Words) -> list[str]:
        """The words of a summary, without control symbols other than ``<unk>``."""
        raise NotImplementedError

    def batch(
        self,
        articles: Sequence[Words],
        summaries: Sequence[Words] | None,
        limits: MaxLengths,
        device: torch.device,
    ) -> dict[str, Any]:
        """A batch as fairseq's translation task makes it, but with the longest article first.

        An LSTM needs that order. ``order`` has the place of each row among the ``articles``.
        """
        sources = [[*self.prefix, *self.article_ids(x)[: limits.source], EOS] for x in articles]
        order = sorted(range(len(sources)), key=lambda index: -len(sources[index]))
        source = _padded([sources[index] for index in order], device)
        inputs = {"src_tokens": source, "src_lengths": (source != PAD).sum(dim=1)}
        batch = {"order": order, "nsentences": len(order), "net_input": inputs, "target": None}
        if summaries is not None:
            whole = ([*self.summary_ids(summaries[i], articles[i]), EOS] for i in order)
            # A truncated summary has no end symbol, so the model does not learn to stop there.
            targets = [[*self.prefix, *ids[: limits.target]] for ids in whole]
            inputs["prev_output_tokens"] = _padded([[EOS, *ids[:-1]] for ids in targets], device)
            batch |= {"target": _padded(targets, device), "ntokens": sum(map(len, targets))}
        return batch


class WordLexicon(Lexicon):
    """A vocabulary of words or subwords, followed by a number of ``markers``.

    fairseq's ``transformer_pointer_generator`` copies an unknown word as the marker of its first
    position in the article.
    """

    def __init__(self, words: WordList, markers: int = 0, source: WordList | None = None) -> None:
        target = OpenDictionary(words)
        super().__init__(OpenDictionary(source) if source else target, target)
        self._size, self._markers = len(target), markers
        target.symbols += map(MARKER.format, range(markers))
        target.count += [0] * markers

    def article_ids(self, article: Words) -> list[int]:
        return self._ids(article, article, self._source)

    def summary_ids(self, summary: Words, article: Words) -> list[int]:
        return self._ids(summary, article, self._target)

    def words(self, ids: Sequence[int], article: Words) -> list[str]:
        def spell(index: int) -> str:
            if index < self._size:
                word = str(self._target.symbols[index])
                return CONTROL_SYMBOLS[UNK] if FILLER.fullmatch(word) else word
            position = index - self._size
            return article[position] if position < len(article) else CONTROL_SYMBOLS[UNK]

        return [spell(index) for index in ids if index >= UNK]

    def _ids(self, words: Words, article: Words, dictionary: Dictionary) -> list[int]:
        marked = reversed(list(enumerate(article[: self._markers], self._size)))
        markers = {word: index for index, word in marked if word != CONTROL_SYMBOLS[UNK]}
        return [dictionary.indices.get(word) or markers.get(word, UNK) for word in words]


class BartLexicon(Lexicon):
    """The ``size`` ids of a BART of ``transformers``, whose ``tokenizer`` is given as its JSON."""

    prefix = (BOS,)

    def __init__(self, tokenizer: str, size: int) -> None:
        try:
            from tokenizers import Tokenizer
        except ImportError:
            raise missing_transformers() from None
        self._tokenizer = Tokenizer.from_str(tokenizer)
        # A "</s>" that is typed in a text is just text.
        self._tokenizer.encode_special_tokens = True
        self._tokenizer.no_truncation()
        self._tokenizer.no_padding()
        numbers = [*map(str, range(len(CONTROL_SYMBOLS), size))]
        dictionary = OpenDictionary(WordList(numbers, [0] * len(numbers)))
        super().__init__(dictionary, dictionary)

    def article_ids(self, article: Words) -> list[int]:
        return list(self._tokenizer.encode(" ".join(article), add_special_tokens=False).ids)

    def words(self, ids: Sequence[int], article: Words) -> list[str]:
        return list(self._tokenizer.decode(list(ids), skip_special_tokens=True).split())


def missing_transformers() -> CbsumError:
    return CbsumError("a BART of transformers needs that package; run `pip install transformers`")


def _padded(texts: Sequence[list[int]], device: torch.device) -> Tensor:
    return pad_sequence([*map(torch.tensor, texts)], True, PAD).to(device)


def is_numbers(words: WordList) -> bool:
    return sum(map(str.isdecimal, words.words)) > _NUMBER_SHARE * max(len(words.words), _LEAST_BPE)
