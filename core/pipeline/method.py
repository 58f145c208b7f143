"""The model and settings of an assessment, loaded once for any number of scenes."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import TYPE_CHECKING

from ..grading.fusion_rules import FusionFeatures
from ..inference.model_loader import read_model
from ..protocol.options import MethodOptions, Settings
from .factory import parse_settings, resolve_model_path

if TYPE_CHECKING:
    from ...models.io.stored_model import StoredModel
    from .tile_processor import TileProcessor

type FeatureObserver = Callable[[FusionFeatures], None]


@dataclass(frozen=True)
class Method:
    """Create it with `load_method`."""

    options: MethodOptions
    settings: Settings
    stored: StoredModel
    observer: FeatureObserver | None = None
    is_distributed: bool = False  # `options.device` is then the workers', and this process uses its CPU.

    @cached_property
    def processor(self) -> TileProcessor:
        """The networks on their device. They are built lazily, so that validation needs no torch."""
        from .tile_processor import TileProcessor

        options = replace(self.options, device="cpu") if self.is_distributed else self.options
        return TileProcessor(options, self.stored)


def load_method(
    options: MethodOptions,
    sensor: str | None = None,
    observer: FeatureObserver | None = None,
    is_distributed: bool = False,
) -> Method:
    """Validate `options` and read the model file, without importing torch.

    Args:
        options: Only the fields of `MethodOptions` are used.
        sensor: Selects the default model.
        observer: Receives the fusion features of each batch of buildings, for training.
        is_distributed: Whether the tiles are processed on a cluster.

    Raises:
        InputError: The options conflict, or the model file is invalid.
    """
    values = {field.name: getattr(options, field.name) for field in fields(MethodOptions)}
    values |= {"model": resolve_model_path(options.model, sensor), "settings": tuple(options.settings)}
    options = MethodOptions(**values)
    return Method(options, parse_settings(options), read_model(options.model), observer, is_distributed)
