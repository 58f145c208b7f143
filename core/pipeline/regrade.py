"""`bda regrade`: grading stored embeddings with a different head or different thresholds."""

from __future__ import annotations

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...models.io.stored_model import StoredModel
from ..array_types import Array
from ..domain.edits import Edit
from ..domain.grades import NOT_ASSESSED
from ..domain.hazards import OTHER, PROFILES, find_hazard
from ..domain.schema import Field
from ..domain.transitions import GradeChanges, find_grade_changes
from ..errors import InputError
from ..grading.arrow_schema import EMBEDDING_FIELD
from ..grading.class_priors import compute_profile_bias, find_likeliest_profile
from ..grading.domain_shift import compute_domain_shift
from ..grading.grader import grade_logits
from ..inference.embeddings import EMBEDDING_DTYPE, EMBEDDING_WIDTH, compute_logits
from ..inference.model_loader import describe_model, find_model_path, read_model
from ..protocol.messages import MessageCallback, Note
from ..protocol.options import MEAN, PROFILE, RegradeOptions
from ..results.edit_writer import apply_edit
from ..results.embeddings import GradedBuildings, read_graded_buildings
from ..store.metadata import ResultMetadata
from ..store.queries import read_building_states
from ..store.totals import read_totals
from ..vector.reader import get_layer_path


def regrade_result(options: RegradeOptions, emit_message: MessageCallback) -> Edit:
    """Return the edit that regrades `options.result`, and apply it if `options.apply`.

    Raises:
        InputError: The model's network is not the one that computed the embeddings, or has no classifier.
    """
    path = Path(get_layer_path(options.result))
    graded = read_graded_buildings(path)
    model = read_model(options.model or find_model_path(graded.metadata.model["network_id"]))
    if model.network_id != graded.metadata.model["network_id"]:
        raise InputError(
            f"{model.description.name} has another network than {graded.metadata.model['name']}, which made "
            f"{path}, so it requires the imagery. Assess again with it: the reviews are carried over."
        )
    if model.is_encoder_only:
        raise InputError(f"{model.description.name} is only an encoder. Fine-tune it first.")
    edit = _create_edit(path, graded, model, options.thresholds, emit_message)
    if options.apply:
        apply_edit(path, edit)
    return edit


def preview_grade_changes(path: Path, edit: Edit) -> GradeChanges:
    """Return the changes that `edit` would make to the saved, unreviewed grades of the result at `path`."""
    states = read_building_states(path)
    return find_grade_changes(edit, {fid: state.grade for fid, state in states.items() if not state.reviewed})


def apply_profile_thresholds(path: Path, model: StoredModel, emit_message: MessageCallback) -> None:
    """Regrade the result at `path`, which `model` has just produced, with the hazard's grade profile."""
    counts = read_totals(path).rows()
    if not model.is_encoder_only and any(count for grade, count in counts if grade != NOT_ASSESSED.name):
        apply_edit(path, _create_edit(path, read_graded_buildings(path), model, PROFILE, emit_message))


def regrade_table(
    table: pa.Table, metadata: ResultMetadata, model: StoredModel, emit_message: MessageCallback
) -> pa.Table:
    """The in-memory equivalent of `apply_profile_thresholds`. `table` includes the embedding column."""
    is_graded = pc.not_equal(table[Field.MODEL_GRADE], NOT_ASSESSED.name).combine_chunks()
    content = b"".join(table[EMBEDDING_FIELD.name].filter(is_graded).to_pylist())
    if not content:
        return table
    logits = compute_logits(np.frombuffer(content, EMBEDDING_DTYPE).reshape(-1, EMBEDDING_WIDTH), model.head)
    for name, values in _compute_grade_columns(logits, metadata, PROFILE, emit_message).items():
        column = pc.replace_with_mask(table[name], is_graded, pa.array(values, table[name].type))
        table = table.set_column(table.schema.get_field_index(name), name, column)
    return table


def _compute_grade_columns(
    logits: Array, metadata: ResultMetadata, thresholds: str, emit_message: MessageCallback
) -> dict[str, Array]:
    """Return the values of each grade field, shape (buildings,), for `logits` of shape (buildings, 4)."""
    if thresholds == PROFILE:
        if metadata.hazard in (None, OTHER):
            profile, origin = find_likeliest_profile(logits), "estimated from the scene"
        else:
            profile, origin = find_hazard(str(metadata.hazard)).profile, "typical of the hazard"
        emit_message(Note(f"Threshold profile: {PROFILES[profile]} ({origin})."))
        logits = logits + compute_profile_bias(logits, profile)
    grades, p_damaged, confidence = grade_logits(logits, metadata.grades)
    return {
        Field.GRADE: grades,
        Field.MODEL_GRADE: grades,
        Field.P_DAMAGED: np.round(p_damaged, 4),
        Field.CONFIDENCE: np.round(confidence, 4),
    }


def _create_edit(
    path: Path, graded: GradedBuildings, model: StoredModel, thresholds: str, emit_message: MessageCallback
) -> Edit:
    grade_columns = _compute_grade_columns(
        graded.logits(model.head), graded.metadata, thresholds, emit_message
    )
    columns = {Field.FID: graded.fids, **grade_columns}
    cleared = {} if model.architecture.get("trained", True) else {Field.REASON: None}
    rows = [
        dict(zip(columns, row), **cleared) for row in zip(*(column.tolist() for column in columns.values()))
    ]
    changed_count = len(preview_grade_changes(path, Edit("", rows)).fids)
    summary = f"{changed_count:,} of {len(rows):,} buildings have a new grade. Reviewed grades are unchanged."
    metadata = {
        "model": describe_model(model),
        "head": None if model.head is None else model.head.tolist(),
        "settings": {**graded.metadata.settings, "fusion": MEAN, "thresholds": thresholds},
        "novelty": compute_domain_shift(model.examples, graded.embeddings),
    }
    return Edit(summary, rows, metadata=metadata)
