"""Converting between networks and model files, which store large tensors in 8 or 16 bits."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

import torch
from numpy.typing import NDArray

from ..metadata import SAR, Description, ModelFileError
from ..networks.base import Network
from .delta import SCALE_SUFFIX
from .registry import create_network, load_exact_state_dict
from .stored_model import StoredModel

MEMBER_SEPARATOR = "/"  # The tensors of further ensemble members are named INDEX/NAME.
MIN_QUANTIZED_ELEMENTS = 10_000  # Smaller tensors save little space, and are the most sensitive to rounding.


@dataclass(frozen=True)
class Model:
    """A model in memory: its networks, its description and its optional fine-tuned head."""

    network: Network
    description: Description
    head: NDArray[Any] | None = None
    others: Sequence[Network] = ()  # Further ensemble members. All outputs are averaged.
    network_id: str = ""
    fusion: Mapping[str, NDArray[Any]] = field(default_factory=dict)
    flips: bool = False  # Test-time augmentation with the three mirror images.

    @property
    def is_sar(self) -> bool:
        """Whether the post-event image is SAR."""
        return self.description.sensor == SAR

    @property
    def networks(self) -> list[Network]:
        return [self.network, *self.others]


def serialize_model(model: Model, small: bool = True) -> bytes:
    """Return the model file's content, with large tensors in int8 if `small` and otherwise in float16.

    Fine-tuning changes weights by less than one int8 step, so fine-tuned models must not be `small`.
    """
    tensors = {}
    for index, network in enumerate(model.networks):
        for tensor_name, value in network.state_dict().items():
            name, tensor = (
                f"{index}{MEMBER_SEPARATOR}{tensor_name}" if index else tensor_name,
                value.cpu().contiguous(),
            )
            is_large = tensor.ndim > 1 and tensor.numel() >= MIN_QUANTIZED_ELEMENTS
            if is_large and not small:
                tensor = tensor.half()
            elif is_large:
                scale = tensor.abs().amax(tuple(range(1, tensor.ndim)), keepdim=True).clamp(min=1e-12) / 127
                tensors[name + SCALE_SUFFIX] = scale.numpy()
                tensor = (tensor / scale).round().to(torch.int8)
            tensors[name] = tensor.numpy()
    return StoredModel(asdict(model.network.architecture), model.description, tensors, model.head).serialize()


def build_model(stored: StoredModel) -> Model:
    """Build the networks on the CPU, in float32 and evaluation mode. Raises ModelFileError."""
    members: dict[str, dict[str, torch.Tensor]] = {"": {}}
    for name, array in stored.tensors.items():
        if not name.endswith(SCALE_SUFFIX):
            tensor, scale = torch.from_numpy(array), stored.tensors.get(name + SCALE_SUFFIX)
            member, _, tensor_name = name.rpartition(MEMBER_SEPARATOR)
            members.setdefault(member, {})[tensor_name] = (
                tensor if scale is None else tensor * torch.from_numpy(scale)
            )
    networks = []
    try:
        for tensors in members.values():
            networks.append(create_network(stored.architecture).eval())
            load_exact_state_dict(networks[-1], tensors)
    except (TypeError, ValueError, RuntimeError) as error:
        raise ModelFileError from error
    return Model(networks[0], stored.description, stored.head, networks[1:], stored.network_id, stored.fusion)
