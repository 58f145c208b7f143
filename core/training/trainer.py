"""The training loop: a cosine schedule over the time limit, and a moving average of the weights."""

from __future__ import annotations

import math
import os
import time
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from typing import Any

import torch
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn
from torch.utils.data import DataLoader

from ...models.backbones.convnext import ConvNeXt
from ...models.networks.base import Network
from ...models.networks.builtin import DamageNetwork
from ...models.networks.sar import SarNetwork
from ..protocol.options import TrainOptions
from .builtin_loss import Distiller, compute_batch_loss
from .crop_dataset import CropDataset
from .published import compute_published_loss
from .sar_dataset import SarCropDataset, compute_sar_loss

ENCODER_RATE = 1.5e-4
DISTILLED_RATE_TIMES_WIDTH = 0.032  # With a teacher, the encoder's rate is this over its first width.
TRANSFORMER_RATE, TRANSFORMER_LAYER_DECAY = 6e-5, 0.8  # For the teacher's last block, and each earlier one.
HEAD_RATE = 2e-3
MIN_COMPILED_MINUTES = 3  # Compiling takes about a minute.
NEW_TEACHER_LAYERS = ("encoder.project.", "encoder.up.", "encoder.down.")
WEIGHT_DECAY = 0.05
WARM_UP_FRACTION = 0.04
AVERAGED_FRACTION = 0.2  # The moving average spans about this fraction of the steps so far.
BATCH_SIZES = {"cpu": 8, "cuda": 64}
MAX_WORKERS = 14
LOSSES: dict[type, Any] = {DamageNetwork: compute_batch_loss, SarNetwork: compute_sar_loss}


@dataclass(frozen=True)
class Step:
    crops: int
    done: float  # The completed fraction of the run.
    loss: torch.Tensor
    average: Network


def train_network(
    network: Network,
    crops: CropDataset | SarCropDataset,
    options: TrainOptions,
    device: torch.device,
    teacher: DamageNetwork | None = None,
) -> Iterator[Step]:
    """Train until the step or time limit, yielding each step. A `teacher` is distilled into `network`."""
    on_gpu = device.type == "cuda"
    torch.backends.cudnn.benchmark = on_gpu
    network.to(device, memory_format=torch.channels_last).train()  # type: ignore[call-overload]
    # The first stage holds generic edges and colours, and is the costliest to train.
    for module in network.modules():
        if isinstance(module, ConvNeXt):
            module.train(module.stem[0].weight.requires_grad)  # type: ignore[arg-type]  # A frozen one drops no blocks.
            for stage in () if on_gpu else (module.stem, module.stages[0]):
                stage.requires_grad_(False)
    average = AveragedModel(network, use_buffers=False)
    compute_loss = LOSSES.get(type(network), compute_published_loss)
    parameters, encoder_rate = dict(network.named_parameters()), ENCODER_RATE
    if teacher and isinstance(network, DamageNetwork):
        distiller = Distiller(teacher, network).to(device)
        compute_loss = partial(compute_batch_loss, distiller=distiller)
        parameters |= dict(distiller.projection.named_parameters("projection"))
        encoder_rate = DISTILLED_RATE_TIMES_WIDTH / network.architecture.widths[0]
    if on_gpu and options.minutes >= MIN_COMPILED_MINUTES and find_spec("triton"):
        torch._dynamo.config.suppress_errors = True  # Without a C compiler, the modules run uncompiled.
        for compiled in (network, teacher):
            if isinstance(compiled, DamageNetwork):
                compiled.encoder.compile(dynamic=False)
    optimizer = _create_optimizer(parameters, encoder_rate)
    peak_rates = [group["lr"] for group in optimizer.param_groups]
    workers = min(MAX_WORKERS, (os.cpu_count() or 1) - 1) if on_gpu else 0
    batch_size = get_batch_size(options, device)
    loader: Any = DataLoader(crops, batch_size, num_workers=workers, pin_memory=on_gpu)

    start_time, done = 0.0, 0.0
    for step_count, batch in enumerate(loader, 1):
        schedule = min(1, (done + 1e-3) / WARM_UP_FRACTION) * (1 + math.cos(math.pi * done)) / 2
        for group, peak in zip(optimizer.param_groups, peak_rates):
            group["lr"] = peak * schedule
        loss = compute_loss(network, type(batch)(*(tensor.to(device, non_blocking=True) for tensor in batch)))
        optimizer.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(network.parameters(), 2.0)
        optimizer.step()
        average.multi_avg_fn = get_ema_multi_avg_fn(1 - 1 / (1 + AVERAGED_FRACTION * step_count))
        average.update_parameters(network)

        start_time = (
            start_time or time.monotonic()
        )  # The first step also starts the workers and picks kernels.
        done = max(
            (time.monotonic() - start_time) / (60 * options.minutes), step_count / (options.steps or math.inf)
        )
        yield Step(step_count * batch_size, min(done, 1), loss.detach(), average.module)  # type: ignore[arg-type]
        if done >= 1:
            return


def get_batch_size(options: TrainOptions, device: torch.device) -> int:
    """Return the requested batch size or the device's default, rounded up to an even number."""
    return 2 * math.ceil((options.batch_size or BATCH_SIZES[device.type]) / 2)  # Pairs alternate.


def _create_optimizer(
    parameters: dict[str, torch.nn.Parameter], encoder_rate: float
) -> torch.optim.Optimizer:
    block_indices = {
        name: int(name.split(".")[2]) for name in parameters if name.startswith("encoder.blocks.")
    }
    groups: dict[tuple[float, bool], list[torch.nn.Parameter]] = {}
    for name, parameter in parameters.items():
        if name in block_indices:
            rate = TRANSFORMER_RATE * TRANSFORMER_LAYER_DECAY ** (
                max(block_indices.values()) - block_indices[name]
            )
        elif name.startswith(("encoder.", "radar.")) and not name.startswith(NEW_TEACHER_LAYERS):
            rate = encoder_rate
        else:
            rate = HEAD_RATE
        groups.setdefault((rate, parameter.ndim > 1 and name.endswith("weight")), []).append(parameter)
    return torch.optim.AdamW(
        [
            {"params": members, "lr": rate, "weight_decay": WEIGHT_DECAY if is_decayed else 0.0}
            for (rate, is_decayed), members in groups.items()
        ],
        fused=True,
    )
