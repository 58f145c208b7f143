"""Downloading the thumbnails of acquisitions in the background."""

from __future__ import annotations

from typing import Any

from qgis.core import QgsNetworkAccessManager
from qgis.PyQt.QtCore import QBuffer, QByteArray, QObject, QSize, Qt, QUrl, pyqtSignal
from qgis.PyQt.QtGui import QImage, QImageReader
from qgis.PyQt.QtNetwork import QNetworkRequest

THUMBNAIL_SIZE = QSize(64, 64)
MAX_THUMBNAIL_BYTES = 10_000_000
MAX_THUMBNAIL_PIXELS = 25_000_000
MAX_THUMBNAIL_COUNT = 200
IMAGE_FORMATS = (b"jpeg", b"png", b"webp")  # Not SVG, which can refer to local files.


def decode_thumbnail(content: QByteArray) -> QImage:
    """Return `content` scaled to `THUMBNAIL_SIZE`. The image is null if it is invalid or too large."""
    buffer = QBuffer(content)
    reader = QImageReader(buffer)
    size = reader.size() if bytes(reader.format()) in IMAGE_FORMATS else QSize()
    if size.isEmpty() or size.width() * size.height() > MAX_THUMBNAIL_PIXELS:
        return QImage()
    reader.setScaledSize(size.scaled(THUMBNAIL_SIZE, Qt.AspectRatioMode.KeepAspectRatio))
    return reader.read()


class ThumbnailLoader(QObject):
    """Downloads through QGIS's proxy. A thumbnail that fails is left out, since it is optional."""

    loaded = pyqtSignal(str, QImage)  # The key and its thumbnail.

    def __init__(self, parent: QObject) -> None:
        super().__init__(parent)
        self._keys_by_reply: dict[Any, str] = {}

    @property
    def is_downloading(self) -> bool:
        return bool(self._keys_by_reply)

    def request_thumbnails(self, urls_by_key: dict[str, str]) -> None:
        """Cancel earlier downloads, and start those of the first `MAX_THUMBNAIL_COUNT` HTTP(S) URLs."""
        self.cancel_downloads()
        for key, url in list(urls_by_key.items())[:MAX_THUMBNAIL_COUNT]:
            if QUrl(url).scheme() not in ("http", "https"):
                continue
            request = QNetworkRequest(QUrl(url))
            request.setAttribute(
                QNetworkRequest.Attribute.RedirectPolicyAttribute,
                QNetworkRequest.RedirectPolicy.NoLessSafeRedirectPolicy,
            )
            reply = QgsNetworkAccessManager.instance().get(request)
            self._keys_by_reply[reply] = key
            reply.downloadProgress.connect(self._check_size)
            reply.finished.connect(self._read_reply)

    def cancel_downloads(self) -> None:
        replies, self._keys_by_reply = self._keys_by_reply, {}
        for reply in replies:
            reply.abort()

    def _check_size(self, received_bytes: int, total_bytes: int) -> None:
        if max(received_bytes, total_bytes) > MAX_THUMBNAIL_BYTES:
            self.sender().abort()

    def _read_reply(self) -> None:
        reply = self.sender()
        key = self._keys_by_reply.pop(reply, None)
        if key is not None and reply.isOpen() and not (image := decode_thumbnail(reply.readAll())).isNull():
            self.loaded.emit(key, image)
        reply.deleteLater()
