"""The tiles of the 2011 Joplin tornado, from the test data of DIUx-xView/xView2-deploy (MIT licence)."""

from __future__ import annotations

from pathlib import Path

import pooch

from ..errors import InputError
from ..protocol.messages import MessageCallback, Progress

BASE_URL = (
    "https://raw.githubusercontent.com/DIUx-xView/xView2-deploy/"
    "ac79d32ad07d0eda0618a3bbc63a4dccc2804e3e/tests/data/input/"
)
SHA256 = {
    # pragma: allowlist nextline secret
    "pre/tile_1361-10160.tif": "329696e977fa3a765e06b10ed456e91e4a4b64a9bc3a0e2e877f59c49ecb3c73",
    # pragma: allowlist nextline secret
    "pre/tile_1361-9136.tif": "a91502e9d6b16de07af8687202ee9a5360db151bd6a552210f92a2d9da652a16",
    # pragma: allowlist nextline secret
    "pre/tile_337-10160.tif": "977958e5eefe1b910316dbf01dbd45a9e86e65484e435eda8795ce8f2acd009b",
    # pragma: allowlist nextline secret
    "pre/tile_337-9136.tif": "b59ebee9170aaba47a9ba18b80564a55805921a3e0a48648553de62c509e72a8",
    # pragma: allowlist nextline secret
    "post/tile_31500-5137.tif": "35c87f87bbcc0b23527f26e028b8e4de9ac7ddb1cab573ba8f975948bfe027f4",
    # pragma: allowlist nextline secret
    "post/tile_31500-6161.tif": "d2ca14c44987a005bda7e572117d4213de3f6a7fbab994e9dfc6496da02c5299",
    # pragma: allowlist nextline secret
    "post/tile_32524-5137.tif": "a8b1b7ff49437c74c872aee81e857883a3e7216cf5125de47f34e709ceec8dbf",
    # pragma: allowlist nextline secret
    "post/tile_32524-6161.tif": "40a3cc23fb4a2b7ed0ebb0083d994f5dc6eafb4ac4dd8e04d12e705f5ba42afd",
    # pragma: allowlist nextline secret
    "post/tile_33548-5137.tif": "0e689b7b8bb436366b03bec3b48ba7953f9a1f441145c36e354c4908d21d8bce",
    # pragma: allowlist nextline secret
    "post/tile_33548-6161.tif": "3bc7a0bf4e0c74bb31decd81f40ee3a01f7b220880e0a083214415f9aba6aeec",
}


def download_tiles(directory: Path, emit_message: MessageCallback) -> None:
    """Download the missing tiles into `directory`/pre and `directory`/post, and verify their SHA-256."""
    pooch.get_logger().setLevel("WARNING")
    downloader = pooch.create(directory, BASE_URL, registry=SHA256, retry_if_failed=1)
    for index, name in enumerate(SHA256):
        emit_message(Progress("Downloading", index / len(SHA256)))
        try:
            downloader.fetch(name)
        except (OSError, ValueError) as error:
            cause = "checksum mismatch" if isinstance(error, ValueError) else type(error).__name__
            raise InputError(
                f"Cannot download {BASE_URL}{name} ({cause}). Try again, or give a directory that holds the "
                "tiles with --data."
            ) from error
