"""Converting XYZ, WMTS and WMS layers to the URLs and request headers that the engine downloads them with."""

from __future__ import annotations

from urllib.parse import urlencode

from qgis.core import QgsApplication, QgsDataSourceUri, QgsMapLayer, QgsProject
from qgis.PyQt.QtCore import QByteArray, QUrl
from qgis.PyQt.QtNetwork import QNetworkRequest

from ...core.domain.uris import get_url
from ...core.errors import InputError
from ..i18n import tr

WEB_MAP_PROVIDER = "wms"  # It also serves XYZ and WMTS layers.


def list_web_map_layers() -> list[QgsMapLayer]:
    """Return the project's XYZ, WMTS and WMS layers, sorted by name."""
    layers = QgsProject.instance().mapLayers().values()
    return sorted(
        (layer for layer in layers if layer.providerType() == WEB_MAP_PROVIDER), key=QgsMapLayer.name
    )


def describe_web_map(layer: QgsMapLayer) -> tuple[str, dict[str, str]]:
    """Return the URL of a web map `layer` in the form that `--post` accepts, and its request headers.

    Raises:
        InputError: The layer is not served over HTTP, or its authentication cannot be applied.
    """
    uri = QgsDataSourceUri()
    uri.setEncodedUri(layer.source())
    url = uri.param("url").partition("#")[0]
    if not get_url(url) or (uri.param("type") == "xyz" and "{z}" not in url):
        raise InputError(
            tr(
                "'{}' is not an XYZ ({{z}}/{{x}}/{{y}}), WMTS or WMS layer with an http or https URL. Export "
                "it as a GeoTIFF, and load that."
            ).format(layer.name())
        )
    options = {"credit": "; ".join(layer.metadata().rights())}
    if uri.param("type") == "xyz":
        options["max_zoom"] = uri.param("zmax")
    else:
        url = _append_query(url, "SERVICE=WMTS" if uri.hasParam("tileMatrixSet") else "SERVICE=WMS")
        options |= {
            "layer": ",".join(uri.params("layers")),
            "style": ",".join(uri.params("styles")),
            "crs": uri.param("crs"),
            "image_format": uri.param("format"),
            "matrix_set": uri.param("tileMatrixSet"),
        }
    query, headers = _get_authentication(layer, uri)
    fragment = urlencode({name: value for name, value in options.items() if value})
    return f"{_append_query(url, query)}#{fragment}".removesuffix("#"), headers


def _get_authentication(layer: QgsMapLayer, uri: QgsDataSourceUri) -> tuple[str, dict[str, str]]:
    """Return the query string and the headers that QGIS adds to the requests of `layer`."""
    request = QNetworkRequest(QUrl(uri.param("url").partition("?")[0]))
    uri.httpHeaders().updateNetworkRequest(request)
    if config_id := uri.authConfigId():
        is_applied, authenticated = QgsApplication.authManager().updateNetworkRequest(
            QNetworkRequest(request), config_id
        )
        # A client certificate changes neither the URL nor the headers, and the engine cannot present it.
        is_unchanged = (authenticated.url(), authenticated.rawHeaderList()) == (
            request.url(),
            request.rawHeaderList(),
        )
        if not is_applied or is_unchanged:
            raise InputError(
                tr(
                    "The layer '{}' uses authcfg={}, which is missing or gives no login or token. Client "
                    "certificates are not supported. Edit its authentication, or export it as a GeoTIFF."
                ).format(layer.name(), config_id)
            )
        request = authenticated
    elif uri.username():
        login = QByteArray(f"{uri.username()}:{uri.password()}".encode())
        request.setRawHeader(b"Authorization", b"Basic " + bytes(login.toBase64()))
    headers = {
        bytes(name).decode("latin-1"): bytes(request.rawHeader(name)).decode("latin-1")
        for name in request.rawHeaderList()
    }
    return request.url().query(QUrl.ComponentFormattingOption.FullyEncoded), headers


def _append_query(url: str, query: str) -> str:
    if not query:
        return url
    return f"{url.rstrip('?&')}{'&' if '?' in url.rstrip('?') else '?'}{query}"
