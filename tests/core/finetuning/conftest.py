import shutil

import pytest
from building_damage.models.metadata import PREVIOUS_MODEL
from files import Result, assess_scene
from labelled import generate_mud_scene
from sql_edits import review_building


@pytest.fixture(scope="session")
def mud_scene(tmp_path_factory):
    return generate_mud_scene(tmp_path_factory.mktemp("mud"), seed=1)


@pytest.fixture(scope="session")
def create_reviewed_result(mud_scene):
    """Return a function that assesses the mud scene, and reviews ten muddy and ten dry buildings."""

    def create_result(path, **options):
        result = assess_scene(path, **mud_scene.inputs, hazard="flood", **options)
        for row in mud_scene.labelled_rows:
            review_building(path, int(row) + 1, "major" if mud_scene.is_muddy[row] else "no_damage")
        return result

    return create_result


@pytest.fixture(scope="session")
def original_result(create_reviewed_result, tmp_path_factory):
    return create_reviewed_result(tmp_path_factory.mktemp("reviewed") / "mud.gpkg")


@pytest.fixture(scope="session")
def previous_result(create_reviewed_result, tmp_path_factory):
    """Made with `PREVIOUS_MODEL`, whose weights never change."""
    return create_reviewed_result(tmp_path_factory.mktemp("previous") / "mud.gpkg", model=PREVIOUS_MODEL)


@pytest.fixture
def reviewed_result(original_result, tmp_path):
    """A copy of `original_result` that a test may modify."""
    return Result(shutil.copy(original_result.path, tmp_path / "reviewed.gpkg"))


@pytest.fixture
def model_path(tmp_path):
    return tmp_path / "mud.safetensors"
