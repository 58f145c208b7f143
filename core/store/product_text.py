"""The text that the report, the workbook, the package and the map share. It names no files."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from datetime import datetime, timezone

from ...models.metadata import SAR
from ..domain.area_classes import NOT_ANALYSED_REASONS
from ..domain.downloads import list_credits
from ..domain.grades import MAJOR, Grade
from ..domain.hazards import find_hazard
from ..domain.rounding import format_area
from .metadata import ImageryMetadata, ResultMetadata, format_licence_notice

DEFAULT_TITLE = "Building damage assessment"
NOT_FIELD_VALIDATED = "Assessed from overhead imagery; not field validated."
LIMITATIONS = (
    "Damage to walls and interiors is not visible from above. Buildings that are not assessed, and areas "
    "that were not analysed, count neither as damaged nor as undamaged."
)
MAX_LISTED_DATES = 2  # More dates are given as a range.


def get_damaged_label(grades: Sequence[Grade]) -> str:
    """Return the name of the total of the two highest grades of the scale `grades`."""
    return "Severely damaged or destroyed" if MAJOR in grades else "Damaged or destroyed"


def format_subtitle(metadata: ResultMetadata, event_id: str | None, producer: str | None) -> str:
    """Return the event id, the event or hazard, the producer and the time of issue, as one line."""
    issued = f"Issued {datetime.now(timezone.utc):%Y-%m-%d %H:%M} UTC"
    clauses = [
        event_id,
        metadata.values.get("event") or (metadata.hazard and find_hazard(metadata.hazard).label),
        f"{issued} by {producer}" if producer else issued,
    ]
    return " · ".join(filter(None, clauses))


def list_source_items(metadata: ResultMetadata) -> dict[str, str]:
    """Return the imagery, the areas and the method, by heading. Items that are not recorded are omitted."""
    post_imagery = metadata.post_imagery_history
    if not post_imagery:
        return {"Method": metadata.format_model_notice()}
    analysed_m2 = metadata.values.get("analysed_m2")
    not_analysed = [
        f"{format_area(area_m2)} ({NOT_ANALYSED_REASONS[reason].label.partition(': ')[2]})"
        for reason, area_m2 in metadata.values.get("not_analysed_m2", {}).items()
    ]
    items = {
        "Pre-event imagery": describe_imagery(metadata.before) if metadata.before else "None",
        "Post-event imagery": "; ".join(dict.fromkeys(map(describe_imagery, post_imagery))),
        "Analysed area": None if analysed_m2 is None else format_area(analysed_m2),
        "Not analysed": ", ".join(not_analysed),
        "Buildings": (format_footprint_credit(metadata) or "Supplied footprints")
        if metadata.values.get("footprints")
        else "Detected in the imagery",
        "Model licence": format_licence_notice(metadata.model["licence"])
        .removeprefix("Licence: ")
        .rstrip("."),
    }
    return {heading: text for heading, text in items.items() if text}


def describe_imagery(imagery: ImageryMetadata) -> str:
    """Return the acquisition dates, the sensor, the resolution and the credit of `imagery`."""
    pixel_m = imagery.details.get("pixel_m")
    clauses = [
        format_dates(imagery.details["dates"]),
        get_sensor_name(imagery),
        pixel_m and f"{pixel_m:g} m",
        format_imagery_credit(imagery),
    ]
    return ", ".join(filter(None, clauses))


def get_sensor_name(imagery: ImageryMetadata) -> str:
    """Return the platforms of `imagery` or, if they are not recorded, its sensor type."""
    platforms = dict.fromkeys(credit.platform for credit in list_credits({"post": imagery.details}))
    return ", ".join(filter(None, platforms)) or (
        "SAR" if imagery.details.get("sensor") == SAR else "optical"
    )


def format_imagery_credit(imagery: ImageryMetadata) -> str:
    """Return the credits and licences of `imagery`, or "" if none is recorded."""
    return ", ".join(dict.fromkeys(credit.format() for credit in list_credits({"post": imagery.details})))


def format_footprint_credit(metadata: ResultMetadata) -> str:
    """Return the credit and licence of downloaded footprints, or "" for any others."""
    return ", ".join(
        credit.format() for credit in list_credits(metadata.values) if credit.role == "footprints"
    )


def format_dates(timestamps: Iterable[str]) -> str:
    """Return the distinct days of ISO 8601 `timestamps`, as a list or as a range."""
    days = sorted({timestamp[:10] for timestamp in timestamps})
    if len(days) > MAX_LISTED_DATES:
        return f"{days[0]} to {days[-1]}"
    return " and ".join(days) or "Date not stated"
