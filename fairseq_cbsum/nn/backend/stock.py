"""Whether a function or a layer is still the one that a fast op is tested against."""

import functools
import inspect
import linecache
import zlib
from types import CodeType
from typing import Any

import torch
from torch import nn

from fairseq_cbsum.kernels import native
from fairseq_cbsum.kernels.recurrence import Shared

# The checksum of each function's source text, as it is when the fast ops equal it.
STOCK = {
    "lstm.run_lstm": 0x088AF583,
    "recurrence.recurrence": 0x3436116F,
    "recurrence.State.reorder": 0x2500CBC7,
    "softmax.vocabulary_logits": 0x33106616,
    "softmax.word_log_probs": 0xB429E252,
    "softmax.logit_margin": 0x4E27C9F0,
    "softmax.draw_column": 0x51D72DEC,
    "pointer_decoder.PointerDecoder.scores": 0xFD5138A1,
    "pointer_decoder.PointerDecoder.attend": 0x259E26D6,
    "pointer_decoder.PointerDecoder.step": 0x3BA2ACED,
    "pointer_decoder.PointerDecoder.coverage_after": 0xE5702A0C,
    "pointer_decoder.PointerDecoder.unroll": 0x57EF354C,
    "pointer_decoder.PointerDecoder.mix": 0x476F7EE2,
    "copying.CopySlots.log_attention": 0x91177E6E,
    "copying.CopySlots.words_of": 0x3BE3414C,
    "next_word.NextWord.mixed": 0xA74473FA,
    "next_word.NextWord.top": 0xFCEE4615,
    "next_word.NextWord.draw": 0x96CE4735,
    "constraints.Constraints.restrict": 0xD50227E8,
    "search.Beams.select": 0x58C95A28,
}


def is_stock(function: Any) -> bool:
    """Whether ``function`` is as this package wrote it, and fast ops are not switched off."""
    code = getattr(function, "__code__", None)
    return code is not None and checksum(code) in STOCK.values() and native.limit() != "plain"


@functools.cache
def checksum(code: CodeType) -> int:
    """Of a function's source text; 0 if there is none."""
    lines = linecache.getlines(code.co_filename)[code.co_firstlineno - 1 :]
    return zlib.crc32("".join(inspect.getblock(lines)).encode()) if lines else 0


def is_exactly(kind: type[nn.Module], *layers: Any) -> bool:
    """Whether each of the ``layers`` is of that very class, with a bias and without a hook."""
    return all(
        type(layer) is kind
        and any(name.startswith("bias") for name, x in layer._parameters.items() if x is not None)
        and "forward" not in vars(layer)
        and not (layer._forward_hooks or layer._forward_pre_hooks or layer._backward_hooks)
        for layer in layers
    )


def stock_recurrence(decoder: Any, encoded: Any) -> Shared | None:
    """What the fused recurrences read, or None if the decoder's step is not the stock one."""
    methods = (decoder.unroll, decoder.step, decoder.attend, decoder.scores, decoder.coverage_after)
    if not all(map(is_stock, methods)):
        return None
    cells = [*decoder.lower, decoder.cell]
    if not (is_exactly(nn.Linear, decoder.input, decoder.W_s) and is_exactly(nn.LSTMCell, *cells)):
        return None
    weights = [torch.cat([cell.weight_ih, cell.weight_hh], dim=1) for cell in cells]
    biases = [cell.bias_ih + cell.bias_hh for cell in cells]
    return Shared(
        decoder.keys(encoded.states),
        encoded.states,
        decoder.w_c,
        decoder.v,
        [decoder.input.weight, *weights, decoder.W_s.weight],
        [decoder.input.bias, *biases, decoder.W_s.bias],
    )
