import hashlib
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

import pytest
from building_damage.core.demo import joplin
from building_damage.core.demo.scenes import prepare_scene
from files import Result, invoke_cli
from locations import DATA, needs_shared


def test_the_default_scene_is_labelled_as_synthetic(tmp_path):
    invocation = invoke_cli("demo", "--out", tmp_path)
    assert "synthetic" in invocation.stderr
    assert Result(tmp_path / "synthetic.gpkg").summary["destroyed"]["count"] > 10
    assert (tmp_path / "synthetic.png").exists()


@pytest.fixture
def server_directory(scene, tmp_path, monkeypatch):
    """The directory of a loopback server whose tiles are the generated images."""
    root, hashes = tmp_path / "served", {}
    for name, image in (("pre/a.tif", scene.pre), ("post/b.tif", scene.post)):
        (root / name).parent.mkdir(parents=True)
        (root / name).write_bytes(image.read_bytes())
        hashes[name] = hashlib.sha256(image.read_bytes()).hexdigest()
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=root)) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        monkeypatch.setattr(joplin, "BASE_URL", f"http://127.0.0.1:{server.server_port}/")
        monkeypatch.setattr(joplin, "SHA256", hashes)
        yield root
        server.shutdown()


def test_a_corrupt_download_is_rejected_and_a_retry_completes_it(server_directory, scene, tmp_path):
    content = (server_directory / "post/b.tif").read_bytes()
    (server_directory / "post/b.tif").write_bytes(content[:-1])
    invocation = invoke_cli("demo", "--scene", "joplin", "--out", tmp_path)
    assert invocation.exit_code == 2
    assert "--data" in invocation.stderr

    (server_directory / "post/b.tif").write_bytes(content)
    (server_directory / "pre/a.tif").unlink()  # It is cached, so it is not downloaded again.
    options = prepare_scene("joplin", None, tmp_path, lambda message: None)
    assert Path(options.pre, "a.tif").read_bytes() == scene.pre.read_bytes()
    assert Path(options.post, "b.tif").read_bytes() == scene.post.read_bytes()
    assert options.out == str(tmp_path / "joplin.gpkg")


@needs_shared
def test_the_pinned_hashes_are_those_of_the_real_tiles():
    tiles = (DATA / "joplin").glob("*/*.tif")
    assert {
        f"{tile.parent.name}/{tile.name}": hashlib.sha256(tile.read_bytes()).hexdigest() for tile in tiles
    } == joplin.SHA256
