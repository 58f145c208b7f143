"""The provenance of a result: its totals, inputs, model and dates."""

from __future__ import annotations

from ..domain.downloads import list_credits
from ..domain.edits import get_timestamp
from ..domain.hazards import find_hazard
from ..domain.rounding import format_percent
from ..results.reader import Result
from ..store.metadata import ImageryMetadata
from ..version import VERSION
from .exposure import Exposure

MAX_LISTED_FILES = 6


def create_provenance_table(result: Result, exposure: Exposure) -> dict[str, str]:
    """Return each item's text by its heading. Items without a value are omitted."""
    metadata, totals = result.metadata, result.totals()
    reviewed_percent = format_percent(totals.reviewed, len(result))
    items = {
        "Totals": totals.headline(),
        "Reviewed": f"{totals.reviewed:,} of {len(result):,} buildings ({reviewed_percent})",
        "Hazard": metadata.hazard and find_hazard(metadata.hazard).label,
        "Pre-event imagery": _format_imagery(metadata.before)
        if metadata.before
        else "None"
        if metadata.post_imagery_history
        else None,
        "Post-event imagery": "; ".join(map(_format_imagery, metadata.post_imagery_history)),
        "Footprints": metadata.values.get("footprints"),
        "Credits": "; ".join(dict.fromkeys(credit.format() for credit in list_credits(metadata.values))),
        **exposure.create_summary_items(),
        **exposure.create_provenance_items(),
        "Model": metadata.format_model_notice(),
        "Model's sources": ", ".join(metadata.model.get("sources", ())),
        "Assessed": metadata.values.get("created"),
        "Written": f"{get_timestamp()}, by Building Damage Assessment {VERSION}",
    }
    return {name: text for name, text in items.items() if text}


def _format_imagery(imagery: ImageryMetadata) -> str:
    file_names = ", ".join(imagery.files[:MAX_LISTED_FILES])
    if len(imagery.files) > MAX_LISTED_FILES:
        file_names += f" and {len(imagery.files) - MAX_LISTED_FILES:,} more"
    dates = sorted({date[:10] for date in imagery.details["dates"]})
    return f"{file_names} ({', '.join(dates) or 'date not stated'})"
