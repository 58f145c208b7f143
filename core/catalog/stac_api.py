"""STAC APIs, including OpenAerialMap's, paged by pystac-client."""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import Any
from urllib.parse import urljoin

import pystac
import shapely
from pystac_client import ItemSearch
from pystac_client.stac_api_io import StacApiIO
from requests.models import PreparedRequest

from ..protocol.search_results import Event
from .client import Client
from .errors import LimitError
from .geometry import list_bounds
from .items import Item, parse_item
from .static_catalog import Node, describe_event
from .transport import Request

OPENAERIALMAP_COLLECTIONS = ("openaerialmap", "maxar-opendata", "vantor-opendata", "noaa-emergency-response")
PAGE_SIZE = 100


class _PageReader(StacApiIO):
    """Routes one listing through the client. The base class would open an href without a scheme as a file."""

    def __init__(self, client: Client, service: str, url: str, list_key: str) -> None:
        super().__init__()
        self._client, self._service, self._url, self._list_key = client, service, url, list_key
        self._page_count = 0

    def read_text(self, source: Any, *args: Any, **kwargs: Any) -> str:
        if isinstance(source, pystac.Link):
            return super().read_text(source, *args, **kwargs)
        return self.request(str(source), *args, **kwargs)

    def request(
        self,
        href: str,
        method: str | None = None,
        headers: dict[str, str] | None = None,
        parameters: dict[str, Any] | None = None,
    ) -> str:
        self._page_count += 1
        if self._page_count > (limit := self._client.settings.limits.pages):
            raise LimitError(f"{self._service} returned more than the limit of {limit} pages. Reduce --aoi.")
        url, body, headers = urljoin(self._url, href), None, headers or {}
        if method == "POST":
            body, headers = json.dumps(parameters).encode(), {**headers, "Content-Type": "application/json"}
        elif parameters:
            prepared = PreparedRequest()
            prepared.prepare_url(url, parameters)
            url = str(prepared.url)
        return self._client.fetch_cached(Request(self._service, url, headers, body), self._validate_page)

    def _validate_page(self, content: bytes) -> str:
        """pystac-client would treat an error document as an empty last page."""
        if not isinstance(json.loads(content)[self._list_key], list):
            raise TypeError(f"{self._list_key} is not a list")
        return content.decode()


class StacApi:
    """Each collection is an event. With `collection_ids`, only those are searched and none is an event."""

    def __init__(
        self,
        client: Client,
        service: str,
        search_url: str,
        method: str = "POST",
        collections_url: str | None = None,
        collection_ids: Sequence[str] = (),
    ) -> None:
        self.client, self.service = client, service
        self._search_url, self._method = search_url, method
        self._collections_url, self._collection_ids = collections_url, collection_ids
        self._collections: dict[str, dict[str, Any]] = {}
        self._event_ids: dict[Event, str] = {}

    def list_events(self) -> list[Event]:
        if url := self._collections_url:
            for page in _PageReader(self.client, self.service, url, "collections").get_pages(url):
                for collection in page["collections"]:
                    self._collections[collection["id"]] = collection
                    self._event_ids[describe_event(self.service, Node(url, collection), {})] = collection[
                        "id"
                    ]
        return list(self._event_ids)

    def search_items(self, aoi: shapely.Geometry, event: Event | None) -> list[Item]:
        items = []
        limit = self.client.settings.limits.documents
        for bounds in list_bounds(aoi):
            search = ItemSearch(
                self._search_url,
                method=self._method,
                stac_io=_PageReader(self.client, self.service, self._search_url, "features"),
                collections=[self._event_ids[event]] if event else list(self._collection_ids) or None,
                bbox=bounds,
                limit=PAGE_SIZE,
            )
            for document in search.items_as_dicts():
                self_urls = Node(self._search_url, document).list_links("self")
                collection = self._collections.get(document.get("collection", ""), {})
                items.append(
                    parse_item(document, [*self_urls, self._search_url][0], self.service, collection)
                )
                if len(items) > limit:
                    raise LimitError(
                        f"{self.service} returned over the limit of {limit:,} items. Reduce --aoi."
                    )
        return [item for item in items if item]
