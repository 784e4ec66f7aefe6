"""The dictionary, and pairs of its ids, truncated and batched."""

import logging
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
from fairseq.data import Dictionary, FairseqDataset
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from fairseq_cbsum.checkpoints import Splitter, Vocabulary
from fairseq_cbsum.config import BOS, EOS, PAD, UNK, ModelConfig
from fairseq_cbsum.data.dictionary import SUSPICIOUS_UNKNOWN, WordList
from fairseq_cbsum.errors import CbsumError
from fairseq_cbsum.nn.targets import SentenceEnds, selection
from fairseq_cbsum.text.subwords import Subwords
from fairseq_cbsum.text.tokenizer import TextSettings

logger = logging.getLogger(__name__)

Ids = NDArray[np.int64]
Sample = Mapping[str, Any]
_MOST_FOREIGN_SENTENCES = 10
_SAMPLE = 500
_ENOUGH_WORDS = 10


class OpenDictionary(Dictionary):
    """Gives a new word an id of its own, in memory, so that it can be copied and printed.

    Control symbols have no spelling here: a ``</s>`` typed in a text is an ordinary word.
    """

    def __init__(self, words: WordList) -> None:
        super().__init__()
        vocabulary = Vocabulary(words)
        self.indices, self.symbols = vocabulary.ids, vocabulary.symbols
        self.count += words.counts

    def encode_line(self, line: str, **kwargs: Any) -> Tensor:
        ids: Tensor = super().encode_line(line, **kwargs | {"add_if_not_exist": True})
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


class IdTexts(Protocol):
    """Texts as ids, each with its end symbol."""

    sizes: Ids

    def __getitem__(self, index: int) -> Ids: ...


class TextList:
    """Texts in memory, from ``fairseq-interactive`` or the hub."""

    def __init__(self, texts: Sequence[Tensor]) -> None:
        words = [text.cpu().numpy().astype(np.int64) for text in texts]
        self._texts = [np.append(ids[(ids != PAD) & (ids != EOS)], EOS) for ids in words]
        self.sizes = np.array([len(ids) for ids in self._texts], dtype=np.int64)

    def __getitem__(self, index: int) -> Ids:
        return self._texts[index]


class MaxLengths(NamedTuple):
    """The most words that the model reads, and that it is taught to write."""

    source: int
    target: int


class SummaryDataset(FairseqDataset):
    """In a batch, ``target`` is the whole reference, which fairseq prints and scores against, and
    ``truncated_target`` is the part to train on. All are dictionary ids, padded on the right."""

    def __init__(
        self, articles: IdTexts, summaries: IdTexts | None, max_lengths: MaxLengths, training: bool
    ):
        self.articles, self.summaries, self.max_lengths = articles, summaries, max_lengths
        self.sizes = self._source_sizes = np.clip(articles.sizes - 1, 1, max_lengths.source)
        self.used = np.arange(len(self.sizes))
        self._training, self.seed = training, 1
        if summaries is not None:
            self.sizes = np.maximum(self.sizes, np.minimum(summaries.sizes, max_lengths.target))
            if training:
                self.used = self.used[(articles.sizes > 1) & (summaries.sizes > 1)]

    def __len__(self) -> int:
        return len(self.sizes)

    def __getitem__(self, index: int) -> dict[str, Any]:
        # The article loses its end symbol, unless it has nothing else.
        source = self.articles[index][: self._source_sizes[index]]
        target = None if self.summaries is None else self.summaries[index]
        return {"id": index, "source": source, "target": target}

    def collater(self, examples: Sequence[Sample]) -> dict[str, Any]:
        if not examples:
            return {}
        sources = [example["source"] for example in examples]
        inputs = {"src_tokens": _padded(sources), "src_lengths": torch.tensor([*map(len, sources)])}
        ids = torch.tensor([example["id"] for example in examples])
        batch = {"id": ids, "nsentences": len(examples), "net_input": inputs, "target": None}
        if self.summaries is None:
            return batch
        target = _padded([example["target"] for example in examples])
        # A truncated summary has no end symbol, so the model does not learn to stop there.
        truncated = target[:, : self.max_lengths.target].clone()
        previous = truncated.roll(1, dims=1).index_fill_(1, torch.tensor(0), BOS)
        inputs["prev_output_tokens"] = previous.masked_fill_(truncated == PAD, PAD)
        ntokens = int((truncated != PAD).sum())
        return batch | {"target": target, "truncated_target": truncated, "ntokens": ntokens}

    def ordered_indices(self) -> Ids:
        """By the articles' length. A batch mixes long and short summaries, which costs little,
        since finished ones leave the decoder's loop."""
        indices = self.used
        if self._training:
            indices = np.random.RandomState(self.seed).permutation(indices)
        return indices[np.argsort(self._source_sizes[indices], kind="stable")]

    def num_tokens(self, index: int) -> int:
        return int(self.sizes[index])

    def num_tokens_vec(self, indices: Ids) -> Ids:
        return self.sizes[indices]

    def size(self, index: int) -> int:
        return self.num_tokens(index)


class SelectorDataset(SummaryDataset):
    """Its batches also have a ``selection``: the fields of ``Selection``, for the selector."""

    def __init__(self, *args: Any, config: ModelConfig, ends: SentenceEnds) -> None:
        super().__init__(*args)
        self._config, self._ends, self._epoch = config, ends, 1
        self._selector_sizes = np.clip(self.articles.sizes - 1, 1, config.selector_positions)

    def set_epoch(self, epoch: int) -> None:
        self._epoch = epoch

    def collater(self, examples: Sequence[Sample]) -> dict[str, Any]:
        batch = super().collater(examples)
        if examples and self.summaries is not None:
            articles = [self._for_selector(example["id"]) for example in examples]
            summaries = [example["target"][:-1] for example in examples]
            batch["selection"] = selection(articles, summaries, self._ends)._asdict()
        return batch

    def ordered_indices(self) -> Ids:
        indices = super().ordered_indices()
        return indices[np.argsort(self._selector_sizes[indices], kind="stable")]

    def _for_selector(self, index: int) -> Ids:
        """With noise, the last sentences of another article come first, as boilerplate would."""
        words = self.articles[index][: self._selector_sizes[index]]
        random = np.random.default_rng([self.seed, self._epoch, index])
        if self._training and random.random() < self._config.selector_noise:
            other = self.articles[random.choice(self.used)][:-1]
            sentence = self._ends.number(other)
            noise = other[sentence >= sentence[-1] - random.integers(_MOST_FOREIGN_SENTENCES)]
            words = np.concatenate([noise[-len(words) // 2 :], words])
        return words[: self._config.selector_positions]


def _padded(texts: Sequence[Ids]) -> Tensor:
    return pad_sequence([*map(torch.from_numpy, texts)], batch_first=True, padding_value=PAD)


def evenly_spaced(size: int) -> range:
    """Some of ``size`` examples, so that start-up does not grow with the corpus."""
    return range(0, size, math.ceil(size / _SAMPLE) or 1)


class TextLengths(NamedTuple):
    """Those of some ``articles`` and ``summaries``, without end symbols, in a ``unit``."""

    articles: Ids
    summaries: Ids | None
    unit: str


def report_truncation(name: str, dataset: SummaryDataset, lengths: TextLengths) -> None:
    """Log how much of the split ``name`` is truncated or left out."""
    source, target = dataset.max_lengths
    text = f"{name}: {len(dataset.used):,} examples; "
    long_articles = np.mean(lengths.articles > source)
    text += f"{long_articles:.1%} of articles are truncated to {source} {lengths.unit}"
    if lengths.summaries is not None:
        long_summaries = np.mean(lengths.summaries >= target)
        text += f", and for the loss {long_summaries:.1%} of summaries to {target}"
    logger.info(text)
    dropped = len(dataset) - len(dataset.used)
    if dropped:
        logger.info(f"{name}: {dropped:,} pairs with an empty side are left out")


def report_unknown(name: str, dataset: SummaryDataset, vocab_size: int, entries: int) -> None:
    """Warn if many words of the split ``name`` are unknown. The dictionary has ``entries``."""
    words = np.concatenate([dataset[index]["source"] for index in evenly_spaced(len(dataset))])
    if words.max() >= entries:
        raise CbsumError(
            f"{name} holds word id {words.max():,}, but the dictionary has {entries:,} "
            "entries; the data was made with another dictionary"
        )
    lost = np.mean(words == UNK)
    unknown = lost + np.mean(words >= vocab_size)
    if lost:
        logger.warning(
            f"{name}: {lost:.2%} of the articles' words are <unk> in the data and cannot be "
            "copied, because the dictionary lacks them; `cbsum preprocess` keeps every word"
        )
    if unknown > SUSPICIOUS_UNKNOWN and len(words) >= _ENOUGH_WORDS:
        logger.warning(
            f"{name}: {unknown:.0%} of the articles' words are outside the model's vocabulary of "
            f"{vocab_size:,}; is the text cased and tokenised as the training data was?"
        )
