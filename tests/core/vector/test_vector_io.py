"""Any legal file name means that file."""

import os
import sqlite3
import subprocess
import sys
import zipfile
from contextlib import closing

import pytest
import shapely
from building_damage.core.vector import vector_io

NAMES = ["urgent!result", "a;b", "50% #1 é", "{x", "a.zip!b"]
if sys.platform != "win32":
    NAMES += ["what?", "zip:a", "GPKG:a"]


@pytest.mark.parametrize("suffix", [".gpkg", ".geojson", ".shp"])
@pytest.mark.parametrize("name", NAMES)
def test_path_is_not_parsed_as_a_uri(tmp_path, monkeypatch, name, suffix):
    monkeypatch.chdir(tmp_path)
    (tmp_path / name).mkdir()
    path = f"{name}/{name}{suffix}"
    vector_io.write_geometries(path, [shapely.Point(1, 2)], "Point", "EPSG:4326", count=[7])
    assert [child.name for child in tmp_path.iterdir()] == [name]
    assert (tmp_path / path).is_file()
    assert vector_io.read_arrow(path)[1]["count"].to_pylist() == [7]
    assert shapely.from_wkb(vector_io.read_wkb(path)).tolist() == [shapely.Point(1, 2)]
    assert len(vector_io.list_layers(path)) == 1


def test_zip_archive_is_opened_by_literal_path(tmp_path):
    vector_io.write_geometries(tmp_path / "a.shp", [shapely.Point(1, 2)], "Point", "EPSG:4326", count=[7])
    with zipfile.ZipFile(tmp_path / "new!;a.zip", "w") as archive:
        for path in tmp_path.glob("a.*"):
            archive.write(path, path.name)
    assert vector_io.read_info(tmp_path / "new!;a.zip")["features"] == 1


@pytest.mark.skipif(os.name == "nt" or os.geteuid() == 0, reason="The directory cannot be made read-only.")
def test_a_read_only_wal_file_is_read_without_a_warning(tmp_path):
    vector_io.write_geometries(path := tmp_path / "a.gpkg", [shapely.Point(1, 2)], "Point", "EPSG:4326")
    with closing(sqlite3.connect(path)) as database:
        database.execute("PRAGMA journal_mode = WAL")
    # pytest resets the warning filters, so the file is read in a subprocess.
    code = f"import sys, {vector_io.__name__} as v; print(v.read_info(sys.argv[1])['features'])"
    path.chmod(0o444)
    tmp_path.chmod(0o555)
    try:
        process = subprocess.run(
            [sys.executable, "-c", code, path], capture_output=True, text=True, check=True
        )
    finally:
        tmp_path.chmod(0o755)
    assert (process.stdout.strip(), process.stderr) == ("1", "")
