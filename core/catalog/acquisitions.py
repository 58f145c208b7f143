"""Grouping items into acquisitions, and determining their phase."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import shapely

from ..domain.uris import redact_url
from ..protocol.search_results import POST, PRE, Acquisition
from .items import Item


@dataclass(frozen=True)
class Candidate:
    """An acquisition's public record, with the items that the engine downloads."""

    acquisition: Acquisition
    items: tuple[Item, ...]


def determine_phase(item: Item, event_date: str | None, is_override: bool) -> str | None:
    """Use the provider's phase, unless the user's --event-date (`is_override`) contradicts it.

    An image from the day of the event may precede it and show no damage, so its date alone gives no phase.
    """
    item_date = item.acquired.date().isoformat()
    if event_date is None or item_date == event_date or (item.declared_phase and not is_override):
        return item.declared_phase
    return PRE if item_date < event_date else POST


def build_candidate(
    items: Sequence[Item], aoi: shapely.Geometry, event_name: str | None, phase: str | None
) -> Candidate:
    """Summarise one acquisition's items, weighting their properties by their area inside the AOI."""
    areas = [item.geometry.intersection(aoi).area for item in items]

    def average_property(name: str) -> float | None:
        known = [
            (value, area) for item, area in zip(items, areas) if (value := getattr(item, name)) is not None
        ]
        total_area = sum(area for _, area in known)
        return round(sum(value * area for value, area in known) / total_area, 3) if total_area else None

    first = items[0]
    outline = shapely.union_all([item.geometry for item in items])
    acquisition = Acquisition(
        id=first.acquisition_id,
        service=first.service,
        event=event_name,
        datetime=first.acquired.isoformat(timespec="seconds"),
        phase=phase,
        platform=first.platform,
        resolution_m=average_property("resolution_m"),
        cloud_percent=average_property("cloud_percent"),
        off_nadir_degrees=average_property("off_nadir_degrees"),
        is_panchromatic=first.is_panchromatic,
        coverage=round(outline.intersection(aoi).area / aoi.area, 6),
        licence=first.licence,
        credit=first.credit,
        outline_wkt=shapely.to_wkt(outline, rounding_precision=7),
        thumbnail_url=first.thumbnail_url and redact_url(first.thumbnail_url),
        image_urls=tuple(redact_url(item.image_url) for item in items),
    )
    return Candidate(acquisition, tuple(items))
