"""An in-memory index of the buildings' grades that tracks edits, for the counts and the review queues."""

from __future__ import annotations

import time
import zlib
from collections import Counter
from collections.abc import Iterator
from itertools import islice

from qgis.core import QgsFeature, QgsFeatureRequest, QgsVectorLayer
from qgis.PyQt.QtCore import QObject, QTimer, pyqtSignal

from ...core.domain.edits import is_reviewed
from ...core.domain.grades import NOT_ASSESSED
from ...core.domain.schema import Field
from ...core.sampling.review_queues import Building
from ...core.store.totals import BuildingState
from .features import to_python_value

INDEXED_FIELDS = (Field.BUILDING_ID, Field.GRADE, Field.MODEL_GRADE, Field.P_DAMAGED, Field.REVIEWED)
TIME_SLICE_SECONDS = 0.02  # Reading yields to the event loop this often, so a large layer never blocks QGIS.
BATCH_SIZE = 250


class BuildingIndex(QObject):
    """The buildings of `layer` by `fid`. `ready` is True once the layer has been read completely."""

    changed = pyqtSignal()

    def __init__(self, layer: QgsVectorLayer, parent: QObject) -> None:
        super().__init__(parent)
        self.layer = layer
        self.buildings: dict[int, Building] = {}
        self.state_counts: Counter[BuildingState] = Counter()
        self.ready = False
        self._checksum = 0
        self._dirty_fids: set[int] = set()
        self._fids_newer_than_scan: set[int] = set()  # The running scan has stale values for these.
        self._scan: Iterator[bool] | None = None
        self._timer = QTimer(self)
        self._timer.timeout.connect(self._process_time_slice)
        for signal in (layer.attributeValueChanged, layer.featureAdded, layer.featureDeleted):
            signal.connect(self._mark_dirty)
        for signal in (layer.dataChanged, layer.subsetStringChanged, layer.afterRollBack):
            signal.connect(self.reload)
        self.reload()

    @property
    def reviewed_count(self) -> int:
        """The number of reviewed buildings."""
        return sum(self.reviewed_counts_by_grade.values())

    @property
    def reviewed_counts_by_grade(self) -> Counter[str]:
        """The number of reviewed buildings, by grade name."""
        counts: Counter[str] = Counter()
        for state, count in self.state_counts.items():
            counts[state.grade or NOT_ASSESSED.name] += count if state.reviewed else 0
        return counts

    @property
    def digest(self) -> str:
        """A checksum of all grades. An undo restores its previous value."""
        return str(self._checksum)

    def reload(self) -> None:
        """Start reading the whole layer again."""
        self._scan = self._scan_layer()
        self._timer.start()

    def stop(self) -> None:
        """Stop reading, and release the feature iterator."""
        self._timer.stop()
        self._scan = None

    def _mark_dirty(self, fid: int) -> None:
        self._dirty_fids.add(fid)
        self._timer.start()

    def _process_time_slice(self) -> None:
        deadline = time.monotonic() + TIME_SLICE_SECONDS
        had_dirty_fids = bool(self._dirty_fids)
        while self._dirty_fids and time.monotonic() < deadline:
            batch_size = min(BATCH_SIZE, len(self._dirty_fids))
            self._refresh_buildings([self._dirty_fids.pop() for _ in range(batch_size)])
        while self._scan and time.monotonic() < deadline:
            if not next(self._scan, False):
                self._scan, self.ready = None, True
        if not (self._dirty_fids or self._scan):
            self._timer.stop()
        if self.ready and not self._dirty_fids and (had_dirty_fids or not self._scan):
            self.changed.emit()

    def _refresh_buildings(self, fids: list[int]) -> None:
        self._fids_newer_than_scan.update(fids)
        buildings = dict(self._read_buildings(QgsFeatureRequest().setFilterFids(fids)))
        for fid in fids:
            self._set_building(fid, buildings.get(fid))

    def _scan_layer(self) -> Iterator[bool]:
        """Read every building, yielding True after each batch."""
        self._fids_newer_than_scan = set()
        missing_fids = set(self.buildings)
        rows = self._read_buildings(QgsFeatureRequest())
        while batch := list(islice(rows, BATCH_SIZE)):
            for fid, building in batch:
                missing_fids.discard(fid)
                if fid not in self._fids_newer_than_scan:
                    self._set_building(fid, building)
            yield True
        for fid in missing_fids - self._fids_newer_than_scan:
            self._set_building(fid, None)

    def _read_buildings(self, request: QgsFeatureRequest) -> Iterator[tuple[int, Building]]:
        field_indices = [self.layer.fields().indexOf(name) for name in INDEXED_FIELDS]
        request.setFlags(QgsFeatureRequest.Flag.NoGeometry).setSubsetOfAttributes(field_indices)
        for feature in self.layer.getFeatures(request):
            values = (to_python_value(feature.attribute(index)) for index in field_indices)
            yield feature.id(), _create_building(*values)

    def _set_building(self, fid: int, building: Building | None) -> None:
        if previous := self.buildings.pop(fid, None):
            self.state_counts[BuildingState(previous.grade, previous.model_grade, previous.reviewed)] -= 1
            self._checksum -= _compute_checksum(previous)
        if building:
            self.buildings[fid] = building
            self.state_counts[BuildingState(building.grade, building.model_grade, building.reviewed)] += 1
            self._checksum += _compute_checksum(building)


def feature_to_building(feature: QgsFeature) -> Building:
    """Return the `Building` for a feature of a result's buildings layer."""
    return _create_building(*(to_python_value(feature[name]) for name in INDEXED_FIELDS))


def _compute_checksum(building: Building) -> int:
    return zlib.crc32(f"{building.building_id} {building.grade} {building.reviewed}".encode())


def _create_building(
    building_id: int | None,
    grade: str | None,
    model_grade: str | None,
    p_damaged: float | None,
    reviewed: object,
) -> Building:
    return Building(
        building_id,
        grade or NOT_ASSESSED.name,
        model_grade,
        p_damaged,
        is_reviewed(reviewed, grade, model_grade),
    )
