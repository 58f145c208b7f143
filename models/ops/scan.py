"""ChangeMamba's four-way selective scan, in portable torch, and through a fused kernel where there is one."""

from __future__ import annotations

import math
import os
from collections.abc import Callable
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from .layers import Mlp

DIRECTIONS = 4
MIN_FUSED_ELEMENTS = 1_200_000  # The bundled model's maps are smaller, and would not repay importing Numba.
TRITON_VARIABLE = "BDA_TRITON"

Kernel = Callable[[Tensor, Tensor, Tensor, Tensor, Tensor], None]

# Initial step sizes. They limit the memory to a few positions, so that training on small crops transfers to
# large tiles.
INITIAL_STEPS = (0.1, 1.0)


def _solve_by_halving(decay: Tensor, drive: Tensor) -> Tensor:
    """Combine adjacent steps and recurse: linear work, logarithmic depth, and no division."""
    length = drive.shape[-2]
    if length == 1:
        return drive.clone()
    even, odd, later_even = (
        (..., steps, slice(None)) for steps in (slice(0, length - 1, 2), slice(1, None, 2), slice(2, None, 2))
    )
    state = torch.empty_like(drive)
    state[..., 0, :] = drive[..., 0, :]
    state[odd] = _solve_by_halving(
        decay[odd] * decay[even], torch.addcmul(drive[odd], decay[odd], drive[even])
    )
    state[later_even] = torch.addcmul(drive[later_even], decay[later_even], state[..., 1 : length - 1 : 2, :])
    return state


class _Recurrence(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, decay: Tensor, drive: Tensor) -> Tensor:
        state = _solve_by_halving(decay, drive)
        ctx.save_for_backward(decay, state)
        return state

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, Tensor]:
        # The gradient follows the same recurrence in reverse order.
        decay, state = ctx.saved_tensors
        drive_gradient = _solve_by_halving(decay.roll(-1, -2).flip(-2), gradients[0].flip(-2)).flip(-2)
        return drive_gradient * F.pad(state[..., :-1, :], (0, 0, 1, 0)), drive_gradient


def solve_recurrence(decay: Tensor, drive: Tensor) -> Tensor:
    """Return h[t] = decay[t] h[t - 1] + drive[t], starting from 0. All are (..., steps, channels)."""
    return _Recurrence.apply(decay, drive)


class ScanOperator(nn.Module):
    """Maps (batch, height, width, channels) to the same shape. Tensor names are the authors'."""

    def __init__(self, width: int) -> None:
        super().__init__()
        inner = 2 * width
        self.rank = math.ceil(width / 16)
        self.in_proj = nn.Linear(width, inner, bias=False)
        self.conv2d = nn.Conv2d(inner, inner, 3, padding=1, groups=inner, bias=False)
        self.x_proj_weight = _create_uniform_parameter((DIRECTIONS, self.rank + 2, inner), inner**-0.5)
        self.dt_projs_weight = _create_uniform_parameter((DIRECTIONS, inner, self.rank), self.rank**-0.5)
        self.dt_projs_bias = nn.Parameter(
            torch.empty(DIRECTIONS, inner).uniform_(*INITIAL_STEPS).expm1().log()
        )
        self.A_logs = nn.Parameter(torch.zeros(DIRECTIONS * inner, 1))
        self.Ds = nn.Parameter(torch.ones(DIRECTIONS * inner))
        self.out_norm = nn.LayerNorm(inner)
        self.out_proj = nn.Linear(inner, width, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        u = F.silu(self.conv2d(self.in_proj(x).permute(0, 3, 1, 2)), inplace=True).permute(0, 2, 3, 1)
        kernel = _select_kernel(u)
        return self.out_proj(self.out_norm(self.scan_fused(u, kernel) if kernel else self.scan_portable(u)))

    def scan_fused(self, u: Tensor, add_scan: Kernel) -> Tensor:
        """Scan `u` with a kernel that indexes it in each direction's order, without copying it."""
        _, height, width, inner = u.shape
        by_rows = torch.arange(height * width, device=u.device)
        by_columns = by_rows.view(height, width).T.flatten()
        rates, skips = (values.view(DIRECTIONS, 1, inner) for values in (-self.A_logs.exp(), self.Ds))
        terms = torch.cat([self.dt_projs_weight.mT, self.dt_projs_bias[:, None], rates, skips], 1)
        merged = u.new_zeros(u.shape)
        for total, image in zip(merged.flatten(1, 2), u.flatten(1, 2)):
            projected = (image @ self.x_proj_weight.flatten(0, 1).T).split(self.rank + 2, 1)
            for direction, order in enumerate((by_rows, by_columns, by_rows.flip(0), by_columns.flip(0))):
                add_scan(total, order, image, projected[direction], terms[direction])
        return merged

    def scan_portable(self, u: Tensor) -> Tensor:
        """Scan `u` (batch, height, width, channels) in plain torch, with a gradient."""
        batch, height, width, _ = u.shape
        merged = torch.zeros_like(u)
        # One direction at a time: on a large map, all four at once would take gigabytes.
        for is_transposed, sequence in enumerate((u.flatten(1, 2), u.transpose(1, 2).flatten(1, 2))):
            y = self._scan(sequence, is_transposed) + self._scan(sequence.flip(1), is_transposed + 2).flip(1)
            merged = merged + (
                y.view(batch, width, height, -1).transpose(1, 2)
                if is_transposed
                else y.view(batch, height, width, -1)
            )
        return merged

    def _scan(self, u: Tensor, direction: int) -> Tensor:
        """`u` is (batch, steps, channels). The state is float32 whatever the input's precision."""
        r, b, c = (u @ self.x_proj_weight[direction].T).split([self.rank, 1, 1], -1)
        step = F.softplus((r @ self.dt_projs_weight[direction].T).float() + self.dt_projs_bias[direction])
        rate = -self.A_logs.view(DIRECTIONS, -1)[direction].float().exp()
        state = solve_recurrence((step * rate).exp(), step * b * u)
        return (c * state + self.Ds.view(DIRECTIONS, -1)[direction] * u).to(u.dtype)


class ScanBlock(nn.Module):
    """The operator and an MLP, each with a norm and a shortcut, on (batch, channels, height, width)."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.op = ScanOperator(width)
        self.norm2 = nn.LayerNorm(width)
        self.mlp = Mlp(width)

    def forward(self, x: Tensor) -> Tensor:
        x = x.permute(0, 2, 3, 1)
        x = x + self.op(self.norm(x))
        return (x + self.mlp.apply_normalized(self.norm2, x)).permute(0, 3, 1, 2)


def _select_kernel(u: Tensor) -> Kernel | None:
    """Return the fused kernel for `u`, or None. The kernels have no gradient, and work in float32."""
    if torch.is_grad_enabled() or u.dtype != torch.float32 or u.numel() < MIN_FUSED_ELEMENTS:
        return None
    if u.is_cpu or (u.is_cuda and os.environ.get(TRITON_VARIABLE) and find_spec("triton")):
        return import_module(".scan_cpu" if u.is_cpu else ".scan_triton", __package__).add_scan
    return None


def _create_uniform_parameter(shape: tuple[int, ...], bound: float) -> nn.Parameter:
    return nn.Parameter(torch.empty(shape).uniform_(-bound, bound))
