"""The built-in network's and the teacher's pretrained encoders, from Hugging Face or from a local file."""

from __future__ import annotations

from dataclasses import dataclass

from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from ...models.io.serialization import Model
from ...models.metadata import FOUR_GRADES, Description
from ...models.networks.builtin import PICO_ARCHITECTURE, Architecture, DamageNetwork
from ...models.networks.teacher import build_teacher
from ..errors import InputError
from ..protocol.options import BUILTIN, PICO

RESOLUTION_M = 0.5


@dataclass(frozen=True)
class Checkpoint:
    repository: str
    revision: str

    def load_tensors(self, local_path: str | None = None) -> dict[str, Tensor]:
        """Read `local_path`, or else download the pinned revision."""
        from huggingface_hub import hf_hub_download

        try:
            return load_file(
                local_path or hf_hub_download(self.repository, "model.safetensors", revision=self.revision)
            )
        except (OSError, SafetensorError) as error:
            raise self.describe_failure(local_path) from error

    def describe_failure(self, local_path: str | None) -> InputError:
        remedy = "" if self is DINOV2 else " Pass its model.safetensors as --encoder, or continue a --model."
        return InputError(f"Cannot load {self.repository} from {local_path or 'huggingface.co'}.{remedy}")


CONVNEXT_TINY = Checkpoint(
    "timm/convnext_tiny.in12k_ft_in1k",
    "aa096f03029c7f0ec052013f64c819b34f8ad790",  # pragma: allowlist secret
)
CONVNEXT_PICO = Checkpoint(
    "timm/convnext_pico.d1_in1k",
    "0d879cb0cfd9b851a13f007d3ed170dd049f1476",  # pragma: allowlist secret
)
DINOV2 = Checkpoint(
    "facebook/dinov2-base",
    "f9e44c814b77203eaa57a6bdbbd535f21ede1415",  # pragma: allowlist secret
)
BUILTIN_NETWORKS = {BUILTIN: (Architecture(), CONVNEXT_TINY), PICO: (PICO_ARCHITECTURE, CONVNEXT_PICO)}


def create_builtin_model(name: str, encoder_path: str | None) -> Model:
    """Put new heads on an ImageNet encoder. `name` is a key of BUILTIN_NETWORKS."""
    architecture, checkpoint = BUILTIN_NETWORKS[name]
    network = DamageNetwork(architecture)
    try:
        network.encoder.load_pretrained(checkpoint.load_tensors(encoder_path))
    except (KeyError, RuntimeError) as error:
        raise checkpoint.describe_failure(encoder_path) from error
    return Model(network, Description("", FOUR_GRADES, RESOLUTION_M, [checkpoint.repository], "Not stated"))


def create_teacher(size_px: int) -> DamageNetwork:
    """Put new heads on DINOv2, for crops of `size_px`."""
    return build_teacher(DINOV2.load_tensors(), CONVNEXT_TINY.load_tensors(), size_px)
