"""The distillation teacher: DINOv2-B at 8 px per token and a ConvNeXt stage, under the built-in heads."""

from __future__ import annotations

from collections.abc import Mapping

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ..backbones.convnext import ConvNeXt
from .builtin import Architecture, DamageNetwork

PATCH_PX, TOKEN_PX, HEAD_WIDTH = 14, 8, 64
TAP_COUNT = 4  # Evenly spaced blocks whose outputs are concatenated.
MAX_DROP_PATH = 0.15
DETAIL_WIDTH, TOKEN_WIDTH = 96, 384
HEADS = Architecture((2 * DETAIL_WIDTH, TOKEN_WIDTH, TOKEN_WIDTH), (1, 1, 1), (96, 192, 256), 128, 0, 96)


class TransformerBlock(nn.Module):
    """One DINOv2 block, initialised from the tensors of a transformers `Dinov2Layer`."""

    def __init__(self, tensors: Mapping[str, Tensor]) -> None:
        super().__init__()
        width = len(tensors["norm1.weight"])
        self.head_count = width // HEAD_WIDTH
        self.norm1, self.norm2 = nn.LayerNorm(width, 1e-6), nn.LayerNorm(width, 1e-6)
        self.qkv, self.proj = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.fc1, self.fc2 = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)
        self.scale1, self.scale2 = (nn.Parameter(tensors[f"layer_scale{index}.lambda1"]) for index in (1, 2))
        sources = {
            self.norm1: ["norm1"],
            self.norm2: ["norm2"],
            self.qkv: [f"attention.attention.{part}" for part in ("query", "key", "value")],
            self.proj: ["attention.output.dense"],
            self.fc1: ["mlp.fc1"],
            self.fc2: ["mlp.fc2"],
        }
        for layer, names in sources.items():
            layer.load_state_dict(
                {key: torch.cat([tensors[f"{name}.{key}"] for name in names]) for key in ("weight", "bias")}
            )

    def forward(self, x: Tensor, drop_path_scales: Tensor) -> Tensor:
        """`x` is (batch, tokens, width), and `drop_path_scales` (2, batch, 1, 1)."""
        q, k, v = self.qkv(self.norm1(x)).unflatten(-1, (3, self.head_count, -1)).permute(2, 0, 3, 1, 4)
        attended = self.proj(F.scaled_dot_product_attention(q, k, v).transpose(1, 2).flatten(2))
        x = x + drop_path_scales[0] * self.scale1 * attended
        return x + drop_path_scales[1] * self.scale2 * self.fc2(F.gelu(self.fc1(self.norm2(x))))


class TeacherEncoder(nn.Module):
    """Maps square images of `size_px` to feature maps at strides 4, 8 and 16."""

    positions: Tensor
    class_token: Tensor

    def __init__(self, dino: Mapping[str, Tensor], convnext: Mapping[str, Tensor], size_px: int) -> None:
        super().__init__()
        self.grid_size = size_px // TOKEN_PX
        positions = dino["embeddings.position_embeddings"]
        width, source_grid_size = positions.shape[-1], round((positions.shape[1] - 1) ** 0.5)
        self.patches = nn.Conv2d(3, width, PATCH_PX, PATCH_PX).requires_grad_(False)
        self.patches.load_state_dict(_select_tensors(dino, "embeddings.patch_embeddings.projection."))
        self.register_buffer("class_token", dino["embeddings.cls_token"] + positions[:, :1])
        grid = positions[:, 1:].mT.unflatten(2, (source_grid_size, source_grid_size))
        self.register_buffer("positions", F.interpolate(grid, self.grid_size, mode="bicubic"))
        depth = sum(name.endswith("norm1.weight") for name in dino)
        self.blocks = nn.ModuleList(
            TransformerBlock(_select_tensors(dino, f"encoder.layer.{index}.")) for index in range(depth)
        )
        self.detail = ConvNeXt((DETAIL_WIDTH,), (3,))
        self.detail.load_pretrained(convnext)
        self.project = nn.Conv2d(TAP_COUNT * width, TOKEN_WIDTH, 1)
        self.up = nn.ConvTranspose2d(TOKEN_WIDTH, DETAIL_WIDTH, 2, 2)
        self.down = nn.Conv2d(TOKEN_WIDTH, TOKEN_WIDTH, 2, 2)

    def forward(self, image: Tensor) -> list[Tensor]:
        x = self.patches(F.interpolate(image, self.grid_size * PATCH_PX, mode="bicubic")) + self.positions
        x = torch.cat([self.class_token.expand(len(x), -1, -1), x.flatten(2).mT], 1)
        taps = []
        for index, block in enumerate(self.blocks):
            scales = x.new_ones(2, len(x), 1, 1)
            if self.training:
                keep_probability = 1 - MAX_DROP_PATH * index / len(self.blocks)
                scales = scales.bernoulli_(keep_probability) / keep_probability
            x = block(x, scales)
            if (index + 1) % (len(self.blocks) // TAP_COUNT) == 0:
                taps.append(F.layer_norm(x[:, 1:], x.shape[-1:]))
        grid = torch.cat(taps, -1).unflatten(1, (self.grid_size, self.grid_size))
        tokens = self.project(grid.permute(0, 3, 1, 2))
        detail = F.layer_norm(self.detail(image)[0].permute(0, 2, 3, 1), (DETAIL_WIDTH,)).permute(0, 3, 1, 2)
        return [torch.cat([detail, self.up(tokens)], 1), tokens, self.down(tokens)]


def build_teacher(dino: Mapping[str, Tensor], convnext: Mapping[str, Tensor], size_px: int) -> DamageNetwork:
    """Build a teacher for crops of `size_px`, from the pretrained tensors of DINOv2 and of ConvNeXt-T."""
    network = DamageNetwork(HEADS)
    network.register_module("encoder", TeacherEncoder(dino, convnext, size_px))
    return network


def _select_tensors(tensors: Mapping[str, Tensor], prefix: str) -> dict[str, Tensor]:
    return {name.removeprefix(prefix): tensor for name, tensor in tensors.items() if name.startswith(prefix)}
