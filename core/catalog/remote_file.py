"""Random access to a remote file through HTTP Range requests."""

from __future__ import annotations

import bisect
import io
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from .client import DOWNLOAD_THREAD_COUNT, Client
from .errors import ServiceError
from .transport import Request

READ_AHEAD_BYTES = 2**15
MAX_SEGMENT_BYTES = 2**20  # A dropped connection loses at most one segment.
MAX_GAP_BYTES = 64  # A COG separates its blocks by a leader and a trailer.

type ByteRange = tuple[int, int]


class RemoteFile:
    """Downloaded segments are stored in the cache, so that an interrupted download resumes."""

    def __init__(self, client: Client, service: str, url: str) -> None:
        self.client = client
        self.request = Request(service, url)
        self.size = 0
        self._version: tuple[str, str | None] | None = None
        self._segments: list[ByteRange] = []
        self._metadata: list[tuple[int, bytes]] = []
        self._metadata.append((0, self._fetch_range((0, READ_AHEAD_BYTES))))

    def plan_segments(self, ranges: Iterable[ByteRange]) -> None:
        """Set the byte ranges that `download_segments` fetches, merged and then split into segments."""
        merged: list[list[int]] = []
        for start, stop in sorted(ranges):
            if start < 0 or stop > self.size:
                raise ServiceError(f"{self.request} is truncated: it has only {self.size:,} bytes.")
            if merged and start <= merged[-1][1] + MAX_GAP_BYTES:
                merged[-1][1] = max(merged[-1][1], stop)
            else:
                merged.append([start, stop])
        self._segments = [
            (offset, min(offset + MAX_SEGMENT_BYTES, stop))
            for start, stop in merged
            for offset in range(start, stop, MAX_SEGMENT_BYTES)
        ]

    def list_missing_segments(self) -> list[ByteRange]:
        return [segment for segment in self._segments if not self._get_path(segment).exists()]

    def download_segment(self, segment: ByteRange) -> None:
        self.client.cache.write_bytes(self._get_path(segment), self._fetch_range(segment))

    def discard_segments(self) -> None:
        for segment in self._segments:
            self.client.cache.remove_entry(self._get_path(segment))
        self._segments = []

    def read_range(self, start: int, stop: int) -> bytes:
        stop = min(stop, self.size)
        parts = []
        while start < stop:
            parts.append(self._read_prefix(start, stop))
            start += len(parts[-1])
        return b"".join(parts)

    def _read_prefix(self, start: int, stop: int) -> bytes:
        index = bisect.bisect_right(self._segments, start, key=lambda segment: segment[0]) - 1
        if index >= 0 and start < self._segments[index][1]:
            segment = self._segments[index]
            if not (path := self._get_path(segment)).exists():
                self.download_segment(segment)
            with path.open("rb") as file:
                file.seek(start - segment[0])
                if content := file.read(stop - start):
                    return content
        for offset, content in self._metadata:
            if offset <= start < offset + len(content):
                return content[start - offset : stop - offset]
        limit = self.client.settings.limits.response_bytes
        if sum(len(content) for _, content in self._metadata) + stop - start > limit:
            raise ServiceError(f"The metadata of {self.request} exceeds the limit of {limit:,} bytes.")
        content = self._fetch_range((start, max(stop, start + READ_AHEAD_BYTES)))
        self._metadata.append((start, content))
        return content[: stop - start]

    def _get_path(self, segment: ByteRange) -> Path:
        return self.client.cache.get_path((self.request.url, self._version, segment), "segment")

    def _fetch_range(self, byte_range: ByteRange) -> bytes:
        start, stop = byte_range
        request = Request(self.request.service, self.request.url, byte_range=byte_range)
        response = self.client.transport.send(request)
        match = re.fullmatch(r"bytes (\d+)-\d+/(\d{1,18})", response.headers.get("Content-Range", ""))
        if not match or int(match[1]) != start or len(response.content) != min(stop, int(match[2])) - start:
            raise ServiceError(f"{request} returned a truncated or incorrect byte range.")
        version = match[2], response.headers.get("ETag")
        if self._version not in (None, version):
            raise ServiceError(f"{request} changed during the download. Retry.")
        self._version, self.size = version, int(match[2])
        return response.content


class RemoteReader(io.RawIOBase):
    """A file object over a RemoteFile.

    GDAL's callbacks cannot propagate exceptions. Given `errors`, a failed read appends to it and returns b"".
    """

    def __init__(self, file: RemoteFile, errors: list[BaseException] | None = None) -> None:
        self._file, self._errors, self._position = file, errors, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._file.size)[whence]
        return self._position

    def read(self, size: int = -1) -> bytes:
        stop = self._file.size if size < 0 else self._position + size
        try:
            content = b"" if self._errors else self._file.read_range(self._position, stop)
        except BaseException as error:
            if self._errors is None:
                raise
            self._errors.append(error)
            return b""
        self._position += len(content)
        return content

    def readinto(self, buffer: object) -> int:
        view = memoryview(buffer).cast("B")  # type: ignore[arg-type]
        content = self.read(len(view))
        view[: len(content)] = content
        return len(content)


def download_segments(client: Client, files: Sequence[RemoteFile]) -> None:
    """Report the total size of the files' planned segments, then download them concurrently."""
    tasks = [(file, segment) for file in files for segment in file.list_missing_segments()]
    if tasks:
        services = " and ".join(sorted({file.request.service for file in files}))
        client.announce_download(services, sum(stop - start for _, (start, stop) in tasks))
        client.map_with_progress(
            f"Downloading from {services}",
            lambda task: task[0].download_segment(task[1]),
            tasks,
            DOWNLOAD_THREAD_COUNT,
        )
