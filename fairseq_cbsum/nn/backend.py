"""The one place that lets fast code from ``ops`` stand in for plain code in ``nn``.

A fast op stands in only for the code that it is tested against. A function that was edited,
overridden or patched runs as it is written, and so does a layer that was replaced or has a hook.
"""

import functools
import inspect
import linecache
import logging
import zlib
from collections.abc import Callable
from types import CodeType
from typing import Any, TypeVar, cast

import torch
from torch import Tensor, nn

from fairseq_cbsum.ops import native, output, wide_rows
from fairseq_cbsum.ops.lstm import fused_lstm
from fairseq_cbsum.ops.recurrence import FusedRecurrence, Shared
from fairseq_cbsum.precision import precise

logger = logging.getLogger(__name__)

Function = TypeVar("Function", bound=Callable[..., Any])

# The checksum of each function's source text, as it is when the fast ops equal it.
STOCK = {
    "run_lstm": 0x992289D7,
    "recurrence": 0x3436116F,
    "vocabulary_logits": 0xE0728204,
    "word_log_probs": 0xB429E252,
    "logit_margin": 0x4E27C9F0,
    "top": 0xD6B9DF53,
    "draw": 0x5C7E7D9F,
    "PointerDecoder.scores": 0xFD5138A1,
    "PointerDecoder.attend": 0x1A38AA65,
    "PointerDecoder.step": 0x883A5382,
    "PointerDecoder.coverage_after": 0xE5702A0C,
    "PointerDecoder.unroll": 0xD8EE87BA,
    "PointerDecoder.mix": 0x476F7EE2,
}


def accelerated(plain: Function) -> Function:
    """Let the function below of the same name, with an underscore, stand in for ``plain``.

    That one returns None for arguments that it does not cover.
    """
    fast = globals()[f"_{plain.__name__}"]

    @functools.wraps(plain)
    def fastest(*arguments: Any, **options: Any) -> Any:
        found = fast(*arguments, **options) if is_stock(plain) else None
        return plain(*arguments, **options) if found is None else found

    return cast(Function, fastest)


def is_stock(function: Any) -> bool:
    """Whether ``function`` is as this package wrote it, and fast ops are not switched off."""
    code = getattr(function, "__code__", None)
    return code is not None and checksum(code) in STOCK.values() and native.limit() != "plain"


@functools.cache
def checksum(code: CodeType) -> int:
    """Of a function's source text; 0 if there is none."""
    lines = linecache.getlines(code.co_filename)[code.co_firstlineno - 1 :]
    return zlib.crc32("".join(inspect.getblock(lines)).encode()) if lines else 0


def _is_exactly(kind: type[nn.Module], *layers: Any) -> bool:
    return all(
        type(layer) is kind
        and getattr(layer, "bias", False) is not None
        and "forward" not in vars(layer)
        and not (layer._forward_hooks or layer._forward_pre_hooks or layer._backward_hooks)
        for layer in layers
    )


def _run_lstm(
    lstm: nn.LSTM, inputs: Tensor, lengths: Tensor, start: tuple[Tensor, Tensor] | None = None
) -> Any:
    is_simple = _is_exactly(nn.LSTM, lstm) and lstm.num_layers == 1 and not lstm.proj_size
    if not (is_simple and lstm.bias and native.handles(precise(inputs))):
        return None
    h, c = start or torch.zeros(2, len(inputs), lstm.hidden_size, dtype=torch.float32)
    return fused_lstm(lstm, inputs, lengths, h, c)


def _recurrence(decoder: Any, encoded: Any, group: int) -> FusedRecurrence | None:
    if not native.handles(encoded.h):
        return None
    methods = (decoder.unroll, decoder.step, decoder.attend, decoder.scores, decoder.coverage_after)
    cells = [*decoder.lower, decoder.cell]
    if not (
        all(map(is_stock, methods))
        and _is_exactly(nn.Linear, decoder.input, decoder.W_s)
        and _is_exactly(nn.LSTMCell, *cells)
        and all(cell.bias for cell in cells)
    ):
        _say_once("the pointer decoder's step is not the stock one, so it runs in plain torch")
        return None
    weights = [torch.cat([cell.weight_ih, cell.weight_hh], dim=1) for cell in cells]
    biases = [cell.bias_ih + cell.bias_hh for cell in cells]
    shared = Shared(
        decoder.keys(encoded.states),
        encoded.states,
        decoder.w_c,
        decoder.v,
        [decoder.input.weight, *weights, decoder.W_s.weight],
        [decoder.input.bias, *biases, decoder.W_s.bias],
    )
    return FusedRecurrence.of(shared, encoded.lengths, decoder.config.coverage, group)


def _word_log_probs(layer: Any, *arguments: Any) -> Tensor | None:
    return output.word_log_probs(layer, *arguments) if _is_exactly(nn.Linear, layer) else None


def _logit_margin(layer: Any, *arguments: Any) -> Tensor | None:
    return output.logit_margin(layer, *arguments) if _is_exactly(nn.Linear, layer) else None


def _vocabulary_logits(layer: Any, features: Tensor) -> Any:
    covered = _is_exactly(nn.Linear, layer) and not torch.is_grad_enabled()
    return output.vocabulary_logits(layer, features) if covered else None


_top = wide_rows.wide_topk
_draw = wide_rows.wide_draw
_say_once = functools.cache(logger.info)
