"""Commands that summarize and export a result."""

from typing import Annotated

import typer
from typer import Option

from ..protocol.option_help import Help
from ..protocol.options import EXPORT_FORMATS, SCHEMAS, TABLE_FORMATS, ExportOptions, SummarizeOptions
from .arguments import Hexagons, Replace, Result, ZoneField, Zones, create_options
from .console import print_totals, print_written, print_zones, show_progress

app = typer.Typer()

Population = Annotated[str | None, Option(metavar="FILE|ghsl", help=Help.POPULATION)]
Facilities = Annotated[str | None, Option(metavar="FILE", help=Help.FACILITIES)]
FacilityField = Annotated[str | None, Option(metavar="NAME", help=Help.FACILITY_FIELD)]
FloodExtent = Annotated[str | None, Option(metavar="FILE", help=Help.FLOOD_EXTENT)]
ReportImagery = Annotated[
    list[str] | None,
    Option(
        metavar="PATH",
        help="For a report or COCO results: this date's imagery, if it is not beside the result.",
    ),
]


@app.command()
def summarize(
    result: Result,
    zones: Zones = None,
    zone_field: ZoneField = None,
    hexagons: Hexagons = None,
    population: Population = None,
    facilities: Facilities = None,
    facility_field: FacilityField = None,
    flood_extent: FloodExtent = None,
    out: Annotated[
        str | None, Option(metavar="FILE", help=f"Write the counts to a {', '.join(TABLE_FORMATS)} file.")
    ] = None,
    overwrite: Replace = False,
) -> None:
    """Count buildings and areas by grade, for each zone or hexagon."""
    options = create_options(SummarizeOptions, locals(), hexagon_m=hexagons)
    from ..export.zone_summary import create_zone_layer, summarize_by_zone
    from ..results.reader import read_result

    if out:
        with show_progress() as emit_message:
            print_written(summarize_by_zone(options, emit_message))
        return
    buildings = read_result(result)
    if zones or hexagons is not None:
        print_zones(create_zone_layer(buildings, options).table.to_pylist(), buildings.grades)
    print_totals(buildings.totals())
    if population or facilities or flood_extent:
        from ..export.exposure import compute_exposure

        with show_progress() as emit_message:
            exposure = compute_exposure(buildings, options, emit_message)
        for label, text in exposure.create_summary_items().items():
            print(f"{label}: {text}")


@app.command()
def export(
    result: Result,
    out: Annotated[
        str, Option(metavar="FILE", help=f"The extension selects the format: {', '.join(EXPORT_FORMATS)}.")
    ],
    schema: Annotated[str, Option(metavar="|".join(SCHEMAS), help=Help.SCHEMA)] = ExportOptions.schema,
    zones: Zones = None,
    zone_field: ZoneField = None,
    hexagons: Hexagons = None,
    population: Population = None,
    facilities: Facilities = None,
    facility_field: FacilityField = None,
    flood_extent: FloodExtent = None,
    pixel_size: Annotated[float | None, Option(metavar="METRES", help=Help.PIXEL_SIZE)] = None,
    title: Annotated[str | None, Option(help=Help.TITLE)] = None,
    pre: ReportImagery = None,
    post: ReportImagery = None,
    manifest: Annotated[str | None, Option(metavar="FILE", help=Help.MANIFEST)] = None,
    event_id: Annotated[str | None, Option(metavar="TEXT", help=Help.EVENT_ID)] = None,
    producer: Annotated[str | None, Option(metavar="TEXT", help=Help.PRODUCER)] = None,
    overwrite: Replace = False,
) -> None:
    """Write the graded buildings as a layer, a table, a raster or a report."""
    options = create_options(
        ExportOptions, locals(), hexagon_m=hexagons, pixel_m=pixel_size, imagery=[*(pre or ()), *(post or ())]
    )
    from ..export.export import export_result

    with show_progress() as emit_message:
        print_written(export_result(options, emit_message))
