"""Writing results from given predictions, through the product's writer but without the network."""

import sqlite3
from contextlib import closing
from functools import cache
from itertools import count
from pathlib import Path

import pyarrow as pa
import shapely
from building_damage.core.grading.arrow_schema import BUILDINGS_SCHEMA, EMBEDDING_FIELD, LayerDefinition
from building_damage.core.io.atomic_write import write_atomically
from building_damage.core.pipeline.monitor import create_monitoring_edit
from building_damage.core.pipeline.prediction import Predictions
from building_damage.core.raster.dataset import open_rasters
from building_damage.core.raster.grid import plan_area
from building_damage.core.results.reader import read_result
from building_damage.core.results.spool import spool_predictions
from building_damage.core.results.writer import check_replaceable, write_predictions
from building_damage.core.store.database import read_metadata
from files import LEFT, TOP, Result

DAY_1, DAY_2 = "2024-02-06", "2024-02-07"
RUN_COUNTER = count()


def build_house(position, east_m=0.0, margin_m=0.0):
    """A 12 m square in a row of houses that are 30 m apart, counted from 1."""
    left = LEFT + 30 * position - 20 + east_m
    return shapely.MultiPolygon(
        [shapely.box(left, TOP - 52, left + 12, TOP - 40).buffer(margin_m, join_style="mitre")]
    )


HOUSES = [build_house(position) for position in range(1, 8)]


@cache
def plan_scene(post):
    return plan_area([], open_rasters(str(post)), 0.5)


class Replayer:
    """`template` is a real result of `scene`. It provides the metadata and the embeddings."""

    def __init__(self, scene, template):
        self.area, self.metadata = plan_scene(scene.post), read_metadata(template.path).values
        with closing(sqlite3.connect(template.path)) as database:
            self.embeddings = [embedding for (embedding,) in database.execute("SELECT vector FROM features")]

    def assess(self, out, shapes=HOUSES, grades=None, date=DAY_1, reviews_from=None, fields=None):
        """Write `out`, and keep the conflicts. `fields` makes the shapes supplied footprints."""
        grades, out = grades or ["no_damage"] * len(shapes), Path(out)
        rows = [
            {
                "geom": shapely.to_wkb(shape, flavor="iso"),
                "building_id": index + 1,
                "grade": grade,
                "model_grade": grade,
                "detection_score": None if fields else 0.9,
                "area_m2": shape.area,
                "reviewed": False,
                **{name: values[index] for name, values in (fields or {}).items()},
                **(
                    {"reason": "cloud"}
                    if grade == "not_assessed"
                    else {"p_damaged": 0.5, "image_date": date, EMBEDDING_FIELD.name: self.embeddings[index]}
                ),
            }
            for index, (shape, grade) in enumerate(zip(shapes, grades))
        ]
        schema = pa.schema([*BUILDINGS_SCHEMA, *pa.table(fields or {}).schema])
        metadata = {
            **self.metadata,
            "created": f"2024-02-08T00:00:00.{next(RUN_COUNTER):06}+00:00",
            "image_date": date,
            "footprints": "footprints.gpkg" if fields else None,
            "post": {
                **self.metadata["post"],
                "dates": [date] if date else [],
                "days": [date],
                "fingerprints": [date],
            },
        }
        layer = LayerDefinition(schema, self.area.grid.crs, "MultiPolygon")
        areas = {"analysed": shapely.from_wkt(metadata["coverage"])}
        check_replaceable(out, reviews_from, self.area)
        with write_atomically(out) as temporary_path:
            table = pa.Table.from_pylist(rows, schema.append(EMBEDDING_FIELD))
            predictions = spool_predictions([table], layer, temporary_path.parent, out)
            self.conflicts = write_predictions(
                temporary_path, out, reviews_from, predictions, self.area, metadata, areas
            )
        return Result(out)

    def predict(self, path, grades, date):
        """Return `grades` as the predictions of a run whose footprints are the buildings of `path`."""
        source = read_result(str(path))
        run_path = path.with_name(f"run-{next(RUN_COUNTER)}.gpkg")
        self.assess(run_path, source.geometries, grades, date, fields={"fid_source": source.fids.tolist()})
        run = read_result(str(run_path))
        return Predictions(
            run, dict(select_rows(run_path, "SELECT * FROM features")), {"analysed": run.coverage}
        )

    def create_monitoring_edit(self, path, grades, date):
        return create_monitoring_edit(read_result(str(path)), self.predict(path, grades, date))


def select_rows(path, query, *parameters):
    with closing(sqlite3.connect(path)) as database:
        return database.execute(query, parameters).fetchall()
