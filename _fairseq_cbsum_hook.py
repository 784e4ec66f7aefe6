"""What has to happen before fairseq reads ``--user-dir``.

fairseq finds the bare name ``--user-dir fairseq_cbsum`` only if both packages lie in one folder.
It skips or refuses a ``--user-dir`` that a program has imported before. And its script that
averages checkpoints has no such flag. So once fairseq is imported, the plugin is loaded if the
program has imported this package or is that script, and ``import_user_module`` is wrapped.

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
_NAME = "fairseq_cbsum"


class _Watcher:
    """A finder that notices the first import of either package, and leaves finding to others."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        # pytest imports hydra by a finder of its own, but hydra then imports omegaconf.
        if name in (*_PACKAGES, "omegaconf") and _needs_cure():
            _patch_dataclasses()
        if name != "fairseq":
            return None
        _hide_advice()
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            spec = finder.find_spec(name, path, target)
            if spec is not None:
                # A folder named fairseq that is no package has no loader.
                if spec.loader is not None:
                    spec.loader = _Loader(spec.loader)  # type: ignore[assignment]
                return spec
        return None


class _Loader:
    """fairseq's own ``loader``, with our work after its import."""

    def __init__(self, loader: Any) -> None:
        self._loader = loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: Any) -> None:
        from importlib import import_module

        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        _wrap_user_dir()
        script = os.path.basename(sys.argv[0]) if sys.argv else ""
        if _NAME in sys.modules or script == "average_checkpoints.py":
            import_module(f"{_NAME}.plugin")


def install() -> None:
    """Watch for the import of fairseq or hydra."""
    if os.environ.get("FAIRSEQ_CBSUM_NO_HOOK"):
        return
    if not any(isinstance(finder, _Watcher) for finder in sys.meta_path):
        sys.meta_path.insert(0, _Watcher())
    _wrap_user_dir()


def _wrap_user_dir() -> None:
    utils: Any = sys.modules.get("fairseq.utils")
    if utils is None or utils.import_user_module.__module__ == __name__:
        return
    original = utils.import_user_module

    def import_user_module(args: Any) -> None:
        from argparse import Namespace

        folder = getattr(args, "user_dir", None)
        if folder is None:
            return
        original(Namespace(user_dir=_locate(os.fspath(folder))))
        # The plugin has no such function yet if it is still being imported.
        attach = getattr(sys.modules.get(f"{_NAME}.plugin"), "attach", None)
        if attach is not None:
            attach()

    # fairseq keeps the folders that it has imported on the function.
    vars(import_user_module).update(vars(original))
    utils.import_user_module = import_user_module


def _locate(folder: str) -> str:
    """The package's own path if ``folder`` is its bare name or a link to it, else ``folder``."""
    from importlib.util import find_spec

    spec = find_spec(_NAME)
    if spec is None or spec.origin is None:
        return folder
    package = os.path.dirname(spec.origin)
    if os.path.realpath(folder) == os.path.realpath(package):
        return package
    if os.path.normpath(folder) == _NAME and (_NAME in sys.modules or not os.path.exists(folder)):
        return package
    return folder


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
