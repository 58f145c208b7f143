"""From a search to local pre- and post-event GeoTIFFs."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import shapely

from ..domain.uris import redact_url
from ..errors import InputError
from ..protocol.messages import Note
from ..protocol.search_results import POST, PRE
from .acquisitions import Candidate, build_candidate
from .client import DOWNLOAD_THREAD_COUNT, Client
from .cog import CogWindow, NotGeoreferencedError
from .errors import NotFoundError, UnavailableError
from .geometry import add_margin
from .items import Item
from .records import Choice, Extract
from .remote_file import download_segments
from .search import Search
from .selection import describe_acquisition, select_imagery, select_newest

type Selection = list[tuple[Candidate, Choice]]


@dataclass(frozen=True)
class Imagery:
    """Local files in mosaic order, best first. `pre` is empty if there is no pre-event imagery."""

    pre: tuple[Extract, ...]
    post: tuple[Extract, ...]
    choices: tuple[Choice, ...]


@dataclass(frozen=True)
class _Plan:
    extract: Extract | None  # None if the file is missing or outside the AOI.
    image: CogWindow | None = None  # None if the extract is already cached.
    cloud_mask: CogWindow | None = None


def fetch_best_imagery(
    client: Client,
    search: Search,
    aoi: shapely.Geometry,
    acquisition_ids: Sequence[str] = (),
    phases: Sequence[str] = (PRE, POST),
) -> Imagery:
    """Select imagery from `search`, report the reasons, and cache its windows under `aoi` (EPSG:4326).

    `acquisition_ids` replaces the automatic selection for the phases that it includes. Raises InputError if
    the event is ambiguous or has no post-event imagery.
    """
    phase_by_id = {candidate.acquisition.id: candidate.acquisition.phase for candidate in search.candidates}

    def select_phases(candidates: Sequence[Candidate]) -> Selection:
        by_id = {candidate.acquisition.id: candidate for candidate in candidates}
        for name in acquisition_ids:
            if name not in by_id:
                raise InputError(f"The acquisition {name!r} has no readable imagery in the AOI.")
            if not phase_by_id[name]:
                raise InputError(f"The phase of the acquisition {name!r} is unknown. Set --event-date.")
        selection: Selection = []
        for phase in phases:
            selection += [
                (c, Choice(c.acquisition, f"selected by the user; {describe_acquisition(c.acquisition)}"))
                for c in (by_id[name] for name in acquisition_ids if phase_by_id[name] == phase)
            ] or select_imagery(candidates, aoi, phase, search.result.event_date)
        if POST in phases and not any(choice.acquisition.phase == POST for _, choice in selection):
            unknown_count = list(phase_by_id.values()).count(None)
            raise InputError(
                f"None of the {len(phase_by_id)} acquisitions in --aoi is usable post-event imagery."
                + (f" The phase of {unknown_count} is unknown; set --event-date." if unknown_count else "")
            )
        if PRE in phases and not any(choice.acquisition.phase == PRE for _, choice in selection):
            client.add_warning("No usable pre-event acquisition intersects the AOI.")
        return selection

    return _fetch_selection(client, search, aoi, select_phases)


def fetch_newest_imagery(
    client: Client, search: Search, aoi: shapely.Geometry, after: str | None = None
) -> Imagery:
    """Like `fetch_best_imagery`, for the newest post-event acquisition dated after `after` (YYYY-MM-DD)."""
    return _fetch_selection(client, search, aoi, lambda candidates: [select_newest(candidates, after)])


def _fetch_selection(
    client: Client, search: Search, aoi: shapely.Geometry, select: Callable[[Sequence[Candidate]], Selection]
) -> Imagery:
    if search.result.is_ambiguous:
        names = ", ".join(event.name for event in search.result.events)
        raise InputError(f"--event matches several events: {names}. Give one complete name.")
    region = add_margin(aoi)
    candidates = list(search.candidates)
    plans: dict[Item, _Plan] = {}
    while True:  # Selection is repeated without the files that turn out to be missing.
        selection = select(candidates)
        items = [item for candidate, _ in selection for item in candidate.items if item not in plans]
        new_plans = client.map_with_progress(
            "Reading image headers",
            lambda item: _plan_item(client, item, region),
            items,
            DOWNLOAD_THREAD_COUNT,
        )
        plans.update(zip(items, new_plans))
        if all(plan.extract for plan in new_plans):
            break
        candidates = [
            build_candidate(present, aoi, candidate.acquisition.event, candidate.acquisition.phase)
            for candidate in candidates
            if (present := [item for item in candidate.items if item not in plans or plans[item].extract])
        ]
    for _, choice in selection:
        acquisition = choice.acquisition
        client.emit_message(
            Note(f"Using {acquisition.id} ({acquisition.service}) as {acquisition.phase}: {choice.reason}.")
        )
    selected = [(choice.acquisition.phase, plans[item]) for c, choice in selection for item in c.items]
    windows = [window for _, plan in selected for window in (plan.image, plan.cloud_mask) if window]
    # The lossless copies are larger than the JPEG downloads, so they are checked against the limit first.
    client.cache.reserve_space(sum(window.uncompressed_bytes for window in windows))
    download_segments(client, [window.file for window in windows])
    for _, plan in selected:
        if plan.extract and plan.image:
            try:
                plan.image.write_geotiff(plan.extract, plan.cloud_mask)
            finally:  # On failure too, since the segments may be corrupt.
                for window in filter(None, (plan.image, plan.cloud_mask)):
                    window.file.discard_segments()
            client.cache.reserve_space()
    pre, post = (
        tuple(plan.extract for plan_phase, plan in selected if plan_phase == phase and plan.extract)
        for phase in (PRE, POST)
    )
    return Imagery(pre, post, tuple(choice for _, choice in selection))


def _plan_item(client: Client, item: Item, region: shapely.Geometry) -> _Plan:
    acquired = item.acquired.isoformat(timespec="seconds")
    key = item.image_url, item.cloud_mask_url, acquired, item.credit, item.licence, region.wkb
    path = client.cache.get_path(key, f"{item.acquisition_id}_{acquired[:10]}.tif")
    skipped_path = path.with_name("skipped")  # Lets an offline run repeat the same selection.
    extract = Extract(str(path), item.service, item.credit, item.licence, acquired, platform=item.platform)
    if path.exists():
        return _Plan(extract)
    try:
        image = CogWindow(client, item.service, item.image_url, region)
    except UnavailableError:
        if not skipped_path.exists():
            raise
        client.add_warning(f"Skipped {redact_url(item.image_url)}, which was unusable in an earlier run.")
        return _Plan(None)
    except (NotFoundError, NotGeoreferencedError) as error:
        client.add_warning(f"Skipped an image: {error}")
        image = None
    if not image or not image.blocks:
        client.cache.write_bytes(skipped_path, b"")
        return _Plan(None)
    cloud_mask = None
    if item.cloud_mask_url:
        try:
            cloud_mask = CogWindow(client, item.service, item.cloud_mask_url, region)
        except NotFoundError as error:
            client.add_warning(f"Skipped a cloud mask: {error}")
    return _Plan(extract, image, cloud_mask)
