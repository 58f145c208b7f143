"""The hazard types, and whether a model was trained on one."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from ..errors import InputError


@dataclass(frozen=True)
class Hazard:
    """A type of disaster."""

    name: str
    label: str
    profile: tuple[float, ...]  # The class prior of each grade, which labels update.
    synonyms: tuple[str, ...] = ()

    def is_among(self, sources: Iterable[str]) -> bool:
        """Return whether one of a model's `sources`, such as `hurricane-ida`, names this hazard."""
        return any(term in source.lower() for source in sources for term in (self.name, *self.synonyms))


# The three types are those of the BRIGHT challenge's winning entry. The priors are not measured.
MOSTLY_DESTROYED = (0.62, 0.04, 0.04, 0.30)
BALANCED = (0.70, 0.12, 0.09, 0.09)
MOSTLY_DAMAGED = (0.55, 0.27, 0.14, 0.04)
PROFILES: dict[tuple[float, ...], str] = {
    MOSTLY_DESTROYED: "mostly destroyed in the affected area",
    BALANCED: "balanced",
    MOSTLY_DAMAGED: "mostly damaged in the affected area",
}
OTHER = "other"

HAZARDS = (
    Hazard("earthquake", "Earthquake", BALANCED, ("quake",)),
    Hazard(
        "hurricane", "Hurricane, cyclone or typhoon", MOSTLY_DAMAGED, ("cyclone", "typhoon", "storm", "wind")
    ),
    Hazard("tornado", "Tornado", BALANCED),
    Hazard("wildfire", "Fire", MOSTLY_DESTROYED, ("fire", "bushfire")),
    Hazard("flood", "Flood", MOSTLY_DAMAGED, ("flooding",)),
    Hazard("tsunami", "Tsunami", BALANCED),
    Hazard("landslide", "Landslide", BALANCED, ("mudslide",)),
    Hazard("volcano", "Volcanic eruption", BALANCED, ("eruption",)),
    Hazard("conflict", "Conflict or explosion", BALANCED, ("explosion",)),
    Hazard(OTHER, "Other", BALANCED),
)


def find_hazard(name: str) -> Hazard:
    """Return the hazard with the name or synonym `name`. Raise `InputError` if there is none."""
    for hazard in HAZARDS:
        if name.strip().lower() in (hazard.name, *hazard.synonyms):
            return hazard
    raise InputError(f"--hazard must be one of {', '.join(hazard.name for hazard in HAZARDS)}; got '{name}'.")
