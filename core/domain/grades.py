"""The damage grades, their colours, and the reasons why a building is not assessed."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Grade:
    """A damage class. `name` is stored, and `label` is displayed."""

    name: str
    label: str
    colour: str
    level: int = 0  # Its index in `SCALE`, or 4 for not assessed.

    @property
    def damaged(self) -> bool:
        """Whether the grade is major damage or destruction."""
        return self.level in (2, 3)


# From the Okabe-Ito palette, darkening with damage, so that colour-blind readers can distinguish them.
NO_DAMAGE = Grade("no_damage", "No damage", "#56b4e9", 0)
MINOR = Grade("minor", "Minor", "#f0e442", 1)
MAJOR = Grade("major", "Major", "#e69f00", 2)
DESTROYED = Grade("destroyed", "Destroyed", "#c1121f", 3)
NOT_ASSESSED = Grade("not_assessed", "Not assessed", "#b3b3b3", 4)
INTACT = Grade("intact", "Intact", NO_DAMAGE.colour, 0)
DAMAGED = Grade("damaged", "Damaged", MAJOR.colour, 2)

SCALE = (NO_DAMAGE, MINOR, MAJOR, DESTROYED)  # In the order of a model's outputs.
THREE_GRADE_SCALE = (INTACT, DAMAGED, DESTROYED)
GRADES = (*SCALE, NOT_ASSESSED)
GRADE_BY_NAME = {grade.name: grade for grade in (*GRADES, *THREE_GRADE_SCALE)}
DAMAGED_THRESHOLD = 0.5  # The minimum `p_damaged` of a building that is classified as damaged.


def get_grades_for_names(names: Iterable[object]) -> tuple[Grade, ...]:
    """Return the scale to which `names` belong, followed by `NOT_ASSESSED`."""
    return (*THREE_GRADE_SCALE, NOT_ASSESSED) if {INTACT.name, DAMAGED.name} & set(names) else GRADES


def get_grade_at_level(grades: Sequence[Grade], level: int) -> Grade:
    """Return the highest of `grades` whose level is at most `level`."""
    return [grade for grade in grades if grade.level <= level][-1]


def convert_grade_name(name: str | None, grades: Sequence[Grade]) -> str | None:
    """Convert a grade name of either scale to one of `grades`. `intact` becomes `no_damage`."""
    return get_grade_at_level(grades, GRADE_BY_NAME[name].level).name if name in GRADE_BY_NAME else name


class Reason:
    """The values of the field `reason`."""

    NO_DATA = "no_data"
    CLOUD = "cloud"
    OUTSIDE = "outside_imagery"
    TOO_SMALL = "too_small"
    NO_BUILDING = "no_building"
    NO_MODEL = "no_model"
    NO_GEOMETRY = "no_geometry"
