"""Normalising the providers' STAC items."""

from __future__ import annotations

import contextlib
import math
import re
from dataclasses import dataclass, field
from datetime import UTC, date, datetime
from typing import Any
from urllib.parse import urljoin

import pystac
import shapely
from shapely.geometry import shape

from ..domain.uris import redact_url
from ..protocol.search_results import POST, PRE
from .errors import ServiceError
from .transport import is_http_url

IMAGE_ASSET_KEYS = ("visual", "cog", "image")
MIN_RESOLUTION_M = 0.005  # Some uploaders give `gsd` in degrees.
PROVIDERS = {"maxar-opendata": "Maxar Open Data", "vantor-opendata": "Vantor Open Data"}
PROVIDER_LICENCE = "CC-BY-NC-4.0"
PLACEHOLDER_LICENCES = ("proprietary", "various", "other")


@dataclass(frozen=True)
class Item:
    """One image file. Its URLs may contain tokens, so they never leave the engine."""

    acquisition_id: str
    service: str
    acquired: datetime
    geometry: shapely.Geometry  # EPSG:4326.
    credit: str
    licence: str | None
    image_url: str = field(repr=False)
    cloud_mask_url: str | None = field(default=None, repr=False)
    thumbnail_url: str | None = field(default=None, repr=False)
    declared_phase: str | None = None
    platform: str | None = None
    resolution_m: float | None = None
    cloud_percent: float | None = None
    off_nadir_degrees: float | None = None
    is_panchromatic: bool = False


def parse_item(document: dict[str, Any], url: str, service: str, collection: dict[str, Any]) -> Item | None:
    """Return None for an item without a footprint, a date or a GeoTIFF.

    `collection` supplies the default licence and providers. Raises ServiceError for a non-HTTP asset.
    """
    properties = document["properties"]
    timestamp = properties.get("datetime") or properties.get("start_datetime")
    if not timestamp or not document.get("geometry"):
        return None
    # pystac rejects a null `datetime` without `end_datetime`, and the links' `root` is unreliable.
    repaired = {"stac_version": "1.0.0", **document, "links": []}
    item = pystac.Item.from_dict(
        {**repaired, "properties": {**properties, "datetime": timestamp}}, migrate=False, preserve_dict=False
    )
    image = _select_image_asset(item)
    if image is None or item.datetime is None:
        return None
    if not is_http_url(image_url := urljoin(url, image.href)):
        raise ServiceError(f"{service} links to {redact_url(image_url)}, which is not an http or https URL.")

    def get_asset_url(key: str) -> str | None:
        asset_url = urljoin(url, item.assets[key].href) if key in item.assets else ""
        return asset_url if is_http_url(asset_url) else None

    def get_number(*keys: str) -> float | None:
        values = (properties.get(key) for key in keys)
        return next((float(v) for v in values if isinstance(v, int | float) and 0 <= v < math.inf), None)

    provider = PROVIDERS.get(item.collection_id or "") or (service if service in PROVIDERS.values() else None)
    providers = properties.get("providers") or collection.get("providers") or []
    names = [remove_private_text(entry.get("name")) for entry in providers]
    licences = properties.get("license"), document.get("license"), collection.get("license")
    licence = next((text for text in licences if text and text not in PLACEHOLDER_LICENCES), None)
    platform = remove_private_text(properties.get("platform") or properties.get("vehicle_name"))
    resolution_m = get_number("pan_gsd", "gsd")
    cloud_percent = get_number("tile:clouds_percent", "eo:cloud_cover")
    bands = image.extra_fields.get("eo:bands") or image.extra_fields.get("bands") or ()
    acquired = item.datetime if item.datetime.tzinfo else item.datetime.replace(tzinfo=UTC)
    return Item(
        acquisition_id=remove_private_text(properties.get("catalog_id") or item.id) or "unnamed",
        service=service,
        acquired=acquired.astimezone(UTC),
        geometry=shapely.make_valid(shape(item.geometry), method="structure"),
        credit=provider or ", ".join(filter(None, names)) or service,
        licence=remove_private_text(licence) or (PROVIDER_LICENCE if provider else None),
        image_url=image_url,
        cloud_mask_url=get_asset_url("cloud-mask-raster"),
        thumbnail_url=get_asset_url("thumbnail"),
        declared_phase=properties["phase"] if properties.get("phase") in (PRE, POST) else None,
        platform=platform,
        resolution_m=resolution_m if resolution_m and resolution_m >= MIN_RESOLUTION_M else None,
        cloud_percent=None if cloud_percent is None else min(cloud_percent, 100),
        off_nadir_degrees=get_number("view:off_nadir"),
        is_panchromatic=platform == "WV01" or len(bands) == 1,
    )


def remove_private_text(value: object) -> str | None:
    """Return remote text without email addresses, URL queries and terminal control characters."""
    words = "".join(c if c.isprintable() else " " for c in str(value or "")[:500]).split()
    public_words = (redact_url(word) for word in words)
    return " ".join(word for word in public_words if not re.search(r"\S@\S", word)).strip(" ,;") or None


def parse_date(value: object) -> str | None:
    """Return the ISO date in the first 10 characters, or None."""
    with contextlib.suppress(ValueError):
        return date.fromisoformat(str(value)[:10]).isoformat()
    return None


def _select_image_asset(item: pystac.Item) -> pystac.Asset | None:
    """Keys take precedence, since Vantor's `visual` sometimes has the role `thumbnail`."""
    for key in IMAGE_ASSET_KEYS:
        if key in item.assets:
            return item.assets[key]
    geotiffs = [
        asset
        for asset in item.assets.values()
        if "tiff" in (asset.media_type or "") or redact_url(asset.href).lower().endswith((".tif", ".tiff"))
    ]
    visual = [asset for asset in geotiffs if "visual" in (asset.roles or ())]
    data = [asset for asset in geotiffs if "data" in (asset.roles or ["data"])]
    return visual[0] if visual else data[0] if len(data) == 1 else None
