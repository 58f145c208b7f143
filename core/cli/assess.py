"""Commands that run a model on imagery."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from ..protocol.messages import WrittenFiles
from ..protocol.option_help import Help
from ..protocol.options import (
    BUILDING_SOURCES,
    AssessOptions,
    DoctorOptions,
    MonitorOptions,
    SummarizeOptions,
    UpdateOptions,
)
from .arguments import (
    AcceptPair,
    Aoi,
    Bands,
    Catalogs,
    CloudMask,
    Device,
    Event,
    EventDate,
    Flips,
    Fusion,
    Hazard,
    Model,
    OptionalPost,
    Post,
    PostDate,
    Pre,
    Result,
    Sam3,
    Sensor,
    Settings,
    Thresholds,
    ZoneField,
    Zones,
    create_options,
)
from .console import print_totals, print_written, show_progress

app = typer.Typer()


@app.command()
def assess(
    out: Annotated[str, Option(metavar="FILE", help=Help.OUT)],
    post: OptionalPost = None,
    pre: Pre = None,
    footprints: Annotated[
        str | None, Option(metavar="FILE", help=f"{Help.FOOTPRINTS} {Help.FOOTPRINT_SOURCE}")
    ] = None,
    aoi: Aoi = None,
    event: Event = None,
    event_date: EventDate = None,
    catalogs: Catalogs = None,
    acquisition_ids: Annotated[
        list[str] | None, Option("--acquisition", metavar="ID", help=f"{Help.ACQUISITIONS} Repeatable.")
    ] = None,
    zones: Zones = None,
    zone_field: ZoneField = None,
    hazard: Hazard = None,
    post_date: PostDate = None,
    cloud_mask: CloudMask = None,
    model: Model = None,
    buildings: Annotated[
        str, Option(metavar="|".join(BUILDING_SOURCES), help=Help.BUILDINGS)
    ] = AssessOptions.buildings,
    sensor: Sensor = None,
    fusion: Fusion = AssessOptions.fusion,
    flips: Flips = False,
    thresholds: Thresholds = AssessOptions.thresholds,
    sam3: Sam3 = None,
    settings: Settings = None,
    pre_bands: Bands = None,
    post_bands: Bands = None,
    preview: Annotated[str | None, Option(metavar="FILE", help=Help.PREVIEW)] = None,
    reviews_from: Annotated[str | None, Option(metavar="FILE", help=Help.REVIEWS_FROM)] = None,
    device: Device = AssessOptions.device,
    scheduler: Annotated[str | None, Option(metavar="ADDRESS", help=Help.SCHEDULER)] = None,
    accept_pair: AcceptPair = False,
    overwrite: Annotated[bool, Option("--overwrite", help=Help.OVERWRITE)] = False,
) -> None:
    """Detect and grade buildings, and write them to a GeoPackage."""
    options = create_options(AssessOptions, locals())
    if not zones:
        _run_and_print_assessment(options)
        return
    from ..export.zone_summary import check_summary, summarize_by_zone

    summary_path = f"{Path(out).with_suffix('')}-zones.gpkg"
    summary_options = SummarizeOptions(
        zones=zones, zone_field=zone_field, result=out, out=summary_path, overwrite=overwrite
    )
    check_summary(summary_options)  # Invalid zones are reported before the assessment starts.
    _run_and_print_assessment(options)
    with show_progress() as emit_message:
        print_written(summarize_by_zone(summary_options, emit_message))


@app.command()
def update(
    result: Result,
    post: Post,
    pre: Pre = None,
    post_date: PostDate = None,
    cloud_mask: CloudMask = None,
    model: Model = None,
    pre_bands: Bands = None,
    post_bands: Bands = None,
    device: Device = UpdateOptions.device,
    accept_pair: AcceptPair = False,
) -> None:
    """Update a result's unassessed areas from later imagery."""
    options = create_options(UpdateOptions, locals())
    from ..pipeline.update import update_result

    with show_progress() as emit_message:
        edit = update_result(options, emit_message)
    print(edit.summary)


@app.command()
def monitor(
    result: Result,
    post: OptionalPost = None,
    pre: Pre = None,
    post_date: PostDate = None,
    event: Event = None,
    event_date: EventDate = None,
    catalogs: Catalogs = None,
    cloud_mask: CloudMask = None,
    model: Model = None,
    pre_bands: Bands = None,
    post_bands: Bands = None,
    device: Device = MonitorOptions.device,
    accept_pair: AcceptPair = False,
) -> None:
    """Grade the same buildings on newer imagery, and report the change."""
    options = create_options(MonitorOptions, locals())
    from ..pipeline.monitor import monitor_result

    with show_progress() as emit_message:
        edit = monitor_result(options, emit_message)
    print(edit.summary)


@app.command()
def demo(
    scene: Annotated[
        str, Option(help="synthetic (generated here) or joplin (real, a 32 MB download).")
    ] = "synthetic",
    data: Annotated[
        Path | None, Option(metavar="DIRECTORY", help="Read Joplin's pre and post directories from here.")
    ] = None,
    out: Annotated[Path, Option(metavar="DIRECTORY", help="The output directory.")] = Path("bda-demo"),
) -> None:
    """Assess a sample scene."""
    from ..demo.scenes import prepare_scene

    with show_progress() as emit_message:
        options = prepare_scene(scene, data, out, emit_message)
    _run_and_print_assessment(options)


@app.command()
def doctor(device: Device = DoctorOptions.device) -> None:
    """Check the installation, and print what a bug report needs."""
    from ..diagnostics import run_diagnostics

    with show_progress() as emit_message:
        diagnosis = run_diagnostics(DoctorOptions(device), emit_message)
    print(diagnosis.text)
    raise typer.Exit(0 if diagnosis.healthy else 1)


def _run_and_print_assessment(options: AssessOptions) -> None:
    from ..pipeline.assess import run_assessment

    with show_progress() as emit_message:
        totals = run_assessment(options, emit_message)
    print_totals(totals)
    print_written(WrittenFiles([path for path in (options.out, options.preview) if path]))
