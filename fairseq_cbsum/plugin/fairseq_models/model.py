"""A trained model of one of fairseq's own architectures, from any task's checkpoint.

Its export is a checkpoint without paths and private words, which needs no unsafe loader.
"""

import argparse
import dataclasses
import enum
import math
import os
import re
import tempfile
import threading
from collections.abc import Mapping, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import torch
from fairseq.criterions.label_smoothed_cross_entropy import LabelSmoothedCrossEntropyCriterionConfig
from fairseq.data import encoders
from fairseq.data.data_utils import infer_language_pair
from fairseq.dataclass.configs import FairseqConfig
from fairseq.models.lstm import LSTMModel
from fairseq.registry import REGISTRIES
from numpy.typing import NDArray
from torch import Tensor

from fairseq_cbsum import checkpoints
from fairseq_cbsum.checkpoints import Article, Generation, SavedModel, Splitter, Words, checkpoint
from fairseq_cbsum.checkpoints import metadata as formats
from fairseq_cbsum.checkpoints.metadata import FairseqModelConfig, Metadata, flags_of
from fairseq_cbsum.checkpoints.model import NOT_PRETRAINED, check_finite, choose_device
from fairseq_cbsum.config import CONTROL_SYMBOLS, LENGTH_FLAGS, PAD
from fairseq_cbsum.data.dictionary import FILLER, WordList, without_paths
from fairseq_cbsum.data.folder import dictionary_path
from fairseq_cbsum.errors import CbsumError
from fairseq_cbsum.nn.search import SearchSettings
from fairseq_cbsum.options import flag_name
from fairseq_cbsum.plugin import compat
from fairseq_cbsum.plugin.closed_book import ClosedBookReinforcementFlags
from fairseq_cbsum.plugin.dataset import MaxLengths
from fairseq_cbsum.plugin.fairseq_models import family_of, is_fairseq_model, pretrained, vocabulary
from fairseq_cbsum.plugin.fairseq_models.vocabulary import CONTROLS, DEFAULT_POSITIONS, has_subwords
from fairseq_cbsum.plugin.generator import fairseq_beam_search
from fairseq_cbsum.plugin.scoring import decoder_of
from fairseq_cbsum.text.subwords import Subwords
from fairseq_cbsum.text.tokenizer import settings_for

# Each hypothesis keeps every layer's keys and values for its whole article.
_SOURCE_TOKENS_AT_ONCE = 50_000
# These take text that is tokenised. The other kinds of BPE take it as it was typed.
_BPE_OF_WORDS = ("subword_nmt", "fastbpe")
# The flags of fairseq's kinds of BPE that name a file, and that file's usual name.
_BPE_FILES = {
    "bpe_codes": "bpecodes",
    "bpe_merges": "merges.txt",
    "bpe_vocab": "vocab.json",
    "bpe_vocab_file": "vocab.txt",
    "gpt2_encoder_json": "encoder.json",
    "gpt2_vocab_bpe": "vocab.bpe",
    "sentencepiece_model": "sentencepiece.bpe.model",
    "sentencepiece_model_path": "sentencepiece.bpe.model",
}
_FAIRSEQ_CRITERION = "label_smoothed_cross_entropy"
_OWN_FLAGS = (
    ClosedBookReinforcementFlags.__dataclass_fields__.keys()
    - LabelSmoothedCrossEntropyCriterionConfig.__dataclass_fields__.keys()
)
# These name a part of fairseq or a language, even if a file has that name too.
_NAMES = {"_name", "arch", "source_lang", "target_lang", "activation_fn", "task", *REGISTRIES}
_PUBLIC_FILES = "https://dl.fbaipublicfiles.com/"


class FairseqModel(checkpoints.Model):
    """A Transformer, BART, LSTM or ``hf_seq2seq``, with its vocabulary and its way of splitting.

    Attributes:
        positions: The most ids that it can read and write, without control symbols.
    """

    metadata: Metadata[FairseqModelConfig]

    def __init__(self, saved: SavedModel, device: torch.device) -> None:
        compat.install()
        path, state = saved
        self.path, self._device, self._lock = path, device, threading.Lock()
        self._flags = _model_flags(saved)
        self.metadata = metadata = _require_metadata(saved)
        config, text = metadata.config, metadata.text
        self.vocabulary = vocabulary.vocabulary_of(metadata)
        self.network = self._build(state["model"]).to(device)
        source, target = self.network.max_positions()
        self.positions = MaxLengths(source - self.vocabulary.controls, target - CONTROLS)
        config.max_source_positions = min(config.max_source_positions, self.positions.source)

        self._subwords = Subwords(text.bpe_codes)
        self._tokenizer = None if text.exact_moses else _text_encoder(saved, "tokenizer")
        self._bpe = None if text.bpe_codes else _text_encoder(saved, "bpe", metadata.outside_codes)
        words = WordList(self.vocabulary.source_dictionary.symbols[len(CONTROL_SYMBOLS) :], [])
        metadata.vocabulary = words
        if not (config.pretrained or text.bpe_codes or self._bpe) and has_subwords(words):
            raise CbsumError(
                f"{path}: its corpus was split into subwords by a tool that it does not name; "
                "train with fairseq's --bpe, or run `cbsum export --bpe-codes FILE`"
            )
        has_raw_bpe = self._bpe and flags_of(state, "bpe")["_name"] not in _BPE_OF_WORDS
        self.is_raw = bool(config.is_raw or self._tokenizer or has_raw_bpe)
        if self._bpe and self.is_raw:
            # The case of its subwords, which may be numbers, says nothing about that of its text.
            metadata.text = dataclasses.replace(text, lowercase=False)

    @classmethod
    def read(
        cls, saved: SavedModel, device: checkpoints.Device, second_decoder: bool
    ) -> "FairseqModel":
        return cls(saved, choose_device(device))

    @classmethod
    def export(
        cls,
        saved: SavedModel,
        destination: checkpoints.FilePath,
        options: checkpoints.ExportOptions,
    ) -> int:
        path, state = saved
        if options.half:
            raise CbsumError(f"{path} is of one of fairseq's own models; leave out --half")
        if not isinstance(state.get("cfg"), dict):
            raise CbsumError(f"{path}: is from before fairseq 0.10, and cannot be exported")
        metadata = _require_metadata(saved) if options.bpe_codes else _find_metadata(saved)
        if metadata and options.bpe_codes:
            metadata.text = formats.pipeline_settings(metadata, options.bpe_codes, options.lang)
        if not options.transformers:
            file = os.fspath(destination)
            checkpoint.check_checkpoint_path(file, path, options.overwrite)
            return checkpoint.write_checkpoint(_plain_checkpoint(saved, metadata), file)
        if not (metadata and metadata.config.pretrained):
            raise CbsumError(f"{path} {NOT_PRETRAINED}")
        network, folder = cls(saved, torch.device("cpu")).network, Path(destination)
        return pretrained.export_pretrained(network, metadata, saved, folder, options.overwrite)

    def splitter(self) -> Splitter:
        return _FairseqSplitter(self, self._subwords)

    def pieces(self, words: Words) -> list[str]:
        """``words`` after fairseq's ``--tokenizer`` and ``--bpe``, if the training named them."""
        line = " ".join(words)
        for step in (self._tokenizer, self._bpe):
            if step:
                line = step.encode(line)
        return line.split()

    def count_unknown(self, words: Words) -> int:
        if self.metadata.config.pretrained:
            return 0
        return sum(word not in self.vocabulary.source_dictionary.indices for word in words)

    def largest_batch(self, settings: SearchSettings, limit: int) -> int:
        source, target = self.positions
        if limit > source:
            raise CbsumError(f"max_source_positions can be at most {source:,} with this model")
        if settings.min_len > target:
            raise CbsumError(f"min_len can be at most {target:,} with this model")
        return max(1, _SOURCE_TOKENS_AT_ONCE // (limit * settings.beam))

    def generate(
        self,
        articles: Sequence[Words],
        settings: SearchSettings,
        limit: int,
        copy_threshold: int = 0,
    ) -> list[Generation]:
        summaries = []
        for pieces in self._search(articles, settings, limit):
            line = " ".join(self._subwords.join(pieces))
            if self._bpe:
                line = decoder_of(self._bpe)(line)
            if self._tokenizer:
                line = self._tokenizer.decode(line)
            reached_limit = len(self.vocabulary.summary_ids(pieces, ())) >= settings.max_len_b
            summaries.append(Generation(line.split(), reached_limit))
        return summaries

    def coverage(
        self, articles: Sequence[Words], settings: SearchSettings, limit: int
    ) -> list[NDArray[np.float32]]:
        """1 for each word of an article that the best summary has with one of its neighbours."""
        found = []
        for article, summary in zip(articles, self._search(articles, settings, limit), strict=True):
            bigrams, covered = set(pairwise(summary)), np.zeros(len(article), np.float32)
            for position, bigram in enumerate(pairwise(article)):
                if bigram in bigrams:
                    covered[position : position + 2] = 1
            found.append(covered)
        return found

    @torch.no_grad()
    def encoder_state(self, texts: Sequence[Words], state: str) -> Tensor:
        if state == "bridge" or (state == "cell" and not isinstance(self.network, LSTMModel)):
            kind = self._flags._name
            raise CbsumError(f"{self.path}: a {kind} has no {state}; leave out --state")
        batch = self._batch(texts, self.metadata.config.max_source_positions)
        inputs = batch["net_input"]
        encoded = self.network.encoder(**inputs)
        vectors = family_of(self._flags).memory(encoded, inputs["src_tokens"] != PAD)
        if state == "cell":
            vectors = vectors.chunk(2, dim=1)[1]
        return vectors.cpu()[torch.tensor(batch["order"]).argsort()]

    def _search(
        self, articles: Sequence[Words], settings: SearchSettings, limit: int
    ) -> list[list[str]]:
        """Each article's best summary, in the model's pieces."""
        names = ("beam", "min_len", "max_len_b", "no_repeat_ngram_size")
        flags = {name: getattr(settings, name) for name in names}
        flags |= {"unkpen": settings.unk_penalty, "lenpen": self.metadata.config.length_penalty}
        batch = self._batch(articles, limit)
        prefix = batch["net_input"]["src_tokens"][:, : len(self.vocabulary.prefix)]
        # fairseq's search keeps the beam's width in the model.
        with self._lock:
            found = fairseq_beam_search(self.vocabulary, self.network, batch, flags, prefix)
        by_place = dict(zip(batch["order"], found, strict=True))
        return [self.vocabulary.words(by_place[i], article) for i, article in enumerate(articles)]

    def _batch(self, texts: Sequence[Words], limit: int) -> dict[str, Any]:
        limits = self.positions._replace(source=limit)
        return self.vocabulary.batch(texts, None, limits, self._device)

    def _build(self, weights: Mapping[str, Tensor]) -> Any:
        # Initialization draws random numbers, which the caller's seed should not notice.
        with torch.random.fork_rng(devices=[]):
            network = self.vocabulary.build_model(self._flags, from_checkpoint=True)
        try:
            network.load_state_dict(weights)
        except (RuntimeError, KeyError) as error:
            cause = str(error).strip().split("\n")[-1].strip()[:200]
            raise CbsumError(
                f"{self.path}: its weights do not fit its dictionary and flags: {cause}"
            ) from None
        check_finite(network.named_parameters(), self.path)
        _ban_fillers(network, self.vocabulary.target_dictionary.symbols)
        return network.eval().requires_grad_(False)


class _FairseqSplitter(Splitter):
    """Our own splitting, or none for a model of raw text, and then the model's."""

    def __init__(self, model: FairseqModel, subwords: Subwords) -> None:
        super().__init__(model.metadata.text, subwords)
        self._model = model
        if model.is_raw:
            self._tokenizer = self._as_raw = self._as_it_is

    def article(self, text: str, limit: int | None = None) -> Article:
        tokens, words, is_truncated = super().article(text, limit)
        pieces = self._model.pieces(words)
        is_long = limit is not None and len(self._model.vocabulary.article_ids(pieces)) > limit
        return Article(tokens, pieces[:limit], is_truncated or is_long)

    def is_tokenized(self, text: str) -> bool:
        return not self._model.is_raw and super().is_tokenized(text)

    def words(self, text: str, is_tokenized: bool) -> list[str]:
        return self._model.pieces(super().words(text, is_tokenized))

    def summary(self, text: str, tokenised: bool = False) -> list[str]:
        return self._model.pieces(super().summary(text, tokenised))


def _model_flags(saved: SavedModel) -> argparse.Namespace:
    """They are safe to build a model from."""
    path, flags = saved.path, argparse.Namespace(**flags_of(saved.checkpoint, "model"))
    if not is_fairseq_model(str(flags._name)):
        raise CbsumError(
            f"{path}: its architecture is {flags._name}, which is not a cbsum, transformer*, "
            "bart*, lstm* or hf_seq2seq one; if it is a subclass of yours, give its --user-dir"
        )
    for name, value in vars(flags).items():
        if name.endswith("_cutoff") and value and not re.fullmatch(r"[\d, \[\]]+", str(value)):
            raise CbsumError(f"{path}: its {name} is not numbers, and fairseq would run it as code")
    # These files only gave the initialization.
    flags.encoder_embed_path = flags.decoder_embed_path = None
    return flags


def _find_metadata(saved: SavedModel) -> Metadata[FairseqModelConfig] | None:
    """fairseq's own tasks leave their dictionaries in the data folder, which may have gone."""
    path, state = saved
    task, model = flags_of(state, "task"), flags_of(state, "model")
    metadata = formats.fairseq_metadata(state.get("task_state"), path)
    if metadata:
        return dataclasses.replace(metadata, task_flags=task)
    data = formats.find_data(task, path)
    if data is None:
        return None
    sides = infer_language_pair(data.path)
    if (task.get("source_lang") and task.get("target_lang")) or not all(sides):
        sides = data.source, data.target
    source, target = (WordList.read(dictionary_path(data.path, side)) for side in sides)
    limits = MaxLengths(*(task.get(x) or model.get(x) or DEFAULT_POSITIONS for x in LENGTH_FLAGS))
    markers = model.get("source_position_markers") or 0
    return Metadata(
        FairseqModelConfig(limits.source - 1, limits.target, markers=markers),
        target.first(target.size() - markers),
        settings_for(data.text_settings, source.words),
        source_vocabulary=None if source == target else source,
        task_flags=task,
    )


def _require_metadata(saved: SavedModel) -> Metadata[FairseqModelConfig]:
    metadata = _find_metadata(saved)
    if metadata is None:
        folder = flags_of(saved.checkpoint, "task").get("data")
        raise CbsumError(
            f"{saved.path} needs the dictionaries of its data folder {folder}; copy the files "
            "dict.*.txt beside it"
        )
    return metadata


def _text_encoder(saved: SavedModel, kind: str, codes: str = "") -> Any:
    """The training's ``tokenizer`` or ``bpe``, or None.

    An export names no file. It has subword-nmt's ``codes``, and any other file lies beside it.
    """
    path, flags = saved.path, argparse.Namespace(**flags_of(saved.checkpoint, kind))
    setattr(flags, kind, flags._name)
    with tempfile.NamedTemporaryFile("w", encoding="utf-8") as file:
        if codes:
            print(codes, end="", file=file, flush=True)
            flags.bpe_codes = file.name
        for name, file_name in _BPE_FILES.items():
            if getattr(flags, name, None) == "":
                beside = path.with_name(file_name)
                setattr(flags, name, str(beside))
                if not beside.is_file():
                    raise CbsumError(f"{path} needs its {flag_name(name)}; copy that to {beside}")
        try:
            return getattr(encoders, f"build_{kind}")(flags)
        except (OSError, ImportError, ValueError) as error:
            raise CbsumError(f"{path}: cannot set up its --{kind} {flags._name}: {error}") from None


def _ban_fillers(network: Any, symbols: Sequence[str]) -> None:
    """An id that stands for no word is never written. The others keep their probabilities."""
    fillers = [index for index, word in enumerate(symbols) if FILLER.fullmatch(word)]
    normalized = network.get_normalized_probs

    def without_fillers(output: Any, log_probs: bool, sample: Any = None) -> Tensor:
        found: Tensor = normalized(output, log_probs, sample)
        ids = torch.tensor(fillers, device=found.device)
        return found.index_fill(-1, ids, -math.inf if log_probs else 0)

    if fillers:
        network.get_normalized_probs = without_fillers


def _plain_checkpoint(
    saved: SavedModel, metadata: Metadata[FairseqModelConfig] | None
) -> checkpoint.Checkpoint:
    """The model and its flags, without the closed-book decoder, the optimizer and the meters."""
    path, state = saved
    extra_state = state.get("extra_state") or {}
    kept = {
        "args": None,
        "cfg": state["cfg"],
        "model": state["model"],
        "criterion": None,
        "optimizer_history": [state["optimizer_history"][-1] | {"lr_scheduler_state": {}}],
        "task_state": without_paths(state.get("task_state") or {}, path),
        "extra_state": {x: extra_state[x] for x in ("train_iterator", "ema") if x in extra_state},
    }
    plain: checkpoint.Checkpoint = _plain(kept, path)
    config, defaults = plain["cfg"], _run_defaults()
    compat.suit_plain_fairseq(config["model"])
    was_closed_book = config["criterion"]["_name"] in ("closed_book", "closed_book_rl")
    # The flags of a model, task or optimizer without a dataclass are a copy of all the command's.
    for part, flags in config.items():
        if not isinstance(flags, dict):
            continue
        _remove_paths(flags, defaults, path)
        if was_closed_book and (part == "criterion" or "criterion" in flags):
            flags["_name" if part == "criterion" else "criterion"] = _FAIRSEQ_CRITERION
            for name in _OWN_FLAGS:
                flags.pop(name, None)
    if metadata and not metadata.config.pretrained:
        metadata.outside_codes = metadata.outside_codes or formats.training_codes(state, path)
        metadata = formats.without_private_words(metadata, path)
    if metadata:
        plain["task_state"] |= formats.fairseq_task_state(metadata)
    return plain


def _remove_paths(flags: dict[str, Any], defaults: Mapping[str, Any], path: Path) -> None:
    """A run's texts, which also name hosts and projects, get their ``defaults``.

    Those of the model, the task and the other parts stay unless they are paths.
    """
    for name, value in flags.items():
        if isinstance(value, str) and name in defaults and name not in _NAMES:
            flags[name] = defaults[name]
    # A folder's bare name does not look like a path. The checkpoint holds the model itself.
    if "pretrained" in flags:
        flags["pretrained"] = None
    for name, cleaned in without_paths(flags, path).items():
        if name not in _NAMES and not str(flags[name]).startswith(_PUBLIC_FILES):
            flags[name] = "" if flags[name] and name in _BPE_FILES else cleaned


def _run_defaults() -> dict[str, str | None]:
    """For each of fairseq's general flags that may hold free text."""
    config = FairseqConfig()
    sections = (getattr(config, field.name) for field in dataclasses.fields(config))
    return {
        field.name: getattr(section, field.name)
        for section in filter(dataclasses.is_dataclass, sections)
        for field in dataclasses.fields(section)
        if field.type in (str, str | None)
    }


def _plain(value: Any, path: Path) -> Any:
    """``value`` in the types that torch's safe loader takes without being told to."""
    if isinstance(value, argparse.Namespace):
        value = vars(value)
    if isinstance(value, Mapping):
        return {name: _plain(item, path) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item, path) for item in value]
    if isinstance(value, enum.Enum):
        return value.name
    if isinstance(value, Tensor) or type(value) in (str, int, float, bool, type(None)):
        return value
    raise CbsumError(f"{path}: holds a {type(value).__name__}, which a plain checkpoint cannot")
