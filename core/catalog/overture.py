"""Overture Maps buildings, read from the GeoParquet row groups that intersect an AOI."""

from __future__ import annotations

import io
import re
from collections.abc import Iterator
from typing import Any
from urllib.parse import urljoin, urlsplit

import pyarrow as pa
import pyarrow.parquet as pq
import shapely

from .client import Client
from .errors import ServiceError, translate_parse_errors
from .remote_file import RemoteFile, RemoteReader, download_segments
from .static_catalog import fetch_node
from .transport import Request

SERVICE = "Overture Maps"
CREDIT = "© OpenStreetMap contributors, Overture Maps Foundation"
RELEASE_NAME = re.compile(r"\d{4}-\d\d-\d\d\.\d+")
BUILDINGS_PATH = "/theme=buildings/type=building/"
BBOX_FIELDS = ("xmin", "ymin", "xmax", "ymax")
COLUMNS = ("id", "geometry")


def select_release(client: Client, event_date: str | None) -> str:
    """Return the newest release before `event_date`, else the oldest; without a date, the latest."""
    root = fetch_node(client, SERVICE, client.settings.endpoints.overture)
    with translate_parse_errors(f"The catalog of {SERVICE}"):
        names = " ".join([root.document["latest"], *root.list_links("child")])
        releases = sorted(RELEASE_NAME.findall(names), key=lambda name: (name[:10], int(name[11:])))
        if not event_date:
            return str(releases[-1])
        earlier = [release for release in releases if release[:10] < event_date]
        return str(earlier[-1] if earlier else releases[0])


def read_buildings(
    client: Client, release: str, aoi: shapely.Geometry
) -> Iterator[tuple[str, shapely.Geometry]]:
    """Yield the id and the geometry (EPSG:4326) of each building that intersects the AOI."""
    # pyarrow reports corrupt Parquet data as OSError.
    with translate_parse_errors(f"A GeoParquet file of {SERVICE}", pa.ArrowException, OSError):
        files = [RemoteFile(client, SERVICE, url) for url in _list_file_urls(client, release, aoi)]
        readers = [pq.ParquetFile(RemoteReader(file), pre_buffer=False) for file in files]
        row_groups = [_plan_row_groups(file, reader.metadata, aoi) for file, reader in zip(files, readers)]
        download_segments(client, files)
        for file, reader, indices in zip(files, readers, row_groups):
            try:
                for index in indices:
                    table = reader.read_row_group(index, columns=list(COLUMNS), use_threads=False)
                    geometries = shapely.from_wkb(table["geometry"].to_pylist())
                    is_inside = shapely.intersects(aoi, geometries)
                    yield from zip(table["id"].filter(is_inside).to_pylist(), geometries[is_inside])
            finally:
                file.discard_segments()


def _list_file_urls(client: Client, release: str, aoi: shapely.Geometry) -> list[str]:
    endpoints = client.settings.endpoints
    rows = client.download_file(
        Request(SERVICE, urljoin(endpoints.overture, f"{release}/collections.parquet")),
        lambda content: (
            pq.ParquetFile(io.BytesIO(content)).read(["assets", "bbox"], use_threads=False).to_pylist()
        ),
    )
    # Files are selected by path, because `collection` is null in some releases.
    bboxes = {
        path: [row["bbox"][name] for name in BBOX_FIELDS]
        for row in rows
        if row["assets"]
        and BUILDINGS_PATH in (path := urlsplit(row["assets"]["aws"]["alternate"]["s3"]["href"]).path)
    }
    if not bboxes:
        raise ServiceError(f"The index of {SERVICE} release {release} lists no building files.")
    base_url = endpoints.overture_data.rstrip("/")
    return [base_url + path for path, bbox in bboxes.items() if aoi.intersects(shapely.box(*bbox))]


def _plan_row_groups(file: RemoteFile, metadata: Any, aoi: shapely.Geometry) -> list[int]:
    """Return the row groups whose bbox statistics intersect the AOI, and plan their download."""
    indices, ranges = [], []
    column_indices = {metadata.schema.column(index).path: index for index in range(metadata.num_columns)}
    for index in range(metadata.num_row_groups):
        group = metadata.row_group(index)
        statistics = [group.column(column_indices[f"bbox.{name}"]).statistics for name in BBOX_FIELDS]
        if all(entry is not None and entry.has_min_max for entry in statistics):
            west, south, east, north = statistics
            if not aoi.intersects(shapely.box(west.min, south.min, east.max, north.max)):
                continue
        indices.append(index)
        for column in (group.column(column_indices[name]) for name in COLUMNS):
            start = column.dictionary_page_offset or column.data_page_offset
            ranges.append((start, start + column.total_compressed_size))
    file.plan_segments(ranges)
    return indices
