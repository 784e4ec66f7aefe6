"""What fairseq sees. Importing this package registers all of it."""

from fairseq_cbsum.plugin import compat, criterion, model, optimizer, rl_criterion, rouge, task

__all__ = ["criterion", "model", "optimizer", "rl_criterion", "rouge", "task"]

compat.install()
