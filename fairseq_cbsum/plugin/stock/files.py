"""Writing a stock model's checkpoint, whole or not at all."""

import io
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from fairseq_cbsum.errors import CbsumError
from fairseq_cbsum.io.output import atomic_path, check_output_path


def write_checkpoint(make: Callable[[], Any], name: str, source: str, overwrite: bool) -> int:
    """Save what ``make`` reads from ``source`` as the file ``name``, and return its size."""
    destination = Path(name)
    if name.endswith("/") or (destination.exists() and not destination.is_file()):
        raise CbsumError(f"{destination} is no file; name one, such as {destination / 'model.pt'}")
    check_output_path(name, inputs=[source] if os.path.exists(source) else [])
    if destination.exists() and not overwrite:
        raise CbsumError(f"{destination} exists; give --overwrite to replace it")
    # torch would turn a full disk into an error that does not say so.
    content = io.BytesIO()
    torch.save(make(), content)
    with atomic_path(destination) as draft:
        return draft.write_bytes(content.getbuffer())
