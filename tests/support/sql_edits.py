"""Editing a result with plain SQL, as any GeoPackage tool may."""

import struct
from contextlib import closing

import pytest
import shapely
from building_damage.core.results.edit_writer import connect_geopackage
from files import LEFT, TOP

SHED = shapely.MultiPolygon([shapely.box(LEFT + 1, TOP - 5, LEFT + 5, TOP - 1)])


def encode_geometry(geometry):
    return struct.pack("<2sBBi", b"GP", 0, 1, 32631) + shapely.to_wkb(geometry)


def execute_edits(path, *statements):
    with closing(connect_geopackage(path)) as database, database:
        for statement, *values in statements:
            database.execute(statement, values)


def assert_summary_is_true(result):
    for grade, row in result.summary.items():
        rows = [
            building
            for building in result.table().to_pylist()
            if (building["grade"] or "not_assessed") == grade
        ]
        area = pytest.approx(sum(building["area_m2"] or 0 for building in rows), abs=0.02)
        assert row == {
            "count": len(rows),
            "area_m2": area,
            "reviewed": sum(bool(building["reviewed"]) for building in rows),
        }


def review_building(path, fid, grade, reviewer=None):
    execute_edits(
        path,
        ("UPDATE buildings SET grade = ?, reviewed = 1 WHERE fid = ?", grade, fid),
        ("UPDATE reviews SET reviewer = ? WHERE fid = (SELECT max(fid) FROM reviews)", reviewer),
    )
