"""The options of each job. The command line and the plugin both construct them."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Union

from ...models.metadata import SENSORS
from .validation import ValidatedOptions, create_choice_field, validate_date

DEVICES = ("auto", "cpu", "cuda", "mps")
SCHEMAS = ("native", "copernicus", "unosat")
QUICK, STRATA, TWO_STAGE = METHODS = ("quick", "strata", "two-stage")
THRESHOLDS = ("shares", "f1", "none")
MODEL_THRESHOLDS, PROFILE = GRADE_THRESHOLDS = ("model", "profile")
EBD = "ebd"
BUILTIN, SAM3 = BUILDING_SOURCES = ("builtin", "sam3")
SUPPLIED = "supplied"
FOOTPRINT_SOURCES = ("overture", "osm")  # Values of `footprints` that are downloaded.
MEAN, RULES, MLP, SSIM = FUSIONS = ("mean", "rules", "mlp", "ssim")
PICO = "pico"
ARCHITECTURES = (BUILTIN, PICO, "changemamba-tiny", "changemamba-small", "changemamba-base", STRATA)
TABLE_FORMATS = {
    ".gpkg": "GeoPackage",
    ".geojson": "GeoJSON",
    ".shp": "Shapefile",
    ".kml": "KML",
    ".csv": "CSV",
    ".xlsx": "Excel workbook",
}
EXPORT_FORMATS = {
    **TABLE_FORMATS,
    ".tif": "Grade raster (COG)",
    ".html": "Report",
    ".json": "COCO results",
    ".zip": "Copernicus EMS package",
}

Sources = Union[str, Sequence[str]]  # Rasters, or directories of rasters.


def list_sources(sources: Sources | None) -> list[str]:
    """Return one source, several, or none as a list."""
    return [sources] if isinstance(sources, str) else list(sources or ())


@dataclass(frozen=True)
class Settings:
    """Insta-BDA's published values."""

    sam3_prompt: str = "building"
    sam3_score: float = 0.3
    partner_m: float = 15.0
    ssim_threshold: float = math.nan  # NaN fits it to the scene, up to the published 0.6.
    change_ratio: float = 0.5
    damaged_share: float = 1 / 3
    least_size_share: float = 0.1


@dataclass(frozen=True)
class InputOptions(ValidatedOptions):
    """The imagery and layers of one scene."""

    post: Sources = ()
    pre: Sources | None = None
    footprints: str | None = None
    aoi: str | None = None
    cloud_mask: str | None = None
    pre_bands: str | None = None
    post_bands: str | None = None
    post_date: str | None = None
    hazard: str | None = None
    sensor: str | None = create_choice_field(SENSORS, optional=True)  # The default is the model's.


@dataclass(frozen=True)
class CatalogOptions(ValidatedOptions):
    """The search for imagery in STAC catalogs."""

    event: str | None = None
    event_date: str | None = None
    catalogs: Sequence[str] = ()  # They replace the default catalogs.
    acquisition_ids: Sequence[str] = ()  # They replace the automatic selection for their phases.

    def __post_init__(self) -> None:
        super().__post_init__()
        validate_date("--event-date", self.event_date)


@dataclass(frozen=True)
class SearchOptions(CatalogOptions):
    aoi: str | None = None


@dataclass(frozen=True)
class MethodOptions(ValidatedOptions):
    """The networks that detect and grade buildings, and the device that they are loaded on."""

    model: str | None = None
    device: str = create_choice_field(DEVICES)
    buildings: str = create_choice_field(BUILDING_SOURCES)
    fusion: str = create_choice_field(FUSIONS)
    sam3: str | None = None
    settings: Sequence[str] = ()  # NAME=VALUE overrides of `Settings`.
    flips: bool = False
    thresholds: str = create_choice_field(GRADE_THRESHOLDS)


@dataclass(frozen=True)
class ExecutionOptions(ValidatedOptions):
    """Where the tiles are processed, and which checks are skipped."""

    scheduler: str | None = None
    accept_pair: bool = False


@dataclass(frozen=True)
class OutputOptions(ValidatedOptions):
    """The files that an assessment writes."""

    out: str = ""
    preview: str | None = None
    overwrite: bool = False
    reviews_from: str | None = None


@dataclass(frozen=True)
class AssessOptions(OutputOptions, ExecutionOptions, MethodOptions, CatalogOptions, InputOptions):
    """All options of an assessment. Construct it with keywords."""


@dataclass(frozen=True)
class UpdateOptions(ValidatedOptions):
    result: str
    post: Sources = ()
    pre: Sources | None = None
    post_date: str | None = None
    model: str | None = None
    pre_bands: str | None = None
    post_bands: str | None = None
    device: str = create_choice_field(DEVICES)
    cloud_mask: str | None = None
    apply: bool = True  # False if the result is loaded in QGIS, which then applies the edit.
    accept_pair: bool = False


@dataclass(frozen=True)
class MonitorOptions(CatalogOptions, UpdateOptions):
    """Without `post`, the newest acquisition is downloaded."""


@dataclass(frozen=True)
class MergeOptions(ValidatedOptions):
    result: str
    other: str
    apply: bool = True


@dataclass(frozen=True)
class SplitOptions(ValidatedOptions):
    result: str
    parts: int = 2
    folder: str | None = None


@dataclass(frozen=True)
class Zoning(ValidatedOptions):
    """The aggregation zones. Without `zones` or `hexagon_m`, the hexagon size is derived from the area."""

    zones: str | None = None
    zone_field: str | None = None
    hexagon_m: float | None = None


@dataclass(frozen=True)
class SummarizeOptions(Zoning):
    result: str | None = None
    snapshot: str | None = None  # A copy of the buildings layer that includes unsaved edits.
    unsaved_record: Mapping[str, Any] = field(default_factory=dict)  # The snapshot's metadata.
    out: str = ""
    overwrite: bool = False
    population: str | None = None
    facilities: str | None = None
    facility_field: str | None = None
    flood_extent: str | None = None


@dataclass(frozen=True)
class ExportOptions(SummarizeOptions):
    schema: str = create_choice_field(SCHEMAS)
    pixel_m: float | None = None
    title: str | None = None
    imagery: Sequence[str] = ()  # Files and directories to search for the report's imagery.
    manifest: str | None = None  # A COCO annotation file that assigns the image ids.
    event_id: str | None = None
    producer: str | None = None


@dataclass(frozen=True)
class MapDataOptions(SummarizeOptions):
    """The layers of a map, written to the temporary GeoPackage `out`."""


@dataclass(frozen=True)
class FinetuneOptions(ValidatedOptions):
    out: str
    result: str | None = None
    post: Sequence[str] = ()
    pre: Sequence[str] = ()
    footprints: str | None = None
    aoi: str | None = None
    pre_bands: str | None = None
    post_bands: str | None = None
    labels: str | None = None
    label_field: str | None = None
    label_map: str | None = None
    unmarked_intact: bool = False
    hazard: str | None = None
    model: str | None = None
    method: str = create_choice_field(METHODS)
    budget: int | None = None
    minutes: float = 10.0
    epochs: int = 100  # STRATA's published value.
    batch_size: int | None = None
    source: str | None = None
    enhance: str | None = None
    thresholds: str = create_choice_field(THRESHOLDS)
    self_train: bool = False
    models: int = 1
    device: str = create_choice_field(DEVICES)
    overwrite: bool = False
    imagery: Sequence[str] = ()  # Candidate paths of the result's imagery.
    known_models: Sequence[str] = ()  # Candidate paths of the result's model.
    sensor: str | None = create_choice_field(SENSORS, optional=True)


@dataclass(frozen=True)
class RegradeOptions(ValidatedOptions):
    result: str
    model: str | None = None
    apply: bool = True
    thresholds: str = create_choice_field(GRADE_THRESHOLDS)


@dataclass(frozen=True)
class ChooseOptions(ValidatedOptions):
    result: str
    reviewed: Sequence[int] = ()  # Feature ids with an unsaved review.
    count: int = 40
    false_detections: bool = False  # Rank likely false detections instead of training samples.


@dataclass(frozen=True)
class EvaluateOptions(ValidatedOptions):
    subject: str  # A result, or a directory of labelled tiles.
    labels: str | None = None
    label_field: str | None = None
    label_map: str | None = None
    unmarked_intact: bool = False
    imagery: Sequence[str] = ()
    model: str | None = None
    only: Sequence[str] = ()
    buildings: str = create_choice_field((*BUILDING_SOURCES, SUPPLIED))
    fusion: str = create_choice_field(FUSIONS)
    post_only: bool = False
    flips: bool = False
    thresholds: str = create_choice_field(GRADE_THRESHOLDS)
    sam3: str | None = None
    settings: Sequence[str] = ()
    out: str | None = None
    picture: str | None = None
    device: str = create_choice_field(DEVICES)
    overwrite: bool = False


@dataclass(frozen=True)
class ConvertOptions(ValidatedOptions):
    model: str
    out: str


@dataclass(frozen=True)
class SampleOptions(ValidatedOptions):
    folder: str


@dataclass(frozen=True)
class DoctorOptions(ValidatedOptions):
    device: str = create_choice_field(DEVICES)


@dataclass(frozen=True)
class TrainOptions(ValidatedOptions):
    data: str
    out: str
    minutes: float = 60.0
    steps: int | None = None
    batch_size: int | None = None
    hold_out: Sequence[str] = ()
    model: str | None = None
    encoder: str | None = None
    temperature: float | None = None
    licence: str | None = None
    seed: int = 0
    device: str = create_choice_field(DEVICES)
    overwrite: bool = False
    events: Sequence[str] = ()
    download_to: str = "ebd-download"
    architecture: str = create_choice_field(ARCHITECTURES)
    fit_fusion: bool = False
    sensor: str | None = create_choice_field(SENSORS, optional=True)
    recipe: str | None = None
    teacher_minutes: float | None = None


# The jobs that the plugin can request: options class -> module:function, relative to `core`.
JOBS: dict[type, str] = {
    AssessOptions: ".pipeline.assess:run_assessment",
    SearchOptions: ".pipeline.remote_session:run_search",
    MapDataOptions: ".export.map_data:write_map_data",
    MonitorOptions: ".pipeline.monitor:monitor_result",
    UpdateOptions: ".pipeline.update:update_result",
    MergeOptions: ".results.merge:merge_results",
    SplitOptions: ".results.split:split_result",
    SummarizeOptions: ".export.zone_summary:summarize_by_zone",
    ExportOptions: ".export.export:export_result",
    FinetuneOptions: ".finetuning.finetune:run_finetuning",
    RegradeOptions: ".pipeline.regrade:regrade_result",
    ChooseOptions: ".finetuning.active_learning:select_training_samples",
    EvaluateOptions: ".evaluation.evaluate:run_evaluation",
    ConvertOptions: ".inference.model_loader:convert_checkpoint",
    SampleOptions: ".demo.scenes:write_sample_scene",
    DoctorOptions: ".diagnostics:run_diagnostics",
}
