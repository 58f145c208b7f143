"""The algorithm `bda:search`."""

from __future__ import annotations

from dataclasses import replace

from qgis.core import (
    QgsGeometry,
    QgsProcessing,
    QgsProcessingContext,
    QgsProcessingOutputString,
    QgsProcessingParameterFeatureSink,
    QgsVectorLayer,
)

from ....core.protocol.option_help import Help
from ....core.protocol.options import SearchOptions
from ....core.protocol.search_results import SearchResult
from ...i18n import tr
from ...project.features import create_feature
from ..aoi import AoiInput, add_aoi_parameters
from ..base import EngineAlgorithm, JobRunner, ToolboxGroup, Values
from ..catalog import add_catalog_parameters, read_catalog_options
from ..parameter_names import Output, Parameter

# The attributes of `Acquisition` that are fields of OUTPUT, with the memory provider's type names.
ACQUISITION_FIELDS = {
    **dict.fromkeys(("id", "event", "date", "phase", "platform"), "string"),
    **dict.fromkeys(("resolution_m", "cloud_percent", "off_nadir_degrees", "coverage"), "double"),
    **dict.fromkeys(("service", "licence", "credit"), "string"),
}


class SearchImagery(EngineAlgorithm):
    toolbox_group = ToolboxGroup.ASSESSMENT

    def name(self) -> str:
        return "search"

    def displayName(self) -> str:
        return tr("Search for imagery")

    def shortHelpString(self) -> str:
        return tr(
            "Lists the events in open imagery catalogs or, with an area of interest, the acquisitions that "
            "cover it: their outline, date, phase, resolution, cloud, off-nadir angle, coverage of the area "
            "(0 to 1) and licence.\n"
            "The default catalogs are Vantor and Maxar Open Data, NOAA and OpenAerialMap. Give the same "
            "event and area to Assess damage, which downloads the best acquisitions, or those whose ids "
            "you enter."
        )

    def initAlgorithm(self, config: Values | None = None) -> None:
        add_catalog_parameters(self, with_acquisitions=False)
        add_aoi_parameters(self, Help.SEARCH_AOI, "List the acquisitions that intersect this rectangle.")
        output = QgsProcessingParameterFeatureSink(
            Parameter.OUTPUT, tr("Acquisitions"), QgsProcessing.SourceType.TypeVectorPolygon, optional=True
        )
        self.add_parameter(output, "The outline and properties of each acquisition.")
        self.addOutput(QgsProcessingOutputString(Output.RESULTS, tr("Events and acquisitions (JSON)")))

    def read_parameters(self, parameters: Values, context: QgsProcessingContext) -> None:
        self.options = SearchOptions(**read_catalog_options(self, parameters, context))
        self.aoi = AoiInput(self, parameters, context)
        self.parameters = parameters

    def execute(self, runner: JobRunner) -> Values:
        options = replace(self.options, aoi=runner.write_snapshot(self.aoi.polygons))
        search_result: SearchResult = runner.run_job(options)
        for text in search_result.warnings:
            runner.feedback.pushWarning(text)
        if search_result.is_ambiguous:
            runner.feedback.pushWarning(tr("Several events match. Set EVENT to one of their names."))
        if options.aoi and not search_result.is_ambiguous:
            runner.feedback.pushInfo(tr("Acquisitions found: {:,}.").format(len(search_result.acquisitions)))
        else:
            for event in search_result.events:
                runner.feedback.pushInfo(f"{event.name} ({event.service})")
        return {
            Parameter.OUTPUT: self._write_acquisitions(search_result, runner.context),
            Output.RESULTS: search_result.to_json(),
        }

    def _write_acquisitions(self, search_result: SearchResult, context: QgsProcessingContext) -> str:
        """Write a polygon for each acquisition to the optional sink, and return the sink's id."""
        fields = "&".join(f"field={name}:{field_type}" for name, field_type in ACQUISITION_FIELDS.items())
        template = QgsVectorLayer(f"MultiPolygon?crs=EPSG:4326&{fields}", "", "memory")
        sink, sink_id = self.parameterAsSink(
            self.parameters, Parameter.OUTPUT, context, template.fields(), template.wkbType(), template.crs()
        )
        for acquisition in search_result.acquisitions if sink is not None else ():
            feature = create_feature(
                template, {name: getattr(acquisition, name) for name in ACQUISITION_FIELDS}
            )
            outline = QgsGeometry.fromWkt(acquisition.outline_wkt)
            outline.convertToMultiType()
            feature.setGeometry(outline)
            sink.addFeature(feature)
        return sink_id
