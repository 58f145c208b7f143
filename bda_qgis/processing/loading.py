"""Loading the engine's outputs into the project, with their styles."""

from __future__ import annotations

from pathlib import Path
from typing import Any, Callable, ClassVar

from qgis.core import (
    QgsMapLayer,
    QgsProcessing,
    QgsProcessingContext,
    QgsProcessingFeedback,
    QgsProcessingLayerPostProcessorInterface,
    QgsProcessingOutputLayerDefinition,
    QgsProject,
    QgsProperty,
    QgsVectorLayer,
)

from ...core.errors import OutputError
from ..i18n import tr
from ..project.layer_uris import get_layer_path
from ..project.result_layers import move_layer
from .parameter_names import Parameter


def check_not_loaded(path: str, project: QgsProject | None) -> None:
    """Raise OutputError if `project` has a layer of the file `path`: only QGIS may write a loaded file."""
    for layer in project.mapLayers().values() if project else ():
        if get_layer_path(layer) == Path(path).resolve():
            raise OutputError(
                tr("{} is loaded as the layer '{}'. Remove its layers, or choose another name.").format(
                    path, layer.name()
                )
            )


def is_temporary_output(value: Any) -> bool:
    """Return whether a destination parameter's value asks Processing to choose a temporary file."""
    if isinstance(value, QgsProcessingOutputLayerDefinition):
        value = value.sink
    if isinstance(value, QgsProperty):
        value = value.staticValue()
    return value == QgsProcessing.TEMPORARY_OUTPUT


def pop_load_request(path: str, context: QgsProcessingContext) -> QgsProject | None:
    """Remove Processing's request to load the file `path`, and return its target project, if it had one.

    Processing would load the file without its style. `load_on_completion` makes the replacement request
    after the job, because a background run discards requests that are made before it.
    """
    requests = context.layersToLoadOnCompletion()
    request = requests.pop(path, None)
    project = None if request is None else request.project
    context.setLayersToLoadOnCompletion(requests)
    return project


def load_on_completion(
    layer: QgsVectorLayer,
    project: QgsProject,
    context: QgsProcessingContext,
    on_loaded: Callable[[QgsVectorLayer], None],
) -> None:
    """Request that Processing add `layer` to `project`, and then call `on_loaded` with it."""
    context.temporaryLayerStore().addMapLayer(layer)
    details = QgsProcessingContext.LayerDetails(layer.name(), project, Parameter.OUTPUT)
    details.forceName = True
    context.addLayerToLoadOnCompletion(layer.id(), details)
    context.layerToLoadOnCompletionDetails(layer.id()).setPostProcessor(_PostProcessor(on_loaded))


def add_to_group(layer: QgsMapLayer, group_title: str) -> None:
    """Move the project's `layer` to the top of the group `group_title`, creating the group if needed."""
    root = QgsProject.instance().layerTreeRoot()
    move_layer(layer, root.findGroup(group_title) or root.insertGroup(0, group_title), 0)


class _PostProcessor(QgsProcessingLayerPostProcessorInterface):
    _instances: ClassVar[list[_PostProcessor]] = []  # QGIS does not keep the Python wrapper alive.

    def __init__(self, on_loaded: Callable[[QgsVectorLayer], None]) -> None:
        super().__init__()
        self.on_loaded = on_loaded
        self._instances.append(self)

    def postProcessLayer(
        self, layer: QgsMapLayer, context: QgsProcessingContext, feedback: QgsProcessingFeedback
    ) -> None:
        self.on_loaded(layer)
