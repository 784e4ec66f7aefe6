"""Three things that have to happen before fairseq reads ``--user-dir``.

The bare name ``--user-dir fairseq_cbsum`` is found by fairseq only if both packages lie in one
folder, which is not so for a source checkout of either. So it is replaced by the package's path.

Official fairseq 0.12.2 and hydra 1.0 cannot be imported on Python 3.11, which refuses their
dataclass instances as defaults of dataclass fields because they are unhashable. Such a default in
one of their own classes is made hashable for the moment of that check. Other packages' dataclasses
are checked as ever, and no installed file is edited.

While fairseq is imported it asks for tensorboardX, which only its text-to-speech task needs there.
That line is left out of the log.

A ``.pth`` file calls ``install`` at start-up. Nothing happens until one of those two packages, or
their omegaconf, is imported. ``FAIRSEQ_CBSUM_NO_HOOK=1`` switches the hook off.
"""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_PACKAGES = ("fairseq", "hydra")
_USER_DIR = ("--user-dir", "common.user_dir", "+common.user_dir")


class _Watcher:
    """A finder that finds nothing: it only notices the first import of either package."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> None:
        # pytest imports hydra by a finder of its own, but hydra then imports omegaconf.
        if name in (*_PACKAGES, "omegaconf") and _needs_cure():
            _patch_dataclasses()
        if name == "fairseq":
            _locate_user_dir()
            _hide_advice()


def install() -> None:
    """Watch for the import of fairseq or hydra."""
    if os.environ.get("FAIRSEQ_CBSUM_NO_HOOK"):
        return
    if not any(isinstance(finder, _Watcher) for finder in sys.meta_path):
        sys.meta_path.insert(0, _Watcher())


def _locate_user_dir() -> None:
    from importlib.util import find_spec

    arguments, name = getattr(sys, "argv", []), "fairseq_cbsum"
    for index, word in enumerate(arguments):
        flag, equals, value = word.rpartition("=")
        is_user_dir = (flag if equals else arguments[index - 1]) in _USER_DIR
        if value == name and is_user_dir and not os.path.exists(name):
            spec = find_spec(name)
            if spec and spec.origin:
                arguments[index] = flag + equals + os.path.dirname(spec.origin)


def _hide_advice() -> None:
    import logging

    logger = logging.getLogger("fairseq.tasks.text_to_speech")
    logger.addFilter(lambda record: "install tensorboardX" not in str(record.msg))


def _needs_cure() -> bool:
    if sys.version_info < (3, 11):
        return False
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
