"""The ids of fairseq's own models and of pretrained ones, and batches of them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from fairseq.data import Dictionary
from fairseq.tasks import FairseqTask
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from fairseq_cbsum.checkpoints import Words
from fairseq_cbsum.checkpoints.metadata import FairseqModelConfig, Metadata, Pretrained
from fairseq_cbsum.config import BOS, CONTROL_SYMBOLS, EOS, PAD, UNK
from fairseq_cbsum.data.dictionary import FILLER, WordList
from fairseq_cbsum.errors import CbsumError
from fairseq_cbsum.plugin.dataset import MaxLengths, OpenDictionary
from fairseq_cbsum.plugin.fairseq_models import pretrained
from fairseq_cbsum.text import without_controls

# The positions that control symbols take in fairseq's own models.
CONTROLS = 2
# How many positions they have by default.
DEFAULT_POSITIONS = 1024
# How fairseq's example of a pointer-generator spells the unknown word at a position.
MARKER = "<unk-{}>"
# GPT-2's BPE is stored as numbers. Among words, not nearly this many are.
_NUMBER_SHARE, _LEAST_BPE = 0.99, 256


class ModelVocabulary(FairseqTask):
    """It is all the task that fairseq needs to build a model and its search.

    Attributes:
        prefix: The ids with which every text starts.
        suffix: Those with which an article ends.
        controls: How many of the model's positions are kept for control symbols.
    """

    prefix: tuple[int, ...] = ()
    suffix: tuple[int, ...] = (EOS,)
    controls = CONTROLS
    # These stand in for fairseq's properties.
    source_dictionary: Dictionary = None
    target_dictionary: Dictionary = None

    def __init__(self, source: Dictionary, target: Dictionary) -> None:
        super().__init__(None)
        self.source_dictionary, self.target_dictionary = source, target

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
        truncated = (self.article_ids(article)[: limits.source] for article in articles)
        sources = [[*self.prefix, *ids, *self.suffix] for ids in truncated]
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


class WordVocabulary(ModelVocabulary):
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
        return self._ids(article, article, self.source_dictionary)

    def summary_ids(self, summary: Words, article: Words) -> list[int]:
        return self._ids(summary, article, self.target_dictionary)

    def words(self, ids: Sequence[int], article: Words) -> list[str]:
        def spell(index: int) -> str:
            if index < self._size:
                word = str(self.target_dictionary.symbols[index])
                return CONTROL_SYMBOLS[UNK] if FILLER.fullmatch(word) else word
            position = index - self._size
            return article[position] if position < len(article) else CONTROL_SYMBOLS[UNK]

        return [spell(index) for index in ids if index >= UNK]

    def _ids(self, words: Words, article: Words, dictionary: Dictionary) -> list[int]:
        marked = reversed(list(enumerate(article[: self._markers], self._size)))
        markers = {word: index for index, word in marked if word != CONTROL_SYMBOLS[UNK]}
        return [dictionary.indices.get(word) or markers.get(word, UNK) for word in words]


class PretrainedVocabulary(ModelVocabulary):
    """The tokenizer of a model of ``transformers``, with fairseq's ids for the control symbols.

    Attributes:
        own_ids: The model's own id for each of these.
        decoder_start: Its own id for the decoder's first input.
    """

    def __init__(self, model: Pretrained, origin: str | None = None) -> None:
        """The weights come from the model with the name ``origin``, or later from a checkpoint."""
        self._model, self._origin = model, origin
        self._config, self._tokenizer = pretrained.open_pretrained(model)
        size = getattr(self._config, "decoder", self._config).vocab_size
        self.own_ids = _with_controls_first(self._tokenizer, size)
        self._ids, self._tokens = np.argsort(self.own_ids).tolist(), len(self._tokenizer)
        before, after = pretrained.control_ids(self._tokenizer)
        self.prefix, self.suffix = (tuple(self._ids[x] for x in ids) for ids in (before, after))
        self.controls = len(before + after)
        self.decoder_start = pretrained.decoder_start(self._config, self._tokenizer)
        numbers = [*map(str, range(len(CONTROL_SYMBOLS), size))]
        dictionary = OpenDictionary(WordList(numbers, [0] * len(numbers)))
        super().__init__(dictionary, dictionary)

    def build_network(self, dropout: float | None) -> Any:
        """The model as ``transformers`` builds it."""
        if dropout is not None:
            names = [name for name in ("dropout", "dropout_rate") if hasattr(self._config, name)]
            if not names:
                raise CbsumError("this model has no one rate for --dropout; edit its config.json")
            setattr(self._config, names[0], dropout)
        if self._origin:
            return pretrained.read_network(self._origin, self._config, self._model).train()
        return pretrained.new_network(self._config, self._model)

    def article_ids(self, article: Words) -> list[int]:
        return self._encode(text=" ".join([*self._model.source_prefix.split(), *article]))

    def summary_ids(self, summary: Words, article: Words) -> list[int]:
        # Marian splits its targets by another model.
        side = "text_target" if hasattr(self._tokenizer, "spm_target") else "text"
        return self._encode(**{side: " ".join(summary)})

    def _encode(self, **text: str) -> list[int]:
        own = self._tokenizer(**text, add_special_tokens=False, verbose=False)["input_ids"]
        # T5 finds its control symbols in a text all the same.
        return [UNK if self._ids[x] in (PAD, EOS) else self._ids[x] for x in own]

    def words(self, ids: Sequence[int], article: Words) -> list[str]:
        # A model may have more ids than its tokenizer.
        own = [self.own_ids[x] for x in ids if self.own_ids[x] < self._tokens]
        # A model of bytes can write any character.
        return without_controls(self._tokenizer.decode(own, skip_special_tokens=True)).split()


def _with_controls_first(tokenizer: Any, size: int) -> list[int]:
    """All of a model's ids, but those of its control symbols change places with the first four."""
    pad, eos = tokenizer.pad_token_id, tokenizer.eos_token_id
    eos = tokenizer.sep_token_id if eos is None else eos
    if None in (pad, eos) or pad == eos:
        raise CbsumError("the tokenizer needs one symbol for padding and another for the end")
    controls = {PAD: pad, EOS: eos}
    for place, named in ((UNK, tokenizer.unk_token_id), (BOS, tokenizer.bos_token_id)):
        # Where the tokenizer lacks one, another id that is no word stands in.
        for candidate in (named, *tokenizer.all_special_ids):
            if candidate is not None and candidate < size and candidate not in controls.values():
                controls.setdefault(place, candidate)
    ids = list(range(size))
    for place, control in controls.items():
        other = ids.index(control)
        ids[place], ids[other] = ids[other], ids[place]
    return ids


def vocabulary_of(
    metadata: Metadata[FairseqModelConfig], origin: str | None = None
) -> ModelVocabulary:
    config = metadata.config
    if config.pretrained:
        return PretrainedVocabulary(config.pretrained, origin)
    return WordVocabulary(metadata.vocabulary, config.markers, metadata.source_vocabulary)


def has_subwords(words: WordList) -> bool:
    """Whether a dictionary holds subwords with a joining mark, or the numbers of a BPE."""
    numbers = sum(map(str.isdecimal, words.words))
    are_numbers = numbers > _NUMBER_SHARE * max(len(words.words), _LEAST_BPE)
    return are_numbers or bool(words.subword_scheme())


def _padded(texts: Sequence[list[int]], device: torch.device) -> Tensor:
    return pad_sequence([torch.tensor(ids) for ids in texts], True, PAD).to(device)
