"""Reading a COG by URL, from a loopback server."""

import numpy as np
import pytest
from building_damage.core.raster import reader
from cog_server import serve_file
from files import (
    Result,
    assert_cli_rejects,
    assert_cli_succeeds,
    read_image,
    read_truth,
    resave_raster,
    write_layer,
)


@pytest.fixture
def cog(scene, tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(reader, "RETRY_DELAYS_S", (0,) * len(reader.RETRY_DELAYS_S))
    return resave_raster(scene.post, tmp_path / "cog.tif", driver="COG", blocksize=128)


@pytest.mark.parametrize(("drop_interval", "prefix"), [(0, "/vsicurl/"), (4, ""), (7, "")])
def test_remote_pixels_equal_local_ones_despite_dropped_connections(cog, drop_interval, prefix, capfd):
    with serve_file(cog, drop_interval) as url:
        np.testing.assert_array_equal(read_image(prefix + url), read_image(cog))
    assert "SECRET" not in str(capfd.readouterr())


def test_no_output_contains_the_token(scene, cog, out, capfd):
    footprints = write_layer(out.with_name("f.gpkg"), read_truth(scene)[0][:2])
    with serve_file(cog, 7) as url:
        inputs = "--pre", scene.pre, "--post", url
        output = assert_cli_succeeds(
            "assess", *inputs, "--footprints", footprints, "--accept-pair", "--out", out
        )
        output += assert_cli_succeeds("export", out, *inputs, "--out", out.with_suffix(".html"))
    assert Result(out).recorded("post")["files"] == ["post.tif"]
    report = out.with_suffix(".html").read_text("utf-8")
    assert 'alt="After"' in report
    assert "SECRET" not in output + report + str(capfd.readouterr()) + out.read_text("latin-1")


@pytest.mark.parametrize(
    ("drop_interval", "token_suffix", "expected"),
    [(1, "", "The connection failed"), (0, "X", "answered 403")],
)
def test_a_failure_is_named_without_the_token(cog, out, drop_interval, token_suffix, expected, capfd):
    with serve_file(cog, drop_interval) as url:
        output = assert_cli_rejects("assess", "--post", url + token_suffix, "--out", out)
    assert expected in output
    assert "SECRET" not in output + str(capfd.readouterr())
