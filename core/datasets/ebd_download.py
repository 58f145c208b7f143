"""Downloading events of the EBD data set (Wang, Wu, Zhang and Xia 2025; CC BY 4.0) by its DOI."""

from __future__ import annotations

import shutil
import zipfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import pooch
import requests

from ..errors import InputError
from ..protocol.messages import MessageCallback, Note, Progress

DOI = "10.6084/m9.figshare.25285009.v2"
API_URL = "https://api.figshare.com/v2"
LICENCE = "CC BY 4.0"
TIMEOUT_SECONDS = 60
CHUNK_BYTES = 2**16
CHUNKS_PER_PROGRESS_MESSAGE = 100
RETRY_COUNT = 4


@dataclass(frozen=True)
class _Archive:
    file_name: str
    url: str
    size_bytes: int
    md5: str


def fetch_events(event_names: Sequence[str], directory: Path, emit_message: MessageCallback) -> list[str]:
    """Download and extract the events (all, if none is named) in `directory`. Return their upper-case names.

    Raises:
        InputError: An event does not exist, or a download fails. A later call resumes it.
    """
    events = [name.upper() for name in event_names]
    if events and all((directory / event).is_dir() for event in events):
        return events
    pooch.get_logger().setLevel("WARNING")
    try:
        archives = _list_archives()
        if unknown := [name for name in event_names if name.upper() not in archives]:
            raise InputError(f"--event '{unknown[0]}' is not in EBD. It has: {', '.join(archives)}.")
        events = events or list(archives)
        missing = {event: archives[event] for event in events if not (directory / event).is_dir()}
        size_gb = sum(archive.size_bytes for archive in missing.values()) / 1e9
        emit_message(Note(f"Downloading {size_gb:.1f} GB of EBD to {directory}."))
        for event, archive in missing.items():
            store = pooch.create(
                directory,
                "",
                registry={archive.file_name: f"md5:{archive.md5}"},
                urls={archive.file_name: archive.url},
                retry_if_failed=RETRY_COUNT,
            )
            downloader = _ResumableDownloader(
                directory / f".{event}.part", archive.size_bytes, event, emit_message
            )
            _extract_archive(Path(store.fetch(archive.file_name, downloader=downloader)), directory / event)
    except (OSError, ValueError, LookupError, zipfile.BadZipFile) as error:
        if type(error) is ValueError:  # Raised by pooch's hash check.
            cause = "checksum mismatch"
        else:
            cause = getattr(error, "strerror", None) or type(error).__name__
        raise InputError(
            f"Cannot download EBD, doi:{DOI} ({cause}). Run the command again to resume."
        ) from error
    return events


def _list_archives() -> dict[str, _Archive]:
    article, version = DOI.split(".")[-2:]
    url = f"{API_URL}/articles/{article}/versions/{version.removeprefix('v')}"
    response = requests.get(url, timeout=TIMEOUT_SECONDS)
    response.raise_for_status()
    return {
        Path(file["name"]).stem.upper(): _Archive(
            Path(file["name"]).name, file["download_url"], file["size"], file["computed_md5"]
        )
        for file in response.json()["files"]
        if file["name"].endswith(".zip")
    }


@dataclass(frozen=True)
class _ResumableDownloader:
    """A pooch downloader that resumes with a Range request. Pooch's own restarts after a lost connection."""

    temporary_path: Path
    size_bytes: int
    event: str
    emit_message: MessageCallback

    def __call__(self, url: str, output_file: str, store: object) -> None:
        received_bytes = self.temporary_path.stat().st_size if self.temporary_path.exists() else 0
        if received_bytes < self.size_bytes:
            headers = {"Range": f"bytes={received_bytes}-"}
            with requests.get(url, headers=headers, stream=True, timeout=TIMEOUT_SECONDS) as response:
                response.raise_for_status()
                mode = "ab" if response.status_code == requests.codes.partial_content else "wb"
                with self.temporary_path.open(mode) as file:
                    for index, chunk in enumerate(response.iter_content(CHUNK_BYTES)):
                        file.write(chunk)
                        if index % CHUNKS_PER_PROGRESS_MESSAGE == 0:
                            progress = file.tell() / self.size_bytes
                            self.emit_message(Progress(f"Downloading {self.event}", progress))
        self.temporary_path.replace(output_file)  # On a checksum mismatch, pooch deletes it and retries.


def _extract_archive(archive_path: Path, output_directory: Path) -> None:
    """Extract atomically, then delete the archive."""
    temporary_directory = output_directory.with_name(f".{output_directory.name}.unpacking")
    shutil.rmtree(temporary_directory, ignore_errors=True)
    with zipfile.ZipFile(archive_path) as archive:
        archive.extractall(temporary_directory)
    temporary_directory.replace(output_directory)
    archive_path.unlink()
