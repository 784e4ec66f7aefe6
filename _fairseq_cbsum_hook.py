"""Lets official fairseq 0.12.2 and hydra 1.0 be imported on Python 3.11.

Both use dataclass instances as defaults of dataclass fields, which Python 3.11 refuses because
they are unhashable. ``fairseq-train`` imports fairseq before it reads ``--user-dir``, so the cure
has to be in place at start-up: a ``.pth`` file calls ``install``.

Nothing is imported or patched until one of those two packages, or their omegaconf, is imported,
and then only beside the official distribution. A default in one of their own classes is hashable
for the moment of that check. Other packages' dataclasses are checked as ever, and no installed
file is edited. ``FAIRSEQ_CBSUM_NO_HOOK=1`` switches the hook off.
"""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_PACKAGES = ("fairseq", "hydra")


class _Watcher:
    """A finder that finds nothing: it only notices the first import of either package."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> None:
        # pytest imports hydra by a finder of its own, but hydra then imports omegaconf.
        if name in (*_PACKAGES, "omegaconf") and _needs_cure():
            _patch_dataclasses()


def install() -> None:
    """Watch for the import of fairseq or hydra, on the Pythons that refuse them."""
    if sys.version_info < (3, 11) or os.environ.get("FAIRSEQ_CBSUM_NO_HOOK"):
        return
    if not any(isinstance(finder, _Watcher) for finder in sys.meta_path):
        sys.meta_path.insert(0, _Watcher())


def _needs_cure() -> bool:
    from importlib import metadata

    try:
        metadata.version("fairseq")
    except metadata.PackageNotFoundError:
        return False
    return True


def _patch_dataclasses() -> None:
    import dataclasses

    get_field = dataclasses._get_field  # type: ignore[attr-defined]
    if get_field.__module__ == __name__:
        return

    def get_field_leniently(cls: type, name: str, *args: Any, **kwargs: Any) -> Any:
        default = getattr(cls, name, None)
        if isinstance(default, dataclasses.Field):
            default = default.default
        kind: Any = type(default)
        if (
            cls.__module__.partition(".")[0] not in _PACKAGES
            or not dataclasses.is_dataclass(kind)
            or kind.__hash__ is not None
        ):
            return get_field(cls, name, *args, **kwargs)
        kind.__hash__ = object.__hash__
        try:
            return get_field(cls, name, *args, **kwargs)
        finally:
            kind.__hash__ = None

    dataclasses._get_field = get_field_leniently  # type: ignore[attr-defined]
