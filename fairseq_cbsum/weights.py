"""Reading a model's weights, with a message for each way in which they can be wrong."""

from collections.abc import Mapping
from pathlib import Path

import safetensors.torch
from torch import Tensor, nn

from fairseq_cbsum.errors import CbsumError

CLOSED_BOOK, SECOND_POINTER = "closed_book.", "second_pointer."


def read_weights(file: Path) -> dict[str, Tensor]:
    try:
        return safetensors.torch.load(file.read_bytes())
    except OSError as error:
        raise CbsumError(f"{file}: {error.strerror}") from None
    except safetensors.SafetensorError as error:
        raise CbsumError(f"{file}: cut short or damaged ({error})") from None


def load_weights(model: nn.Module, weights: Mapping[str, Tensor], file: Path) -> None:
    """A second decoder serves only in training, so either side may lack it."""
    sides = model.state_dict(), weights
    lacking = tuple(
        prefix
        for prefix in (CLOSED_BOOK, SECOND_POINTER)
        if not all(any(name.startswith(prefix) for name in state) for state in sides)
    )
    own, given = (
        {name: value for name, value in state.items() if not name.startswith(lacking)}
        for state in sides
    )
    for name in sorted(own.keys() | given.keys()):
        if name not in own or name not in given or own[name].shape != given[name].shape:
            raise CbsumError(f"{file}: the weight {name} does not fit the model's settings")
        if not given[name].isfinite().all():
            raise CbsumError(f"{file}: the weight {name} is not finite; did training diverge?")
    model.load_state_dict(given, strict=False)
