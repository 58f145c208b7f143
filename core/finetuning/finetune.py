"""`bda finetune`: read labels, fit a model, score it on held-out labels, and write its file."""

from __future__ import annotations

import tempfile
from dataclasses import replace
from pathlib import Path

from ...models.io.stored_model import StoredModel
from ...models.metadata import BUNDLED_MODEL, Description
from ..datasets.label_layers import LabelLayer, Labels, get_review_labels
from ..domain.hazards import OTHER, Hazard, find_hazard
from ..domain.temporary_paths import get_checkpoint_path
from ..errors import InputError
from ..inference.enhancement import parse_enhancement
from ..inference.model_loader import find_model_path, read_model
from ..io.atomic_write import check_output, write_atomically
from ..protocol.messages import FinetuneResult, MessageCallback, Progress
from ..protocol.options import METHODS, QUICK, AssessOptions, FinetuneOptions
from ..results.reader import Result, read_result
from .comparison import has_enough_labels
from .head_only import finetune_head

ASSESSMENT_OPTIONS = (
    "post",
    "pre",
    "footprints",
    "model",
    "pre_bands",
    "post_bands",
    "device",
    "aoi",
    "sensor",
)


def run_finetuning(options: FinetuneOptions, emit_message: MessageCallback) -> FinetuneResult:
    """Fine-tune on a result's reviews or on a label layer, and write the model to `options.out`.

    Raises:
        InputError: The options conflict, there is no usable label, or the result's model is unavailable.
    """
    _validate_options(options)
    label_layer = (
        LabelLayer.read(options.labels, options.label_field, options.label_map) if options.labels else None
    )
    with write_atomically(Path(options.out)) as temporary_path, tempfile.TemporaryDirectory() as directory:
        emit_message(Progress("Reading", 0))
        result = read_result(options.result or _assess_imagery(options, Path(directory), emit_message))
        labels = (
            label_layer.on(result, options.unmarked_intact, emit_message)
            if label_layer
            else get_review_labels(result)
        )
        if not len(labels):
            raise InputError(f"No building of {result.path} is reviewed. Review some of each grade first.")
        hazard = find_hazard(options.hazard or result.metadata.hazard or OTHER)
        model = _read_base_model(options, result)
        description = _describe_tuned_model(model.description, labels, hazard, options)
        if options.method == QUICK:
            finetune = finetune_head
        else:
            from .full_network import finetune_full_network as finetune  # Imports torch.
        content, scores = finetune(result, labels, model, description, hazard, options, emit_message)
        temporary_path.write_bytes(content)
    get_checkpoint_path(Path(options.out)).unlink(missing_ok=True)
    return scores


def _validate_options(options: FinetuneOptions) -> None:
    check_output(Path(options.out), ".safetensors", options.overwrite, [options.model])
    if not options.result and not (options.post and options.labels):
        raise InputError(
            "Give a result with reviews (--result), or imagery and labels (--post and --labels)."
        )
    for flag, is_set in (
        ("--enhance", options.enhance),
        ("--source", options.source),
        ("--self-train", options.self_train),
        ("--models", options.models > 1),
    ):
        if is_set and options.method == QUICK:
            full_methods = " or ".join(method for method in METHODS if method != QUICK)
            raise InputError(f"{flag} requires --method {full_methods}; got '{QUICK}'.")
    if options.enhance:
        parse_enhancement(options.enhance)
    if options.hazard:
        find_hazard(options.hazard)


def _assess_imagery(options: FinetuneOptions, directory: Path, emit_message: MessageCallback) -> str:
    """Assess the imagery into a temporary result in `directory`, and return its path."""
    from ..pipeline.assess import run_assessment

    result_path = str(directory / "the scene.gpkg")
    inputs = {name: getattr(options, name) for name in ASSESSMENT_OPTIONS}
    run_assessment(AssessOptions(out=result_path, **inputs), emit_message)
    return result_path


def _read_base_model(options: FinetuneOptions, result: Result) -> StoredModel:
    """Read --model, or the model that made `result`, found by `network_id` since results store no paths."""
    network_id = result.metadata.model.get("network_id")
    if options.model or not network_id:
        model = read_model(options.model)
        if network_id in (None, model.network_id) or options.method != QUICK:
            return model
    # The dock passes its selected model, which is the bundled one even for an earlier release's result.
    is_default = options.model in (None, str(BUNDLED_MODEL))
    if is_default and (path := find_model_path(str(network_id), options.known_models)):
        return read_model(path)
    raise InputError(
        f"{result.path} was made with the model {result.metadata.model['name']}. Give its file (--model), or "
        "assess again: the reviews are carried over."
    )


def _describe_tuned_model(
    base: Description, labels: Labels, hazard: Hazard, options: FinetuneOptions
) -> Description:
    labels = labels.limit_per_grade(options.budget)
    new_sources = [f"fine-tuned: {hazard.name}"] if has_enough_labels(labels) else []
    return replace(
        base,
        name=Path(options.out).stem,
        sources=list(dict.fromkeys([*base.sources, *new_sources])),
        tuning=f"{options.method}, on {len(labels):,} labels",
    )
