"""The algorithm `bda:exportmap`."""

from __future__ import annotations

import shutil
from dataclasses import replace
from pathlib import Path

from qgis.core import (
    QgsProcessing,
    QgsProcessingContext,
    QgsProcessingFeedback,
    QgsProcessingParameterBoolean,
    QgsProcessingParameterEnum,
    QgsProcessingParameterFile,
    QgsProcessingParameterFileDestination,
    QgsProcessingParameterMultipleLayers,
    QgsProcessingParameterString,
    QgsProcessingUtils,
    QgsProject,
    QgsVectorLayer,
)

from ....core.domain.schema import Layer
from ....core.errors import InputError
from ....core.protocol.option_help import Help
from ....core.protocol.options import MapDataOptions
from ....core.store.database import read_metadata
from ....core.store.metadata import ResultMetadata
from ...i18n import tr
from ...project.layer_uris import build_layer_uri
from ...project.map_atlas import plan_pages, write_pdf
from ...project.map_layers import find_post_imagery_layers, load_map_layers
from ...project.map_layout import MapSettings, create_map_layout, set_variables
from ...project.map_template import ORIENTATIONS, PAPER_SIZES
from ..base import JobRunner, Values
from ..exposure import ExposureInputs, add_exposure_parameters
from ..parameter_names import Parameter
from ..product_algorithm import ProductAlgorithm

MAX_VECTOR_BUILDINGS = 20_000  # More are rasterized, since the PDF would be too slow to open.


class ExportMap(ProductAlgorithm):
    exposure: ExposureInputs

    def name(self) -> str:
        return "exportmap"

    def displayName(self) -> str:
        return tr("Export map")

    def shortHelpString(self) -> str:
        return tr(
            "Writes a PDF map of the graded buildings, with the totals, the analysed and not-analysed areas, "
            "a locator, a graticule and the sources.\n"
            "With zones, the map labels them and lists their counts. The atlas adds a page for each zone."
        )

    def initAlgorithm(self, config: Values | None = None) -> None:
        self.add_buildings_parameter()
        for name, label, help_text in (
            (Parameter.TITLE, tr("Title"), "The title of the map."),
            (Parameter.EVENT_ID, tr("Event ID"), Help.EVENT_ID),
            (Parameter.PRODUCER, tr("Producer"), Help.PRODUCER),
            (Parameter.CREDIT, tr("Imagery credit"), "The owner and licence of imagery that records none."),
        ):
            self.add_parameter(QgsProcessingParameterString(name, label, optional=True), help_text)
        self.add_zone_parameters()
        add_exposure_parameters(self)
        atlas = QgsProcessingParameterBoolean(Parameter.ATLAS, tr("Add a page for each zone"), False)
        self.add_parameter(atlas, "Needs zones or a hexagon size. The first page shows the whole area.")
        paper_size = QgsProcessingParameterEnum(
            Parameter.PAPER_SIZE, tr("Paper size"), PAPER_SIZES, defaultValue=0
        )
        self.add_parameter(paper_size, "The paper size of the bundled template.")
        labels = [tr("Automatic"), tr("Landscape"), tr("Portrait")]
        orientation = QgsProcessingParameterEnum(
            Parameter.ORIENTATION, tr("Orientation"), labels, defaultValue=0
        )
        self.add_parameter(orientation, "Automatic chooses the orientation that suits the area.")
        logo = QgsProcessingParameterFile(
            Parameter.LOGO, tr("Logo"), optional=True, fileFilter=tr("Images (*.png *.jpg *.jpeg *.svg)")
        )
        self.add_parameter(logo, "The producer's logo: a PNG, JPEG or SVG file.")
        template = QgsProcessingParameterFile(
            Parameter.TEMPLATE, tr("Template"), extension="qpt", optional=True
        )
        self.add_parameter(template, "A layout template to use instead of the bundled one.", advanced=True)
        imagery = QgsProcessingParameterMultipleLayers(
            Parameter.POST, tr("Background imagery"), QgsProcessing.SourceType.TypeRaster, optional=True
        )
        self.add_parameter(
            imagery, "By default, the result's post-event imagery in the project.", advanced=True
        )
        output = QgsProcessingParameterFileDestination(Parameter.OUTPUT, tr("Map"), tr("PDF (*.pdf)"))
        self.add_parameter(output, "The PDF file.")

    def read_parameters(self, parameters: Values, context: QgsProcessingContext) -> None:
        self.output_path = Path(self.parameterAsFileOutput(parameters, Parameter.OUTPUT, context))
        if self.output_path.suffix.lower() != ".pdf":
            raise InputError(tr("OUTPUT must be a .pdf file; got {}.").format(self.output_path))
        self.options = MapDataOptions(**self.read_product_options(str(self.output_path), parameters, context))
        self.exposure = ExposureInputs(self, parameters, context)
        self.has_atlas = self.parameterAsBoolean(parameters, Parameter.ATLAS, context)
        if self.has_atlas and self.zones is None and not self.options.hexagon_m:
            raise InputError(tr("ATLAS needs ZONES or HEXAGONS."))
        self.settings = MapSettings(
            title=self.read_string(parameters, Parameter.TITLE, context),
            event_id=self.read_string(parameters, Parameter.EVENT_ID, context),
            producer=self.read_string(parameters, Parameter.PRODUCER, context),
            credit=self.read_string(parameters, Parameter.CREDIT, context),
            logo_path=self.parameterAsFile(parameters, Parameter.LOGO, context),
            template_path=self.parameterAsFile(parameters, Parameter.TEMPLATE, context),
            paper_size=self.read_choice(parameters, Parameter.PAPER_SIZE, context, PAPER_SIZES),
            orientation=self.read_choice(parameters, Parameter.ORIENTATION, context, ORIENTATIONS),
        )
        self.settings.validate()
        saved_values = read_metadata(self.result_path).values if self.result_path else {}
        self.metadata = ResultMetadata({**saved_values, **self.options.unsaved_record})
        imagery = self.parameterAsLayerList(parameters, Parameter.POST, context)
        # Clones remain valid if the user removes a layer while the engine runs.
        self.imagery = [layer.clone() for layer in imagery or find_post_imagery_layers(self.metadata)]

    def execute(self, runner: JobRunner) -> Values:
        # `apply_outputs` reads this file after the runner's temporary directory is deleted.
        self.data_path = Path(QgsProcessingUtils.generateTempFilename("map.gpkg"))
        options = replace(self.options, out=str(self.data_path), **self.exposure.prepare_options(runner))
        snapshot, zones = runner.write_snapshot(self.buildings), runner.write_snapshot(self.zones)
        self.totals = runner.run_job(replace(options, snapshot=snapshot, zones=zones))
        return {Parameter.OUTPUT: str(self.output_path)}

    def apply_outputs(self, context: QgsProcessingContext, feedback: QgsProcessingFeedback) -> None:
        """Draw the map. Layouts may be rendered only in the main thread."""
        if not self.imagery:
            feedback.pushWarning(tr("The post-event imagery is not loaded, so the map has no background."))
        feedback.setProgressText(tr("Drawing the map"))
        try:
            self._write_map(context.project() or QgsProject.instance(), feedback)
        finally:
            self.imagery = []
            shutil.rmtree(self.data_path.parent, ignore_errors=True)

    def _write_map(self, project: QgsProject, feedback: QgsProcessingFeedback) -> None:
        buildings = QgsVectorLayer(build_layer_uri(self.data_path, Layer.BUILDINGS), Layer.BUILDINGS, "ogr")
        buildings.renderer().setForceRasterRender(buildings.featureCount() > MAX_VECTOR_BUILDINGS)
        layers = load_map_layers(self.data_path, buildings, self.imagery)
        layout, extent = create_map_layout(
            self.settings, layers, buildings.crs(), self.metadata, self.totals, project
        )
        about = QgsVectorLayer(build_layer_uri(self.data_path, "about"), "about", "ogr")
        findings = [f"{row['item']}: {row['text']}" for row in about.getFeatures()]
        set_variables(layout, {"headline": "\n".join([self.totals.headline(), *findings])})
        pages = plan_pages(layout, extent, layers, self.totals, self.has_atlas)
        write_pdf(layout, pages, self.totals, self.output_path, feedback)
