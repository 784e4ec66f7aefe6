"""Closed-book training of pointer-generator summarizers, as a fairseq plugin.

Importing this package loads neither torch nor fairseq. If fairseq is already loaded, as it is
when a user's own ``--user-dir`` imports this package, the plugin registers itself.
"""

import sys
from importlib import import_module
from typing import TYPE_CHECKING, Any

from fairseq_cbsum.errors import CbsumError

if TYPE_CHECKING:
    from fairseq_cbsum.export import export_model
    from fairseq_cbsum.inference.summarizer import Summarizer
    from fairseq_cbsum.inference.summary import Summary
    from fairseq_cbsum.model.trained import TrainedModel
    from fairseq_cbsum.plugin.model import CbsumModel

__version__ = "0.1.0"
__all__ = [
    "CbsumError",
    "CbsumModel",
    "Summarizer",
    "Summary",
    "TrainedModel",
    "__version__",
    "export_model",
]

_LAZY = {
    "CbsumModel": "fairseq_cbsum.plugin.model",
    "Summarizer": "fairseq_cbsum.inference.summarizer",
    "Summary": "fairseq_cbsum.inference.summary",
    "TrainedModel": "fairseq_cbsum.model.trained",
    "export_model": "fairseq_cbsum.export",
}


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_LAZY[name]), name)


if "fairseq" in sys.modules:
    import_module("fairseq_cbsum.plugin")
