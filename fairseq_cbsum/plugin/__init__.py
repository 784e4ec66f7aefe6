"""What fairseq sees. Importing this package registers all of it."""

from fairseq_cbsum.plugin import compat, criterion, model, optimizer, task

__all__ = ["criterion", "model", "optimizer", "task"]

compat.install()
