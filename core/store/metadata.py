"""A result's metadata, and the lookup of its imagery by fingerprint."""

from __future__ import annotations

import hashlib
import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ...models.metadata import SAR_STARTER
from ..domain.grades import Grade, get_grades_for_names
from ..domain.hazards import find_hazard
from ..domain.offsets import Offset
from ..domain.uris import get_file_name, get_url, parse_source, redact_url

FINGERPRINT_CHUNK_COUNT = 16
CHUNK_BYTES = 4096
DOMAIN_SHIFT_THRESHOLD = 0.42  # Held-out areas of the training events score below it, other towns above.
MAX_PIXEL_SIZE_RATIO = 2.5  # Of the imagery's pixel size to the model's.


@dataclass(frozen=True)
class ImageryMetadata:
    """The metadata of one acquisition's files."""

    details: Mapping[str, Any]  # As recorded: files, fingerprints, dates, bands and stretch.
    offset: Offset  # From a stored geometry to its building in these files.
    has_unique_names: bool = False  # No other date has a file of the same name.

    @property
    def files(self) -> Sequence[str]:
        """The file names, without directories."""
        return self.details["files"]

    def get_date(self, path: str) -> str | None:
        """Return the acquisition date of the file `path`, or None if it is unknown."""
        days = dict(zip(self.details.get("fingerprints", ()), self.details.get("days", ())))
        return days.get(compute_fingerprint(path))

    def locate(self, candidates: Iterable[str]) -> list[str]:
        """Return the `candidates` that are files of this imagery, in its order."""
        candidates = list(dict.fromkeys(candidates))
        by_content = {compute_fingerprint(path): path for path in candidates}
        paths = []
        for name, fingerprint in zip(
            self.files, self.details.get("fingerprints") or [None] * len(self.files)
        ):
            if fingerprint:
                paths += [by_content[fingerprint]] if fingerprint in by_content else []
            elif self.has_unique_names:
                named = [path for path in candidates if get_file_name(path) == name]
                paths += named if len(named) == 1 else []
        return paths


@dataclass(frozen=True)
class ResultMetadata:
    """The table `assessment`. It is empty for a layer that was copied out of a result."""

    values: Mapping[str, Any]

    @property
    def model(self) -> Mapping[str, Any]:
        return self.values.get("model", {})

    @property
    def grades(self) -> tuple[Grade, ...]:
        """The model's scale of grades, followed by `NOT_ASSESSED`."""
        return get_grades_for_names(self.model.get("grades", ()))

    @property
    def settings(self) -> Mapping[str, Any]:
        return self.values.get("settings", {})

    @property
    def coverage(self) -> str:
        """The assessed area, as WKT in the metric CRS. It is empty in format 1."""
        return self.values.get("coverage", "")

    @property
    def hazard(self) -> str | None:
        return self.values.get("hazard")

    @property
    def unlearnt_hazard(self) -> str | None:
        """The hazard, if the model was not trained on its type."""
        is_trained = not self.hazard or find_hazard(self.hazard).is_among(self.model.get("sources", ()))
        return None if is_trained else self.hazard

    @property
    def review_reason(self) -> str | None:
        """Why the model needs fine-tuning on reviews, or None."""
        if self.model.get("name") == SAR_STARTER:
            return "No model has been trained on this radar imagery yet."
        return (
            "The model was not trained on this hazard." if self.unlearnt_hazard else self.domain_shift_reason
        )

    @property
    def domain_shift_reason(self) -> str | None:
        """How the imagery differs from the model's training data, or None."""
        post = {} if self.model.get("tuning") else self.values.get("post", {})
        reasons = {
            "These buildings look unlike the model's training data.": (
                (self.values.get("novelty") or 0) >= DOMAIN_SHIFT_THRESHOLD
            ),
            "This imagery is much coarser than the training data. Blur may be graded as damage.": (
                post.get("pixel_m", 0) > MAX_PIXEL_SIZE_RATIO * self.model.get("resolution_m", math.inf)
            ),
        }
        return " ".join(reason for reason, applies in reasons.items() if applies) or None

    @property
    def date_offset(self) -> Offset:
        """The co-registration offset of the pre-event imagery."""
        return Offset.recorded(self.values, "shift")

    @property
    def footprint_offset(self) -> Offset:
        """The offset from the supplied footprints to the post-event imagery."""
        return Offset.recorded(self.values, "footprint_shift")

    @property
    def before(self) -> ImageryMetadata | None:
        """The pre-event imagery, or None."""
        if not self.values.get("pre"):
            return None
        return self._create_imagery(self.values["pre"], self.footprint_offset + -self.date_offset)

    @property
    def post_imagery_history(self) -> list[ImageryMetadata]:
        """The first post-event imagery, then that of each update."""
        if "post" not in self.values:
            return []
        updates = [
            self._create_imagery(update, Offset.recorded(update, "offset"))
            for update in self.values.get("updates", ())
        ]
        return [self._create_imagery(self.values["post"], self.footprint_offset), *updates]

    def after(self, image_date: str | None) -> ImageryMetadata | None:
        """Return the post-event imagery on which a building with this `image_date` was graded."""
        history = self.post_imagery_history
        dated = [
            imagery
            for imagery in history[1:]
            if image_date in (date[:10] for date in imagery.details["dates"])
        ]
        return next(iter(dated[::-1] + history), None)

    @property
    def image_dates(self) -> set[str]:
        """The acquisition dates (YYYY-MM-DD) of all post-event imagery."""
        return {date[:10] for imagery in self.post_imagery_history for date in imagery.details["dates"]}

    @property
    def monitoring_dates(self) -> list[str]:
        """The sorted dates (YYYY-MM-DD) of the latest monitoring run. Empty if there was none."""
        return list(self.values.get("monitoring_dates", ()))

    @property
    def latest_imagery(self) -> ImageryMetadata | None:
        """The imagery of the latest monitoring run, or else that of the assessment."""
        return self.after(max(self.monitoring_dates, default=None))

    def format_model_notice(self) -> str:
        """Return the model's name and licence, which also applies to its grades."""
        if not self.model:
            return "The model is not recorded in this layer."
        return f"Model {self.model['name']}. {format_licence_notice(self.model['licence'])}"

    def _create_imagery(self, details: Mapping[str, Any], offset: Offset) -> ImageryMetadata:
        all_details = [self.values["pre"], self.values["post"], *self.values.get("updates", ())]
        name_counts = Counter(name for other in all_details if other for name in other["files"])
        return ImageryMetadata(details, offset, all(name_counts[name] == 1 for name in details["files"]))


def format_licence_notice(licence: str) -> str:
    """Return a sentence that states `licence` and any non-commercial restriction."""
    restriction = ", for non-commercial use only" if "-NC" in licence.upper() else ""
    return f"Licence: {licence}{restriction}."


def compute_fingerprint(path: str) -> str | None:
    """Return a hash of the size and of sampled chunks of a file, or None if only GDAL can open `path`."""
    if get_url(path):
        return hashlib.sha256(redact_url(path).encode()).hexdigest()[:16]
    try:
        source = parse_source(path)
        path = source.file_path or path
        size = Path(path).stat().st_size
        selector = source.to_string().replace(path, "", 1)  # Distinguishes the subdatasets of one file.
        digest = hashlib.sha256(f"{size}{selector}".encode())
        with Path(path).open("rb") as file:
            for chunk_index in range(FINGERPRINT_CHUNK_COUNT):
                file.seek(size * chunk_index // FINGERPRINT_CHUNK_COUNT)
                digest.update(file.read(CHUNK_BYTES))
    except OSError:
        return None
    return digest.hexdigest()[:16]
