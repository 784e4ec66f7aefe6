"""Closed-book training of pointer-generator summarizers, as a fairseq plugin.

Importing this package loads neither torch nor fairseq. If fairseq is already loaded, as it is
when a user's own ``--user-dir`` imports this package, the plugin registers itself.
"""

import sys

__version__ = "0.1.0"
__all__ = ["CbsumError", "__version__"]

from fairseq_cbsum.errors import CbsumError

if "fairseq" in sys.modules:
    from importlib import import_module

    import_module("fairseq_cbsum.plugin")
