"""A stock model's checkpoint as one that needs neither this package nor an unsafe loader."""

import argparse
import enum
from collections.abc import Mapping
from typing import Any

from fairseq.criterions.label_smoothed_cross_entropy import LabelSmoothedCrossEntropyCriterionConfig
from torch import Tensor

from fairseq_cbsum.errors import CbsumError
from fairseq_cbsum.plugin import compat
from fairseq_cbsum.plugin.stock.rl_criterion import ClosedBookReinforcementFlags

_STOCK_CRITERION = "label_smoothed_cross_entropy"
_OWN_FLAGS = (
    ClosedBookReinforcementFlags.__dataclass_fields__.keys()
    - LabelSmoothedCrossEntropyCriterionConfig.__dataclass_fields__.keys()
)


def plain_checkpoint(state: Mapping[str, Any], path: str) -> dict[str, Any]:
    """The model and its flags, without the closed-book decoder, the optimizer and the meters."""
    history = state["optimizer_history"][-1] | {"lr_scheduler_state": {}}
    kept = {name: state["extra_state"].get(name) for name in ("train_iterator", "ema")}
    checkpoint: dict[str, Any] = _plain(
        {
            "args": None,
            "cfg": state["cfg"],
            "model": state["model"],
            "criterion": None,
            "optimizer_history": [history],
            "task_state": state.get("task_state") or {},
            "extra_state": {name: value for name, value in kept.items() if value is not None},
        },
        path,
    )
    config = checkpoint["cfg"]
    compat.suit_plain_fairseq(config["model"])
    was_closed_book = config["criterion"]["_name"] in ("closed_book", "closed_book_rl")
    # The flags of a model, task or optimizer without a dataclass are a copy of all the command's.
    for section in filter(lambda part: isinstance(part, dict), config.values()):
        if _is_our_folder(section.get("user_dir")):
            section["user_dir"] = None
        if was_closed_book and (section is config["criterion"] or "criterion" in section):
            section["_name" if section is config["criterion"] else "criterion"] = _STOCK_CRITERION
            for name in _OWN_FLAGS:
                section.pop(name, None)
    return checkpoint


def _is_our_folder(user_dir: str | None) -> bool:
    return (user_dir or "").rstrip("/").endswith("fairseq_cbsum")


def _plain(value: Any, path: str) -> Any:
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
