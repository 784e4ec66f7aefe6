"""fairseq's checkpoints: finding one, reading it safely, and what it says about its model."""

import argparse
import collections
import contextlib
import dataclasses
import os
import pickle
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import torch
from torch import Tensor

from fairseq_cbsum.checkpoints.metadata import Description, Lengths
from fairseq_cbsum.config import ModelConfig
from fairseq_cbsum.data.dictionary import WordList
from fairseq_cbsum.data.folder import DataFolder
from fairseq_cbsum.errors import CbsumError
from fairseq_cbsum.io.records import parse_versioned
from fairseq_cbsum.text.subwords import check_codes
from fairseq_cbsum.text.tokenizer import TextSettings, settings_for

# Version 2 adds the style, the summaries' lengths, and the vocabulary and subwords as the task's
# state. Version 3 adds an extension's classes and options.
FORMAT_VERSION = 3
# The link by which `cbsum train` names its result.
FINAL = "checkpoint_final.pt"
_PREFIX = "summarizer."

Checkpoint = dict[str, Any]


class Metadata(msgspec.Struct):
    """Kept as JSON in the flag ``data_stamp``: fairseq restores no settings but the model's flags.

    The vocabulary and the subwords' codes are the task's state instead, since flags are logged.
    """

    fingerprint: str
    dictionary: str
    text: dict[str, Any] | None
    lengths: Lengths | None = None
    classes: dict[str, str] = {}
    options: dict[str, Any] = {}
    format_version: int = FORMAT_VERSION

    def dump(self) -> str:
        # OmegaConf would read "${" in a path as a reference.
        return msgspec.json.encode(self).decode().replace("$", "\\u0024")

    @classmethod
    def of(cls, flags: Mapping[str, Any], checkpoint: str) -> "Metadata":
        return parse_versioned(flags["data_stamp"], cls, FORMAT_VERSION, checkpoint)

    def text_settings(self, task_state: Mapping[str, str]) -> TextSettings | None:
        codes = task_state.get("bpe_codes", "")
        return TextSettings.from_json(self.text, codes) if self.text else None

    def check_dictionary(self, checkpoint: str, size: int, words: WordList, file: Path) -> None:
        """Refuse a dictionary that does not start with the checkpoint's ``size`` words."""
        if words.size() < size or words.fingerprint(size) != self.fingerprint:
            raise CbsumError(
                f"{checkpoint} was trained with the dictionary {self.dictionary}, and the first "
                f"{size:,} entries of {file} are not the same. Use the training data's folder, "
                "or make this one with `cbsum preprocess --vocab THAT_FOLDER`"
            )


def plain_data_types() -> list[Any]:
    """What fairseq's checkpoints hold beyond torch's safe types: flags, and logged arrays."""
    rebuilders = [np.zeros(0).__reduce__()[0], np.float64(0).__reduce__()[0]]
    numbers = [type(np.dtype(name)) for name in ("int32", "int64", "float32", "float64")]
    return [
        argparse.Namespace,
        collections.OrderedDict,
        np.ndarray,
        np.dtype,
        *rebuilders,
        *numbers,
    ]


def load_safely(path: str) -> Any:
    """Whatever ``torch.save`` wrote, by the safe loader. Its tensors are mapped, not read."""
    if not os.path.isfile(path):
        problem = "a folder, not a checkpoint" if os.path.isdir(path) else "no such checkpoint"
        raise CbsumError(f"{path}: {problem}")
    # On leaving, torch takes all that it was given off its list, also what was there before.
    allowed = torch.serialization.get_safe_globals()
    try:
        with torch.serialization.safe_globals([x for x in plain_data_types() if x not in allowed]):
            # Files from before torch 1.6, such as BART's, are no archives and cannot be mapped.
            return torch.load(path, "cpu", weights_only=True, mmap=zipfile.is_zipfile(path))
    except pickle.UnpicklingError as error:
        raise CbsumError(
            f"{path}: is damaged, is not a checkpoint, or holds objects that torch's safe loader "
            "refuses"
        ) from error
    # A changed byte in the pickle can raise nearly anything.
    except Exception as error:
        raise CbsumError(f"{path}: cut short, damaged or not a checkpoint") from error


def is_ours(state: Any) -> bool:
    """Whether ``state`` is a checkpoint of one of our architectures."""
    config = state.get("cfg") if isinstance(state, dict) else None
    flags = config.get("model") if isinstance(config, dict) else None
    return isinstance(flags, dict) and bool(flags.get("data_stamp"))


def read_checkpoint(path: str) -> Checkpoint:
    """A checkpoint of one of our architectures."""
    state = load_safely(path)
    if not is_ours(state):
        raise CbsumError(f"{path}: not a checkpoint of a cbsum architecture")
    return dict(state)


def find_checkpoint(path: Path) -> Path:
    """``path`` itself, or the checkpoint that a run with this ``--save-dir`` ended with."""
    if not path.exists():
        raise CbsumError(f"{path}: no such checkpoint or folder")
    if not path.is_dir():
        return path
    for name in (FINAL, "checkpoint_best.pt", "checkpoint_last.pt"):
        if (path / name).is_file():
            return path / name
    if stages := sorted(path.glob("*/checkpoint_last.pt"), key=lambda file: file.stat().st_mtime):
        raise CbsumError(
            f"{path}: its training has not finished; give a stage's, such as {stages[-1]}"
        )
    raise CbsumError(f"{path}: holds neither a checkpoint nor an exported model")


def check_sums(path: Path) -> None:
    """A checkpoint is a zip archive, whose checksums torch writes but never reads."""
    if not zipfile.is_zipfile(path):
        return  # torch's older format has none.
    try:
        with zipfile.ZipFile(path) as archive:
            has_sums = any(member.CRC for member in archive.infolist())
            broken = archive.testzip() if has_sums else None
    except (zipfile.BadZipFile, zlib.error, EOFError, OSError, ValueError, RuntimeError) as error:
        raise CbsumError(f"{path}: cut short or damaged ({error})") from None
    if broken:
        raise CbsumError(f"{path}: damaged in its part {broken}")


def model_state(state: Checkpoint, path: Path, ema: bool) -> dict[str, Tensor]:
    """The weights of fairseq's model, or with ``ema`` their moving average."""
    if ema and "ema" not in state["extra_state"]:
        raise CbsumError(f"{path}: has no averaged weights; they need training with --store-ema")
    return dict(state["extra_state"]["ema"] if ema else state["model"])


def summarizer_weights(state: Checkpoint, path: Path, ema: bool = False) -> dict[str, Tensor]:
    """What a subclass of the fairseq model holds beside its summarizer is left out."""
    weights = model_state(state, path, ema).items()
    return {name.removeprefix(_PREFIX): x for name, x in weights if name.startswith(_PREFIX)}


def describe(state: Checkpoint, path: Path) -> Description:
    flags, task_state = state["cfg"]["model"], state.get("task_state") or {}
    metadata = Metadata.of(flags, str(path))
    config = ModelConfig.from_flags(flags, options=metadata.options)
    if task_state.get("vocabulary"):
        dictionary, words = path, WordList.parse(task_state["vocabulary"], path)
    else:
        dictionary = _find_dictionary(path, Path(metadata.dictionary))
        words = WordList.read(dictionary)
    metadata.check_dictionary(str(path), config.vocab_size, words, dictionary)
    words = words.first(config.vocab_size)

    text = settings_for(metadata.text_settings(task_state), words.words)
    if words.subword_scheme() and not text.bpe_codes:
        text = dataclasses.replace(text, bpe_codes=_outside_codes(path, state["cfg"].get("bpe")))
    lengths = metadata.lengths or _lengths_beside(dictionary, config)
    named = Path(metadata.dictionary)
    return Description(config, words, text, lengths, classes=metadata.classes, dictionary=named)


def marked_dictionary(
    checkpoint: Path, named: Path | None, words: WordList, source: str | None = None
) -> WordList | None:
    """The dictionary that a checkpoint's training ``named``, with its private words marked.

    It is None unless that data folder is still there, and starts with the model's ``words``.
    ``source`` is the articles' language, if the dictionary is not theirs.
    """
    if named is None:
        return None
    side = named.stem.removeprefix("dict.")
    for above in (Path(), *checkpoint.resolve().parents):
        with contextlib.suppress(CbsumError):
            if WordList.read(above / named).first(words.size()).words == words.words:
                folder = DataFolder(above / named.parent, source or side, joined=False)
                return folder.marked_words(side)
    return None


def _find_dictionary(checkpoint: Path, named: Path) -> Path:
    """A checkpoint of format 1 has only the path of its dictionary."""
    above = (folder / named for folder in checkpoint.resolve().parents)
    for candidate in (checkpoint.with_name(named.name), named, *above):
        if candidate.is_file():
            return candidate
    raise CbsumError(f"{checkpoint} needs its dictionary {named}; copy that file beside it")


def _lengths_beside(dictionary: Path, config: ModelConfig) -> Lengths:
    try:
        summaries = DataFolder(dictionary.parent).open_split("train").summaries
    except CbsumError:
        summaries = None
    return Lengths.of(summaries.sizes) if summaries else Lengths(1, config.max_target_positions)


def _outside_codes(checkpoint: Path, bpe: Any) -> str:
    """The codes of a model whose corpus was split into subwords by another tool."""
    file = Path((bpe or {}).get("bpe_codes") or "")
    if not file.is_file() or bpe.get("_name") != "subword_nmt":
        raise CbsumError(
            f"{checkpoint}: its corpus was split into subwords by another tool, whose codes it "
            "lacks; use fairseq-interactive with --bpe, or train on `cbsum preprocess --bpe`"
        )
    return check_codes(file.read_text(encoding="utf-8-sig", errors="replace"), str(file))
