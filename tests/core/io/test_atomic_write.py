"""A refused or failed write leaves the previous output intact."""

import signal
import sqlite3
from contextlib import closing, contextmanager
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pyarrow as pa
import pytest
import shapely
from building_damage.core.domain.grades import GRADES
from building_damage.core.errors import InputError, OutputError
from building_damage.core.export.vector_writer import ExportLayer, write_export_layer
from building_damage.core.io import output_lock
from building_damage.core.io.atomic_write import check_output, lock_output, write_atomically
from building_damage.core.vector import vector_io
from pyproj import CRS

ABOUT = {"Totals": "None.", "Model": "None."}


@pytest.fixture(autouse=True)
def shorten_lock_timeout(monkeypatch):
    monkeypatch.setattr(output_lock, "LOCK_TIMEOUT_S", 0.01)


def export_rows(path, row_count=3, **fields):
    """Write `row_count` squares to `path`, and return the reported text."""
    table = pa.table({"building_id": range(row_count), "grade": ["major"] * row_count, **fields})
    squares = shapely.buffer(shapely.points(np.arange(row_count) * 20 + 5e5, 1e5), 5, cap_style="square")
    classes = np.full(row_count, 2)
    layer = ExportLayer("buildings", table, squares, CRS(32631), GRADES, classes, ("grade", '"{0}"'))
    messages = []
    write_export_layer(layer, path, ABOUT, messages.append)
    return " ".join(getattr(message, "text", "") for message in messages)


def read_directory(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


@contextmanager
def limit_file_size(size):
    resource = pytest.importorskip("resource")
    limits, handler = resource.getrlimit(resource.RLIMIT_FSIZE), signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)


@pytest.mark.parametrize("note_length", [1, 250])
@pytest.mark.parametrize("suffix", [".kml", ".geojson", ".shp", ".gpkg", ".csv", ".xlsx"])
def test_full_disk_keeps_the_previous_output(tmp_path, suffix, note_length):
    path, notes = tmp_path / f"out{suffix}", ["x" * note_length] * 200
    export_rows(path, 200, note=notes)
    size = max(map(len, read_directory(tmp_path).values()))
    export_rows(path)
    expected = read_directory(tmp_path)
    for limit in (50, size // 2, size - 3000, size - 20):
        with pytest.raises(OutputError, match="Cannot write"), limit_file_size(limit):
            export_rows(path, 200, note=notes)
        assert read_directory(tmp_path) == expected


@pytest.mark.parametrize(
    "statement", ["BEGIN EXCLUSIVE", "BEGIN IMMEDIATE", "PRAGMA journal_mode = WAL; SELECT * FROM about"]
)
def test_geopackage_in_use_is_not_replaced(tmp_path, statement):
    export_rows(path := tmp_path / "out.gpkg")
    with closing(sqlite3.connect(path)) as database:
        database.executescript(statement)
        with pytest.raises(OutputError, match="open in another program"):
            check_output(path, ".gpkg", overwrite=True)
        with pytest.raises(OutputError, match="open in another program"):
            export_rows(path, 5)
    assert vector_io.read_info(path, "buildings")["features"] == 3
    export_rows(path, 5)
    assert vector_io.read_info(path, "buildings")["features"] == 5
    assert list(read_directory(tmp_path)) == ["out.gpkg"]


def test_reviews_saved_after_the_first_check_are_kept(tmp_path):
    export_rows(path := tmp_path / "out.gpkg")
    with closing(sqlite3.connect(path)) as database:
        database.executescript("CREATE TABLE reviews AS SELECT 1 AS building_id")
    expected = read_directory(tmp_path)
    with pytest.raises(InputError, match="result with reviews"):
        export_rows(path)
    assert read_directory(tmp_path) == expected


def test_lock_output_blocks_writers_until_the_rename(tmp_path):
    export_rows(path := tmp_path / "out.gpkg")
    with write_atomically(path) as temporary_path, closing(sqlite3.connect(path, timeout=0)) as database:
        snapshot = lock_output(path)
        assert vector_io.read_info(snapshot, "buildings")["features"] == 3
        with pytest.raises(sqlite3.OperationalError, match="locked"):
            database.execute("DELETE FROM about")
        temporary_path.write_text("new")
    assert path.read_text() == "new"


@pytest.mark.parametrize("suffix", [".qml", ".dbf", ".prj"])
def test_existing_sidecar_needs_overwrite(tmp_path, suffix):
    (tmp_path / f"result{suffix}").touch()
    with pytest.raises(OutputError, match=rf"result\{suffix} exists"):
        check_output(tmp_path / "result.shp", ".shp", overwrite=False)


def test_failed_rename_restores_the_sidecars(tmp_path, monkeypatch):
    export_rows(path := tmp_path / "out.shp")
    expected, rename = read_directory(tmp_path), Path.replace

    def rename_unless_output(source, target):
        if target == path:
            raise PermissionError(13, "The file is in use")
        return rename(source, target)

    monkeypatch.setattr(Path, "replace", rename_unless_output)
    with pytest.raises(OutputError, match="in use"):
        export_rows(path, 5)
    assert read_directory(tmp_path) == expected


@pytest.mark.parametrize(("name", "stale_name"), [("a.tif", "a.tif.ovr"), ("a.shp", "a.qix")])
def test_stale_sidecar_is_removed(tmp_path, name, stale_name):
    (tmp_path / stale_name).touch()
    with write_atomically(tmp_path / name) as temporary_path:
        temporary_path.write_text("new")
    assert read_directory(tmp_path) == {name: b"new"}


@pytest.mark.parametrize("name", ["urgent!result.gpkg", "a;result.gpkg", "x" * 250 + ".csv"])
def test_output_name_means_that_file(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    Path("result.gpkg").write_text("reviewed")
    export_rows(Path(name))
    assert set(read_directory(tmp_path)) == {name, "result.gpkg"}
    assert Path("result.gpkg").read_text() == "reviewed"


@pytest.mark.parametrize("suffix", [".xlsx", ".shp"])
def test_truncated_value_is_reported(tmp_path, suffix):
    text = export_rows(tmp_path / f"out{suffix}", note=["x" * 40_000, "", ""])
    assert "truncated" in text
    assert "note" in text
    assert len(text) < 1000


@pytest.mark.parametrize("name", ["Roof & walls", "a<b>\"c\" 'd'", "R&amp;D"])
def test_kml_escapes_field_names_and_values(tmp_path, name):
    export_rows(path := tmp_path / "out.kml", 1, **{name: ["<b> & \x01"]})
    elements = ElementTree.parse(path).iterfind(".//{*}SimpleData")
    assert {element.get("name"): element.text for element in elements}[name].strip() == "<b> &"
