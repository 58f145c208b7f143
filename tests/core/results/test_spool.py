"""The spool reports its own write errors, and leaves those of inference unchanged."""

import pytest
from building_damage.core.errors import InputError
from building_damage.core.grading.arrow_schema import BUILDINGS_SCHEMA, LayerDefinition
from building_damage.core.results.spool import spool_predictions
from pyproj import CRS

LAYER = LayerDefinition(BUILDINGS_SCHEMA, CRS(32631), "MultiPolygon")


def test_inference_error_is_not_reported_as_a_write_error(out):
    def generate_tables():
        raise OSError("tile 3 is truncated")
        yield

    with pytest.raises(OSError, match=r"^tile 3 is truncated$"):
        spool_predictions(generate_tables(), LAYER, out.parent, out)


def test_write_error_names_the_output(out):
    with pytest.raises(InputError, match=r"Cannot write .*result\.gpkg"):
        spool_predictions([], LAYER, out.parent / "missing", out)
