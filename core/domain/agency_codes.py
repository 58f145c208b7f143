"""The grades in the class names and codes of Copernicus EMS and UNOSAT."""

from .grades import DESTROYED, MAJOR, MINOR, NO_DAMAGE

POSSIBLY_DAMAGED = "possibly_damaged"  # It marks uncertainty, and is not a grade.

COPERNICUS = {
    NO_DAMAGE.name: "No visible damage",
    MINOR.name: "Damaged",
    MAJOR.name: "Damaged",
    DESTROYED.name: "Destroyed",
    POSSIBLY_DAMAGED: "Possibly damaged",
}
UNOSAT = {
    NO_DAMAGE.name: (6, "No Visible Damage"),
    MINOR.name: (3, "Moderate Damage"),
    MAJOR.name: (2, "Severe Damage"),
    DESTROYED.name: (1, "Destroyed"),
    POSSIBLY_DAMAGED: (4, "Possible Damage"),
}
# The other values of Main_Damage_Site_Class, which are read but never written, and the grades each allows.
UNOSAT_OTHER_CLASSES = {
    5: ("Impact Crater (Damage to Road)", ()),
    7: ("Impact Crater (Damage to Field)", ()),
    8: ("Destroyed (Demolition Zone)", (DESTROYED.name,)),
    9: ("Suspected Phosphorus Shell Attack Zone", ()),
    10: ("Road Damage from Tank Passage", ()),
    11: ("Possible Damage from Adjacent Impact, Debris", ()),
    12: ("Lava Flow", ()),
    13: ("Damage", (MINOR.name, MAJOR.name, DESTROYED.name)),
}
UNOSAT_SITE_BUILDING = 26  # SiteID is a site type, and this is "Building (General / Default)".
UNOSAT_CONFIDENCE_MEDIUM = 2
UNOSAT_CONFIDENCE_TO_BE_EVALUATED = 4
UNOSAT_NOT_FIELD_VALIDATED = 0
