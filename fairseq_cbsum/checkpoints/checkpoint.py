"""fairseq's checkpoints: finding one, reading it without running any code, and writing one."""

import argparse
import collections
import io
import os
import pickle
import zipfile
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fairseq_cbsum.checkpoints import SavedModel
from fairseq_cbsum.checkpoints.metadata import FINAL, count_updates, find_data, flags_of
from fairseq_cbsum.errors import CbsumError
from fairseq_cbsum.io.output import atomic_path, check_output_path
from fairseq_cbsum.options import flag_name

Checkpoint = dict[str, Any]

_PREFIX = "summarizer."


def plain_data_types() -> list[Any]:
    """What fairseq's checkpoints hold beyond torch's safe types: flags, and logged arrays."""
    rebuilders = [np.zeros(0).__reduce__()[0], np.float64(0).__reduce__()[0]]
    numbers = [type(np.dtype(name)) for name in ("int32", "int64", "float32", "float64")]
    containers = [argparse.Namespace, collections.OrderedDict, np.ndarray, np.dtype]
    return [*containers, *rebuilders, *numbers]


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


def is_fairseqs(state: Any) -> bool:
    """Whether fairseq wrote ``state``. Before version 0.10 its flags were ``args``."""
    if not isinstance(state, dict) or not {"model", "optimizer_history"} <= state.keys():
        return False
    return isinstance(state.get("cfg"), dict) or isinstance(state.get("args"), argparse.Namespace)


def read_checkpoint(path: str) -> Checkpoint:
    """A checkpoint of one of our architectures."""
    state = load_safely(path)
    _check_ours(state, path)
    return dict(state)


def summarizer_weights(state: Checkpoint, path: Path) -> dict[str, Tensor]:
    """What a subclass of the fairseq model holds beside its summarizer is left out."""
    _check_ours(state, path)
    weights = state["model"].items()
    return {name.removeprefix(_PREFIX): x for name, x in weights if name.startswith(_PREFIX)}


def _check_ours(state: Any, path: str | Path) -> None:
    if not is_ours(state):
        raise CbsumError(f"{path}: not a checkpoint of a cbsum architecture")


def find_checkpoint(path: Path) -> Path:
    """``path`` itself, or the checkpoint that a run with this ``--save-dir`` ended with."""
    if not path.exists():
        raise CbsumError(f"{path}: no such checkpoint or folder")
    if not path.is_dir():
        return path
    for name in (FINAL, "checkpoint_best.pt", "checkpoint_last.pt"):
        if (path / name).is_file():
            return path / name
    stages = sorted(path.glob("*/checkpoint_last.pt"), key=os.path.getmtime)
    if stages:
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


def with_moving_average(state: Any, path: Path) -> Checkpoint:
    """``state`` with the weights that ``--store-ema`` keeps, and without the others' scores."""
    if not is_fairseqs(state) or "ema" not in state["extra_state"]:
        raise CbsumError(
            f"{path}: has no averaged weights; only a checkpoint of a training with --store-ema has"
        )
    extra_state = state["extra_state"] | {"val_loss": None, "is_ema": True}
    return {**state, "model": extra_state["ema"], "extra_state": extra_state}


def average(checkpoints: Sequence[SavedModel]) -> SavedModel:
    """The last of the ``checkpoints`` of one training, with the mean of their weights."""
    identities = [_identity(saved) for saved in checkpoints]
    (last_path, last), wanted = checkpoints[-1], identities[-1]
    for (path, _), own in zip(checkpoints, identities, strict=True):
        for name in own | wanted:
            if own.get(name) != wanted.get(name):
                raise CbsumError(f"{path} and {last_path} are different models: see their {name}")
    means, weights = {}, {}
    for name, weight in last["model"].items():
        # Tied weights stay one tensor, which is stored once.
        key = weight.data_ptr(), weight.shape
        if key not in means and weight.is_floating_point():
            every = [state["model"][name].double() for _, state in checkpoints]
            means[key] = torch.stack(every).mean(dim=0).to(weight.dtype)
        weights[name] = means.get(key, weight)
    extra_state = {name: last["extra_state"].get(name) for name in ("train_iterator", "is_ema")}
    extra_state["averaged"] = [count_updates(state) for _, state in checkpoints]
    return SavedModel(last_path, last | {"model": weights, "extra_state": extra_state})


def _identity(saved: SavedModel) -> dict[str, Any]:
    """What all checkpoints of a training share. Weights from two seeds have no useful mean."""
    path, state = saved
    if not (is_fairseqs(state) and state.get("cfg")):
        raise CbsumError(f"{path}: only checkpoints of fairseq 0.10 or later can be averaged")
    parts = {part: flags_of(state, part) for part in state["cfg"]}
    model, vocabularies = parts.pop("model"), state.get("task_state")
    if not vocabularies:
        # fairseq's own tasks leave their dictionaries in the data folder.
        data = find_data(parts["task"], path)
        vocabularies = data and [x.read_bytes() for x in sorted(data.path.glob("dict.*.txt"))]
    found = {"--arch": model["_name"], "--seed": parts["common"]["seed"]}
    found["vocabularies"] = vocabularies
    found["weights' sizes"] = {name: x.shape for name, x in state["model"].items()}
    # The flags of a model without a dataclass are a copy of all the command's.
    others = {"data_stamp", "options_left_out"}.union(*parts.values())
    return found | {flag_name(name): x for name, x in model.items() if name not in others}


def check_replaceable(file: str, sources: Sequence[SavedModel], codes: str | None) -> None:
    """Only an export may be replaced. A checkpoint is there because a destination is missing."""
    check_output_path(file, filter(None, [codes, *(saved.path for saved in sources)]))
    try:
        state = load_safely(file)
        is_trained = is_fairseqs(state) and "val_loss" in state.get("extra_state", ())
    except CbsumError:
        # A training's checkpoint may hold objects that the safe loader refuses. An export has none.
        is_trained = zipfile.is_zipfile(file)
    if is_trained:
        raise CbsumError(f"{file} is a checkpoint, which no export replaces; add a destination")


def check_checkpoint_path(name: str, source: str | Path, overwrite: bool) -> None:
    """Refuse ``name`` as the file for a checkpoint that is made from ``source``."""
    destination = Path(name)
    if name.endswith("/") or (destination.exists() and not destination.is_file()):
        raise CbsumError(f"{destination} is no file; name one, such as {destination / 'model.pt'}")
    check_output_path(name, [source])
    if destination.exists() and not overwrite:
        raise CbsumError(f"{destination} exists; give --overwrite to replace it")


def write_checkpoint(state: Checkpoint, name: str) -> int:
    """Save ``state`` as the file ``name``, and return its size."""
    # torch would turn a full disk into an error that does not say so.
    content = io.BytesIO()
    torch.save(state, content)
    with atomic_path(name) as draft:
        return draft.write_bytes(content.getbuffer())
