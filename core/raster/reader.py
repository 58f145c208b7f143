"""Opening a local or remote raster, with an error that names the cause of a failure."""

from __future__ import annotations

import json
import os
import re
import time
import warnings
from collections.abc import Callable
from typing import Any

import rasterio
import rasterio.cache
import rasterio.env
from rasterio.enums import Resampling
from rasterio.errors import NodataShadowWarning, NotGeoreferencedWarning, RasterioError
from rasterio.vrt import WarpedVRT

from ..domain.uris import (
    CREDENTIALS_VARIABLE,
    VSICURL_PREFIX,
    RasterSource,
    get_url,
    parse_source,
    redact_url,
)
from ..errors import InputError

GDAL_CONFIG = {
    "GDAL_CACHEMAX": 128 * 2**20,
    # GDAL only warns of a truncated JPEG, and its whole-image PNG decoder reports nothing.
    "GDAL_ERROR_ON_LIBJPEG_WARNING": True,
    "GDAL_PNG_WHOLE_IMAGE_OPTIM": False,
    # A local VRT or WMS description may refer to a server too.
    "GDAL_HTTP_CONNECTTIMEOUT": 20,
    "GDAL_HTTP_LOW_SPEED_LIMIT": 1,  # A transfer below this many bytes a second,
    "GDAL_HTTP_LOW_SPEED_TIME": 30,  # for this many seconds, has stalled.
}
RETRY_DELAYS_S = (0.2, 1, 3, 10, 30)
OPEN_ATTEMPTS = 4  # A file that has never been read may not exist.
PERMANENT_STATUSES = ("401", "403", "404", "410")
NO_RANGE_SUPPORT = "Range downloading not supported"

# These filters are global because `catch_warnings` is not thread-safe, and tiles are read in threads.
warnings.filterwarnings("ignore", category=NotGeoreferencedWarning)  # `get_validated_crs` raises instead.
warnings.filterwarnings("ignore", category=NodataShadowWarning)  # `read_bands` honours both.


class RemoteRasterUnavailableError(InputError):
    """The server refuses the URL, or its response is not a raster."""


def call_with_raster[T](
    path: str,
    callback: Callable[[Any], T],
    max_attempts: int = len(RETRY_DELAYS_S) + 1,
    credentials_of: str | None = None,
) -> T:
    """Open the source `path` (see `parse_source`) and return `callback(dataset)`.

    A URL is tried up to `max_attempts` times. A sidecar is opened with the credentials of the source
    `credentials_of`. Raises InputError, whose message never contains a token.
    """
    source = parse_source(path)
    credentials = _get_credentials(parse_source(credentials_of) if credentials_of else source)
    if url := get_url(source.dataset_name):
        return _call_with_remote(
            RasterSource(VSICURL_PREFIX + url, None, source.open_options), callback, credentials, max_attempts
        )
    try:
        return _call_with_dataset(source, callback, credentials)
    except RasterioError as error:
        may_hold_token = not source.file_path and ("://" in path or "?" in path)
        cause = "" if may_hold_token else f" ({redact_url(str(error.__cause__ or error))})"
        raise InputError(
            f"{redact_url(path)} cannot be read as a raster. It may be truncated, or in another format, such "
            f"as a saved error page. Download or export it again.{cause}"
        ) from None


def find_remote_mask(path: str) -> str | None:
    """Return the URL of the `.msk` sidecar of the source `path`, or None if it is local or has none.

    GDAL does not look for the sidecar of a URL with a query, and takes a failed request for a missing file.
    """
    if not (url := get_url(parse_source(path).dataset_name)):
        return None
    base, separator, query = url.partition("#")[0].partition("?")
    mask_url = f"{base}.msk{separator}{query}"
    try:
        tags = call_with_raster(mask_url, lambda dataset: dataset.tags(), OPEN_ATTEMPTS, path)
    except RemoteRasterUnavailableError:
        return None
    return mask_url if any(key.startswith("INTERNAL_MASK_FLAGS_") for key in tags) else None


def _call_with_remote[T](
    source: RasterSource, callback: Callable[[Any], T], credentials: dict[str, Any], max_attempts: int
) -> T:
    name, status, details = redact_url(source.dataset_name), None, ""
    for attempt, delay_s in enumerate((0, *RETRY_DELAYS_S)[:max_attempts]):
        time.sleep(delay_s)
        # A URL that is signed for GET rejects HEAD, so retries request the file's size by GET.
        settings = {"GDAL_DISABLE_READDIR_ON_OPEN": True, "CPL_VSIL_CURL_USE_HEAD": attempt == 0}
        try:
            return _call_with_dataset(source, callback, {**credentials, **settings})
        except RasterioError as error:  # Its text may repeat the URL, with a token.
            details = _join_causes(error)
        rasterio.cache.invalidate(source.dataset_name)  # GDAL caches failures and truncated responses.
        if NO_RANGE_SUPPORT in details:
            raise RemoteRasterUnavailableError(
                f"{name} cannot be read: its server does not support HTTP Range requests. Download the "
                "file, and give its path."
            )
        match = re.search(r"HTTP (?:response |error )?code:? (\d{3})", details)
        status = match[1] if match and int(match[1]) >= 400 else None
        if attempt and status in PERMANENT_STATUSES:
            break
    cause = (
        f"The server answered {status}"
        if status
        else "The connection failed, or it is not a complete GeoTIFF"
    )
    is_permanent = status.startswith("4") and status != "429" if status else "not recognized" in details
    raise (RemoteRasterUnavailableError if is_permanent else InputError)(
        f"{name} cannot be read. {cause}. Check the URL and try again, or download the file."
    )


def _join_causes(error: BaseException | None) -> str:
    return f"{error} {_join_causes(error.__cause__ or error.__context__)}" if error else ""


def _get_credentials(source: RasterSource) -> dict[str, Any]:
    try:
        by_source = dict(json.loads(os.environ.get(CREDENTIALS_VARIABLE) or "{}"))
        return dict(by_source.get(redact_url(source.dataset_name), {}))
    except ValueError, TypeError:
        raise InputError(
            f"{CREDENTIALS_VARIABLE} must be a JSON object that maps each source to its GDAL options."
        ) from None


def _call_with_dataset[T](source: RasterSource, callback: Callable[[Any], T], settings: dict[str, Any]) -> T:
    with rasterio.Env(**GDAL_CONFIG):
        rasterio.env.setenv(**settings)  # Env's constructor rejects AWS keys.
        with rasterio.open(source.dataset_name, **source.open_options) as dataset:
            if dataset.count == 0:
                return _call_with_subdataset(source, dataset, callback)
            if dataset.transform.is_identity and dataset.gcps[1]:
                with WarpedVRT(dataset, src_crs=dataset.gcps[1], resampling=Resampling.bilinear) as warped:
                    return callback(warped)
            return callback(dataset)


def _call_with_subdataset[T](source: RasterSource, container: Any, callback: Callable[[Any], T]) -> T:
    names = [name for key, name in container.tags(ns="SUBDATASETS").items() if key.endswith("_NAME")]
    if len(names) == 1:
        return _call_with_dataset(parse_source(names[0]), callback, {})
    choices = f": {', '.join(map(redact_url, names))}" if names else ""
    raise InputError(
        f"{redact_url(source.dataset_name)} holds {len(names)} rasters. Give the source of one{choices}."
    )
