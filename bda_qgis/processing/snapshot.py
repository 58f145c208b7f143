"""Copying a feature source to a file that the engine can read."""

from __future__ import annotations

from pathlib import Path

from qgis.core import (
    QgsFeatureRequest,
    QgsFileUtils,
    QgsProcessingContext,
    QgsProcessingFeatureSource,
    QgsProcessingFeedback,
    QgsVectorFileWriter,
)

from ...core.domain.schema import Field
from ...core.errors import InputError
from ..engine.process import Cancelled
from ..i18n import tr


def write_snapshot(
    source: QgsProcessingFeatureSource,
    directory: Path,
    context: QgsProcessingContext,
    feedback: QgsProcessingFeedback,
) -> str:
    """Write `source` to a GeoPackage in `directory`, and return its path.

    The copy reflects the layer's selection, filter and unsaved edits.

    Raises:
        InputError: A feature cannot be written.
        Cancelled: `feedback` was cancelled.
    """
    path = str(directory / f"{QgsFileUtils.stringToSafeFilename(source.sourceName())[:80]}.gpkg")
    options = QgsVectorFileWriter.SaveVectorOptions()
    options.driverName, options.layerName = "GPKG", "snapshot"
    # With a separate primary key, the source's `fid` is an ordinary field, which may have duplicates.
    options.layerOptions = [
        f"FID={Field.SNAPSHOT_KEY}",
        f"GEOMETRY_NAME={Field.SNAPSHOT_KEY}_shape",
        "SPATIAL_INDEX=NO",
    ]
    writer = QgsVectorFileWriter.create(
        path, source.fields(), source.wkbType(), source.sourceCrs(), context.transformContext(), options
    )
    flags = QgsProcessingFeatureSource.Flag.FlagSkipGeometryValidityChecks  # The engine repairs them.
    for feature in source.getFeatures(QgsFeatureRequest(), flags):
        if feedback.isCanceled() or writer.hasError() or not writer.addFeature(feature):
            break
    error_message = writer.errorMessage() if writer.hasError() else None
    del writer  # Closes the file.
    if feedback.isCanceled():
        raise Cancelled
    if error_message is not None:
        raise InputError(
            tr("{} cannot be copied for the engine: {}").format(source.sourceName(), error_message)
        )
    return path
