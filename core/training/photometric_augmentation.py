"""Random changes of light, colour, sharpness and weather, applied to a batch on the training device."""

from __future__ import annotations

import torch
from torch import Tensor
from torch.nn import functional as F

CLOUDY_FRACTION = 0.08
PANCHROMATIC_FRACTION = 0.2
BLUR_RADIUS = 4


def augment_photometry(images: Tensor) -> tuple[Tensor, Tensor]:
    """Augment each image of (batch, 3, size, size). Also return the added cloud's opacity, in one channel."""
    x = _jitter_colour(images)
    is_panchromatic = _sample_bernoulli(x, PANCHROMATIC_FRACTION)
    x = x * (_sample_bernoulli(x, 0.4) * 0.3 * _generate_field(x, 3)).exp()  # Uneven light, and cloud shadow.
    haze = _sample_bernoulli(x, 0.35) * (
        0.7 * _sample_uniform(x, 0, 1) ** 1.5 + 0.1 * _generate_field(x, 3)
    ).clamp(0, 0.75)
    x = x.lerp(_sample_uniform(x, 0.45, 0.9) * _sample_uniform(x, 0.88, 1.08, channels=3), haze)
    x, opacity = _add_cloud(x)
    x = _blur_and_sharpen(x)
    grain = torch.randn_like(x[:, :1]) + 0.5 * torch.randn_like(x)
    x = x + _sample_bernoulli(x, 0.5) * _sample_uniform(x, 0, 0.03) * grain
    return x.lerp(_convert_to_panchromatic(x), is_panchromatic).clamp(0, 1), opacity


def _convert_to_panchromatic(x: Tensor) -> Tensor:
    """Mix the bands at random. A satellite's band reaches the near infrared, which brightens vegetation."""
    weights = _sample_uniform(x, 0.1, 1, channels=3)
    grey = (x * weights).sum(1, keepdim=True) / weights.sum(1, keepdim=True)
    greenness = (2 * x[:, 1:2] - x[:, :1] - x[:, 2:]).clamp(0, 0.25)
    return grey + _sample_bernoulli(x, 0.5) * _sample_uniform(x, 0, 1) * greenness


def _jitter_colour(x: Tensor) -> Tensor:
    grey = x.mean(1, keepdim=True)
    chroma = x - grey
    hue = _sample_uniform(x, -0.25, 0.25)
    chroma = chroma * hue.cos() + (chroma.roll(1, 1) - chroma.roll(-1, 1)) * hue.sin() / 3**0.5
    x = (grey + chroma * _sample_uniform(x, -0.7, 0.6).exp()).clamp(1e-4, 1)
    tinted = _sample_bernoulli(x, 0.8)
    x = x ** (_sample_uniform(x, -0.4, 0.4) + tinted * _sample_uniform(x, -0.1, 0.1, channels=3)).exp()
    x = (x - 0.4) * _sample_uniform(x, -0.35, 0.3).exp() + 0.4 + _sample_uniform(x, -0.08, 0.08)
    return (x * (1 + tinted * _sample_uniform(x, -0.1, 0.1, channels=3))).clamp(0, 1)


def _add_cloud(x: Tensor) -> tuple[Tensor, Tensor]:
    cloud_noise = (
        _generate_field(x, 2)
        + 0.5 * _generate_field(x, 5)
        + 0.22 * _generate_field(x, 12)
        + 0.1 * _generate_field(x, 28)
    )
    thickness = ((cloud_noise + _sample_uniform(x, -0.3, 1.6)) * _sample_uniform(x, 0.8, 2.5)).clamp(min=0)
    opacity = _sample_bernoulli(x, CLOUDY_FRACTION) * (1 - (-thickness.square()).exp())
    shading = _sample_uniform(x, 0.01, 0.07) * (
        _generate_field(x, 4) + 0.5 * _generate_field(x, 10) + 0.2 * _generate_field(x, 24) + cloud_noise
    )
    colour = (_sample_uniform(x, 0.65, 1.05) + shading) * _sample_uniform(x, 0.96, 1.04, channels=3)
    return x.lerp(colour, opacity), opacity


def _blur_and_sharpen(x: Tensor) -> Tensor:
    """Blur as a coarser sensor would, then sharpen as its provider might."""
    x = _apply_blur(x, 0.1 + _sample_bernoulli(x, 0.55) * (0.3 + 1.2 * _sample_uniform(x, 0, 1).square()))
    return x + _sample_bernoulli(x, 0.35) * _sample_uniform(x, 0, 1.5) * (
        x - _apply_blur(x, _sample_uniform(x, 0.7, 1.6))
    )


def _apply_blur(x: Tensor, sigma: Tensor) -> Tensor:
    offsets = torch.arange(-BLUR_RADIUS, BLUR_RADIUS + 1, device=x.device)
    kernels = (-0.5 * (offsets / sigma).square()).softmax(-1).repeat_interleave(3, 0)
    planes = F.pad(x, [BLUR_RADIUS] * 4, mode="reflect").flatten(0, 1)[None]
    planes = F.conv2d(planes, kernels, groups=len(kernels))
    return F.conv2d(planes, kernels.mT, groups=len(kernels)).reshape(x.shape)


def _generate_field(x: Tensor, cell_count: int) -> Tensor:
    """Return smooth noise with about `cell_count` cells across the image."""
    coarse = torch.randn(len(x), 1, cell_count + 1, cell_count + 1, device=x.device)
    return F.interpolate(coarse, x.shape[-2:], mode="bicubic", align_corners=True)


def _sample_uniform(x: Tensor, low: float, high: float, channels: int = 1) -> Tensor:
    return x.new_empty(len(x), channels, 1, 1).uniform_(low, high)


def _sample_bernoulli(x: Tensor, probability: float) -> Tensor:
    return x.new_empty(len(x), 1, 1, 1).bernoulli_(probability)
