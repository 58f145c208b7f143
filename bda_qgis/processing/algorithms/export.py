"""The algorithm `bda:export`."""

from __future__ import annotations

from pathlib import Path

from qgis.core import (
    QgsProcessingContext,
    QgsProcessingParameterEnum,
    QgsProcessingParameterFileDestination,
    QgsProcessingParameterString,
)

from ....core.protocol.option_help import Help
from ....core.protocol.options import EXPORT_FORMATS, SCHEMAS, ExportOptions
from ...i18n import tr
from ..base import Values
from ..exposure import ExposureInputs, add_exposure_parameters
from ..imagery import prepare_project_rasters
from ..parameter_names import Parameter
from ..product_algorithm import ProductAlgorithm, create_length_parameter

SUFFIXES_WITH_IMAGERY = (".html", ".json")


def get_schema_labels() -> list[str]:
    """Return the translated labels of `SCHEMAS`, in the same order."""
    return [tr("Native"), tr("Copernicus EMS (builtUpP)"), tr("UNOSAT")]


class ExportResult(ProductAlgorithm):
    def name(self) -> str:
        return "export"

    def displayName(self) -> str:
        return tr("Export")

    def shortHelpString(self) -> str:
        return tr(
            "Writes the graded buildings. The file extension selects the format: a vector layer, a table, a "
            "grade raster (.tif), a self-contained report (.html) or a Copernicus package (.zip).\n"
            "With zones or hexagons, each building gets its zone, and a report or workbook has counts by "
            "zone. A report takes its figures from the result's imagery, if that is loaded or is in the "
            "result's directory.\n"
            "In the Copernicus and UNOSAT schemas, an unreviewed building near the threshold is possibly "
            "damaged, and buildings that are not assessed are omitted."
        )

    def initAlgorithm(self, config: Values | None = None) -> None:
        self.add_buildings_parameter()
        schema = QgsProcessingParameterEnum(
            Parameter.SCHEMA, tr("Schema"), get_schema_labels(), defaultValue=0
        )
        self.add_parameter(schema, Help.SCHEMA)
        title = QgsProcessingParameterString(Parameter.TITLE, tr("Report title"), optional=True)
        self.add_parameter(title, Help.TITLE)
        event_id = QgsProcessingParameterString(Parameter.EVENT_ID, tr("Event ID"), optional=True)
        self.add_parameter(event_id, Help.EVENT_ID)
        producer = QgsProcessingParameterString(Parameter.PRODUCER, tr("Producer"), optional=True)
        self.add_parameter(producer, Help.PRODUCER)
        self.add_zone_parameters()
        add_exposure_parameters(self)
        pixel_size = create_length_parameter(Parameter.PIXEL_SIZE, tr("Pixel size (m)"))
        self.add_parameter(pixel_size, Help.PIXEL_SIZE, advanced=True)
        file_filter = ";;".join(f"{tr(label)} (*{suffix})" for suffix, label in EXPORT_FORMATS.items())
        output = QgsProcessingParameterFileDestination(Parameter.OUTPUT, tr("Exported file"), file_filter)
        self.add_parameter(output, Help.EXPORT_OUT)

    def read_parameters(self, parameters: Values, context: QgsProcessingContext) -> None:
        output_path = self.parameterAsFileOutput(parameters, Parameter.OUTPUT, context)
        needs_imagery = Path(output_path).suffix.lower() in SUFFIXES_WITH_IMAGERY
        self.exposure = ExposureInputs(self, parameters, context)
        self.options = ExportOptions(
            **self.read_product_options(output_path, parameters, context),
            schema=self.read_choice(parameters, Parameter.SCHEMA, context, SCHEMAS),
            pixel_m=self.parameterAsDouble(parameters, Parameter.PIXEL_SIZE, context) or None,
            title=self.read_string(parameters, Parameter.TITLE, context),
            event_id=self.read_string(parameters, Parameter.EVENT_ID, context),
            producer=self.read_string(parameters, Parameter.PRODUCER, context),
            imagery=prepare_project_rasters(self) if needs_imagery else (),
        )
