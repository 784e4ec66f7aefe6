"""The one place that lets fast code from ``ops`` stand in for plain code in ``nn``.

A fast op stands in only for the code that it is tested against. A function that was edited,
overridden or patched runs as it is written, and so does a layer that was replaced or has a hook.
"""

import functools
import logging
from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from typing import Any, TypeVar, cast

import torch

from fairseq_cbsum.errors import CbsumError
from fairseq_cbsum.kernels import native
from fairseq_cbsum.nn.backend import cpu
from fairseq_cbsum.nn.backend.cpu import approximately
from fairseq_cbsum.nn.backend.stock import is_stock

__all__ = ["accelerated", "approximately", "guarded", "is_stock", "switch"]

logger = logging.getLogger(__name__)

Function = TypeVar("Function", bound=Callable[..., Any])


@dataclass
class GpuSwitch:
    """The GPU back end is on or off for the whole process."""

    is_wanted: bool = False
    has_failed: bool = False
    # The module ``gpu``, once it has passed its check.
    ops: Any = None


switch = GpuSwitch()


def accelerated(plain: Function) -> Function:
    """Let the function of the same name in ``gpu`` or ``cpu`` stand in for ``plain``."""
    name = plain.__name__

    @functools.wraps(plain)
    def fastest(*arguments: Any, **options: Any) -> Any:
        for ops in (switch.ops, cpu):
            fast = getattr(ops, name, None)
            if fast and is_stock(plain) and (found := fast(*arguments, **options)) is not None:
                return found
        return plain(*arguments, **options)

    return cast(Function, fastest)


def guarded(function: Function) -> Function:
    """For a function that first takes a pointer decoder and its articles, or lists of such.

    The GPU back end is compared with the plain code on the first of these batches. If it differs,
    or fails then or later, it is switched off with one warning and the call goes on without it.
    """

    @functools.wraps(function)
    def safely(decoder: Any, encoded: Any, *arguments: Any, **options: Any) -> Any:
        if (switch.is_wanted or native.limit() == "triton") and not switch.has_failed:
            first = (decoder, encoded) if callable(decoder) else (decoder[0], encoded[0])
            try:
                # Triton launches on the current device, which need not be the model's.
                with torch.cuda.device_of(first[1].h):
                    if switch.ops is None:
                        import_module(f"{__name__}.self_check").switch_on(switch, *first)
                    return function(decoder, encoded, *arguments, **options)
            except (CbsumError, torch.OutOfMemoryError):
                raise
            except Exception as error:
                switch.ops, switch.has_failed = None, True
                cause = type(error).__name__ + ": " + str(error).strip().rpartition("\n")[2]
                logger.warning(f"the GPU kernels are off, and plain torch runs instead ({cause})")
        return function(decoder, encoded, *arguments, **options)

    return cast(Function, safely)
