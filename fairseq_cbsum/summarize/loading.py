"""Loading a model of any architecture. Only one of fairseq's own brings in fairseq."""

import logging
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

import torch

from fairseq_cbsum.checkpoints import checkpoint
from fairseq_cbsum.checkpoints.export import FILES, is_export
from fairseq_cbsum.checkpoints.model import FilePath, TrainedModel, choose_device, import_user_dir

if TYPE_CHECKING:
    from fairseq_cbsum.plugin.stock.trained import StockModel

AnyModel: TypeAlias = "TrainedModel | StockModel"


def load_model(
    path: FilePath, device: str | torch.device | None, user_dir: FilePath | None
) -> AnyModel:
    """As ``TrainedModel.load`` without the second decoder, but also a stock model's checkpoint."""
    source = Path(path).expanduser()
    if source.name not in FILES and not is_export(source):
        source = checkpoint.find_checkpoint(source)
        if is_stock_checkpoint(state := checkpoint.load_safely(str(source))):
            checkpoint.check_sums(source)
            stock = import_stock("trained")
            if user_dir is not None:
                import_user_dir(user_dir)
            model: StockModel = stock.StockModel(state, source, choose_device(device))
            return model
    return TrainedModel.load(source, device, user_dir=user_dir, second_decoder=False)


def import_stock(name: str) -> Any:
    """A module of ``plugin.stock``. Importing fairseq would make an idle root logger print INFO."""
    logging.root.addHandler(placeholder := logging.NullHandler())
    try:
        return import_module(f"fairseq_cbsum.plugin.stock.{name}")
    finally:
        logging.root.removeHandler(placeholder)


def is_stock_checkpoint(state: Any) -> bool:
    """Whether fairseq wrote ``state``, for another architecture than ours."""
    if not isinstance(state, dict) or not {"model", "optimizer_history"} <= state.keys():
        return False
    return bool(state.get("args") or state.get("cfg")) and not checkpoint.is_ours(state)
