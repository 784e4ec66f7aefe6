"""Exporting: a checkpoint's model, without what only training needs."""

import io
import os
from pathlib import Path
from typing import Any, NamedTuple

import torch

from fairseq_cbsum.errors import CbsumError
from fairseq_cbsum.io.atomic import atomic_folder, atomic_path, check_destination
from fairseq_cbsum.io.destinations import check_output_path
from fairseq_cbsum.model import checkpoint, exported
from fairseq_cbsum.model.trained import FilePath, TrainedModel


class Export(NamedTuple):
    """The checkpoint or folder that was read, and how many bytes were written."""

    source: Path
    size: int


def export_model(
    path: FilePath,
    destination: FilePath,
    *,
    overwrite: bool = False,
    ema: bool = False,
    user_dir: FilePath | None = None,
) -> Export:
    """Write a model without its second decoder and its optimizer's state: ``cbsum export``.

    Args:
        path: A checkpoint, the ``--save-dir`` of a training, or an earlier export.
        destination: The folder to make, or the file for one of fairseq's own architectures.
        overwrite: Replace an earlier export.
        ema: Take the averaged weights that ``--store-ema`` keeps.
        user_dir: A folder of Python code to import first, for a model with parts of your own.

    Raises:
        CbsumError: If the model cannot be read, or the destination holds something else.
    """
    source, state = Path(path).expanduser(), None
    if source.name not in exported.FILES and not exported.is_export(source):
        source = checkpoint.find_checkpoint(source)
        state = checkpoint.load_safely(str(source))
    if _is_fairseqs(state) and not checkpoint.is_ours(state):
        return Export(source, _export_stock(state, source, os.fspath(destination), overwrite, ema))
    check_destination(Path(destination), "cbsum export", exported.FILES, overwrite)
    model = TrainedModel.load(source, user_dir=user_dir, ema=ema, second_decoder=False)
    with atomic_folder(destination, exported.FILES) as folder:
        model.write(folder)
        return Export(model.path, sum(file.stat().st_size for file in folder.iterdir()))


def _is_fairseqs(state: Any) -> bool:
    entries = {"cfg", "model", "optimizer_history", "extra_state"}
    return isinstance(state, dict) and entries <= state.keys() and isinstance(state["cfg"], dict)


def _export_stock(state: Any, source: Path, name: str, overwrite: bool, ema: bool) -> int:
    from fairseq_cbsum.plugin.stock.export import plain_checkpoint

    destination = Path(name)
    if name.endswith("/") or (destination.exists() and not destination.is_file()):
        raise CbsumError(f"{destination} is no file; name one, such as {destination / 'model.pt'}")
    check_output_path(name, inputs=[str(source)])
    if destination.exists() and not overwrite:
        raise CbsumError(f"{destination} exists; give --overwrite to replace it")
    checkpoint.check_sums(source)
    state["model"] = checkpoint.model_state(state, source, ema)
    # torch would turn a full disk into an error that does not say so.
    content = io.BytesIO()
    torch.save(plain_checkpoint(state, str(source)), content)
    with atomic_path(destination) as draft:
        return draft.write_bytes(content.getbuffer())
