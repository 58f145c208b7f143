import os
import shutil
import ssl
import subprocess
import sys
import threading

import pytest
from building_damage.core.catalog import transport
from building_damage.core.catalog.cache import DiskCache
from building_damage.core.catalog.errors import LimitError, ServiceError
from building_damage.core.catalog.parallel import map_concurrently
from building_damage.core.catalog.settings import Limits, Settings
from building_damage.core.catalog.transport import Request
from building_damage.core.errors import InputError
from catalog_server import CatalogServer


def test_transient_failures_are_retried_with_backoff(server, create_client, monkeypatch):
    delays_s = []
    monkeypatch.setattr(transport.time, "sleep", delays_s.append)
    server.routes["/a"], server.faults["/a"] = {"value": 1}, [429, "drop", "truncate", 504]
    client = create_client(retry_delays_s=(1, 2, 4, 8))
    assert client.fetch_json(Request("Example", f"{server.url}/a")) == {"value": 1}
    assert list(filter(None, delays_s)) == [1, 2, 4, 8]


@pytest.mark.parametrize("faults", [[503] * 3, ["drop"] * 3, ["truncate"] * 3, [403], [404], []])
def test_errors_name_the_service_omit_credentials_and_are_not_cached(server, client, faults):
    server.routes["/a"], server.faults["/a"] = b'{"value": ', list(faults)
    request = Request("Example", server.url.replace("//", "//user:SECRET@") + "/a?token=SECRET")
    with pytest.raises(ServiceError, match="Example") as error:
        client.fetch_json(request)
    assert "SECRET" not in str(error.value)
    server.routes["/a"] = {"value": 1}
    assert client.fetch_json(request) == {"value": 1}


def test_expired_document_is_refreshed_online_and_reused_offline(server, create_client):
    request = Request("Example", f"{server.url}/a")
    server.routes["/a"] = [1]
    create_client().fetch_json(request)
    server.routes["/a"] = [2]
    assert create_client().fetch_json(request) == [1]
    assert create_client(document_max_age_s=0).fetch_json(request) == [2]
    server.is_offline = True
    client = create_client(document_max_age_s=0)
    assert client.fetch_json(request) == [2]
    assert "Example is unavailable" in client.warnings[0]


def test_redirect_to_another_origin_drops_headers(server, client):
    with CatalogServer() as other:
        server.routes["/a"], other.routes["/b"] = f"{other.url}/b", [1]
        assert client.fetch_json(Request("Example", f"{server.url}/a", {"X-Key": "SECRET"})) == [1]
    assert server.requests[0].headers["X-Key"] == "SECRET"
    assert "X-Key" not in other.requests[0].headers


def test_redirect_to_a_local_file_is_refused(server, client, tmp_path):
    (tmp_path / "local.json").write_text("[1]")
    server.routes["/a"] = (tmp_path / "local.json").as_uri()
    with pytest.raises(ServiceError, match="not an http"):
        client.fetch_json(Request("Example", f"{server.url}/a"))


def test_proxy_variable_is_used(server, client, monkeypatch):
    with CatalogServer() as proxy:
        proxy.routes[f"{server.url}/a"] = ["proxied"]
        monkeypatch.setenv("http_proxy", proxy.url)
        for name in ("no_proxy", "NO_PROXY"):
            monkeypatch.delenv(name, raising=False)
        assert client.fetch_json(Request("Example", f"{server.url}/a")) == ["proxied"]
    assert not server.requests


@pytest.mark.skipif(not shutil.which("openssl"), reason="requires openssl")
def test_ca_bundle_variable_is_used(client, tmp_path, monkeypatch):
    certificate, key = tmp_path / "certificate.pem", tmp_path / "key.pem"
    options = "req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run(
        ["openssl", *options.split(), "-keyout", key, "-out", certificate], check=True, capture_output=True
    )
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    server = CatalogServer()
    server.socket = context.wrap_socket(server.socket, server_side=True)
    server.routes["/a"] = [1]
    request = Request("Example", f"https://127.0.0.1:{server.server_port}/a")
    for name in transport.CA_BUNDLE_VARIABLES:
        monkeypatch.delenv(name, raising=False)
    with server:
        with pytest.raises(ServiceError, match="untrusted TLS certificate"):
            client.fetch_json(request)
        monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
        assert client.fetch_json(request) == [1]


def test_response_size_is_limited(server, create_client):
    server.routes["/a"] = list(range(100))
    with pytest.raises(LimitError, match="Example"):
        create_client(limits=Limits(response_bytes=100)).fetch_json(Request("Example", f"{server.url}/a"))


def test_cache_evicts_least_recently_used_entries_only(tmp_path):
    cache = DiskCache(tmp_path, 300)
    paths = [cache.get_path(index, "data") for index in range(3)]
    for index, path in enumerate(paths):
        cache.write_bytes(path, bytes(100))
        os.utime(path.parent, (index, index))
    (tmp_path / "bda-result.gpkg").write_bytes(bytes(1000))
    cache = DiskCache(tmp_path, 300)
    cache.get_path(0, "data")
    cache.reserve_space(100)
    assert [path.exists() for path in paths] == [True, False, True]
    assert (tmp_path / "bda-result.gpkg").exists()
    with pytest.raises(LimitError, match="BDA_DOWNLOAD_CACHE_GB"):
        cache.reserve_space(201)


@pytest.mark.parametrize("value", ["large", "0", "nan", "inf"])
def test_invalid_cache_size_is_refused(value, monkeypatch):
    monkeypatch.setenv("BDA_DOWNLOAD_CACHE_GB", value)
    with pytest.raises(InputError, match=value):
        Settings.from_environment()


def test_error_is_raised_while_an_earlier_task_is_blocked():
    release = threading.Event()
    with pytest.raises(ZeroDivisionError):
        list(map_concurrently(lambda value: release.wait() if value else 1 / value, [1, 0], 2))
    release.set()


def test_package_does_not_import_torch_and_records_require_no_libraries():
    script = """
import sys
import building_damage.core.protocol.search_results
assert not {"shapely", "numpy", "requests"} & set(sys.modules)
from building_damage.core.catalog import footprints, imagery, population, tiles
assert "torch" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)
