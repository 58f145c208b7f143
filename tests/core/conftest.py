from dataclasses import replace

import pytest
import torch
from building_damage.core.inference.model_loader import load_model
from building_damage.models.io.serialization import Model, serialize_model
from building_damage.models.networks.builtin import Architecture, DamageNetwork
from labelled import make_events


@pytest.fixture(scope="session")
def events(tmp_path_factory):
    return make_events(tmp_path_factory.mktemp("events"))


@pytest.fixture
def tiny(tmp_path):
    """An untrained model that is small enough to train within a test."""
    torch.manual_seed(0)
    network = DamageNetwork(Architecture((16, 24, 32), (1, 1, 1), (16, 16, 16), 16, 1, 16))
    description = replace(load_model(None).description, sources=[], crops=0)
    (path := tmp_path / "tiny.safetensors").write_bytes(serialize_model(Model(network, description)))
    return path
