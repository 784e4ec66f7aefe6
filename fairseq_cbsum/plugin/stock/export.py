"""The export of one of fairseq's own models: a checkpoint without paths and private words, which
needs neither this package nor an unsafe loader."""

import argparse
import dataclasses
import enum
import functools
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec
from fairseq.criterions.label_smoothed_cross_entropy import LabelSmoothedCrossEntropyCriterionConfig
from fairseq.dataclass.configs import FairseqConfig
from fairseq.registry import REGISTRIES
from torch import Tensor

from fairseq_cbsum.checkpoints.checkpoint import marked_dictionary
from fairseq_cbsum.data.dictionary import WordList, read_exactly
from fairseq_cbsum.data.privacy import blank_private, without_paths
from fairseq_cbsum.errors import CbsumError
from fairseq_cbsum.plugin import compat
from fairseq_cbsum.plugin.closed_book import ClosedBookReinforcementFlags
from fairseq_cbsum.plugin.stock.metadata import FORMAT_VERSION, StockMetadata
from fairseq_cbsum.plugin.stock.trained import BPE_FILES, find_dictionaries, from_data_folder
from fairseq_cbsum.text.subwords import check_codes, codes_for

_STOCK_CRITERION = "label_smoothed_cross_entropy"
_OWN_FLAGS = (
    ClosedBookReinforcementFlags.__dataclass_fields__.keys()
    - LabelSmoothedCrossEntropyCriterionConfig.__dataclass_fields__.keys()
)
# These name a part of fairseq or a language, even if a file has that name too.
_NAMES = {"_name", "arch", "source_lang", "target_lang", "activation_fn", "task", *REGISTRIES}
_PUBLIC_FILES = "https://dl.fbaipublicfiles.com/"


def plain_checkpoint(state: Mapping[str, Any], path: str) -> dict[str, Any]:
    """The model and its flags, without the closed-book decoder, the optimizer and the meters."""
    history = state["optimizer_history"][-1] | {"lr_scheduler_state": {}}
    kept = {name: state["extra_state"].get(name) for name in ("train_iterator", "ema")}
    checkpoint: dict[str, Any] = _plain(
        {
            "args": None,
            "cfg": state["cfg"],
            "model": state["model"],
            "criterion": None,
            "optimizer_history": [history],
            "task_state": state.get("task_state") or {},
            "extra_state": {name: value for name, value in kept.items() if value is not None},
        },
        path,
    )
    config = checkpoint["cfg"]
    compat.suit_plain_fairseq(config["model"])
    was_closed_book = config["criterion"]["_name"] in ("closed_book", "closed_book_rl")
    # The flags of a model, task or optimizer without a dataclass are a copy of all the command's.
    for section in filter(lambda part: isinstance(part, dict), config.values()):
        _remove_paths(section, Path(path))
        if was_closed_book and (section is config["criterion"] or "criterion" in section):
            section["_name" if section is config["criterion"] else "criterion"] = _STOCK_CRITERION
            for name in _OWN_FLAGS:
                section.pop(name, None)
    checkpoint["task_state"] = without_paths(checkpoint["task_state"], Path(path))
    if metadata := _public_metadata(state, Path(path)):
        checkpoint["task_state"] |= metadata.task_state()
    return checkpoint


def _remove_paths(flags: dict[str, Any], checkpoint: Path) -> None:
    """The texts among the flags of a run, which also name hosts and projects, get their defaults.

    Those of the model, the task and the other parts stay unless they are paths.
    """
    defaults = _run_defaults()
    for name, value in flags.items():
        if isinstance(value, str) and name in defaults and name not in _NAMES:
            flags[name] = defaults[name]
    for name, cleaned in without_paths(flags, checkpoint).items():
        if name not in _NAMES and not str(flags[name]).startswith(_PUBLIC_FILES):
            flags[name] = "" if flags[name] and name in BPE_FILES else cleaned


@functools.cache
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


def _public_metadata(state: Mapping[str, Any], path: Path) -> StockMetadata | None:
    """What summarizing needs. It is None for another task's checkpoint that has lost its data."""
    metadata = StockMetadata.of(state.get("task_state"), path)
    if metadata and metadata.bart:
        return msgspec.structs.replace(metadata, bart=metadata.bart.without_paths())
    source_file = target_file = source_lang = None
    try:
        source_file, target_file = find_dictionaries(state, path)
        source_lang = source_file.stem.removeprefix("dict.")
        metadata = metadata or from_data_folder(state, path)
    except CbsumError:
        if metadata is None:
            return None

    def blanked(words: WordList, file: Path | None) -> str:
        dictionary = marked_dictionary(path, file, words, source_lang)
        public.update((dictionary or words).only_public().words)
        return blank_private(words, dictionary).dump()

    public: set[str] = set()
    metadata.vocabulary = blanked(metadata.words(), target_file)
    if source_words := metadata.source_words():
        metadata.source_vocabulary = blanked(source_words, source_file)
    metadata.bpe_codes = codes_for(metadata.bpe_codes, public)
    metadata.outside_codes = codes_for(metadata.outside_codes or _read_codes(state, path), public)
    metadata.format_version = FORMAT_VERSION
    return metadata


def _read_codes(state: Mapping[str, Any], path: Path) -> str:
    """Those of ``--bpe subword_nmt``, if the training had that flag and they are still there."""
    flags = _plain(state["cfg"].get("bpe") or {}, str(path))
    if flags.get("_name") == "subword_nmt":
        for folder in (Path(), *path.resolve().parents):
            if (file := folder / flags["bpe_codes"]).is_file():
                return check_codes(read_exactly(file), str(file))
    return ""


def _plain(value: Any, path: str) -> Any:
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
