import pytest
from replay import Replayer


@pytest.fixture(scope="session")
def replayer(scene, detected):
    return Replayer(scene, detected)
