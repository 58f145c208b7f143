"""The layers from which QGIS draws a map of a result."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import shapely

from ..domain.schema import Field
from ..protocol.messages import MessageCallback
from ..protocol.options import MapDataOptions
from ..results.reader import read_result
from ..store.totals import Totals
from ..vector.projection import reproject
from .agency_schemas import create_native_layer
from .area_layers import create_area_layers
from .exposure import compute_exposure
from .vector_writer import Attachments, write_export_layer
from .zone_summary import create_zone_layer


def write_map_data(options: MapDataOptions, emit_message: MessageCallback) -> Totals:
    """Write the buildings, the areas and any zones to the GeoPackage `options.out`, and return the totals.

    The buildings and areas are in the metric CRS. Buildings are ordered so that higher grades are drawn last.
    The table `about` holds the sentences on people, facilities and floods.
    """
    result = read_result(options.result, options.snapshot, options.unsaved_record)
    buildings = create_native_layer(result)
    order = np.argsort((buildings.classes + 1) % len(result.grades), kind="stable")  # Not assessed is first.
    grade_names = np.array([grade.name for grade in result.grades], object)[buildings.classes[order]]
    buildings = replace(
        buildings,
        table=pa.table({Field.GRADE: pa.array(grade_names, pa.string())}),
        geometries=shapely.force_2d(reproject(result.shapes[order], result.crs, result.metric_crs)),
        crs=result.metric_crs,
        classes=buildings.classes[order],
    )
    exposure = compute_exposure(result, options, emit_message)
    layers = list(create_area_layers(result, result.metric_crs))
    if options.zones or options.hexagon_m:
        layers.append(create_zone_layer(result, options, has_headline=True))
    write_export_layer(
        buildings,
        Path(options.out),
        exposure.create_summary_items(),
        emit_message,
        Attachments(layers=layers),
    )
    return result.totals()
