"""One direction of the scan in a single pass, compiled by Numba for the current processor."""

from __future__ import annotations

from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numba
import numpy as np
import torch
from torch import Tensor

f32 = np.float32
compiled: Any = numba.njit(
    fastmath={"contract", "arcp", "nnan", "ninf", "nsz"}, nogil=True, cache=True, error_model="numpy"
)
LANES = 16  # Threads divide the channels at multiples of a cache line.


def add_scan(total: Tensor, order: Tensor, u: Tensor, projected: Tensor, terms: Tensor) -> None:
    """Add the scan along `order` to `total`.

    `total` and `u` are (positions, channels). `projected` is (positions, rank + 2): the step's factors, B and
    C. `terms` is (rank + 3, channels): the step's weights and its bias, A and D.
    """
    arrays = [tensor.contiguous().numpy() for tensor in (total, order, u, projected, terms)]
    channels = u.shape[1]
    chunk_width = -(-channels // (LANES * torch.get_num_threads())) * LANES
    starts = range(0, channels, chunk_width)
    with ThreadPoolExecutor(len(starts)) as threads:
        list(
            threads.map(
                lambda start: _scan_channels(*arrays, start, min(start + chunk_width, channels)), starts
            )
        )


# The library's exp and log are scalar. These series have float32 accuracy, and vectorise.
@compiled
def _approximate_negative_exp(x: Any) -> Any:
    x = max(x, f32(-80))
    integer_part = np.int32(x * f32(1.442695041) - f32(0.5))
    x = x - f32(integer_part) * f32(0.693359375) + f32(integer_part) * f32(2.12194440e-4)
    tail = f32(1 / 6) + x * (f32(1 / 24) + x * (f32(1 / 120) + x * f32(1 / 720)))
    return (f32(1) + x * (f32(1) + x * (f32(0.5) + x * tail))) * np.int32((integer_part + 127) << 23).view(
        np.float32
    )


@compiled
def _approximate_log1p(x: Any) -> Any:
    """For x from 0 to 1, as 2 atanh(s)."""
    s = x / (f32(2) + x)
    q = s * s
    tail = f32(2 / 7) + q * (f32(2 / 9) + q * (f32(2 / 11) + q * f32(2 / 13)))
    return s * (f32(2) + q * (f32(2 / 3) + q * (f32(2 / 5) + q * tail)))


@compiled
def _scan_channels(total: Any, order: Any, u: Any, projected: Any, terms: Any, start: int, stop: int) -> None:
    terms = terms[:, start:stop].copy()
    bias, rate, skip = terms[-3], terms[-2], terms[-1]
    state, step, channel_state = np.zeros_like(bias), np.empty_like(bias), np.empty_like(bias)
    for position in order:
        for channel in range(len(step)):
            step[channel] = bias[channel]
        for factor_index in range(len(terms) - 3):
            factor = projected[position, factor_index]
            for channel in range(len(step)):
                step[channel] += factor * terms[factor_index, channel]
        b, c = projected[position, -2], projected[position, -1]
        output, inputs = total[position, start:stop], u[position, start:stop]
        # Short loops let the processor pipeline several vectors. The first two compute softplus.
        for channel in range(len(step)):
            channel_state[channel] = _approximate_negative_exp(-abs(step[channel]))
        for channel in range(len(step)):
            step[channel] = max(step[channel], f32(0)) + _approximate_log1p(channel_state[channel])
        for channel in range(len(step)):
            channel_state[channel] = _approximate_negative_exp(step[channel] * rate[channel])
        for channel in range(len(step)):
            state[channel] = channel_state[channel] * state[channel] + step[channel] * b * inputs[channel]
            output[channel] += c * state[channel] + skip[channel] * inputs[channel]
