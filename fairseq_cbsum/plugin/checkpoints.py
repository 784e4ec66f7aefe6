"""What a checkpoint says about its data, and the checks made before one is loaded."""

import json
import logging
import os
import pickle
import zipfile
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import torch

from fairseq_cbsum.data.exported import Lengths
from fairseq_cbsum.data.manifest import check_version
from fairseq_cbsum.data.vocabulary import WordList
from fairseq_cbsum.errors import CbsumError
from fairseq_cbsum.plugin.model_flags import PLAIN, WIDTHS, flag_name
from fairseq_cbsum.text.settings import TextSettings

logger = logging.getLogger(__name__)

# Version 2 adds the style, the subwords, the summaries' lengths and the luggage.
FORMAT_VERSION = 2


@dataclass(frozen=True)
class DataStamp:
    """Kept as JSON among the model's flags, the only settings that fairseq restores."""

    fingerprint: str
    dictionary: str
    text: TextSettings | None
    lengths: Lengths | None

    def dump(self) -> str:
        stamp = vars(self) | {"text": self.text and self.text.to_json()}
        # OmegaConf would read "${" in a path as a reference.
        return json.dumps({**stamp, "format_version": FORMAT_VERSION}).replace("$", "\\u0024")

    @classmethod
    def load(cls, flags: Mapping[str, Any], checkpoint: str, bpe_codes: str = "") -> "DataStamp":
        stamp = json.loads(flags["data_stamp"])
        check_version(stamp["format_version"], FORMAT_VERSION, checkpoint)
        text = TextSettings.from_json(stamp["text"], bpe_codes) if stamp["text"] else None
        lengths = Lengths(*stamp["lengths"]) if stamp.get("lengths") else None
        return cls(stamp["fingerprint"], stamp["dictionary"], text, lengths)


@dataclass(frozen=True)
class Luggage:
    """What lets a checkpoint summarize without its data folder. It is saved as the task's state,
    because fairseq prints the flags, and sends them to loggers."""

    vocabulary: str = ""
    bpe_codes: str = ""

    def dump(self) -> dict[str, str]:
        return asdict(self)

    @classmethod
    def load(cls, state: Mapping[str, Any] | None) -> "Luggage":
        state = state or {}
        return cls(state.get("vocabulary", ""), state.get("bpe_codes", ""))


def load_safely(path: str) -> Any:
    """Whatever ``torch.save`` wrote, by the safe loader. Its tensors are mapped, not read."""
    if not os.path.isfile(path):
        problem = "a folder, not a checkpoint" if os.path.isdir(path) else "no such checkpoint"
        raise CbsumError(f"{path}: {problem}")
    try:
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


def read_checkpoint(path: str) -> dict[str, Any]:
    """A checkpoint of one of our architectures."""
    state = load_safely(path)
    if not is_ours(state):
        raise CbsumError(f"{path}: not a checkpoint of a cbsum architecture")
    return dict(state)


def check_vocabulary(
    flags: Mapping[str, Any], checkpoint: str, words: WordList, dictionary: Path
) -> None:
    """Refuse a dictionary that does not start with the checkpoint's vocabulary."""
    stamp, size = DataStamp.load(flags, checkpoint), flags["vocab_size"]
    if words.size() < size or words.fingerprint(size) != stamp.fingerprint:
        raise CbsumError(
            f"{checkpoint} was trained with the dictionary {stamp.dictionary}, and the first "
            f"{size:,} entries of {dictionary} are not the same. Use the training data's folder, "
            "or make this one with `cbsum preprocess --vocab THAT_FOLDER`"
        )


def starting_checkpoint(options: Any) -> tuple[str | None, bool]:
    """The checkpoint that training starts from, and whether its optimizer's state is kept.

    This follows ``fairseq.checkpoint_utils.load_checkpoint``, which would start from random
    weights if a checkpoint that the user named is missing, or is a folder.
    """
    suffix = options.checkpoint_suffix or ""
    keeps_optimizer = not options.reset_optimizer
    if options.restore_file != "checkpoint_last.pt":
        path = options.restore_file.replace(".pt", f"{suffix}.pt")
        # Pipelines that restart by themselves name their own last checkpoint before it exists.
        if os.path.exists(path) or Path(path).resolve().parent != Path(options.save_dir).resolve():
            return path, keeps_optimizer
        return None, False
    last = os.path.join(options.save_dir, f"checkpoint_last{suffix}.pt")
    if os.path.exists(last):
        return last, keeps_optimizer
    if options.continue_once:
        return options.continue_once, keeps_optimizer
    return options.finetune_from_model, False


def check_continuation(
    saved: Mapping[str, Any], checkpoint: str, flags: Any, keeps_optimizer: bool
) -> None:
    """Refuse to go on training ``checkpoint`` as another model than it is."""
    saved = {**PLAIN, **saved}
    if saved["frozen_encoder"] != flags.frozen_encoder:
        has, cure = ("a", "give") if saved["frozen_encoder"] else ("no", "leave out")
        raise CbsumError(f"{checkpoint} has {has} fixed encoder; {cure} --fixed-encoder")
    second = ["second_decoder"] if keeps_optimizer and flags.has_closed_book else []
    for name in ("vocab_size", *WIDTHS, "no_pointer", "layers", *second):
        if saved[name] != flags[name]:
            raise CbsumError(
                f"{checkpoint} has {flag_name(name)} {saved[name]}, but this run has "
                f"{flags[name]}; give the flags that it was trained with, or another --save-dir"
            )
    if keeps_optimizer and saved["has_closed_book"] != flags.has_closed_book:
        raise CbsumError(
            f"{checkpoint} has {'a' if saved['has_closed_book'] else 'no'} closed-book decoder, so "
            "its optimizer's state does not fit this --gamma; start from it with "
            "--finetune-from-model and another --save-dir"
        )
    if saved["coverage"] and not flags.coverage:
        logger.warning(f"{checkpoint} was trained with --coverage, and this run goes on without")
