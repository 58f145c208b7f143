import os
import shutil
from pathlib import Path

import pytest
import torch
from building_damage.core.demo.synthetic import generate_scene
from files import Result, assess_scene
from hypothesis import settings

os.environ["BDA_FLOAT32"] = "1"  # Results are then the same on every CPU.
os.environ["TRITON_INTERPRET"] = str(int(not torch.cuda.is_available()))  # Read once, as Triton is imported.
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def scene(tmp_path_factory):
    return generate_scene(tmp_path_factory.mktemp("scene"), 480)


@pytest.fixture(scope="session")
def detected(scene, tmp_path_factory):
    """The scene assessed from its two images."""
    return assess_scene(tmp_path_factory.mktemp("found") / "result.gpkg", pre=scene.pre, post=scene.post)


@pytest.fixture(scope="session")
def supplied(scene, tmp_path_factory):
    """The scene assessed in its true footprints."""
    out = tmp_path_factory.mktemp("supplied") / "result.gpkg"
    return assess_scene(out, pre=scene.pre, post=scene.post, footprints=scene.truth)


@pytest.fixture
def result_copy(detected, tmp_path):
    """A copy of `detected` that a test may modify."""
    return Result(Path(shutil.copy(detected.path, tmp_path / "mine.gpkg")))


@pytest.fixture
def out(tmp_path):
    return tmp_path / "result.gpkg"
