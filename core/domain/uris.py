"""Raster source strings: literal paths, URLs that may hold a token, subdatasets and open options."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import unquote, urlsplit

VSICURL_PREFIX = "/vsicurl/"
URL_PATTERN = re.compile(r"https?://", re.IGNORECASE)
OPTION_SEPARATOR = "|option:"  # As in QGIS's layer sources.
# JSON of {redact_url(source): {GDAL configuration option: value}}. Process lists do not show it.
CREDENTIALS_VARIABLE = "BDA_RASTER_CREDENTIALS"
DRIVER_PREFIX = re.compile(r"[A-Za-z]\w+:(?!//)")


@dataclass(frozen=True)
class RasterSource:
    """A parsed source string."""

    dataset_name: str  # What GDAL opens. A local file in it is absolute.
    file_path: str | None = None  # The existing local file or directory that it refers to.
    open_options: dict[str, str] = field(default_factory=dict)

    def to_string(self) -> str:
        """Return a source string that does not depend on the working directory."""
        options = (f"{OPTION_SEPARATOR}{key}={value}" for key, value in self.open_options.items())
        return self.dataset_name + "".join(options)


def to_gdal_path(path: str | os.PathLike[str]) -> str:
    """Return the name under which rasterio reads or writes exactly the local file `path`.

    rasterio parses a relative name such as `zip:a.tif` as a URI, and GDAL parses `GPKG:a.tif` as a
    subdataset. Neither parses an absolute path.
    """
    return str(Path(path).absolute())


def parse_source(source: str) -> RasterSource:
    """Parse `NAME[|option:KEY=VALUE]...`, where NAME is a path, a URL or a GDAL dataset name.

    A `source` that names an existing file means that file, whatever characters it contains.
    """
    name, *options = [source] if _exists(source) else source.split(OPTION_SEPARATOR)
    open_options = {key: value for key, _, value in (option.partition("=") for option in options)}
    if not get_url(name) and _exists(name):
        return RasterSource(to_gdal_path(name), to_gdal_path(name), open_options)
    if DRIVER_PREFIX.match(name):
        # The file is the longest run of colon-separated fields that exists, since a path may contain colons.
        fields = name.split(":")
        spans = [(start, stop) for start in range(1, len(fields)) for stop in range(len(fields), start, -1)]
        for start, stop in spans:
            text = ":".join(fields[start:stop])
            if os.path.isfile(text.strip('"')):  # noqa: PTH113 (Path raises on a long name)
                path = to_gdal_path(text.strip('"'))
                if fields[0].upper() == "GPKG" and fields[stop:]:  # The open option needs no quoting.
                    return RasterSource(path, path, {"TABLE": ":".join(fields[stop:]), **open_options})
                quoted = f'"{path}"' if text.startswith('"') else path
                return RasterSource(":".join([*fields[:start], quoted, *fields[stop:]]), path, open_options)
    return RasterSource(name, None, open_options)


def _exists(path: str) -> bool:
    return os.path.exists(path)  # noqa: PTH110 (Path raises on a long URL)


def get_url(source: str) -> str | None:
    """Return the HTTP URL of `source`, or None if it is not a URL."""
    url = source.removeprefix(VSICURL_PREFIX)
    return url if URL_PATTERN.match(url) else None


def redact_url(source: str) -> str:
    """Return `source` without a URL's login and query."""
    if "://" not in source:
        return source.partition("?")[0] if source.startswith("/vsi") else source
    return re.sub(r"(?<=://)[^/]*@|[?#].*", "", source.removeprefix(VSICURL_PREFIX), flags=re.DOTALL)


def get_file_name(source: str) -> str:
    """Return the file name of `source`, without its directory, login and query."""
    source = source if _exists(source) else source.partition(OPTION_SEPARATOR)[0]
    return Path(unquote(urlsplit(redact_url(source)).path) if get_url(source) else redact_url(source)).name
