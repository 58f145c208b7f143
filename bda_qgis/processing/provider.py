"""The Processing provider `bda`."""

from __future__ import annotations

from pathlib import Path

from processing.core.ProcessingConfig import ProcessingConfig
from qgis.core import QgsProcessingProvider
from qgis.PyQt.QtGui import QIcon

from ...core.protocol.options import TABLE_FORMATS
from ..i18n import tr
from ..settings import add_settings, remove_settings
from .algorithms.assess import AssessDamage
from .algorithms.evaluate import EvaluateAccuracy
from .algorithms.export import ExportResult
from .algorithms.export_map import ExportMap
from .algorithms.finetune import FinetuneModel
from .algorithms.merge import MergeReviews
from .algorithms.monitor import MonitorDamage
from .algorithms.regrade import RegradeResult
from .algorithms.search import SearchImagery
from .algorithms.split import SplitResult
from .algorithms.summarize import SummarizeByZone
from .algorithms.update import UpdateResult

ICON_PATH = Path(__file__).parents[2] / "resources" / "icon.svg"
ALGORITHM_CLASSES = (
    SearchImagery,
    AssessDamage,
    UpdateResult,
    MonitorDamage,
    SplitResult,
    MergeReviews,
    FinetuneModel,
    RegradeResult,
    EvaluateAccuracy,
    SummarizeByZone,
    ExportResult,
    ExportMap,
)


class Provider(QgsProcessingProvider):
    def id(self) -> str:
        return "bda"

    def name(self) -> str:
        return tr("Building Damage Assessment")

    def icon(self) -> QIcon:
        return QIcon(str(ICON_PATH))

    def load(self) -> bool:
        ProcessingConfig.settingIcons[self.name()] = self.icon()
        add_settings(self.name())
        self.refreshAlgorithms()
        return True

    def unload(self) -> None:
        remove_settings()

    def loadAlgorithms(self) -> None:
        for algorithm_class in ALGORITHM_CLASSES:
            self.addAlgorithm(algorithm_class())

    def supportedOutputVectorLayerExtensions(self) -> list[str]:
        return [suffix.removeprefix(".") for suffix in TABLE_FORMATS]

    def defaultVectorFileExtension(self, hasGeometry: bool = True) -> str:
        return "gpkg"

    def supportsNonFileBasedOutput(self) -> bool:
        return False
