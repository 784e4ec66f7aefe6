"""``--task cbsum_stock``: one of fairseq's own models on a data folder of ``cbsum preprocess``.

Unlike fairseq's translation task, it limits the vocabulary, truncates both sides, scores against
whole references, and keeps in a checkpoint all that is needed to summarize raw text.
"""

import argparse
import logging
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from fairseq.data import Dictionary
from fairseq.tasks import FairseqTask, register_task
from msgspec import structs
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from fairseq_cbsum.checkpoints import Words
from fairseq_cbsum.checkpoints.checkpoint import is_fairseqs, is_ours, load_safely
from fairseq_cbsum.checkpoints.metadata import (
    FAIRSEQ_TASK,
    HF_ARCHITECTURE,
    FairseqModelConfig,
    Lengths,
    Metadata,
    Pretrained,
    fairseq_metadata,
    fairseq_task_state,
)
from fairseq_cbsum.config import BOS, CONTROL_SYMBOLS, EOS, PAD, UNK, pretrained_rates
from fairseq_cbsum.data.dictionary import FILLER, WordList
from fairseq_cbsum.errors import CbsumError
from fairseq_cbsum.plugin.checks import check_architecture
from fairseq_cbsum.plugin.dataset import (
    Ids,
    MaxLengths,
    OpenDictionary,
    Sample,
    SummaryDataset,
    TextLengths,
)
from fairseq_cbsum.plugin.fairseq_models import pretrained, take_bart_layout
from fairseq_cbsum.plugin.fairseq_models.convert import flags_of
from fairseq_cbsum.plugin.fairseq_models.hf_seq2seq import HfSeq2Seq
from fairseq_cbsum.plugin.start import starting_checkpoint
from fairseq_cbsum.plugin.task import FolderFlags, FolderTask
from fairseq_cbsum.text import without_controls
from fairseq_cbsum.text.tokenizer import TextSettings, looks_tokenized, settings_for

logger = logging.getLogger(__name__)

_Metadata = Metadata[FairseqModelConfig]

_DEFAULT_LENGTHS = MaxLengths(400, 100)
# The positions that fairseq's models have by default, and those that control symbols take.
_POSITIONS, _CONTROLS = 1024, 2
_SAMPLE_SIZE = 500
_FAIRSEQ_RATE = 0.25
# How fairseq's example of a pointer-generator spells the unknown word at a position.
_MARKER = "<unk-{}>"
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
    controls = _CONTROLS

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
        target.symbols += map(_MARKER.format, range(markers))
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
        self._ids = np.argsort(self.own_ids).tolist()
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
        own = [self.own_ids[x] for x in ids if self.own_ids[x] < len(self._tokenizer)]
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


def vocabulary_of(metadata: _Metadata, origin: str | None = None) -> ModelVocabulary:
    config = metadata.config
    if config.pretrained:
        return PretrainedVocabulary(config.pretrained, origin)
    return WordVocabulary(metadata.vocabulary, config.markers, config.source_vocabulary)


def has_subwords(words: WordList) -> bool:
    """Whether a dictionary holds subwords with a joining mark, or the numbers of a BPE."""
    numbers = sum(map(str.isdecimal, words.words))
    are_numbers = numbers > _NUMBER_SHARE * max(len(words.words), _LEAST_BPE)
    return are_numbers or bool(words.subword_scheme())


def _padded(texts: Sequence[list[int]], device: torch.device) -> Tensor:
    return pad_sequence([torch.tensor(ids) for ids in texts], True, PAD).to(device)


@register_task(FAIRSEQ_TASK, dataclass=FolderFlags)
class FairseqModelTask(FolderTask):
    """Each step translates its batch into the model's own ids. Build the model before the data."""

    vocabulary: ModelVocabulary
    _metadata: _Metadata

    def __init__(self, cfg: FolderFlags, **_: Any) -> None:
        # fairseq 0.12.3 passes `from_checkpoint`, which `build_model` is told as well.
        super().__init__(cfg)
        self._saved: _Metadata | None = None

    @classmethod
    def add_args(cls, parser: argparse.ArgumentParser) -> None:
        super().add_args(parser)
        if parser.get_default("lr"):
            parser.set_defaults(optimizer="adam")

    @property
    def pretrained(self) -> Pretrained | None:
        """The model of ``transformers`` that is trained or decoded, if it is one."""
        return self._metadata.config.pretrained

    @property
    def max_lengths(self) -> MaxLengths:
        config = self._metadata.config
        return MaxLengths(config.max_source_positions, config.max_target_positions)

    def state_dict(self) -> dict[str, str]:
        return fairseq_task_state(self._metadata)

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        # fairseq calls this before it builds a checkpoint's model.
        self._saved = fairseq_metadata(state_dict, "the checkpoint")

    def build_model(self, cfg: Any, from_checkpoint: bool = False) -> Any:
        check_architecture(FAIRSEQ_TASK, cfg._name)
        saved = self._saved if from_checkpoint else self._metadata_of_start(cfg)
        if saved:
            self._check_subwords(saved.text.bpe_codes)
        metadata = saved or self._new_metadata(cfg, from_checkpoint)
        if cfg._name == HF_ARCHITECTURE and not from_checkpoint:
            metadata = _with_prefix(metadata, cfg.source_prefix)
        first = getattr(self, "_metadata", metadata)
        if _reading(first) != _reading(metadata):
            raise CbsumError("the models of an ensemble need the same vocabulary")
        origin = cfg.pretrained if cfg._name == HF_ARCHITECTURE and not saved else None
        self._metadata, self.vocabulary = metadata, vocabulary_of(metadata, origin)
        source = self.cfg.max_source_positions or metadata.config.max_source_positions
        target = self.cfg.max_target_positions or metadata.config.max_target_positions
        if not from_checkpoint:
            metadata = self._fitted_to_data(metadata)
            _complete_flags(cfg, metadata.config, MaxLengths(source, target))
            self._choose_rate()
        model = self.vocabulary.build_model(cfg, from_checkpoint)
        source_positions, target_positions = model.max_positions()
        config = replace(
            metadata.config,
            max_source_positions=min(source, source_positions - self.vocabulary.controls),
            max_target_positions=min(target, target_positions - _CONTROLS),
        )
        self._metadata = replace(metadata, config=config)
        is_tokenized = self._folders[0].text_settings and not config.is_raw
        self._text = metadata.text if is_tokenized else None
        return model

    def load_dataset(self, split: str, *arguments: Any, **options: Any) -> None:
        folder = self._folders[0]
        text = folder.text_settings
        was_changed = text and (text.lowercase or not text.pretokenized)
        if self.pretrained and self._metadata.config.is_raw and was_changed:
            raise CbsumError(
                f"a pretrained model needs text as it was typed, which {folder.path} lacks; run "
                "`cbsum preprocess` with --pretokenized, and without --lowercase"
            )
        super().load_dataset(split, *arguments, **options)

    def build_generator(self, models: Any, args: Any, **options: Any) -> Any:
        if getattr(args, "print_alignment", None) and isinstance(models[0], HfSeq2Seq):
            raise CbsumError(f"--print-alignment does not work with --arch {HF_ARCHITECTURE}")
        return self.vocabulary.build_generator(models, args, **options)

    def train_step(self, sample: Sample, *arguments: Any, **options: Any) -> Any:
        return super().train_step(self._for_model(sample), *arguments, **options)

    def valid_step(self, sample: Sample, *arguments: Any, **options: Any) -> Any:
        return super().valid_step(self._for_model(sample), *arguments, **options)

    def inference_step(
        self,
        generator: Any,
        models: Any,
        sample: Sample,
        prefix_tokens: Tensor | None = None,
        constraints: Tensor | None = None,
    ) -> list[Any]:
        """Hypotheses come back as ids of the whole dictionary, which fairseq prints as words."""
        if constraints is not None:
            raise CbsumError(f"--constraints does not work with --task {FAIRSEQ_TASK}")
        batch, prefix = self._for_model(sample), self.vocabulary.prefix
        source = batch["net_input"]["src_tokens"]
        if prefix_tokens is not None:
            prefix_tokens = batch["target"][:, : len(prefix) + prefix_tokens.size(1)]
        elif prefix:
            prefix_tokens = source[:, : len(prefix)]
        found = super().inference_step(generator, models, batch, prefix_tokens)
        for hypotheses, article in zip(found, batch["articles"], strict=True):
            for hypothesis in hypotheses:
                words = self.vocabulary.words(hypothesis["tokens"].tolist(), article)
                hypothesis["tokens"] = self._dictionary.encode_line(" ".join(words))
        by_place = dict(zip(batch["order"], found, strict=True))
        return [by_place[place] for place in range(len(found))]

    def filter_indices_by_size(
        self, indices: Any, dataset: SummaryDataset, max_positions: Any = None, *_: Any
    ) -> Any:
        """The model's own limits, which come as a pair, are already kept."""
        most = self._config and self._config.dataset.max_tokens
        return super().filter_indices_by_size(indices, dataset, most)

    def _for_model(self, sample: Sample) -> dict[str, Any]:
        """``sample`` in the model's ids, with the words of its ``articles`` and ``references``."""
        source, target = sample["net_input"]["src_tokens"], sample.get("target")
        articles = self._spell(source)
        references = None if target is None else self._spell(target)
        batch = self.vocabulary.batch(articles, references, self.max_lengths, source.device)
        batch["articles"] = [articles[place] for place in batch["order"]]
        batch["references"] = references and [references[place] for place in batch["order"]]
        return batch

    def _spell(self, ids: Tensor) -> list[list[str]]:
        symbols = self._dictionary.symbols
        return [[symbols[i] for i in row if i not in (BOS, PAD, EOS)] for row in ids.tolist()]

    def _source_length(self, article: Ids) -> int:
        return len(self.vocabulary.article_ids([self._dictionary[index] for index in article]))

    def _summary_length(self, summary: Ids) -> int:
        words = [self._dictionary[index] for index in summary]
        return len(self.vocabulary.summary_ids(words, ()))

    def _text_lengths(self, dataset: SummaryDataset) -> TextLengths:
        if not self.pretrained:
            return super()._text_lengths(dataset)
        some, summaries = _sample(len(dataset)), dataset.summaries
        unit = "of the model's tokens"
        if len(some) < len(dataset):
            unit += f" (in a sample of {len(some)})"
        articles = np.array([self._source_length(dataset.articles[i][:-1]) for i in some])
        if summaries is None:
            return TextLengths(articles, None, unit)
        lengths = [self._summary_length(summaries[i][:-1]) for i in some]
        return TextLengths(articles, np.array(lengths), unit)

    def _known_words(self, dictionary_size: int) -> int:
        if self.pretrained:
            return dictionary_size
        return len(self.vocabulary.source_dictionary)

    def _metadata_of_start(self, flags: Any) -> _Metadata | None:
        """A training keeps the vocabulary of the checkpoint that it starts from."""
        path, _ = starting_checkpoint(self._config.checkpoint)
        if not path:
            return None
        checkpoint = load_safely(path)
        if is_ours(checkpoint):
            raise CbsumError(f"{path} is a checkpoint of a cbsum architecture, not of fairseq's")
        arch = flags_of(checkpoint, "model")._name if is_fairseqs(checkpoint) else flags._name
        if arch != flags._name and HF_ARCHITECTURE in (arch, flags._name):
            raise CbsumError(f"{path} is not of --arch {flags._name}; give --arch {arch}")
        saved, asked = fairseq_metadata(checkpoint.get("task_state"), path), self.cfg.vocab_size
        if saved and arch == HF_ARCHITECTURE and flags.pretrained:
            _check_same_pretrained(flags.pretrained, saved, path)
        if saved and asked and not saved.config.pretrained:
            size = saved.vocabulary.size()
            if not min(asked, self._marked_words().only_public().size()) <= size <= asked:
                raise CbsumError(f"--vocab-size is {asked}, but that of {path} is {size}")
        return saved

    def _new_metadata(self, flags: Any, from_checkpoint: bool) -> _Metadata:
        """For new weights, or those that another task trained with the whole dictionary."""
        if flags._name == HF_ARCHITECTURE:
            if not flags.pretrained:
                raise CbsumError(f"--arch {HF_ARCHITECTURE} needs --pretrained NAME_OR_FOLDER")
            return pretrained.read_metadata(flags.pretrained)
        limits, markers = _DEFAULT_LENGTHS, getattr(flags, "source_position_markers", None)
        if from_checkpoint:
            words = self._words.first(self._words.size() - (markers or 0))
            limits = MaxLengths(flags.max_source_positions, flags.max_target_positions)
        else:
            words = self._marked_words()
            if not starting_checkpoint(self._config.checkpoint)[0]:
                words = words.only_public()
            if _can_copy(flags) and markers is None:
                markers = self.cfg.max_source_positions or limits.source
        config = FairseqModelConfig(*limits, is_raw=True, markers=markers or 0)
        return Metadata(config, words.first(self.cfg.vocab_size or words.size()))

    def _choose_rate(self) -> None:
        """fairseq's default rate would wreck pretrained weights."""
        config = self._config
        if config.optimization.lr != [_FAIRSEQ_RATE]:
            return
        if not self.pretrained:
            if getattr(config.optimizer, "_name", None) == "adam":
                raise CbsumError(f"give an --lr; Adam diverges at fairseq's {_FAIRSEQ_RATE}")
            return
        rates = pretrained_rates(self.pretrained.config["model_type"])
        rate = rates.rl if getattr(config.criterion, "rl_lambda", None) else rates.xe
        logger.info(f"--lr is {rate:g}, which suits these pretrained weights")
        for part in (config.optimization, config.optimizer, config.lr_scheduler):
            if getattr(part, "lr", None):
                part.lr = [rate]

    def _marked_words(self) -> WordList:
        """The dictionary with its private words marked, and without position markers."""
        words, first = self._folders[0].marked_words(), _MARKER.format(0)
        end = words.words.index(first) if first in words.words else None
        return WordList(words.words[:end], words.counts[:end])

    def _check_subwords(self, model_codes: str) -> None:
        """An export lacks its folder's private merges, so the folder may have more than a model."""
        folder = self._folders[0]
        if folder.text_settings is None:
            return
        merges = set(folder.text_settings.bpe_codes.splitlines())
        if bool(merges) != bool(model_codes) or not merges.issuperset(model_codes.splitlines()):
            cure = "with --vocab and its data folder" if model_codes else "without --bpe"
            raise CbsumError(
                f"{folder.path} is not split into subwords as the checkpoint expects; "
                f"run `cbsum preprocess` {cure}"
            )

    def _fitted_to_data(self, metadata: _Metadata) -> _Metadata:
        """``metadata`` with the text settings and the summaries' lengths of the training data."""
        text = settings_for(self._folders[0].text_settings, self._words.words)
        is_raw, lengths = False, self._training_lengths()
        if metadata.config.pretrained:
            metadata.config.pretrained.pairs = self._folders[0].count_splits()
            is_raw, lengths = self._survey_for_pretrained(metadata.config.is_raw)
        return replace(
            metadata,
            # A pretrained model's length penalty was chosen for other summaries.
            config=replace(metadata.config, is_raw=is_raw, length_penalty=1.0),
            text=TextSettings(pretokenized=True) if is_raw else text,
            lengths=lengths or metadata.lengths,
        )

    def _survey_for_pretrained(self, needs_raw_text: bool) -> tuple[bool, Lengths | None]:
        """Whether the folder's text is as it was typed, and its summaries' lengths in ids."""
        folder = self._folders[0]
        if has_subwords(self._words):
            raise CbsumError(f"{folder.path} holds subwords, but the model makes its own")
        articles, summaries = folder.open_split(self._config.dataset.train_subset)
        some = _sample(len(articles))
        lines = (self._dictionary.string(articles[index].tolist()) for index in some)
        was_tokenized = folder.text_settings and not folder.text_settings.pretokenized
        # `load_dataset` refuses a folder that we have tokenised for a model that needs raw text.
        is_raw = bool(needs_raw_text and was_tokenized)
        is_raw |= sum(map(looks_tokenized, lines)) <= len(some) / 2
        if not summaries:
            return is_raw, None
        sizes = [self._summary_length(summaries[index][:-1]) + 1 for index in some]
        return is_raw, Lengths.of(np.array(sizes))


def _sample(size: int) -> range:
    """Evenly spaced examples, so that start-up does not grow with the corpus."""
    return range(0, size, math.ceil(size / _SAMPLE_SIZE) or 1)


def _reading(metadata: _Metadata) -> tuple[Any, ...]:
    """All that decides the ids of a text."""
    model = metadata.config.pretrained
    tokenizer = model and (model.files.get("tokenizer.json"), model.source_prefix)
    return metadata.vocabulary, metadata.config.markers, tokenizer


def _with_prefix(metadata: _Metadata, prefix: str | None) -> _Metadata:
    """Without a ``prefix``, the model keeps that of its last training."""
    model = metadata.config.pretrained
    assert model
    if prefix is not None:
        model = structs.replace(model, source_prefix=f"{prefix.strip()} ".lstrip())
    logger.info(f"--source-prefix is {model.source_prefix!r}")
    return replace(metadata, config=replace(metadata.config, pretrained=model))


def _check_same_pretrained(name: str, saved: _Metadata, path: str) -> None:
    """The checkpoint at ``path`` has the weights, so the model ``name`` need not exist any more."""
    try:
        named = pretrained.read_metadata(name).config.pretrained
    except CbsumError:
        return
    if named and saved.config.pretrained and named.config != saved.config.pretrained.config:
        raise CbsumError(f"{path} was trained from another model than --pretrained {name}")


def _complete_flags(flags: Any, config: FairseqModelConfig, limits: MaxLengths) -> None:
    """Fit a new model's ``flags`` to its ``config`` in place, so that checkpoints hold them."""
    flags.max_source_positions = max(_POSITIONS, limits.source + _CONTROLS)
    flags.max_target_positions = max(_POSITIONS, limits.target + _CONTROLS)
    if _can_copy(flags):
        flags.source_position_markers = config.markers
        # An output layer of its own would have rows for the markers, and fail an assertion.
        flags.share_decoder_input_output_embed = True
    if config.pretrained and flags._name != HF_ARCHITECTURE:
        take_bart_layout(flags, config.pretrained.config)


def _can_copy(flags: Any) -> bool:
    """Whether a model's ``flags`` are those of fairseq's pointer-generator, or of a subclass."""
    return hasattr(flags, "force_generation")
