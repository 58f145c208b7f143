"""The legend entries of the analysed area, and of each reason for which an area was not analysed."""

from .grades import Grade

ANALYSED_AREA = Grade("analysed", "Analysed area", "#009e73")
NOT_ANALYSED_AREA = Grade("not_analysed", "Not analysed", "#4d4d4d")
# By the field `reason` of the layer `not_analysed_area`.
NOT_ANALYSED_REASONS = {
    "cloud": Grade("cloud", "Not analysed: cloud", "#7b3294"),
    "no_data": Grade("no_data", "Not analysed: no data", "#000000"),
    "outside": Grade("outside", "Not analysed: outside the imagery", "#8c510a"),
}
