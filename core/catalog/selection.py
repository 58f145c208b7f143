"""Choosing the best acquisitions for an AOI, with the reasons."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import date

import shapely

from ..errors import InputError
from ..protocol.search_results import POST, Acquisition
from .acquisitions import Candidate
from .records import Choice

MAX_RESOLUTION_M = 2.0
MAX_POST_EVENT_DAYS = 365  # Later imagery shows reconstruction.
MAX_ACQUISITIONS = 12  # For one phase.
MIN_GAP_FRACTION = 0.0001  # Of the AOI, that a fill-in must add to the coverage,
MIN_CLOUD_FRACTION = 0.02  # or be expected to recover from cloud.
# Heuristic weights, not fitted to data.
PANCHROMATIC_WEIGHT = 0.4
HALF_WEIGHT_ANGLE_DEGREES, UNKNOWN_ANGLE_DEGREES = 45, 15
FULL_WEIGHT_RESOLUTION_M = 0.6
POST_DECAY_DAYS, PRE_DECAY_DAYS = 30, 730


def select_imagery(
    candidates: Sequence[Candidate], aoi: shapely.Geometry, phase: str, event_date: str | None
) -> list[tuple[Candidate, Choice]]:
    """Return the best acquisition of `phase`, then the fill-ins for its gaps and cloud, in mosaic order.

    Selection is greedy: each step maximises the expected newly visible area times `score_quality`.
    The list is empty if no acquisition is usable.
    """
    remaining = [c for c in candidates if c.acquisition.phase == phase and _is_usable(c.acquisition)]
    if not remaining:
        return []
    dates = [candidate.acquisition.date for candidate in remaining]
    reference = date.fromisoformat(event_date or (min(dates) if phase == POST else max(dates)))

    def count_days(candidate: Candidate) -> int:
        return abs((date.fromisoformat(candidate.acquisition.date) - reference).days)

    remaining = [c for c in remaining if phase != POST or count_days(c) <= MAX_POST_EVENT_DAYS]
    candidate_count = len(remaining)
    uncovered = aoi
    cloudy: list[tuple[shapely.Geometry, float]] = []  # Covered regions, with the probability of cloud.
    selected: list[tuple[Candidate, Choice]] = []
    while remaining and len(selected) < MAX_ACQUISITIONS:
        options = []
        for candidate in remaining:
            outline, cloud = _get_outline(candidate), (candidate.acquisition.cloud_percent or 0) / 100
            gap = uncovered.intersection(outline).area / aoi.area
            recovered = (
                sum(p * part.intersection(outline).area for part, p in cloudy) / aoi.area * (1 - cloud)
            )
            if not selected or (gap >= MIN_GAP_FRACTION and cloud < 1) or recovered >= MIN_CLOUD_FRACTION:
                quality = score_quality(candidate.acquisition, count_days(candidate))
                options.append(((gap * (1 - cloud) + recovered) * quality, candidate, gap, outline, cloud))
        if not options:
            break
        _, best, gap, outline, cloud = max(options, key=lambda option: option[0])
        if not selected:
            role = f"best of {candidate_count}"
        else:
            role = (
                f"fills a gap of {gap:.1%} of the AOI" if gap >= MIN_GAP_FRACTION else "fills in under cloud"
            )
        selected.append((best, Choice(best.acquisition, f"{role}; {describe_acquisition(best.acquisition)}")))
        remaining.remove(best)
        parts = [
            (uncovered & outline, cloud),
            *((part & outline, p * cloud) for part, p in cloudy),
            *((part - outline, p) for part, p in cloudy),
        ]
        cloudy = [(part, p) for part, p in parts if p > 0 and part.area > 0]
        uncovered -= outline
    return selected


def select_newest(candidates: Sequence[Candidate], after: str | None = None) -> tuple[Candidate, Choice]:
    """Return the newest usable post-event acquisition after `after` (YYYY-MM-DD), or raise InputError."""
    usable = [
        candidate
        for candidate in candidates
        if (acquisition := candidate.acquisition).phase == POST
        and _is_usable(acquisition)
        and (acquisition.cloud_percent or 0) < 100
        and acquisition.date > (after or "")
    ]
    if not usable:
        raise InputError(
            f"No usable post-event acquisition{f' after {after}' if after else ''} intersects the AOI."
        )
    newest = max(usable, key=lambda c: (c.acquisition.date, c.acquisition.coverage, c.acquisition.datetime))
    reason = f"newest of {len(usable)}; {describe_acquisition(newest.acquisition)}"
    return newest, Choice(newest.acquisition, reason)


def score_quality(acquisition: Acquisition, day_count: int) -> float:
    """Return a weight from 0 to 1 for colour, angle, resolution and `day_count` days from the event."""
    angle = UNKNOWN_ANGLE_DEGREES if acquisition.off_nadir_degrees is None else acquisition.off_nadir_degrees
    decay_days = POST_DECAY_DAYS if acquisition.phase == POST else PRE_DECAY_DAYS
    return (
        (PANCHROMATIC_WEIGHT if acquisition.is_panchromatic else 1)
        / (1 + (angle / HALF_WEIGHT_ANGLE_DEGREES) ** 2)
        / max(1, (acquisition.resolution_m or 0) / FULL_WEIGHT_RESOLUTION_M)
        / (1 + day_count / decay_days)
    )


def describe_acquisition(acquisition: Acquisition) -> str:
    cloud, angle = acquisition.cloud_percent, acquisition.off_nadir_degrees
    parts = (
        f"acquired {acquisition.date}",
        f"covers {acquisition.coverage:.1%} of the AOI",
        "cloud cover unknown" if cloud is None else f"{cloud:.0f}% cloud",
        "panchromatic" if acquisition.is_panchromatic else "colour",
        angle is not None and f"{angle:.0f} degrees off nadir",
        acquisition.resolution_m and f"{acquisition.resolution_m:.2f} m",
    )
    return ", ".join(str(part) for part in parts if part)


def _is_usable(acquisition: Acquisition) -> bool:
    return (acquisition.resolution_m or 0) <= MAX_RESOLUTION_M


def _get_outline(candidate: Candidate) -> shapely.Geometry:
    return shapely.union_all([item.geometry for item in candidate.items])
