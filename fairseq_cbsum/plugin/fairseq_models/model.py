"""A trained model of one of fairseq's own architectures, from any task's checkpoint."""

import argparse
import math
import os
import re
import tempfile
import threading
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import torch
from fairseq.data import encoders
from fairseq.models.lstm import LSTMModel
from numpy.typing import NDArray
from torch import Tensor

from fairseq_cbsum.checkpoints import (
    Article,
    ExportOptions,
    FilePath,
    Generation,
    Model,
    SavedModel,
    Splitter,
    Words,
)
from fairseq_cbsum.checkpoints.checkpoint import (
    Checkpoint,
    model_state,
    write_checkpoint,
)
from fairseq_cbsum.checkpoints.metadata import (
    FairseqModelConfig,
    Metadata,
    fairseq_metadata,
    fairseq_task_state,
    with_outside_codes,
)
from fairseq_cbsum.checkpoints.model import NOT_PRETRAINED, check_finite, choose_device
from fairseq_cbsum.config import CONTROL_SYMBOLS, PAD
from fairseq_cbsum.data.dictionary import FILLER, WordList
from fairseq_cbsum.errors import CbsumError
from fairseq_cbsum.nn.search import SearchSettings
from fairseq_cbsum.options import flag_name
from fairseq_cbsum.plugin import compat
from fairseq_cbsum.plugin.dataset import MaxLengths
from fairseq_cbsum.plugin.fairseq_models import family_of, is_fairseq_model, pretrained
from fairseq_cbsum.plugin.fairseq_models.convert import (
    BPE_FILES,
    flags_of,
    metadata_from_data_folder,
    plain_checkpoint,
)
from fairseq_cbsum.plugin.fairseq_models.vocabulary import has_subwords, vocabulary_of
from fairseq_cbsum.plugin.generator import fairseq_beam_search
from fairseq_cbsum.plugin.scoring import decoder_of
from fairseq_cbsum.text.subwords import Subwords

# Each hypothesis keeps every layer's keys and values for its whole article.
_SOURCE_TOKENS_AT_ONCE = 50_000
# These take text that is tokenised. The other kinds of BPE take it as it was typed.
_BPE_OF_WORDS = ("subword_nmt", "fastbpe")


class FairseqModel(Model):
    """A Transformer, BART, LSTM or ``hf_seq2seq``, with its vocabulary and its way of splitting.

    Attributes:
        positions: The most ids that it can read and write, without control symbols.
    """

    metadata: Metadata[FairseqModelConfig]

    def __init__(self, checkpoint: Checkpoint, path: Path, device: torch.device) -> None:
        compat.install()
        self.path, self._device, self._lock = path, device, threading.Lock()
        self._flags = _model_flags(checkpoint, path)
        metadata = fairseq_metadata(checkpoint.get("task_state"), path)
        metadata = metadata or metadata_from_data_folder(checkpoint, path)
        config, text = metadata.config, metadata.text
        self.vocabulary = vocabulary_of(metadata)
        self.network = self._build(checkpoint["model"]).to(device)
        source, target = self.network.max_positions()
        self.positions = MaxLengths(source - self.vocabulary.controls, target - 2)

        self._subwords = Subwords(text.bpe_codes)
        self._tokenizer, self._bpe = _text_encoder(checkpoint, "tokenizer", path), None
        if text.exact_moses:
            self._tokenizer = None
        if not text.bpe_codes:
            self._bpe = _text_encoder(checkpoint, "bpe", path, config.outside_codes)
        words = WordList(self.vocabulary.source_dictionary.symbols[len(CONTROL_SYMBOLS) :], [])
        if not (config.pretrained or text.bpe_codes or self._bpe) and has_subwords(words):
            raise CbsumError(
                f"{path}: its corpus was split into subwords by a tool that it does not name; "
                "train with fairseq's --bpe, or run `cbsum export --bpe-codes FILE`"
            )
        has_raw_bpe = self._bpe and flags_of(checkpoint, "bpe")._name not in _BPE_OF_WORDS
        self.is_raw = bool(config.is_raw or self._tokenizer or has_raw_bpe)
        if self._bpe and self.is_raw:
            # The case of its subwords, which may be numbers, says nothing about that of its text.
            text = replace(text, lowercase=False)
        limit = min(config.max_source_positions, self.positions.source)
        config = replace(config, max_source_positions=limit)
        self.metadata = replace(metadata, config=config, vocabulary=words, text=text)

    @classmethod
    def read(
        cls, saved: SavedModel, device: str | torch.device | None, ema: bool, second_decoder: bool
    ) -> "FairseqModel":
        weights = model_state(saved.checkpoint, saved.path, ema)
        return cls(saved.checkpoint | {"model": weights}, saved.path, choose_device(device))

    @classmethod
    def export(cls, saved: SavedModel, destination: FilePath, options: ExportOptions) -> int:
        path, checkpoint = saved
        if options.half:
            raise CbsumError(f"{path} is of one of fairseq's own models; leave out --half")
        if not isinstance(checkpoint.get("cfg"), dict):
            raise CbsumError(f"{path}: is from before fairseq 0.10, and cannot be exported")
        checkpoint = checkpoint | {"model": model_state(checkpoint, path, options.ema)}
        if options.bpe_codes:
            checkpoint = _with_codes(checkpoint, path, options.bpe_codes, options.lang)
        if not options.transformers:
            make = partial(plain_checkpoint, checkpoint, path)
            return write_checkpoint(make, os.fspath(destination), str(path), options.overwrite)
        metadata = fairseq_metadata(checkpoint.get("task_state"), path)
        if not (metadata and metadata.config.pretrained):
            raise CbsumError(f"{path} {NOT_PRETRAINED}")
        network = cls(checkpoint, path, torch.device("cpu")).network
        return pretrained.export_pretrained(
            network, metadata, saved, Path(destination), options.overwrite
        )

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
            raise CbsumError(
                f"{self.path}: a {self._flags._name} has no {state}; leave out --state"
            )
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


def _model_flags(checkpoint: Checkpoint, path: Path) -> argparse.Namespace:
    """They are safe to build a model from."""
    flags = flags_of(checkpoint, "model")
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


def _with_codes(checkpoint: Checkpoint, path: Path, file: str, lang: str) -> Checkpoint:
    task_state = checkpoint.get("task_state") or {}
    metadata = fairseq_metadata(task_state, path) or metadata_from_data_folder(checkpoint, path)
    words = metadata.config.source_vocabulary or metadata.vocabulary
    metadata = with_outside_codes(metadata, words, file, lang)
    return checkpoint | {"task_state": task_state | fairseq_task_state(metadata)}


def _text_encoder(checkpoint: Checkpoint, kind: str, path: Path, codes: str = "") -> Any:
    """The training's ``tokenizer`` or ``bpe``, or None.

    An export names no file. It has subword-nmt's ``codes``, and any other file lies beside it.
    """
    flags = flags_of(checkpoint, kind)
    setattr(flags, kind, flags._name)
    with tempfile.NamedTemporaryFile("w", encoding="utf-8") as file:
        if codes:
            print(codes, end="", file=file, flush=True)
            flags.bpe_codes = file.name
        for name, file_name in BPE_FILES.items():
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
