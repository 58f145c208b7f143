"""Each building counts once, however a layer's rows map to buildings."""

import numpy as np
import pyarrow as pa
import pytest
import shapely
from building_damage.core.vector.footprint_groups import group_footprints
from building_damage.core.vector.reader import VectorLayer
from pyproj import CRS
from shapely import MultiPolygon
from shapely.affinity import translate

UTM = CRS(32631)


def make_house(x, width=10, y=0, depth=10):
    return shapely.box(5e5 + x, 1e5 + y, 5e5 + x + width, 1e5 + y + depth)


def group_rows(geometries, is_result=False, **fields):
    layer = VectorLayer("layer", UTM, np.array(geometries, object), pa.table(fields), is_result)
    return group_footprints(layer, UTM)


TERRACE = [make_house(x) for x in (0, 10, 20)]
DETACHED = [make_house(x) for x in (0, 15, 30)]
WITH_PORCH = MultiPolygon([make_house(0), make_house(11, 2, depth=2)])
CASES = {
    "near duplicates": ([*DETACHED, translate(DETACHED[1], 1e-8)], DETACHED),
    "second source": ([*DETACHED, *(translate(house, 3, 3) for house in DETACHED)], DETACHED),
    "terrace": (TERRACE, TERRACE),
    "terrace in two sources": ([*TERRACE, *(translate(house, 4) for house in TERRACE)], TERRACE),
    "overlapping eaves": ([make_house(0), make_house(9)], [make_house(0), make_house(9)]),
    "block around houses": ([make_house(-1, 32, depth=11), *TERRACE], TERRACE),
    "parts within an outline": ([make_house(0, 30), *TERRACE], [make_house(0, 30)]),
    "tower on a roof": ([make_house(2, 3, 2, 3), make_house(0)], [make_house(0)]),
    "multipart row": ([MultiPolygon(DETACHED)], DETACHED),
    "multipart row and a duplicate": ([MultiPolygon(DETACHED), DETACHED[2]], DETACHED),
    "house with a porch": ([WITH_PORCH], [WITH_PORCH]),
    "no geometry": ([None, shapely.Polygon(), TERRACE[0]], [None, shapely.Polygon(), TERRACE[0]]),
}


@pytest.mark.parametrize("name", CASES)
def test_rows_resolve_to_buildings(name):
    rows, expected = CASES[name]
    assert group_rows(rows).geometries.tolist() == expected


def test_touching_rows_with_one_identifier_are_one_building():
    groups = group_rows([*TERRACE, make_house(50)], osm_id=[7, 7, 8, 7], block_id=[1] * 4)
    assert shapely.area(groups.shapes).tolist() == [200, 100, 100]
    assert groups.building_ids.tolist() == [1, 3, 4]
    assert groups.relations.tolist() == ["part_of_building", "part_of_building", None, None]
    assert len(group_rows(TERRACE, id=[None, None, 0]).shapes) == 3


def test_rows_of_a_result_are_not_regrouped():
    assert group_rows([TERRACE[0]] * 2, is_result=True).building_ids.tolist() == [1, 2]


@pytest.mark.parametrize("seed", range(10))
def test_random_encodings_keep_the_building_count(seed):
    rng, rows = np.random.default_rng(seed), []
    for index in range(30):
        x = 60 * index
        house, neighbour = make_house(x), make_house(x + 25)
        rows += [
            [(house, index), (neighbour, 100 + index)],
            [(MultiPolygon([house, neighbour]), index)],
            [(make_house(x, 4), index), (make_house(x + 4, 6), index), (neighbour, 100 + index)],
            [
                (house, index),
                (translate(house, *rng.uniform(-3, 3, 2)), 200 + index),
                (neighbour, 100 + index),
            ],
        ][rng.integers(4)]
    geometries, identifiers = zip(*(rows[index] for index in rng.permutation(len(rows))))
    groups = group_rows(geometries, id=[f"b{identifier}" for identifier in identifiers])
    assert shapely.area(groups.shapes) == pytest.approx([100] * 60)
    assert len(set(groups.building_ids)) == 60
