"""Closed-book training of pointer-generator summarizers, as a fairseq plugin.

Importing this package loads neither torch nor fairseq. The plugin registers itself as soon as
fairseq is loaded too, whichever of the two comes first.
"""

import sys
from importlib import import_module
from typing import TYPE_CHECKING, Any

import _fairseq_cbsum_hook
from fairseq_cbsum.errors import CbsumError

if TYPE_CHECKING:
    from fairseq_cbsum.checkpoints import export_model
    from fairseq_cbsum.checkpoints.model import TrainedModel
    from fairseq_cbsum.plugin.model import CbsumModel
    from fairseq_cbsum.summarize import Summary
    from fairseq_cbsum.summarize.summarizer import Summarizer

__version__ = "0.2.0"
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
    "Summarizer": "fairseq_cbsum.summarize.summarizer",
    "Summary": "fairseq_cbsum.summarize",
    "TrainedModel": "fairseq_cbsum.checkpoints.model",
    "export_model": "fairseq_cbsum.checkpoints",
}


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_LAZY[name]), name)


# Python has not run the hook if this package is merely on the path.
_fairseq_cbsum_hook.install()
if "fairseq" in sys.modules:
    import_module("fairseq_cbsum.plugin")
