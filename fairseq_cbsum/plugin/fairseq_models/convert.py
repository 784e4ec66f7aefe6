"""The checkpoints of fairseq's own models: their flags and dictionaries, and their export.

An export is a checkpoint without paths and private words, which needs no unsafe loader.
"""

import argparse
import contextlib
import dataclasses
import enum
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from fairseq import utils
from fairseq.criterions.label_smoothed_cross_entropy import LabelSmoothedCrossEntropyCriterionConfig
from fairseq.data.data_utils import infer_language_pair
from fairseq.dataclass.configs import FairseqConfig
from fairseq.registry import REGISTRIES
from torch import Tensor

from fairseq_cbsum.checkpoints.checkpoint import (
    Checkpoint,
    marked_dictionary,
)
from fairseq_cbsum.checkpoints.metadata import (
    FairseqModelConfig,
    Metadata,
    fairseq_metadata,
    fairseq_task_state,
)
from fairseq_cbsum.data.dictionary import WordList, blank_private, read_exactly, without_paths
from fairseq_cbsum.errors import CbsumError
from fairseq_cbsum.plugin import compat
from fairseq_cbsum.plugin.closed_book import ClosedBookReinforcementFlags
from fairseq_cbsum.plugin.fairseq_models import pretrained
from fairseq_cbsum.plugin.scoring import data_folder
from fairseq_cbsum.text.subwords import check_codes, codes_for
from fairseq_cbsum.text.tokenizer import settings_for

# The flags of fairseq's kinds of BPE that name a file, and that file's usual name.
BPE_FILES = {
    "bpe_codes": "bpecodes",
    "bpe_merges": "merges.txt",
    "bpe_vocab": "vocab.json",
    "bpe_vocab_file": "vocab.txt",
    "gpt2_encoder_json": "encoder.json",
    "gpt2_vocab_bpe": "vocab.bpe",
    "sentencepiece_model": "sentencepiece.bpe.model",
    "sentencepiece_model_path": "sentencepiece.bpe.model",
}
_DEFAULT_POSITIONS = 1024
_FAIRSEQ_CRITERION = "label_smoothed_cross_entropy"
_OWN_FLAGS = (
    ClosedBookReinforcementFlags.__dataclass_fields__.keys()
    - LabelSmoothedCrossEntropyCriterionConfig.__dataclass_fields__.keys()
)
# These name a part of fairseq or a language, even if a file has that name too.
_NAMES = {"_name", "arch", "source_lang", "target_lang", "activation_fn", "task", *REGISTRIES}
_PUBLIC_FILES = "https://dl.fbaipublicfiles.com/"


def flags_of(checkpoint: Checkpoint, name: str) -> argparse.Namespace:
    """A part of the training's flags. An old checkpoint has them all in one namespace."""
    if checkpoint.get("args"):
        chosen = getattr(checkpoint["args"], "arch" if name == "model" else name, None)
        return argparse.Namespace(**vars(checkpoint["args"]) | {"_name": chosen})
    flags = checkpoint["cfg"].get(name) or {}
    if isinstance(flags, argparse.Namespace):
        flags = vars(flags)
    return argparse.Namespace(**{"_name": None} | flags)


def metadata_from_data_folder(checkpoint: Checkpoint, path: Path) -> Metadata[FairseqModelConfig]:
    """fairseq's own tasks leave their dictionaries in the data folder."""
    flags, files = vars(flags_of(checkpoint, "model")), _find_dictionaries(checkpoint, path)
    source, target = map(WordList.read, files)
    task: dict[str, Any] = vars(flags_of(checkpoint, "task")) | {"data": str(files[0].parent)}
    source_limit, target_limit = (
        task.get(name) or flags.get(name) or _DEFAULT_POSITIONS
        for name in ("max_source_positions", "max_target_positions")
    )
    config = FairseqModelConfig(
        source_limit - 1,
        target_limit,
        markers=flags.get("source_position_markers") or 0,
        source_vocabulary=None if source == target else source,
    )
    folder = data_folder(argparse.Namespace(**task))
    text = settings_for(folder.text_settings if folder else None, source.words)
    return Metadata(config, target.first(target.size() - config.markers), text)


def _find_dictionaries(checkpoint: Checkpoint, path: Path) -> tuple[Path, Path]:
    """The files of the articles' and the summaries' dictionary, of the checkpoint at ``path``."""
    task = flags_of(checkpoint, "task")
    named = Path(utils.split_paths(getattr(task, "data", None) or ".")[0])
    # The folder may be named from wherever training was started.
    folders = path.parent, named, *(above / named for above in path.resolve().parents)
    folder = next((x for x in folders if any(x.glob("dict.*.txt"))), None)
    if folder is None:
        raise CbsumError(
            f"{path} needs the dictionaries of its data folder {named}; copy the files "
            "dict.*.txt beside it"
        )
    sides = [getattr(task, f"{side}_lang", None) for side in ("source", "target")]
    if not all(sides):
        sides = infer_language_pair(folder)
    if not all(sides):
        names = sorted(file.name[len("dict.") : -len(".txt")] for file in folder.glob("dict.*.txt"))
        sides = [names[0], names[-1]]
    return folder / f"dict.{sides[0]}.txt", folder / f"dict.{sides[1]}.txt"


def plain_checkpoint(checkpoint: Checkpoint, path: Path) -> Checkpoint:
    """The model and its flags, without the closed-book decoder, the optimizer and the meters."""
    extra_state = checkpoint.get("extra_state") or {}
    kept = {
        "args": None,
        "cfg": checkpoint["cfg"],
        "model": checkpoint["model"],
        "criterion": None,
        "optimizer_history": [checkpoint["optimizer_history"][-1] | {"lr_scheduler_state": {}}],
        "task_state": without_paths(checkpoint.get("task_state") or {}, path),
        "extra_state": {x: extra_state[x] for x in ("train_iterator", "ema") if x in extra_state},
    }
    plain: Checkpoint = _plain(kept, path)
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
    metadata = _public_metadata(checkpoint, path)
    if metadata:
        plain["task_state"] |= fairseq_task_state(metadata)
    return plain


def _remove_paths(flags: dict[str, Any], defaults: Mapping[str, Any], checkpoint: Path) -> None:
    """A run's texts, which also name hosts and projects, get their ``defaults``.

    Those of the model, the task and the other parts stay unless they are paths.
    """
    for name, value in flags.items():
        if isinstance(value, str) and name in defaults and name not in _NAMES:
            flags[name] = defaults[name]
    # A folder's bare name does not look like a path. The checkpoint holds the model itself.
    if "pretrained" in flags:
        flags["pretrained"] = None
    for name, cleaned in without_paths(flags, checkpoint).items():
        if name not in _NAMES and not str(flags[name]).startswith(_PUBLIC_FILES):
            flags[name] = "" if flags[name] and name in BPE_FILES else cleaned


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


def _public_metadata(checkpoint: Checkpoint, path: Path) -> Metadata[FairseqModelConfig] | None:
    """What summarizing needs. It is None for another task's checkpoint that has lost its data."""
    metadata = fairseq_metadata(checkpoint.get("task_state"), path)
    if metadata and metadata.config.pretrained:
        clean = pretrained.without_paths(metadata.config.pretrained)
        return replace(metadata, config=replace(metadata.config, pretrained=clean))
    source_file = target_file = source_lang = None
    with contextlib.suppress(CbsumError):
        source_file, target_file = _find_dictionaries(checkpoint, path)
        source_lang = source_file.stem.removeprefix("dict.")
        metadata = metadata or metadata_from_data_folder(checkpoint, path)
    if metadata is None:
        return None
    public: set[str] = set()

    def blanked(words: WordList, file: Path | None) -> WordList:
        dictionary = marked_dictionary(path, file, words, source_lang)
        public.update((dictionary or words).only_public().words)
        return blank_private(words, dictionary)

    words, config = blanked(metadata.vocabulary, target_file), metadata.config
    if config.source_vocabulary:
        config = replace(config, source_vocabulary=blanked(config.source_vocabulary, source_file))
    outside_codes = config.outside_codes or _read_codes(flags_of(checkpoint, "bpe"), path)
    config = replace(config, outside_codes=codes_for(outside_codes, public))
    text = replace(metadata.text, bpe_codes=codes_for(metadata.text.bpe_codes, public))
    return replace(metadata, config=config, vocabulary=words, text=text)


def _read_codes(bpe: argparse.Namespace, checkpoint: Path) -> str:
    """Those of ``--bpe subword_nmt``, if the training had that flag and they are still there."""
    if bpe._name == "subword_nmt":
        for folder in (Path(), *checkpoint.resolve().parents):
            file = folder / bpe.bpe_codes
            if file.is_file():
                return check_codes(read_exactly(file), str(file))
    return ""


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
