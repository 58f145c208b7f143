"""The review window's descriptions of the grades and of the current building."""

from __future__ import annotations

from qgis.core import QgsFeature

from ....core.domain.grades import GRADE_BY_NAME, NOT_ASSESSED, Reason
from ....core.domain.schema import Field
from ....core.sampling.review_queues import Queue
from ...i18n import tr
from ...project.building_index import feature_to_building
from ...project.features import to_python_value
from ...project.loaded_result import LoadedResult


def get_grade_tooltips() -> list[str]:
    """Return the visual criteria of the grades, by `Grade.level`."""
    return [
        tr("Roof and walls are unchanged"),
        tr("Some roof covering is gone, or the building is partly burnt"),
        tr("The roof or a wall has partly collapsed, much of the roof is open, or water or mud surrounds it"),
        tr("Collapsed, burnt out, or gone"),
        tr("Hidden or unclear: it counts as not assessed"),
    ]


def format_position(index: int, item_count: int, feature: QgsFeature) -> str:
    """Return the position `index` (from 0) in the queue, and the `building_id` of `feature` if it has one."""
    text = tr("{:,} of {:,}").format(index + 1, item_count)
    building_id = to_python_value(feature[Field.BUILDING_ID]) if feature.isValid() else None
    return text if building_id is None else tr("{}, ID {}").format(text, building_id)


def format_status(result: LoadedResult, feature: QgsFeature, queue: str, possibly_damaged: bool) -> str:
    """Return the prediction or review of `feature`. It is withheld if `queue` is a random sample."""
    if not feature.isValid():
        return tr("This building has been deleted.")
    if queue == Queue.RANDOM:
        return tr("The predicted grade is hidden, so that the sample is unbiased.")
    building = feature_to_building(feature)
    label = tr(GRADE_BY_NAME.get(building.grade, NOT_ASSESSED).label)
    if possibly_damaged and building.grade == NOT_ASSESSED.name:
        label = tr("Possibly damaged")
    if queue == Queue.CONTRADICTED and feature.id() in result.list_contradicted_fids():
        model_label = tr(GRADE_BY_NAME.get(building.model_grade or "", NOT_ASSESSED).label)
        text = tr("Reviewed on earlier imagery as: {}. Predicted on this imagery: {}.")
        return text.format(label, model_label)
    if building.reviewed:
        return tr("Reviewed as: {}").format(label)
    if to_python_value(feature[Field.REASON]) == Reason.NO_MODEL:
        return tr("No prediction: no model has graded this building.")
    if building.p_damaged is None:
        return tr("Not assessed: {}").format(to_python_value(feature[Field.REASON]))
    text = tr("Predicted: {}. Probability of major damage or destruction: {:.0%}.")
    return text.format(label, building.p_damaged)
