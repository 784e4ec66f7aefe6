"""What fairseq sees. Importing this package registers all of it."""

from fairseq_cbsum.plugin import compat, fairseq_models, optimizer  # noqa: F401
from fairseq_cbsum.plugin.closed_book import ClosedBookCriterion, ClosedBookFlags
from fairseq_cbsum.plugin.compat import flag
from fairseq_cbsum.plugin.criteria import (
    CbsumCrossEntropy,
    CbsumReinforcement,
    CrossEntropyFlags,
    ReinforcementFlags,
)
from fairseq_cbsum.plugin.fairseq_models import task as _task  # noqa: F401
from fairseq_cbsum.plugin.model import CbsumModel, ModelFlags, register_architecture
from fairseq_cbsum.plugin.task import CbsumTask, TaskFlags

__all__ = [
    "CbsumCrossEntropy",
    "CbsumModel",
    "CbsumReinforcement",
    "CbsumTask",
    "ClosedBookCriterion",
    "ClosedBookFlags",
    "CrossEntropyFlags",
    "ModelFlags",
    "ReinforcementFlags",
    "TaskFlags",
    "flag",
    "register_architecture",
]


def attach() -> None:
    """Called on import, and by the start-up hook whenever fairseq has read a ``--user-dir``."""
    fairseq_models.offer_pointer_generator()
    compat.attach()


compat.on_import()
attach()
