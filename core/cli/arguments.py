"""Parameter types shared by several commands."""

from collections.abc import Mapping
from dataclasses import fields
from typing import Annotated, Any

from typer import Argument, Option

from ...models.metadata import SENSORS
from ..domain.hazards import HAZARDS
from ..protocol.option_help import Help
from ..protocol.options import FUSIONS, GRADE_THRESHOLDS
from ..protocol.validation import ValidatedOptions

Result = Annotated[str, Argument(metavar="RESULT.gpkg", help=Help.RESULT)]
Post = Annotated[list[str], Option(metavar="PATH", help=f"{Help.POST} Repeatable.")]
Pre = Annotated[list[str] | None, Option(metavar="PATH", help=f"{Help.PRE} Repeatable.")]
OptionalPost = Annotated[list[str] | None, Option(metavar="PATH", help=f"{Help.POST} Repeatable.")]
Event = Annotated[str | None, Option(metavar="TEXT", help=Help.EVENT)]
EventDate = Annotated[str | None, Option(metavar="YYYY-MM-DD", help=Help.EVENT_DATE)]
Catalogs = Annotated[list[str] | None, Option("--catalog", metavar="URL", help=f"{Help.CATALOG} Repeatable.")]
Bands = Annotated[str | None, Option(metavar="R,G,B", help=Help.BANDS)]
PostDate = Annotated[str | None, Option(metavar="DATE", help=Help.POST_DATE)]
Footprints = Annotated[str | None, Option(metavar="FILE", help=Help.FOOTPRINTS)]
Aoi = Annotated[str | None, Option(metavar="FILE", help=Help.AOI)]
Model = Annotated[str | None, Option(metavar="FILE", help=Help.MODEL)]
CloudMask = Annotated[str | None, Option(metavar="FILE", help=Help.CLOUD_MASK)]
Sensor = Annotated[str | None, Option(metavar="|".join(SENSORS), help=Help.SENSOR)]
Flips = Annotated[bool, Option("--flips", help=Help.FLIPS)]
Thresholds = Annotated[str, Option(metavar="|".join(GRADE_THRESHOLDS), help=Help.GRADE_THRESHOLDS)]
Device = Annotated[str, Option(help=Help.DEVICE)]
Hazard = Annotated[
    str | None,
    Option(metavar="NAME", help=f"{Help.HAZARD} One of: {', '.join(hazard.name for hazard in HAZARDS)}."),
]
Zones = Annotated[str | None, Option(metavar="FILE", help=Help.ZONES)]
ZoneField = Annotated[str | None, Option(metavar="NAME", help=Help.ZONE_FIELD)]
Hexagons = Annotated[float | None, Option(metavar="METRES", help=Help.HEXAGONS)]
Replace = Annotated[bool, Option("--overwrite", help=Help.REPLACE)]
Fusion = Annotated[str, Option(metavar="|".join(FUSIONS), help=Help.FUSION)]
Sam3 = Annotated[str | None, Option(metavar="DIRECTORY", help=Help.SAM3)]
Settings = Annotated[
    list[str] | None, Option("--set", metavar="NAME=VALUE", help=f"{Help.SETTINGS} Repeatable.")
]
LabelField = Annotated[str | None, Option(metavar="NAME", help=Help.LABEL_FIELD)]
LabelMap = Annotated[str | None, Option(metavar="PAIRS", help=Help.LABEL_MAP)]
UnmarkedIntact = Annotated[bool, Option("--unmarked-intact", help=Help.UNMARKED_INTACT)]
AcceptPair = Annotated[bool, Option("--accept-pair", help=Help.ACCEPT_PAIR)]


def create_options[T: ValidatedOptions](
    options_type: type[T], parameters: Mapping[str, Any], **overrides: Any
) -> T:
    """Construct `options_type` from a command's `parameters` of the same names. None selects the default."""
    values = {**parameters, **overrides}
    names = [field.name for field in fields(options_type) if values.get(field.name) is not None]
    return options_type(**{name: values[name] for name in names})
