"""Stage 0: replacing catalog events, web map layers and footprint services with files in the download cache.

The catalog clients are slow to import, so `remote_session` is imported only for a remote input.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import shapely

from ..domain.downloads import find_cached_files
from ..domain.uris import get_url
from ..errors import InputError
from ..io.atomic_write import check_output
from ..protocol.messages import MessageCallback
from ..protocol.options import FOOTPRINT_SOURCES, AssessOptions, CatalogOptions, UpdateOptions, list_sources
from ..protocol.search_results import POST, PRE
from ..results.reader import Result
from ..vector.aoi import Aoi


@dataclass(frozen=True)
class Downloads:
    """The outcome of `download_inputs`."""

    options: AssessOptions  # With local paths in place of the remote inputs.
    metadata: Mapping[str, object] = field(default_factory=dict)
    warnings: Sequence[dict[str, str]] = ()  # As `PreparedScene.warnings`.
    footprints_path: Path | None = None  # The cached extract.


def get_footprints_copy_path(out: str) -> Path:
    """Return where the footprint extract of the result `out` is saved."""
    return Path(out).with_name(f"{Path(out).stem}-footprints.gpkg")


def download_inputs(
    options: AssessOptions, emit_message: MessageCallback, aoi: Aoi | None = None
) -> Downloads:
    """Download the remote inputs of `options` under the AOI. With local inputs only, nothing is contacted.

    Raises:
        InputError: The options conflict, a service fails, or no usable imagery intersects the AOI.
    """
    needs_search = _needs_search(options, list_sources(options.post))
    needs_footprints = options.footprints in FOOTPRINT_SOURCES
    if not (needs_search or needs_footprints or _has_web_map_layer(options)):
        return Downloads(options)
    if not (aoi := Aoi.read(options.aoi) if options.aoi else aoi):
        raise InputError(
            "--aoi is required with --event, --catalog, a web map layer or downloaded footprints."
        )
    check_output(Path(options.out), ".gpkg", options.overwrite)  # Before a long download.
    if needs_footprints:
        check_output(get_footprints_copy_path(options.out), ".gpkg", options.overwrite, [options.aoi])
    from .remote_session import open_remote_session

    with open_remote_session(aoi, options, emit_message) as session:
        pre, post = session.fetch_web_map_layers(options.pre), session.fetch_web_map_layers(options.post)
        if needs_search:
            catalog_pre, post = session.fetch_best_imagery((POST,) if pre else (PRE, POST))
            pre = pre or catalog_pre
        footprints = session.fetch_footprints(str(options.footprints)) if needs_footprints else None
    local_options = replace(options, pre=pre, post=post, footprints=footprints or options.footprints)
    return Downloads(
        local_options, session.describe(), session.warnings, Path(footprints) if footprints else None
    )


def download_later_imagery[T: UpdateOptions](options: T, result: Result, emit_message: MessageCallback) -> T:
    """Return `options` with local `pre` and `post` imagery for the area of `result`.

    With catalog options, `post` is the newest acquisition after the result's dates. Without `pre`, the
    result's own pre-event imagery is used if it was downloaded and is still in the cache.
    """
    metadata = result.metadata
    if not options.pre and (before := metadata.before):
        cached_paths = find_cached_files(before.details)
        options = replace(options, pre=cached_paths if len(cached_paths) == len(before.files) else None)
    catalog = options if isinstance(options, CatalogOptions) else CatalogOptions()
    needs_search = _needs_search(catalog, list_sources(options.post))
    if not (needs_search or _has_web_map_layer(options)):
        return options
    from .remote_session import open_remote_session

    aoi_wkt = metadata.values.get("aoi")
    aoi = Aoi(shapely.from_wkt(aoi_wkt) if aoi_wkt else result.coverage, result.metric_crs)
    catalog = CatalogOptions(
        event=catalog.event or metadata.values.get("event"),
        event_date=catalog.event_date or metadata.values.get("event_date"),
        catalogs=catalog.catalogs,
    )
    with open_remote_session(aoi, catalog, emit_message) as session:
        pre, post = session.fetch_web_map_layers(options.pre), session.fetch_web_map_layers(options.post)
        if needs_search:
            post = session.fetch_newest_imagery(max(metadata.image_dates, default=None))
            if metadata.before and not pre:
                pre, _ = session.fetch_best_imagery((PRE,))
    return replace(options, pre=pre, post=post)


def _needs_search(options: CatalogOptions, post: Sequence[str]) -> bool:
    is_requested = bool(options.event or options.catalogs or options.acquisition_ids)
    if is_requested and post:
        raise InputError("--event, --catalog and --acquisition select the post-event imagery. Omit --post.")
    if not (is_requested or post or options.event_date):
        raise InputError("Pass --post, or --event or --catalog to search for imagery.")
    return not post


def _has_web_map_layer(options: AssessOptions | UpdateOptions) -> bool:
    if not (urls := list(filter(get_url, [*list_sources(options.pre), *list_sources(options.post)]))):
        return False
    from ..catalog.tile_grids import parse_tile_layer

    return any(map(parse_tile_layer, urls))
