"""The rounding of percentages and areas, which is the same in every product."""

from __future__ import annotations

M2_PER_KM2 = 1e6


def round_percent(part: float, total: float = 1) -> float:
    """Return `part` as a percentage of `total`, to the nearest 0.1. Only none gives 0, and only all 100."""
    if part <= 0 or part >= total:
        return 0.0 if part <= 0 else 100.0
    return min(max(int(1000 * part / total + 0.5) / 10, 0.1), 99.9)


def format_percent(part: float, total: float = 1) -> str:
    """Return `round_percent` as text, such as "12.5%" or "40%"."""
    return f"{round_percent(part, total):g}%"


def format_area(area_m2: float) -> str:
    """Return an area in km² with two decimals, or in whole m² if it is under 0.1 km²."""
    return f"{area_m2 / M2_PER_KM2:,.2f} km²" if area_m2 >= 0.1 * M2_PER_KM2 else f"{area_m2:,.0f} m²"
