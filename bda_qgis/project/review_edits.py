"""The analyst's review actions, as edits that record the reviewer and the queue."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from qgis.core import QgsFeatureRequest, QgsGeometry, QgsVectorLayerUtils

from ...core.domain.edits import Action, Edit, Row, get_timestamp
from ...core.domain.grades import Grade
from ...core.domain.schema import Field
from ...core.sampling.building_count_estimate import CellSearchRecord
from ...core.sampling.review_queues import Queue, QueueItem
from ..i18n import tr
from ..settings import get_reviewer
from .building_index import feature_to_building
from .loaded_result import LoadedResult


def grade_buildings(
    result: LoadedResult, items: Sequence[QueueItem], grade: Grade, queue: str, log_fields: Row | None = None
) -> None:
    """Set the grade of `items` and mark them as reviewed, as one edit. `log_fields` go in the log."""
    entries = _create_log_entries(result, items, Action.GRADED, queue)
    log = [{**entry, Field.GRADE: grade.name, **(log_fields or {})} for entry in entries]
    changed = [{Field.FID: item.fid, Field.GRADE: grade.name, Field.REVIEWED: True} for item in items]
    result.apply_edit(Edit("", changed, log=log), tr("Review: {} ({:,})").format(tr(grade.label), len(items)))


def delete_buildings(
    result: LoadedResult, items: Sequence[QueueItem], queue: str, log_fields: Row | None = None
) -> None:
    """Delete the false detections `items`, as one edit. `log_fields` are added to its log entries."""
    entries = _create_log_entries(result, items, Action.DELETED, queue)
    log = [{**entry, **(log_fields or {})} for entry in entries]
    edit = Edit("", deleted=[item.fid for item in items], log=log)
    result.apply_edit(edit, tr("Review: not a building ({:,})").format(len(items)))


def draw_building(result: LoadedResult, geometry: QgsGeometry, grade: Grade) -> None:
    """Add a building with `geometry`, in the layer's CRS. Triggers assign its id and log it on saving."""
    result.start_editing()
    layer = result.layer
    values = {layer.fields().indexOf(Field.GRADE): grade.name, layer.fields().indexOf(Field.REVIEWED): True}
    feature = QgsVectorLayerUtils.createFeature(layer, geometry, values)
    layer.beginEditCommand(tr("Review: digitise a building"))
    layer.addFeatures(QgsVectorLayerUtils.makeFeatureCompatible(feature, layer))
    layer.endEditCommand()
    layer.triggerRepaint()


def log_search(result: LoadedResult, search: CellSearchRecord, geometry: QgsGeometry) -> None:
    """Log the omission check of one cell, whose `geometry` is in the layer's CRS."""
    entry = {
        **dict.fromkeys([Field.BUILDING_ID, Field.GRADE]),
        Field.GEOMETRY: bytes(next(iter(geometry.coerceToType(result.layer.wkbType()))).asWkb()).hex(),
        "chance": search.chance,
        "design": search.text(),
        **_create_audit_fields(Action.SEARCHED, Queue.CELLS),
    }
    result.apply_edit(Edit("", log=[entry]), tr("Review: omission check"))


def _create_audit_fields(action: str, queue: str) -> Row:
    return {"action": action, "reviewed_at": get_timestamp(), "reviewer": get_reviewer(), "queue": queue}


def _create_log_entries(
    result: LoadedResult, items: Sequence[QueueItem], action: str, queue: str
) -> Iterator[Row]:
    # An unsaved feature has a negative fid and no building_id. The triggers log it when it is saved.
    items_by_fid = {item.fid: item for item in items if item.fid >= 0}
    audit_fields = _create_audit_fields(action, queue)
    for feature in result.layer.getFeatures(QgsFeatureRequest().setFilterFids(list(items_by_fid))):
        building, item = feature_to_building(feature), items_by_fid[feature.id()]
        yield {
            Field.GEOMETRY: bytes(feature.geometry().asWkb()).hex(),
            Field.BUILDING_ID: building.building_id,
            Field.GRADE: building.grade,
            Field.MODEL_GRADE: building.model_grade,
            Field.P_DAMAGED: building.p_damaged,
            "stratum": item.stratum,
            "chance": item.chance,
            "design": item.design,
            **audit_fields,
        }
