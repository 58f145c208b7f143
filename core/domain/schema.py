"""The names of a result's layers and fields. Scripts and projects depend on them."""


class Layer:
    """Layer and table names."""

    BUILDINGS = "buildings"
    SUMMARY = "summary"
    REVIEWS = "reviews"
    ASSESSMENT = "assessment"
    OBSERVATIONS = "observations"
    ANALYSED_AREA = "analysed_area"
    NOT_ANALYSED_AREA = "not_analysed_area"
    STYLES = "layer_styles"
    ZONES = "zones"
    SOURCE_FOOTPRINTS = "source_footprints"
    UNLISTED_BUILDINGS = "unlisted_buildings"


class Field:
    """Field names."""

    FID = "fid"
    GEOMETRY = "geom"
    BUILDING_ID = "building_id"
    GRADE = "grade"
    MODEL_GRADE = "model_grade"
    P_DAMAGED = "p_damaged"
    CONFIDENCE = "confidence"
    DETECTION_SCORE = "detection_score"
    AREA = "area_m2"
    REVIEWED = "reviewed"
    REASON = "reason"
    IMAGE_DATE = "image_date"
    COUNT = "count"
    SNAPSHOT_KEY = "bda_snapshot_key"  # The key field of a layer snapshot from QGIS.


# The fields of `buildings` that the product defines, other than `fid`.
STANDARD_FIELDS = (
    Field.GEOMETRY,
    Field.BUILDING_ID,
    Field.GRADE,
    Field.MODEL_GRADE,
    Field.P_DAMAGED,
    Field.CONFIDENCE,
    Field.DETECTION_SCORE,
    Field.AREA,
    Field.REVIEWED,
    Field.REASON,
    Field.IMAGE_DATE,
)
