"""Stages 7 and 8: validating, staging and writing the outputs of an assessment."""

from __future__ import annotations

import contextlib
import logging
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from ..buildings.supplied import SuppliedBuildings
from ..domain.temporary_paths import get_checkpoint_path
from ..errors import InputError
from ..io.atomic_write import check_output, write_atomically
from ..protocol.messages import MessageCallback, Note, Progress
from ..protocol.options import PROFILE, OutputOptions
from ..results.spool import SpooledPredictions
from ..results.writer import check_replaceable, write_predictions
from ..store.database import read_metadata
from .inputs import Inputs
from .planning import TilePlan
from .prediction import RunSummary
from .regrade import apply_profile_thresholds
from .remote_inputs import Downloads, get_footprints_copy_path

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class StagedOutputs:
    """The paths of a run. The temporary ones are renamed when it succeeds."""

    result_path: Path
    reviews_path: Path | None
    checkpoint_path: Path
    temporary_result_path: Path
    temporary_preview_path: Path | None


@contextlib.contextmanager
def stage_outputs(options: OutputOptions, inputs: Inputs, downloads: Downloads) -> Iterator[StagedOutputs]:
    """Validate and lock the outputs. If the block succeeds, commit them and delete the checkpoint.

    Raises:
        OutputError: An output cannot be written, or replacing it would lose an analyst's work.
    """
    if not options.out:
        raise InputError("--out is required.")
    result_path = Path(options.out).resolve()
    preview_path = Path(options.preview) if options.preview else None
    reviews_path = Path(options.reviews_from) if options.reviews_from else None
    checkpoint_path = get_checkpoint_path(result_path)
    check_output(result_path, ".gpkg", options.overwrite, inputs.paths)
    if preview_path:
        check_output(preview_path, ".png", options.overwrite, inputs.paths)
    check_replaceable(result_path, reviews_path, inputs.area)
    with contextlib.ExitStack() as stack:  # The result is entered last, so it is committed first.
        if downloads.footprints_path:  # The cache may evict the extract, and providers delete old releases.
            copy_path = stack.enter_context(write_atomically(get_footprints_copy_path(options.out)))
            shutil.copyfile(downloads.footprints_path, copy_path)
        temporary_preview_path = stack.enter_context(write_atomically(preview_path)) if preview_path else None
        temporary_result_path = stack.enter_context(write_atomically(result_path))
        yield StagedOutputs(
            result_path, reviews_path, checkpoint_path, temporary_result_path, temporary_preview_path
        )
    checkpoint_path.unlink(missing_ok=True)


def write_result(
    outputs: StagedOutputs,
    plan: TilePlan,
    predictions: SpooledPredictions,
    summary: RunSummary,
    downloads: Downloads,
    emit_message: MessageCallback,
) -> None:
    """Write the temporary GeoPackage, with the reviews of the result that it replaces or continues."""
    emit_message(Progress("Writing", 0))
    path = outputs.temporary_result_path
    metadata = {
        **summary.metadata,
        **downloads.metadata,
        "warnings": [*plan.scene.warnings, *downloads.warnings],
    }
    conflicts = write_predictions(
        path,
        outputs.result_path,
        outputs.reviews_path,
        predictions,
        plan.inputs.area,
        metadata,
        summary.areas,
    )
    for conflict in conflicts:
        emit_message(Note(conflict))
    if isinstance(plan.buildings, SuppliedBuildings):
        plan.buildings.write_source_rows(path, emit_message)
        plan.buildings.unlisted.write_layer(path)
    if reason := read_metadata(path).domain_shift_reason:
        emit_message(Note(f"{reason} Review about ten buildings of each grade, and fine-tune."))
    if plan.method.options.thresholds == PROFILE:
        apply_profile_thresholds(path, plan.method.stored, emit_message)
    logger.debug("Wrote %s", path)
