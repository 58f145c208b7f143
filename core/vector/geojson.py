"""Accounting for the GeoJSON features that GDAL would skip with no error."""

from __future__ import annotations

import json
from typing import Any

RECORD_SEPARATOR = b"\x1e"  # RFC 8142. Records that it separates may span lines.


def join_lines(content: bytes) -> bytes:
    """Convert one GeoJSON feature or geometry a line to a FeatureCollection.

    Raises:
        ValueError: A line is not a JSON object.
    """
    records = content.split(RECORD_SEPARATOR) if RECORD_SEPARATOR in content else content.splitlines()
    features: list[bytes] = []
    for line_number, record in enumerate(records, 1):
        if not record.strip():
            continue
        try:
            members = json.loads(record).keys()
        except (json.JSONDecodeError, AttributeError) as error:
            raise ValueError(f"Line {line_number} is not a GeoJSON object") from error
        if "features" in members and not b"".join(records[line_number:]).strip() and not features:
            return record
        is_geometry = "coordinates" in members or "geometries" in members
        features.append(b'{"type":"Feature","geometry":%b}' % record if is_geometry else record)
    return b'{"type":"FeatureCollection","features":[%b]}' % b",".join(features)


def check_feature_count(content: bytes, read_count: int) -> None:
    """Raise `ValueError` if the FeatureCollection `content` has more than `read_count` members."""

    def count_features(members: dict[str, Any]) -> int:  # Each object collapses, to save memory.
        return len(members["features"]) if isinstance(members.get("features"), list) else 0

    try:
        feature_count = json.loads(content, object_hook=count_features, strict=False)
    except json.JSONDecodeError:  # GDAL accepts some invalid JSON, such as a trailing comma.
        return
    if read_count < feature_count:
        raise ValueError(f"Only {read_count:,} of its {feature_count:,} features are valid GeoJSON")
