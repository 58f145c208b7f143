"""Static STAC catalogs, including Vantor's and Maxar's. Each child of the root is an event."""

from __future__ import annotations

import json
import re
from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple
from urllib.parse import urljoin, urlsplit

import pystac
import shapely

from ..domain.uris import redact_url
from ..protocol.search_results import Event
from .client import Client
from .errors import LimitError, NotFoundError, translate_parse_errors
from .geometry import convert_bbox, project_aoi
from .items import PROVIDERS, Item, parse_date, parse_item, remove_private_text
from .transport import Request

ARD_ITEM_PATH = re.compile(r"/ard/(0?[1-9]|[1-5]\d|60)/([0-3]{12})/")
ARD_CELL_M, ARD_OVERLAP_M, ARD_ORIGIN_INDEX = 5000, 156.25, 2048


class Node(NamedTuple):
    url: str
    document: dict[str, Any]

    def list_links(self, relation: str) -> list[str]:
        """Return absolute URLs, without duplicates."""
        links = (link for link in self.document.get("links", ()) if link.get("rel") == relation)
        return list(dict.fromkeys(urljoin(self.url, link["href"]) for link in links))


class StaticCatalog:
    def __init__(self, client: Client, service: str, root: Node) -> None:
        self.client, self.service, self.root = client, service, root
        self._nodes: dict[Event, Node] = {}

    def list_events(self) -> list[Event]:
        is_event = self.root.document["type"] == "Collection" or self.root.list_links("item")
        nodes = [self.root] if is_event else self._fetch_nodes(self.root.list_links("child"))
        event_info = self._fetch_event_info()
        for node in nodes:
            directory = urlsplit(urljoin(node.url, ".")).path.rstrip("/").rpartition("/")[2]
            info = event_info.get(directory, {})
            self._nodes[describe_event(self.service, node, info)] = node
        return list(self._nodes)

    def search_items(self, aoi: shapely.Geometry, event: Event) -> list[Item]:
        """Traverse the event breadth first, skipping collections and ARD tiles outside the AOI."""
        root = self._nodes[event]
        level = [(root, root.document)]
        visited, items = {root.url}, []
        project_to_zone = cache(lambda zone: project_aoi(aoi, f"EPSG:{32600 + zone}"))
        while level:
            collections: dict[str, dict[str, Any]] = {}
            for node, collection in level:
                if node.document["type"] == "Feature":
                    with translate_parse_errors(str(Request(self.service, node.url)), pystac.STACError):
                        items.append(parse_item(node.document, node.url, self.service, collection))
                elif intersects_extent(node.document, aoi):
                    inherited = {**collection, **node.document}
                    for url in _list_descendants(node):
                        tile = ARD_ITEM_PATH.search(url)
                        if not tile or project_to_zone(int(tile[1])).intersects(decode_quadkey(tile[2])):
                            collections[url] = inherited
            urls = [url for url in collections if url not in visited]
            visited.update(urls)
            self._check_count(len(visited))
            level = [(node, collections[node.url]) for node in self._fetch_nodes(urls)]
        return [item for item in items if item]

    def _check_count(self, document_count: int) -> None:
        if document_count > (limit := self.client.settings.limits.documents):
            raise LimitError(
                f"Searching {self.service} requires {document_count:,} documents; the limit is {limit:,}. "
                "Reduce --aoi, or give --catalog the URL of a smaller collection."
            )

    def _fetch_nodes(self, urls: Sequence[str]) -> list[Node]:
        def fetch_if_present(url: str) -> Node | None:
            try:
                return fetch_node(self.client, self.service, url)
            except NotFoundError:
                return None

        self._check_count(len(urls))
        nodes = self.client.map_with_progress(f"Searching {self.service}", fetch_if_present, urls)
        if missing := [url for url, node in zip(urls, nodes) if node is None]:
            url = redact_url(missing[0])
            text = f"{self.service}: {len(missing)} linked documents are missing, such as {url}."
            if len(missing) == len(urls):
                raise NotFoundError(text)
            self.client.add_warning(text)
        return [node for node in nodes if node]

    def _fetch_event_info(self) -> dict[str, dict[str, Any]]:
        if self.service != PROVIDERS["maxar-opendata"]:
            return {}
        try:
            entries = self.client.fetch_json(Request(self.service, urljoin(self.root.url, "event_info.json")))
        except NotFoundError:
            return {}
        return {entry.get("s3_directory"): entry for entry in entries}


def fetch_node(client: Client, service: str, url: str) -> Node:
    def parse_node(content: bytes) -> Node:
        document = json.loads(content)
        if document["type"] not in ("Catalog", "Collection", "Feature"):
            raise ValueError("Not a STAC document")
        return Node(url, document)

    return client.fetch_cached(Request(service, url), parse_node)


def describe_event(service: str, node: Node, info: dict[str, Any]) -> Event:
    """Describe a collection. `info` is its entry in Maxar's event_info.json, or empty."""
    name = remove_private_text(node.document["id"]) or "unnamed"
    title = remove_private_text(info.get("title") or node.document.get("title")) or name
    event_date = parse_date(node.document.get("odp:event_date") or info.get("date"))
    return Event(name, title, service, redact_url(node.url), event_date)


def intersects_extent(collection: dict[str, Any], aoi: shapely.Geometry) -> bool:
    """Test every bbox, since the first is not always the union of the others. No extent means anywhere."""
    bboxes = collection.get("extent", {}).get("spatial", {}).get("bbox")
    if not bboxes:
        return True
    return any(aoi.intersects(convert_bbox(b)) for b in (bboxes if isinstance(bboxes[0], list) else [bboxes]))


def decode_quadkey(quadkey: str) -> shapely.Polygon:
    """Return a Maxar ARD tile's extent in metres in its northern UTM zone (negative south of the equator)."""
    column = int("".join(str(int(digit) & 1) for digit in quadkey), 2)
    row = int("".join(str(int(digit) >> 1) for digit in quadkey), 2)
    west = 500_000 + (column - ARD_ORIGIN_INDEX) * ARD_CELL_M - ARD_OVERLAP_M
    north = (ARD_ORIGIN_INDEX - row) * ARD_CELL_M + ARD_OVERLAP_M
    side_m = ARD_CELL_M + 2 * ARD_OVERLAP_M
    return shapely.box(west, north - side_m, west + side_m, north)


def _list_descendants(node: Node) -> list[str]:
    items, children = node.list_links("item"), node.list_links("child")
    # Vantor's pre.json and post.json duplicate the collection's own item links.
    return items + [url for url in children if not (items and url.endswith(("/pre.json", "/post.json")))]
