"""The state that one command's requests share: connections, the cache, progress and warnings."""

from __future__ import annotations

import json
import math
import threading
from collections.abc import Callable, Sequence
from typing import Any, Self
from urllib.parse import urlsplit

from ..protocol.messages import Note, Progress
from .cache import DiskCache, format_size, get_age_s
from .errors import LimitError, NotFoundError, UnavailableError, translate_parse_errors
from .parallel import map_concurrently
from .settings import Settings
from .transport import CONNECTION_COUNT, Request, Transport

DOWNLOAD_THREAD_COUNT = 8


class Client:
    """A context manager. Constructing one contacts nothing."""

    def __init__(self, settings: Settings, emit_message: Callable[[Progress | Note], None]) -> None:
        self.settings = settings
        self._emit_message = emit_message
        self._report_lock = threading.Lock()
        self._last_progress: tuple[str, int] | None = None
        self.cache = DiskCache(settings.cache_directory, settings.cache_bytes)
        self.transport = Transport(settings)
        self.warnings: list[str] = []
        self._offline_hosts: set[str] = set()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.transport.close()

    def emit_message(self, message: Progress | Note) -> None:
        """Forward one message at a time, and progress only when its percentage changes."""
        with self._report_lock:
            if isinstance(message, Progress):
                progress = message.stage, int(message.done * 100)
                if progress == self._last_progress:
                    return
                self._last_progress = progress
            self._emit_message(message)

    def add_warning(self, text: str) -> None:
        if text not in self.warnings:
            self.warnings.append(text)
            self.emit_message(Note(text))

    def fetch_cached[T](
        self,
        request: Request,
        parse: Callable[[bytes], T],
        max_age_s: float | None = None,
        on_bytes: Callable[[int, int], None] | None = None,
    ) -> T:
        """Return the parsed response, cached for `max_age_s` (by default, that of documents).

        Only responses that `parse` accepts are cached. If the service is unavailable, an expired copy is
        used, with a warning. HTTP 404 raises NotFoundError, and is remembered for offline use only.
        """
        key = request.url, request.body, sorted(request.headers.items())
        path, not_found_path = (self.cache.get_path(key, name) for name in ("response", "not-found"))
        age_s = get_age_s(path)
        content = None
        if age_s is None or age_s >= (self.settings.document_max_age_s if max_age_s is None else max_age_s):
            try:
                content = self._refresh(request, age_s is not None or not_found_path.exists(), on_bytes)
            except NotFoundError:
                self.cache.remove_entry(path)
                self.cache.write_bytes(not_found_path, b"")
                raise
            if content is None and age_s is None:
                raise NotFoundError(f"{request} returned HTTP 404.")
        with translate_parse_errors(f"The response of {request}"):
            parsed = parse(path.read_bytes() if content is None else content)
        if content is not None:
            self.cache.write_bytes(path, content)
        return parsed

    def fetch_json(self, request: Request) -> Any:
        return self.fetch_cached(request, json.loads)

    def download_file[T](self, request: Request, parse: Callable[[bytes], T]) -> T:
        """Like `fetch_cached`, for an immutable file, reporting its size beforehand and the progress."""

        def emit_progress(byte_count: int, total_bytes: int) -> None:
            if not byte_count:
                self.announce_download(request.service, total_bytes)
            elif total_bytes:
                self.emit_message(
                    Progress(f"Downloading from {request.service}", min(byte_count / total_bytes, 1))
                )

        return self.fetch_cached(request, parse, math.inf, emit_progress)

    def announce_download(self, description: str, byte_count: int, is_estimate: bool = False) -> None:
        """Check a download against the limits, make room for it in the cache, and report its size."""
        size = f"about {format_size(byte_count)}" if is_estimate else format_size(byte_count)
        if byte_count > (limit := self.settings.limits.download_bytes):
            raise LimitError(
                f"The download from {description} is {size}; the limit is {format_size(limit)}. Reduce --aoi."
            )
        self.cache.reserve_space(byte_count)
        if byte_count:
            self.emit_message(Note(f"Downloading {size} from {description}."))

    def map_with_progress[T, R](
        self,
        stage: str,
        function: Callable[[T], R],
        values: Sequence[T],
        thread_count: int = CONNECTION_COUNT,
    ) -> list[R]:
        results = []
        for result in map_concurrently(function, values, thread_count):
            results.append(result)
            self.emit_message(Progress(stage, len(results) / len(values)))
        return results

    def _refresh(
        self, request: Request, has_copy: bool, on_bytes: Callable[[int, int], None] | None
    ) -> bytes | None:
        """Return None if the cached copy must be used. An unavailable host is tried only once."""
        with translate_parse_errors(f"The URL of {request}"):
            host = urlsplit(request.url).netloc
        if not (has_copy and host in self._offline_hosts):
            try:
                return self.transport.send(request, 1 if has_copy else None, on_bytes).content
            except UnavailableError:
                if not has_copy:
                    raise
                self._offline_hosts.add(host)
        self.add_warning(f"{request.service} is unavailable. Using cached data, which may be out of date.")
        return None
