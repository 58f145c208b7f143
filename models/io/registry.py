"""Creating a network of any family, and loading a state dict that matches it exactly."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

import numpy as np
from torch import Tensor, nn

from ..metadata import ModelFileError
from ..networks.base import Network
from ..networks.builtin import Architecture, DamageNetwork
from ..networks.changemamba import ChangeMamba, MambaArchitecture
from ..networks.sar import SarArchitecture, SarNetwork
from ..networks.strata import Strata, StrataArchitecture

MAX_WIDTH, MAX_DEPTH, MAX_ZOOMED_PIXEL_RATIO = (
    1024,
    48,
    16,
)  # Limits that keep untrusted metadata from exhausting memory.
BATCH_COUNTER_SUFFIX = "num_batches_tracked"  # It is not a weight, and older files lack it.

# Earlier names of SegFormer's tensors in transformers, and of ChangeMamba's before 2026.
TENSOR_NAME_MIGRATIONS: tuple[tuple[str, Any], ...] = (
    (r"backbone\.encoder\.patch_embeddings\.(\d)", r"backbone.stages.\1.patch_embeddings"),
    (r"backbone\.encoder\.block\.(\d)", r"backbone.stages.\1.blocks"),
    (r"backbone\.encoder\.layer_norm\.(\d)", r"backbone.stages.\1.layer_norm"),
    (r"attention\.self\.(q)uery|attention\.self\.(k)ey|attention\.self\.(v)alue", r"attention.\1\2\3_proj"),
    (r"attention\.self\.sr", "attention.sequence_reduction.sequence_reduction"),
    (r"attention\.self\.layer_norm", "attention.sequence_reduction.layer_norm"),
    (r"attention\.output\.dense", "attention.o_proj"),
    (r"mlp\.dense(\d)", r"mlp.fc\1"),
    (r"layer_norm_1", "layernorm_before"),
    (r"layer_norm_2", "layernorm_after"),
    (
        r"st_block_(\d)([123])",
        lambda old: f"stage_blocks.{4 - int(old[1])}.{('cat', 'interleave', 'split')[int(old[2]) - 1]}",
    ),
    (r"st_block_(\d)_semantic", lambda old: f"stage_blocks.{4 - int(old[1])}"),
    (r"fuse_layer_(\d)", lambda old: f"fuse_layers.{4 - int(old[1])}"),
    (r"trans_layer_(\d)", lambda old: f"transition_layers.{3 - int(old[1])}"),
    (r"smooth_layer_(\d)(_semantic)?", lambda old: f"smooth_layers.{3 - int(old[1])}"),
)


def create_network(architecture: Mapping[str, Any]) -> Network:
    """Create an untrained network from a stored architecture. Raises ModelFileError past the size limits."""
    sizes = [size for value in architecture.values() for size in np.ravel(value) if not isinstance(size, str)]
    if max(sizes, default=0) > MAX_WIDTH or sum(architecture.get("depths", ())) > MAX_DEPTH:
        raise ModelFileError(f"its network is past the limits of {MAX_WIDTH} channels and {MAX_DEPTH} blocks")
    if sum(zoom**2 for zoom in architecture.get("zooms", ())) > MAX_ZOOMED_PIXEL_RATIO:
        raise ModelFileError(
            f"it would enlarge the imagery to more than {MAX_ZOOMED_PIXEL_RATIO} times its pixels"
        )
    family = architecture.get("family")
    if family == MambaArchitecture.family:
        return ChangeMamba(MambaArchitecture(**architecture))
    if family == StrataArchitecture.family:
        return Strata(StrataArchitecture(**architecture))
    if family == SarArchitecture.family:
        return SarNetwork(SarArchitecture(**architecture))
    return DamageNetwork(Architecture(**architecture))


def get_current_tensor_name(name: str) -> str:
    """Translate a tensor name of an earlier transformers or ChangeMamba release."""
    for pattern, replacement in TENSOR_NAME_MIGRATIONS:
        name = re.sub(pattern, replacement, name)
    return name


def load_exact_state_dict(module: nn.Module, tensors: Mapping[str, Tensor]) -> None:
    """Load `tensors`, named in either convention. Raises ModelFileError for any key or shape mismatch."""
    expected = module.state_dict()
    names = {get_current_tensor_name(name): name for name in expected}
    actual = {names.get(get_current_tensor_name(name), name): tensor for name, tensor in tensors.items()}
    mismatches = {
        "missing": [
            name for name in expected if name not in actual and not name.endswith(BATCH_COUNTER_SUFFIX)
        ],
        "unexpected": [name for name in actual if name not in expected],
        "wrongly shaped": [
            name
            for name in actual
            if name in expected
            and actual[name].shape != expected[name].shape
            and not name.endswith(BATCH_COUNTER_SUFFIX)
        ],
    }
    for category, keys in mismatches.items():
        if keys:
            raise ModelFileError(f"its state dict has {len(keys)} {category} key(s), such as '{keys[0]}'")
    module.load_state_dict({**expected, **actual})
