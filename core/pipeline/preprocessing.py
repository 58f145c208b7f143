"""Stage 2: scene-wide normalisation and co-registration, and the notes that describe them."""

from __future__ import annotations

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from ..grading.grader import Grader
from ..protocol.messages import MessageCallback, Note
from ..raster.mosaic import Mosaic
from ..raster.sar_scaling import UINT8_STRETCH
from ..registration.cross_correlation import MIN_RELIABLE_PEAK
from ..registration.estimation import PreprocessedScene, preprocess_scene
from .factory import create_grader
from .failures import translate_os_errors
from .inputs import Inputs
from .method import Method

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class PreparedScene:
    """The co-registered imagery, with what grades it."""

    imagery: PreprocessedScene
    grader: Grader
    warnings: Sequence[dict[str, str]]  # The `code` and `text` of each note that qualifies the totals.


@translate_os_errors()
def prepare_scene(
    inputs: Inputs, method: Method, emit_message: MessageCallback, accept_pair: bool
) -> PreparedScene:
    """Fit each date's contrast stretch and the offsets, and check the image pair unless `accept_pair`.

    Raises:
        InputError: The imagery is blank, its dates are swapped, or the images show different areas.
    """
    area, model = inputs.area, method.processor.model
    pre, post = Mosaic(inputs.pre, area.grid.crs) if inputs.pre else None, Mosaic(inputs.post, area.grid.crs)
    grader = create_grader(method, bool(pre), post.days)
    imagery = preprocess_scene(
        pre, post, area, inputs.footprints.tree if inputs.footprints else None, emit_message
    )
    logger.debug("Co-registration offset: %s; peak: %s", imagery.date_offset, imagery.peak)
    if not accept_pair:
        from .pair_check import check_pair  # It imports torch.

        check_pair(method.processor, imagery, area.grid)
    if imagery.pre and post.is_sar and model.network.finds_buildings and inputs.pre[0].data_type == "uint8":
        # ChangeMamba's authors apply no stretch to either image.
        imagery = replace(imagery, pre=replace(imagery.pre, stretch=UINT8_STRETCH))
    notes = list(_list_notes(inputs, imagery, method.stored.is_encoder_only))
    for text, _ in notes:
        emit_message(Note(text))
    return PreparedScene(imagery, grader, [{"code": code, "text": text} for text, code in notes if code])


def _list_notes(
    inputs: Inputs, imagery: PreprocessedScene, is_encoder_only: bool
) -> Iterator[tuple[str, str | None]]:
    """Yield each note's text and warning code. The code is None if the note does not qualify the totals."""
    if imagery.identical:
        text = "The two dates are the same image, so no damage can be detected."
        yield text, "identical_imagery"
    elif inputs.pre and imagery.date_offset is None:
        text = "No clear offset between the dates was found, so the images were not co-registered."
        yield text, "no_clear_offset"
    elif imagery.date_offset:
        yield f"Co-registration offset applied to the pre-event image: {imagery.date_offset}.", None
    if imagery.post.mosaic.is_sar and imagery.peak is not None:
        text = (
            f"The optical-to-SAR correlation peak stands out by {imagery.peak:g} standard deviations; "
            f"{MIN_RELIABLE_PEAK:g} or more is reliable."
        )
        yield text, "weak_alignment" if imagery.peak < MIN_RELIABLE_PEAK else None
    if is_encoder_only:
        yield "With no SAR model, nothing is graded yet. Review about ten of each grade, and fine-tune.", None
    if imagery.footprint_offset:
        yield f"Offset applied to the footprints for grading: {imagery.footprint_offset}.", None
    if not (inputs.pre or inputs.footprints):
        text = "With no pre-event image or footprints, vanished buildings are missed: totals are a minimum."
        yield text, None
