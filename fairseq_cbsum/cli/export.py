"""``cbsum export``: a checkpoint's model, without what only training needs."""

import argparse
import io
import sys
from pathlib import Path
from typing import Any

import torch

from fairseq_cbsum.cli.tables import check_output_path
from fairseq_cbsum.data import exported
from fairseq_cbsum.errors import CbsumError
from fairseq_cbsum.inference.checkpoint import check_sums, find_checkpoint
from fairseq_cbsum.inference.trained import Trained
from fairseq_cbsum.io.atomic import atomic_folder, atomic_path, check_destination
from fairseq_cbsum.plugin.checkpoints import is_ours, load_safely
from fairseq_cbsum.plugin.stock.export import is_stock, plain_checkpoint


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("checkpoint", metavar="CHECKPOINT", help="a checkpoint, or the --save-dir of a training")
    add(
        "destination",
        metavar="DESTINATION",
        help="the folder to make, or the file for a model of one of fairseq's own architectures",
    )
    add("--overwrite", action="store_true", help="replace an earlier export")


def run(args: argparse.Namespace) -> None:
    source, destination = Path(args.checkpoint).expanduser(), Path(args.destination)
    state = None
    if source.exists() and source.name not in exported.FILES and not exported.is_export(source):
        source = find_checkpoint(source)
        state = load_safely(str(source))
    if is_stock(state) and not is_ours(state):
        size = _export_stock(state, source, args.destination, args.overwrite)
    else:
        check_destination(destination, "cbsum export", exported.FILES, args.overwrite)
        trained = Trained.load(args.checkpoint)
        with atomic_folder(destination) as folder:
            trained.export(folder)
            size = sum(file.stat().st_size for file in folder.iterdir())
    print(f"wrote {destination} ({size / 1e6:.1f} MB) from {source}", file=sys.stderr)


def _export_stock(state: Any, source: Path, name: str, overwrite: bool) -> int:
    destination = Path(name)
    check_output_path(name, inputs=[str(source)])
    if name.endswith("/") or (destination.exists() and not destination.is_file()):
        raise CbsumError(f"{destination} is no file; name one, such as {destination / 'model.pt'}")
    if destination.exists() and not overwrite:
        raise CbsumError(f"{destination} exists; give --overwrite to replace it")
    check_sums(source)
    # torch would turn a full disk into an error that does not say so.
    content = io.BytesIO()
    torch.save(plain_checkpoint(state, str(source)), content)
    with atomic_path(destination) as draft:
        return draft.write_bytes(content.getbuffer())
