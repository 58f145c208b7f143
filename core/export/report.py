"""The HTML report: a single file without scripts or external resources."""

from __future__ import annotations

from pathlib import Path

import jinja2

from ..domain.area_classes import ANALYSED_AREA
from ..domain.grades import GRADE_BY_NAME
from ..domain.rounding import format_percent
from ..io.atomic_write import write_atomically
from ..protocol.messages import MessageCallback, Note, Progress
from ..protocol.options import ExportOptions
from ..results.reader import Result
from ..store.product_text import LIMITATIONS, NOT_FIELD_VALIDATED, get_damaged_label
from .export_layer import ExportLayer
from .exposure import FACILITIES_DAMAGED, FLOODED, PEOPLE_AFFECTED, Exposure
from .product_summary import ProductSummary
from .provenance_table import create_provenance_table
from .report_figures import ExampleRenderer
from .report_maps import MapRenderer
from .zone_counts import DAMAGED_COLUMN

TEMPLATE_PATH = Path(__file__).parents[2] / "resources" / "report.html"
MAX_TABLE_ROWS = 500
EXPOSURE_COLUMNS = {
    PEOPLE_AFFECTED: "People affected (modelled)",
    FACILITIES_DAMAGED: "Damaged facilities",
    FLOODED: "Flooded buildings",
}
NO_IMAGERY_NOTE = (
    "The imagery was not found, so the report has no examples. Pass --pre and --post, or load it in QGIS."
)


def write_report(
    result: Result,
    summary: ProductSummary,
    exposure: Exposure,
    zones: ExportLayer | None,
    options: ExportOptions,
    emit_message: MessageCallback,
) -> None:
    """Write the report to `options.out`. `zones` is the zone summary, if one was requested."""
    with write_atomically(Path(options.out)) as temporary_path:
        emit_message(Progress("Drawing", 0))
        examples = ExampleRenderer(result, options.imagery)
        if not examples.post_scene:
            emit_message(Note(NO_IMAGERY_NOTE))
        maps = MapRenderer(result, examples.geometries, examples.post_scene)
        zone_table = zones.table.sort_by([(DAMAGED_COLUMN, "descending")]) if zones else None
        html = _load_template().render(
            summary=summary,
            totals=summary.totals,
            grades=result.grades,
            damaged_label=get_damaged_label(result.grades),
            validation_note=NOT_FIELD_VALIDATED,
            limitations=LIMITATIONS,
            analysed_area=ANALYSED_AREA,
            area_legend=maps.area_legend,
            building_map=maps.render_buildings(),
            zone_map=maps.render_zones(zones) if zones else None,
            zones=zones,
            zone_rows=zone_table[:MAX_TABLE_ROWS].to_pylist() if zone_table else [],
            examples=list(examples.render_examples()),
            provenance={
                heading: text
                for heading, text in create_provenance_table(result, exposure).items()
                if heading not in summary.findings
            },
            facilities=exposure.facilities[:MAX_TABLE_ROWS].to_pylist() if exposure.facilities else [],
            facility_count=len(exposure.facilities or ()),
            grade_by_name=GRADE_BY_NAME,
            exposure_columns=EXPOSURE_COLUMNS,
        )
        temporary_path.write_text(html, "utf-8")


def _load_template() -> jinja2.Template:
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    environment.filters["format_number"] = lambda value: "" if value is None else f"{value:,.0f}"
    environment.filters["format_percent"] = lambda part, total=1: (
        "" if part is None else format_percent(part, total)
    )
    return environment.from_string(TEMPLATE_PATH.read_text("utf-8"))
