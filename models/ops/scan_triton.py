"""One direction of the scan as a single Triton kernel. It has run only in Triton's interpreter."""

# No `from __future__ import annotations`: Triton reads them.
from typing import Any

import triton
import triton.language as tl
from torch import Tensor

jit: Any = triton.jit
STEPS, CHANNELS = 128, 16


def add_scan(total: Tensor, order: Tensor, u: Tensor, projected: Tensor, terms: Tensor) -> None:
    """As `scan_cpu.add_scan`."""
    tensors = [tensor.contiguous() for tensor in (total, order, u, projected, terms)]
    _scan_channels[(triton.cdiv(u.shape[1], CHANNELS),)](*tensors, *u.shape, len(terms) - 3, STEPS, CHANNELS)


@jit
def _combine_steps(decay: Any, drive: Any, next_decay: Any, next_drive: Any) -> Any:
    return decay * next_decay, drive * next_decay + next_drive


@jit
def _scan_channels(
    total: Any,
    order: Any,
    u: Any,
    projected: Any,
    terms: Any,
    length: Any,
    width: Any,
    rank: tl.constexpr,
    steps: tl.constexpr,
    lanes: tl.constexpr,
) -> None:
    channel = tl.program_id(0) * lanes + tl.arange(0, lanes)[None, :]
    bias = tl.load(terms + rank * width + channel, channel < width, 0.0)
    rate = tl.load(terms + (rank + 1) * width + channel, channel < width, 0.0)
    skip = tl.load(terms + (rank + 2) * width + channel, channel < width, 0.0)
    step_offsets = tl.arange(0, steps)[:, None]
    previous_state = tl.zeros((1, lanes), tl.float32)
    for first in range(0, length, steps):
        is_in_range = first + step_offsets < length
        position = tl.load(order + first + step_offsets, is_in_range, 0)
        addresses, inside = position * width + channel, is_in_range & (channel < width)
        inputs, row, x = tl.load(u + addresses, inside, 0.0), projected + position * (rank + 2), bias
        for factor_index in tl.static_range(rank):
            x = x + tl.load(row + factor_index, is_in_range, 0.0) * tl.load(
                terms + factor_index * width + channel, channel < width, 0.0
            )
        step_size = tl.maximum(x, 0.0) + tl.log(1 + tl.exp(-tl.abs(x)))
        b, c = tl.load(row + rank, is_in_range, 0.0), tl.load(row + rank + 1, is_in_range, 0.0)
        decay, drive = tl.associative_scan(
            (tl.exp(step_size * rate), step_size * b * inputs), 0, _combine_steps
        )
        state = decay * previous_state + drive
        tl.store(
            total + addresses, tl.load(total + addresses, inside, 0.0) + c * state + skip * inputs, inside
        )
        previous_state = tl.sum(tl.where(step_offsets == steps - 1, state, 0.0), 0)[None, :]
