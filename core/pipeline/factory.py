"""Creating the settings, grader and segmenter that the method options select."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import fields, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from safetensors.numpy import load_file

from ...models.metadata import BUNDLED_MODEL, SAR, SAR_STARTER, Description
from ..buildings.instance_segmentation import InstanceSegmenter, WatershedSegmenter
from ..domain.grades import get_grades_for_names
from ..errors import InputError
from ..grading.fusion_graders import GRADER_CLASSES
from ..grading.grader import Grader
from ..inference.model_loader import read_model
from ..protocol.options import (
    MEAN,
    MLP,
    MODEL_THRESHOLDS,
    SAM3,
    MethodOptions,
    Settings,
)

if TYPE_CHECKING:
    import torch

    from .method import Method

BUNDLED_FUSION = BUNDLED_MODEL.with_name("fusion.safetensors")


def parse_settings(options: MethodOptions) -> Settings:
    """Return `Settings` with the overrides of `options.settings`.

    Raises:
        InputError: An override is invalid, or `--thresholds` conflicts with `--fusion`.
    """
    if options.thresholds != MODEL_THRESHOLDS and options.fusion != MEAN:
        raise InputError(
            f"--thresholds {options.thresholds} requires --fusion {MEAN}; got '{options.fusion}'."
        )
    value_types: dict[str, Any] = {field.name: type(field.default) for field in fields(Settings)}
    settings = Settings()
    for text in options.settings:
        name, _, value = map(str.strip, text.partition("="))
        try:
            settings = replace(settings, **{name: value_types[name](value)})
        except KeyError, ValueError:
            raise InputError(
                f"--set '{text}' is not a valid setting. Use NAME=VALUE, with one of: "
                f"{', '.join(value_types)}."
            ) from None
    return settings


def resolve_model_path(model: str | None, sensor: str | None) -> str | None:
    """Return `model`, or the default for `sensor`. No SAR model is bundled, so its default is an encoder."""
    return model or (SAR_STARTER if sensor == SAR else None)


def check_sensor(description: Description, sensor: str | None) -> bool:
    """Return whether the post-event imagery is SAR. Raise `InputError` if `sensor` is not the model's."""
    if sensor not in (None, description.sensor):
        raise InputError(
            f"{description.name} is for {description.sensor} imagery, and is never run on {sensor}. "
            "Change or omit --model."
        )
    return description.sensor == SAR


def create_grader(method: Method, has_pre: bool, days: Sequence[str | None]) -> Grader:
    """Return the grader of `method` for a scene whose post-event rasters were acquired on `days`.

    Raises:
        InputError: The model does not support the fusion, or requires pre-event imagery.
    """
    model, fusion = method.processor.model, method.options.fusion
    description = model.description
    if model.network.needs_pre and not has_pre:
        raise InputError(f"{description.name} compares the two dates, and requires --pre.")
    if model.head is not None and fusion != MEAN:
        raise InputError(
            f"--fusion {fusion} would ignore the fine-tuned head of {description.name}. Use {MEAN}."
        )
    if model.is_sar and fusion != MEAN:
        raise InputError(f"{description.name} is a SAR model, and requires --fusion {MEAN}; got '{fusion}'.")
    mlp = model.fusion
    if fusion == MLP and not mlp and model.network_id == read_model(None).network_id:
        mlp = load_file(BUNDLED_FUSION)
    if fusion == MLP and not mlp:
        raise InputError(
            f"{description.name} has no learned fusion. Fit one with `bda train DATA --fit-fusion --model`."
        )
    return GRADER_CLASSES[fusion](
        has_pre_image=has_pre,
        settings=method.settings,
        grades=get_grades_for_names(description.grades),
        temperature=description.temperature,
        head=model.head,
        mlp_layers=mlp,
        days=days,
        ungraded=method.stored.is_encoder_only,
        observer=method.observer,
    )


def create_segmenter(options: MethodOptions, device: torch.device) -> InstanceSegmenter:
    """Return the building detector that `options.buildings` selects."""
    if options.buildings != SAM3:
        return WatershedSegmenter()
    from ..buildings.sam3 import Sam3Segmenter

    return Sam3Segmenter.load(options.sam3 and str(Path(options.sam3)), parse_settings(options), device)
