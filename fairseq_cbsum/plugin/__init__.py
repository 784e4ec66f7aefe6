"""What fairseq sees. Importing this package registers all of it."""

from fairseq_cbsum.plugin import compat, criterion, model, optimizer, rl_criterion, rouge, task
from fairseq_cbsum.plugin.stock import criterion as stock_criterion

__all__ = ["criterion", "model", "optimizer", "rl_criterion", "rouge", "stock_criterion", "task"]

compat.install()
