"""What fairseq sees. Importing this package registers all of it."""

from fairseq_cbsum.plugin import compat, optimizer, scoring  # noqa: F401
from fairseq_cbsum.plugin.architectures import ModelFlags, register_architecture
from fairseq_cbsum.plugin.criterion import (
    CbsumCrossEntropy,
    CbsumReinforcement,
    CrossEntropyFlags,
    ReinforcementFlags,
)
from fairseq_cbsum.plugin.flags import flag
from fairseq_cbsum.plugin.model import CbsumModel
from fairseq_cbsum.plugin.stock import criterion as stock_criteria  # noqa: F401
from fairseq_cbsum.plugin.stock import encoders
from fairseq_cbsum.plugin.task import CbsumTask, TaskFlags

__all__ = [
    "CbsumCrossEntropy",
    "CbsumModel",
    "CbsumReinforcement",
    "CbsumTask",
    "CrossEntropyFlags",
    "ModelFlags",
    "ReinforcementFlags",
    "TaskFlags",
    "flag",
    "register_architecture",
]


def attach() -> None:
    """Called on import, and by the start-up hook whenever fairseq has read a ``--user-dir``."""
    encoders.offer_pointer_generator()
    compat.attach()


compat.on_import()
attach()
