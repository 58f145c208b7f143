from dataclasses import replace

import pytest
from building_damage.core.catalog.client import Client
from catalog_server import CatalogServer


@pytest.fixture
def server():
    with CatalogServer() as server:
        yield server


@pytest.fixture
def messages():
    return []


@pytest.fixture
def create_client(server, messages, tmp_path):
    """Each client represents one run. All share a cache directory."""
    clients = []

    def create_client(**overrides):
        clients.append(
            Client(replace(server.create_settings(tmp_path / "cache"), **overrides), messages.append)
        )
        return clients[-1]

    yield create_client
    for client in clients:
        client.transport.close()


@pytest.fixture
def client(create_client):
    return create_client()
