"""Giving a model its weights, with a message for each way in which they can be wrong."""

from collections.abc import Mapping
from pathlib import Path

import safetensors.torch
import torch
from torch import Tensor, nn

from fairseq_cbsum.errors import CbsumError
from fairseq_cbsum.model import exported
from fairseq_cbsum.model.description import Description
from fairseq_cbsum.model.extensions import find_classes
from fairseq_cbsum.nn.model import OPTIONAL_PARTS, SECOND_DECODERS, ClosedBookSummarizer

# For each size, a weight and a dimension that show it.
_SHOWN_BY = {
    "embed_dim": ("embedding.weight", 1),
    "encoder_dim": ("encoder.lstm.weight_hh_l0", 1),
    "decoder_dim": ("decoder.cell.weight_hh", 1),
    "attention_dim": ("decoder.W_s.weight", 0),
    "output_dim": ("decoder.vocabulary.weight", 1),
}
_SELECTOR_SHOWN_BY = {"selector_dim": ("selector.state.weight", 0)}


def read_export_weights(folder: Path) -> dict[str, Tensor]:
    try:
        return safetensors.torch.load(exported.read_weights_file(folder))
    except safetensors.SafetensorError as error:
        raise CbsumError(f"{folder / exported.WEIGHTS}: cut short or damaged ({error})") from None


def build(
    description: Description, weights: Mapping[str, Tensor], place: Path
) -> ClosedBookSummarizer:
    """The model that ``description`` describes. Wrong sizes are refused before they take memory."""
    classes = find_classes(description.classes, place)
    shown_by = _SHOWN_BY | (_SELECTOR_SHOWN_BY if description.config.selector else {})
    for size, (name, dimension) in () if classes else shown_by.items():
        wanted = getattr(description.config, size)
        if name not in weights or weights[name].shape[dimension : dimension + 1] != (wanted,):
            raise CbsumError(f"{place}: the weight {name} does not fit its {size} of {wanted}")
    # The first weights are drawn at random, which the caller's seed should not notice.
    with torch.random.fork_rng(devices=[]):
        model: ClosedBookSummarizer = classes.pop("summarizer", ClosedBookSummarizer)(
            description.config, **classes
        )
    unwanted = tuple(f"{name}." for name in SECOND_DECODERS if getattr(model, name) is None)
    load_weights(model, {x: y for x, y in weights.items() if not x.startswith(unwanted)}, place)
    return model


def load_weights(model: nn.Module, given: Mapping[str, Tensor], place: Path) -> None:
    own = model.state_dict()
    for name in sorted(own.keys() | given.keys()):
        if name not in own or name not in given or own[name].shape != given[name].shape:
            raise CbsumError(f"{place}: the weight {name} does not fit the model's settings")
        if not given[name].isfinite().all():
            raise CbsumError(f"{place}: the weight {name} is not finite; did training diverge?")
    model.load_state_dict(given)


def with_optional_parts_of(
    model: nn.Module, weights: Mapping[str, Tensor], prefix: str = ""
) -> dict[str, Tensor]:
    """``weights`` with ``model``'s optional parts, unless both have the same.

    Names start with ``prefix``.
    """
    own, fitted = model.state_dict(prefix=prefix), dict(weights)
    for part in OPTIONAL_PARTS:
        ours, theirs = (
            {x for x in side if x.startswith(f"{prefix}{part}.")} for side in (own, weights)
        )
        if ours != theirs:
            fitted = {name: x for name, x in fitted.items() if name not in theirs}
            fitted |= {name: own[name] for name in ours}
    return fitted
