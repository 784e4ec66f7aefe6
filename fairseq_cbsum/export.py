"""Exporting: a checkpoint's model, without what only training needs."""

import os
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from fairseq_cbsum.checkpoints import checkpoint
from fairseq_cbsum.checkpoints.export import FILES, is_export
from fairseq_cbsum.checkpoints.model import FilePath, TrainedModel
from fairseq_cbsum.errors import CbsumError
from fairseq_cbsum.io.output import atomic_folder, check_destination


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
    transformers: bool = False,
    half: bool = False,
) -> Export:
    """Write a model without its second decoder and its optimizer's state: ``cbsum export``.

    Args:
        path: A checkpoint, the ``--save-dir`` of a training, or an earlier export.
        destination: The folder to make, or the file for one of fairseq's own architectures.
        overwrite: Replace an earlier export.
        ema: Take the averaged weights that ``--store-ema`` keeps.
        user_dir: A folder of Python code to import first, for a model with parts of your own.
        transformers: Write a BART that ``cbsum import-bart`` read as a folder for ``transformers``.
        half: Store the weights of a pointer-generator in 16 bits, which halves their size.

    Raises:
        CbsumError: If the model cannot be read, or the destination holds something else.
    """
    source = Path(path).expanduser()
    state: Any = None
    if source.name not in FILES and not is_export(source):
        source = checkpoint.find_checkpoint(source)
        state = checkpoint.load_safely(str(source))
    if _is_fairseqs(state) and not checkpoint.is_ours(state):
        if half:
            raise CbsumError(f"{source} is of one of fairseq's own models; leave out --half")
        checkpoint.check_sums(source)
        state["model"] = checkpoint.model_state(state, source, ema)
        return Export(source, _export_stock(state, source, destination, overwrite, transformers))
    if transformers:
        raise CbsumError(f"{source} is not a BART, so it cannot be written for transformers")
    check_destination(Path(destination), "cbsum export", FILES, overwrite)
    model = TrainedModel.load(source, user_dir=user_dir, ema=ema, second_decoder=False)
    with atomic_folder(destination, FILES) as folder:
        model.write(folder, half=half)
        return Export(model.path, sum(file.stat().st_size for file in folder.iterdir()))


def _is_fairseqs(state: Any) -> bool:
    entries = {"cfg", "model", "optimizer_history", "extra_state"}
    return isinstance(state, dict) and entries <= state.keys() and isinstance(state["cfg"], dict)


def _export_stock(
    state: Any, source: Path, destination: FilePath, overwrite: bool, transformers: bool
) -> int:
    from fairseq_cbsum.plugin.stock import bart, export, files

    if transformers:
        return bart.export_bart(state, source, Path(destination), overwrite)
    make = partial(export.plain_checkpoint, state, str(source))
    return files.write_checkpoint(make, os.fspath(destination), str(source), overwrite)
