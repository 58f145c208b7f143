"""Write a result of many buildings, for the other benchmarks: the generated scene's, repeated on a lattice.

.venv/bin/python benchmarks/large_result.py DIRECTORY COUNT
"""

from __future__ import annotations

import math
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import shapely
from building_damage.core.demo.synthetic import generate_scene
from building_damage.core.grading.arrow_schema import BUILDINGS_SCHEMA, EMBEDDING_FIELD, LayerDefinition
from building_damage.core.io.atomic_write import write_atomically
from building_damage.core.pipeline.assess import run_assessment
from building_damage.core.protocol.options import AssessOptions
from building_damage.core.raster.dataset import open_rasters
from building_damage.core.raster.grid import plan_area
from building_damage.core.results.embeddings import read_graded_buildings
from building_damage.core.results.reader import read_result
from building_damage.core.results.spool import spool_predictions
from building_damage.core.results.tables import read_areas
from building_damage.core.results.writer import write_predictions

SIZE_PX = 1024


def write_large_result(directory: Path, count: int) -> Path:
    """Write a result of `count` buildings in `directory`. Only the first copy lies on the imagery."""
    scene, template_path, output_path = (
        generate_scene(directory, SIZE_PX),
        str(directory / "small.gpkg"),
        directory / f"{count}.gpkg",
    )
    run_assessment(
        AssessOptions(post=str(scene.post), out=template_path, pre=str(scene.pre), overwrite=True),
        lambda _: None,
    )
    result = read_result(template_path)
    embeddings = pa.array(
        [embedding.tobytes() for embedding in read_graded_buildings(Path(template_path)).embeddings],
        EMBEDDING_FIELD.type,
    )
    copy_count = math.ceil(count / len(result))

    def create_copy(copy_index: int) -> pa.Table:
        step = np.multiply(divmod(copy_index, math.isqrt(copy_count)), (SIZE_PX / 2, -SIZE_PX / 2))
        columns = {name: result.table[name] for name in BUILDINGS_SCHEMA.names[1:]}
        columns["geom"] = shapely.to_wkb(shapely.transform(result.geometries, lambda points: points + step))
        columns["building_id"] = result["building_id"] + copy_index * len(result)
        return pa.table(columns, schema=BUILDINGS_SCHEMA).append_column(EMBEDDING_FIELD, embeddings)[
            : count - copy_index * len(result)
        ]

    output_path.unlink(missing_ok=True)
    area = plan_area([], open_rasters(str(scene.post)), 0.5)
    layer = LayerDefinition(BUILDINGS_SCHEMA, result.crs, "MultiPolygon")
    with write_atomically(output_path) as temporary_path:
        predictions = spool_predictions(
            map(create_copy, range(copy_count)), layer, temporary_path.parent, output_path
        )
        areas = read_areas(result.path, area.grid.crs)
        write_predictions(temporary_path, output_path, None, predictions, area, result.metadata.values, areas)
    return output_path


if __name__ == "__main__":
    write_large_result(Path(sys.argv[1]), int(sys.argv[2]))
