"""Triton kernels that take an LSTM through all of its steps in one launch.

The grid is over blocks of hidden units, blocks of rows, and the D directions. A step reads all
units of the step before, so the programs of one block of rows and one direction wait for each
other. They are neighbours in the grid, which a GPU starts together.

The tensors are [rows, S, D, ...], with a text at the positions from 1 to its length. What lies
before and after it is zero, or is the first state.
"""

import triton
import triton.language as tl

from fairseq_cbsum.ops.gpu.step_kernels import tanh

_SIZES = ["rows", "S", "first", "last"]


@triton.jit
def _counter(arrived):
    return arrived + tl.program_id(2) * tl.num_programs(1) + tl.program_id(1)


@triton.jit
def _arrive(arrived):
    tl.debug_barrier()
    tl.atomic_add(_counter(arrived), 1, sem="release")


@triton.jit
def _wait(arrived, steps):
    """Until all blocks of units have done so many ``steps``."""
    while tl.atomic_add(_counter(arrived), 0, sem="acquire") < steps * tl.num_programs(0):
        pass
    tl.debug_barrier()


@triton.jit
def _places(lengths, rows, S, step, D: tl.constexpr, ROWS: tl.constexpr):
    """Whether each row has this ``step``, its place, and the distance to that of the next one."""
    row, direction = tl.program_id(1) * ROWS + tl.arange(0, ROWS)[:, None], tl.program_id(2)
    length = tl.load(lengths + row, row < rows, 0)
    position = tl.where(direction == 0, step + 1, length - step)
    return step < length, (row * S + position) * D + direction, (1 - 2 * direction) * D


@triton.jit(do_not_specialize=_SIZES)
def lstm(
    gates, weight, lengths, h, c, arrived, rows, S, first, last,
    H: tl.constexpr, D: tl.constexpr, ROWS: tl.constexpr, UNITS: tl.constexpr,
    INNER: tl.constexpr, PRECISION: tl.constexpr,
):  # fmt: skip
    """Turns the inputs' sums into the ``gates``, and sets h and c. ``weight`` is [D, 4H, H]."""
    j = tl.program_id(0) * UNITS + tl.arange(0, UNITS)[None, :]
    # The product's columns hold each unit's four gates side by side.
    column = tl.arange(0, 4 * UNITS)[None, :]
    unit = tl.program_id(0) * UNITS + column // 4
    weight += ((4 * tl.program_id(2) + column % 4) * H + unit) * H
    step = first
    while step < last:
        is_word, place, onward = _places(lengths, rows, S, step, D, ROWS)
        z, inside = gates + place * 4 * H + j, is_word & (j < H)
        take, keep = tl.load(z, inside, 0.0), tl.load(z + H, inside, 0.0)
        new, out = tl.load(z + 2 * H, inside, 0.0), tl.load(z + 3 * H, inside, 0.0)
        cell = tl.load(c + (place - onward) * H + j, inside, 0.0)
        _wait(arrived, step - first)
        sums = tl.zeros((ROWS, 4 * UNITS), tl.float32)
        for start in range(0, H, INNER):
            k = start + tl.arange(0, INNER)
            before = tl.load(h + (place - onward) * H + k[None, :], is_word & (k < H)[None, :], 0.0)
            tile = tl.load(weight + k[:, None], (k < H)[:, None] & (unit < H), 0.0)
            sums = tl.dot(before, tile, sums, input_precision=PRECISION)
        even, odd = tl.split(tl.reshape(sums, (ROWS, UNITS, 2, 2)))
        to_take, to_new = tl.split(even)
        to_keep, to_out = tl.split(odd)
        take, keep = tl.sigmoid(take + to_take), tl.sigmoid(keep + to_keep)
        new, out = tanh(new + to_new), tl.sigmoid(out + to_out)
        cell = keep * cell + take * new
        tl.store(h + place * H + j, out * tanh(cell), inside)
        tl.store(c + place * H + j, cell, inside)
        _arrive(arrived)
        tl.store(z, take, inside)
        tl.store(z + H, keep, inside)
        tl.store(z + 2 * H, new, inside)
        tl.store(z + 3 * H, out, inside)
        step += 1


@triton.jit(do_not_specialize=_SIZES)
def lstm_backward(
    gates, weight, lengths, c, d_gates, d_h, d_c, arrived, rows, S, first, last,
    H: tl.constexpr, D: tl.constexpr, ROWS: tl.constexpr, UNITS: tl.constexpr,
    INNER: tl.constexpr, PRECISION: tl.constexpr,
):  # fmt: skip
    """Sets ``d_gates``, and adds to ``d_c`` what reaches it from later steps.

    ``weight`` is [D, H, 4H]. ``first`` and ``last`` count the steps from the end.
    """
    j = tl.program_id(0) * UNITS + tl.arange(0, UNITS)[None, :]
    # Each gate's share of the product is a product of its own, so that four run at once.
    gate = tl.arange(0, 4)[:, None, None] * H
    weight += (tl.program_id(2) * H + j[None]) * 4 * H + gate
    step = first
    while step < last:
        is_word, place, onward = _places(lengths, rows, S, S - 3 - step, D, ROWS)
        z, own, inside = place * 4 * H + j, place * H + j, is_word & (j < H)
        take, keep = tl.load(gates + z, inside, 0.0), tl.load(gates + z + H, inside, 0.0)
        new, out = tl.load(gates + z + 2 * H, inside, 0.0), tl.load(gates + z + 3 * H, inside, 0.0)
        t, c_before = (
            tanh(tl.load(c + own, inside, 0.0)),
            tl.load(c + own - onward * H, inside, 0.0),
        )
        d_out, d_cell = tl.load(d_h + own, inside, 0.0), tl.load(d_c + own, inside, 0.0)
        d_before = tl.load(d_c + own - onward * H, inside, 0.0)
        _wait(arrived, step - first)
        sums, d_later = tl.zeros((4, ROWS, UNITS), tl.float32), d_gates + (place + onward) * 4 * H
        for start in range(0, H, INNER):
            k = start + tl.arange(0, INNER)
            across, down = k[None, None, :], k[None, :, None]
            later = tl.load(d_later[None] + gate + across, is_word[None] & (across < H), 0.0)
            tile = tl.load(weight + down, (down < H) & (j < H)[None], 0.0)
            sums = tl.dot(later, tile, sums, input_precision=PRECISION)
        d_out += tl.sum(sums, 0)
        d_cell += d_out * out * (1 - t * t)
        tl.store(d_gates + z, d_cell * new * take * (1 - take), inside)
        tl.store(d_gates + z + H, d_cell * c_before * keep * (1 - keep), inside)
        tl.store(d_gates + z + 2 * H, d_cell * take * (1 - new * new), inside)
        tl.store(d_gates + z + 3 * H, d_out * t * out * (1 - out), inside)
        tl.store(d_c + own - onward * H, d_before + d_cell * keep, inside)
        _arrive(arrived)
        step += 1
