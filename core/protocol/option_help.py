"""The help text of each option, shared by the command line and the plugin."""


class Help:
    """One or two sentences for each option."""

    PRE = "Pre-event imagery: a raster, a directory of tiles, or a COG, XYZ, WMTS or WMS URL."
    POST = "Post-event imagery: a raster, a directory of tiles, or a COG, XYZ, WMTS or WMS URL."
    FOOTPRINTS = "Building polygons to grade. Without them, buildings are detected in the imagery."
    FOOTPRINT_SOURCE = "overture or osm downloads the buildings of the area of interest."
    EVENT = "Part of an event's name in the imagery catalogs, in any letter case."
    EVENT_DATE = "The event's date, such as 2024-02-06. It overrides the provider's."
    CATALOG = "A STAC catalog or API, or vantor, maxar, noaa or openaerialmap. It replaces the defaults."
    ACQUISITIONS = "The id of an acquisition to use instead of the automatic selection for its phase."
    SEARCH_AOI = "List the acquisitions that intersect these polygons."
    EVENT_ID = (
        "The event's identifier, such as an activation or GLIDE number, for reports, maps and packages."
    )
    PRODUCER = "The organisation that issues the product."
    POPULATION = (
        "A raster of people per cell, or ghsl to download GHS-POP. Adds the modelled people_affected."
    )
    FACILITIES = "Points or polygons of facilities such as schools. Lists those damaged or not assessed."
    FACILITY_FIELD = (
        "The field that holds the facility type. The default is type, amenity, category or similar."
    )
    FLOOD_EXTENT = "Flood polygons, or a raster in which flooded cells are above 0. Adds the field flooded."
    MODEL = (
        "A model from fine-tuning or training, or a ChangeMamba or STRATA .pth file. The default is the "
        "bundled model."
    )
    BANDS = "The red, green and blue band numbers, such as 3,2,1, if the file has no colour interpretation."
    CLOUD_MASK = (
        "Cloud polygons, a raster in which cloud is non-zero, or Maxar's *-clouds.tif. Buildings under cloud "
        "are not assessed."
    )
    ACCEPT_PAIR = "Assess the images even if their dates appear to be swapped, or they appear not to match."
    SENSOR = "The post-event sensor type. With sar and no model, buildings are detected but not graded."
    FLIPS = "Average the predictions over four flips of the imagery. It takes four times as long."
    GRADE_THRESHOLDS = (
        "Use the model's thresholds, or adjust them towards the hazard's typical grade distribution, which "
        "is estimated if no hazard is given."
    )
    MANIFEST = "For COCO results: the challenge's annotation file, which assigns the image id."
    SCHEDULER = "Process the tiles on this Dask cluster. Its workers need access to the same files."
    OUT = "The GeoPackage to write."
    PREVIEW = "Also draw the pre-event image, the post-event image and the grades in this PNG."
    DEVICE = "The device that runs the model: auto, cpu, cuda, or mps for an Apple GPU."
    OVERWRITE = "Replace an existing output. Its reviews are carried over."
    AOI = "The area of interest. Only buildings in these polygons are assessed."
    HAZARD = "The hazard type. Totals stay marked as not validated if the model was not trained on it."
    POST_DATE = "The post-event acquisition date, such as 2024-02-06, for files whose metadata lack it."
    REVIEWS_FROM = "An earlier result for this area, whose reviews are carried over. It is not modified."
    RESULT = "The result of an assessment."
    OTHER = "A colleague's result: a part of this one, or their own assessment of the same event."
    PARTS = "The number of files to write. Each holds a strip with the same number of buildings."
    ZONES = "Polygons to count by, such as districts. Each building is counted in one zone."
    ZONE_FIELD = "The name field of the zones. The default is the first text field with unique values."
    HEXAGONS = "Count by hexagons of this width in metres, instead of by zones."
    SCHEMA = "The output schema: the result's own fields, or points in the Copernicus EMS or UNOSAT schema."
    PIXEL_SIZE = "The pixel size of a grade raster, in metres. The default is the assessment's."
    TITLE = "The title of a report."
    REPLACE = "Replace an existing file."
    TILES = "Additional rasters of the same date. Where they overlap, the first with data is used."
    EXTENT = "Assess only the buildings in this extent, such as the map canvas extent."
    PARTS_FOLDER = "The output directory for the parts. No file is replaced."
    DISAGREEMENTS = "A point for each building on which the two results disagree."
    SUMMARY_OUT = "A GeoPackage or a Shapefile is written with its style."
    EXPORT_OUT = "The file extension selects the format."
    LABELS = "Points or polygons with grades. Without them, the result's reviewed buildings are the labels."
    LABEL_FIELD = "The field of the labels that holds the grade."
    LABEL_MAP = "A mapping from field values to grades, such as 1=no_damage,2=destroyed, or unosat."
    UNMARKED_INTACT = "The labels mark all the damage in the scene, so every other building is intact."
    METHOD = (
        "quick fits a linear head in seconds. strata and two-stage train the whole network on the imagery."
    )
    BUDGET = "The maximum number of samples per class."
    MINUTES = "The time limit of full fine-tuning. A cancelled run resumes when it is repeated."
    SOURCE = "Labelled tiles of earlier events to train on as well, in any layout that training reads."
    ENHANCE = (
        "edges, canny, clahe, unsharp, mix, or weights such as image=0.5,unsharp=0.5. Stored in the model."
    )
    THRESHOLDS = (
        "Calibrate to the scene's class proportions (shares), for the best validation F1 (f1), or not (none)."
    )
    SELF_TRAIN = "Also train on the model's confident predictions."
    MODELS = "The number of networks in the ensemble. Assessment time grows in proportion."
    MODEL_OUT = "The model file to write. It is written even if it scores worse."
    REGRADING_MODEL = "A model from quick fine-tuning. The default is the bundled model."
    BUILDINGS = "The building detector, used when there are no footprints."
    FUSION = "How pixel predictions are fused into a grade. mean scores best; the others are Insta-BDA's."
    SAM3 = "A local copy of facebook/sam3. Without one it is downloaded, which requires a token."
    TOKEN = "A Basic authentication configuration, whose password is your Hugging Face token."  # noqa: S105 # nosec B105
    SETTINGS = "Override a published parameter, as NAME=VALUE, such as ssim_threshold=0.5."
    REFERENCE = "The reference buildings, as polygons or points."
    DATA = "A directory of labelled tiles, in any layout that training reads."
    SCORES_OUT = "A workbook (.xlsx) or a .json file for all the tables."
    PICTURE = "Also draw the image, the reference and the prediction in this PNG."
