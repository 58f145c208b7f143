"""A radial basis function layer, for classifiers with a few hundred training examples."""

from __future__ import annotations

import torch
from torch import Tensor, nn

RIDGE = 0.05
GAIN = 20  # Scales the outputs to a standard deviation near 1.


class KernelLayer(nn.Module):
    """The whitened kernel between an input and the landmarks, the first training inputs (Nyström)."""

    count: Tensor
    landmarks: Tensor
    scale: Tensor
    whitening: Tensor
    centre: Tensor

    def __init__(self, input_width: int, landmark_count: int) -> None:
        super().__init__()
        self.register_buffer("count", torch.zeros(1))
        self.register_buffer("landmarks", torch.zeros(landmark_count, input_width))
        self.register_buffer("scale", torch.zeros(input_width))
        self.register_buffer("whitening", torch.zeros(landmark_count, landmark_count))
        self.register_buffer("centre", torch.zeros(landmark_count))

    def forward(self, x: Tensor, feature_weights: Tensor) -> Tensor:
        """`x` is (rows, input_width). `feature_weights` (input_width,) scales the standardised inputs."""
        with torch.autocast(x.device.type, enabled=False):
            if torch.is_grad_enabled() and self.count < len(self.landmarks):
                self._add_landmarks(x.detach().float(), feature_weights)
            return GAIN * (self._compute_kernel(x.float()) @ self.whitening - self.centre)

    def reset_landmarks(self, x: Tensor, feature_weights: Tensor) -> None:
        """Replace all landmarks with the first rows of `x`."""
        self.count = torch.zeros_like(self.count)
        self._add_landmarks(x, feature_weights)

    def _compute_kernel(self, x: Tensor) -> Tensor:
        queries, keys = ((rows - self.landmarks[0]) * self.scale for rows in (x, self.landmarks))
        return (2 * queries @ keys.T - queries.square().sum(1, True) - keys.square().sum(1)).exp()

    def _add_landmarks(self, x: Tensor, feature_weights: Tensor) -> None:
        """Buffers are replaced rather than modified, since autograd may still hold the earlier ones."""
        previous_count, capacity = int(self.count), len(self.landmarks)
        count = min(previous_count + len(x), capacity)
        self.landmarks = torch.cat(
            [self.landmarks[:previous_count], x[: count - previous_count], self.landmarks[count:]]
        )
        self.count = self.count + count - previous_count
        if count < 2 or (count < capacity and count.bit_length() == previous_count.bit_length()):
            return
        landmarks = self.landmarks[:count]
        self.scale = feature_weights / feature_weights.norm() / (landmarks.var(0) + 1e-3).sqrt()
        kernel_matrix = self._compute_kernel(landmarks)
        eigenvalues, eigenvectors = torch.linalg.eigh(kernel_matrix[:, :count])
        whitening = eigenvectors * (eigenvalues.clamp(min=0) + RIDGE).rsqrt() @ eigenvectors.T
        self.whitening = nn.functional.pad(whitening, (0, capacity - count) * 2)
        self.centre = (kernel_matrix @ self.whitening).mean(0)
