"""Training the published networks: their initialisation, and their own losses on the product's crops."""

from __future__ import annotations

from pathlib import Path

import torch
from torch import Tensor

from ...models.io.checkpoints import RESOLUTION_M, read_tensors
from ...models.io.registry import load_exact_state_dict
from ...models.io.serialization import Model
from ...models.losses.builtin import UNLABELLED
from ...models.losses.lovasz import compute_changemamba_loss
from ...models.losses.strata import TARGET_RING, compute_strata_loss
from ...models.metadata import FOUR_GRADES, THREE_GRADES, Description, ModelFileError
from ...models.networks.base import Network
from ...models.networks.changemamba import SIZES, ChangeMamba, MambaArchitecture
from ...models.networks.strata import Strata, StrataArchitecture
from ..errors import InputError
from ..protocol.options import STRATA
from .builtin_loss import TRANSLUCENT, stack_dates
from .class_targets import encode_class_targets, encode_three_class_targets
from .crop_dataset import Sample
from .photometric_augmentation import augment_photometry


def create_published_model(name: str, backbone: str | None) -> Model:
    """Create an untrained network. `backbone` is a VMamba or SegFormer checkpoint, whose classifier is
    dropped.
    """
    if name == STRATA:
        network: Network = Strata(StrataArchitecture())
    else:
        network = ChangeMamba(MambaArchitecture(*SIZES[name.removeprefix("changemamba-")]))
    if backbone:
        encoder = network.get_submodule("encoder")
        try:
            tensors = {
                key: value
                for key, value in read_tensors(Path(backbone)).items()
                if not key.startswith(("classifier.", "decode_head."))
            }
            if name == STRATA:
                tensors = {
                    f"backbone.{key.removeprefix('segformer.')}": value for key, value in tensors.items()
                }
            load_exact_state_dict(
                encoder,
                {key: value for key, value in encoder.state_dict().items() if key.startswith("outnorm")}
                | tensors,
            )
        except ModelFileError as error:
            raise InputError(f"Cannot use {backbone} as the backbone of {name}: {error}.") from error
    sources = [Path(backbone).name] if backbone else []
    return Model(
        network,
        Description("", THREE_GRADES if name == STRATA else FOUR_GRADES, RESOLUTION_M, sources, "Not stated"),
    )


def compute_published_loss(network: Network, batch: Sample) -> Tensor:
    """Augment the batch's images, and return ChangeMamba's or STRATA's scalar loss."""
    pair_count = len(batch.images[::2])
    images, opacity = augment_photometry(stack_dates(batch.images) / 255)
    visible = (opacity[:, 0] < TRANSLUCENT).split([pair_count, len(batch.images)])
    pre, post = images.split([pair_count, len(batch.images)])
    buildings = batch.buildings.long()
    candidate_mask = batch.candidate_mask.gather(1, buildings.flatten(1)[..., None].expand(-1, -1, 4)).view(
        *buildings.shape, 4
    )
    precision = torch.autocast(images.device.type, torch.bfloat16, enabled=images.is_cuda)
    if isinstance(network, Strata):
        with precision:
            logits = network(post, (buildings > 0)[:, None].float())
        target = encode_three_class_targets(candidate_mask * visible[1][..., None]) * (buildings > 0)
        return compute_strata_loss(logits.float(), target, buildings > 0, TARGET_RING)

    with precision:
        building, damage = network(pre, post[::2])
    outlines = batch.outlines[::2, 0].long()
    building_target = torch.where(visible[0] & (outlines[..., 2] > 0), outlines[..., 0], UNLABELLED)
    grades = encode_class_targets(candidate_mask[::2] * (visible[0] & visible[1][::2])[..., None])
    unchanged = batch.is_identical_pair[::2, None, None] & (grades != UNLABELLED)
    return compute_changemamba_loss(
        building.float(), damage.float(), building_target, torch.where(unchanged, 1, grades)
    )
