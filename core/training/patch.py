"""A training patch with per-pixel labels."""

from __future__ import annotations

from typing import Any, NamedTuple


class Patch(NamedTuple):
    """Arrays, or tensors with a batch axis after collation."""

    images: Any  # (dates, size, size, 3) from 0 to 1, the earliest first
    footprints: Any  # (size, size): instance ids, from 1
    candidate_mask: Any  # (size, size, grades): all false where there is no label
    subject: Any  # (size, size): the building that the patch is centred on
    corrected: Any  # (size, size): where the analyst has corrected the outlines
