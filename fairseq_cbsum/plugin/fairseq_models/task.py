"""``--task cbsum_stock``: one of fairseq's own models on a data folder of ``cbsum preprocess``.

Unlike fairseq's translation task, it limits the vocabulary, truncates both sides, scores against
whole references, and keeps in a checkpoint all that is needed to summarize raw text.
"""

import argparse
import logging
from collections.abc import Mapping
from typing import Any

import numpy as np
from fairseq.tasks import register_task
from torch import Tensor

from fairseq_cbsum.checkpoints import metadata as formats
from fairseq_cbsum.checkpoints.checkpoint import is_fairseqs, is_ours, load_safely
from fairseq_cbsum.checkpoints.metadata import FAIRSEQ_TASK, HF_ARCHITECTURE, Lengths
from fairseq_cbsum.config import BOS, EOS, PAD, pretrained_rates
from fairseq_cbsum.data.dictionary import WordList
from fairseq_cbsum.errors import CbsumError
from fairseq_cbsum.plugin.checks import check_architecture
from fairseq_cbsum.plugin.dataset import (
    Ids,
    MaxLengths,
    Sample,
    SummaryDataset,
    TextLengths,
    evenly_spaced,
)
from fairseq_cbsum.plugin.fairseq_models import pretrained, vocabulary
from fairseq_cbsum.plugin.fairseq_models.hf_seq2seq import HfSeq2Seq
from fairseq_cbsum.plugin.fairseq_models.vocabulary import CONTROLS, ModelVocabulary
from fairseq_cbsum.plugin.start import starting_checkpoint
from fairseq_cbsum.plugin.task import FolderFlags, FolderTask
from fairseq_cbsum.text.tokenizer import TextSettings, looks_tokenized, settings_for

logger = logging.getLogger(__name__)

_Metadata = formats.Metadata[formats.FairseqModelConfig]

_DEFAULT_LENGTHS = MaxLengths(400, 100)
# fairseq's default --lr.
_FAIRSEQ_RATE = 0.25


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
    def pretrained(self) -> formats.Pretrained | None:
        """The model of ``transformers`` that is trained or decoded, if it is one."""
        return self._metadata.config.pretrained

    @property
    def max_lengths(self) -> MaxLengths:
        config = self._metadata.config
        return MaxLengths(config.max_source_positions, config.max_target_positions)

    def state_dict(self) -> dict[str, str]:
        return formats.fairseq_task_state(self._metadata)

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        # fairseq calls this before it builds a checkpoint's model.
        self._saved = formats.fairseq_metadata(state_dict, "the checkpoint")

    def build_model(self, cfg: Any, from_checkpoint: bool = False) -> Any:
        check_architecture(FAIRSEQ_TASK, cfg._name)
        saved = self._saved if from_checkpoint else self._metadata_of_start(cfg)
        if saved:
            self._check_subwords(saved.text.bpe_codes)
        metadata = saved or self._new_metadata(cfg, from_checkpoint)
        config, folder = metadata.config, self._folders[0]
        if config.pretrained and cfg._name == HF_ARCHITECTURE and not from_checkpoint:
            # Without the flag, the model keeps the prefix of its last training.
            if cfg.source_prefix is not None:
                config.pretrained.source_prefix = f"{cfg.source_prefix.strip()} ".lstrip()
            logger.info(f"--source-prefix is {config.pretrained.source_prefix!r}")
        if _reading(getattr(self, "_metadata", metadata)) != _reading(metadata):
            raise CbsumError("the models of an ensemble need the same vocabulary")
        origin = None if saved else getattr(cfg, "pretrained", None)
        self._metadata, self.vocabulary = metadata, vocabulary.vocabulary_of(metadata, origin)
        source = self.cfg.max_source_positions or config.max_source_positions
        target = self.cfg.max_target_positions or config.max_target_positions
        if not from_checkpoint:
            self._fit_to_data(metadata)
            _complete_flags(cfg, config, MaxLengths(source, target))
            self._choose_rate()
        model = self.vocabulary.build_model(cfg, from_checkpoint)
        source_positions, target_positions = model.max_positions()
        config.max_source_positions = min(source, source_positions - self.vocabulary.controls)
        config.max_target_positions = min(target, target_positions - CONTROLS)
        self._text = metadata.text if folder.text_settings and not config.is_raw else None
        return model

    def load_dataset(self, split: str, *arguments: Any, **options: Any) -> None:
        folder, text = self._folders[0], self._folders[0].text_settings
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
        some, summaries = evenly_spaced(len(dataset)), dataset.summaries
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
        state = load_safely(path)
        if is_ours(state):
            raise CbsumError(f"{path} is a checkpoint of a cbsum architecture, not of fairseq's")
        # What is wrong with any other file is said when fairseq loads it.
        if not is_fairseqs(state):
            return None
        arch = formats.flags_of(state, "model")["_name"]
        if arch != flags._name and HF_ARCHITECTURE in (arch, flags._name):
            raise CbsumError(f"{path} is not of --arch {flags._name}; give --arch {arch}")
        saved, asked = formats.fairseq_metadata(state.get("task_state"), path), self.cfg.vocab_size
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
        config = formats.FairseqModelConfig(*limits, is_raw=True, markers=markers or 0)
        return formats.Metadata(config, words.first(self.cfg.vocab_size or words.size()))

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
        words, first = self._folders[0].marked_words(), vocabulary.MARKER.format(0)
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

    def _fit_to_data(self, metadata: _Metadata) -> None:
        """Give ``metadata`` the text settings and the summaries' lengths of the training data."""
        config, folder = metadata.config, self._folders[0]
        metadata.text = settings_for(folder.text_settings, self._words.words)
        # `load_dataset` refuses a folder that we have tokenised for a model that needs raw text.
        stays_raw = config.is_raw and folder.text_settings and not folder.text_settings.pretokenized
        # A pretrained model's length penalty was chosen for other summaries.
        config.is_raw, config.length_penalty = False, 1.0
        if not config.pretrained:
            metadata.lengths = self._training_lengths() or metadata.lengths
            return
        if vocabulary.has_subwords(self._words):
            raise CbsumError(f"{folder.path} holds subwords, but the model makes its own")
        config.pretrained.pairs = folder.count_splits()
        articles, summaries = folder.open_split(self._config.dataset.train_subset)
        some = evenly_spaced(len(articles))
        # The text may have been tokenised before the folder was made.
        lines = (self._dictionary.string(articles[index].tolist()) for index in some)
        if stays_raw or sum(map(looks_tokenized, lines)) <= len(some) / 2:
            config.is_raw, metadata.text = True, TextSettings(pretokenized=True)
        if summaries:
            sizes = [self._summary_length(summaries[index][:-1]) + 1 for index in some]
            metadata.lengths = Lengths.of(np.array(sizes))


def _reading(metadata: _Metadata) -> tuple[Any, ...]:
    """All that decides the ids of a text."""
    model = metadata.config.pretrained
    tokenizer = model and (model.files.get("tokenizer.json"), model.source_prefix)
    return metadata.vocabulary, metadata.config.markers, tokenizer


def _check_same_pretrained(name: str, saved: _Metadata, path: str) -> None:
    """The checkpoint at ``path`` has the weights, so the model ``name`` need not exist any more."""
    try:
        named = pretrained.read_metadata(name).config.pretrained
    except CbsumError:
        return
    if named and saved.config.pretrained and named.config != saved.config.pretrained.config:
        raise CbsumError(f"{path} was trained from another model than --pretrained {name}")


def _complete_flags(flags: Any, config: formats.FairseqModelConfig, limits: MaxLengths) -> None:
    """Fit a new model's ``flags`` to its ``config`` in place, so that checkpoints hold them."""
    flags.max_source_positions = max(vocabulary.DEFAULT_POSITIONS, limits.source + CONTROLS)
    flags.max_target_positions = max(vocabulary.DEFAULT_POSITIONS, limits.target + CONTROLS)
    if _can_copy(flags):
        flags.source_position_markers = config.markers
        # An output layer of its own would have rows for the markers, and fail an assertion.
        flags.share_decoder_input_output_embed = True
    if config.pretrained and flags._name != HF_ARCHITECTURE:
        pretrained.take_bart_layout(flags, config.pretrained.config)


def _can_copy(flags: Any) -> bool:
    """Whether a model's ``flags`` are those of fairseq's pointer-generator, or of a subclass."""
    return hasattr(flags, "force_generation")
