"""HTTP requests through QGIS's proxy, with its trusted certificates."""

from __future__ import annotations

import os
from urllib.parse import quote

from qgis.core import QgsBlockingNetworkRequest, QgsFeedback, QgsNetworkAccessManager
from qgis.PyQt.QtCore import QUrl
from qgis.PyQt.QtNetwork import QNetworkProxy, QNetworkProxyQuery, QNetworkRequest

from ...core.errors import InputError
from ..i18n import tr
from .process import Cancelled

ANY_INTERNET_URL = "https://host.invalid/"  # Only looked up in the proxy settings, never requested.
PROXY_SCHEMES = {
    QNetworkProxy.ProxyType.HttpProxy: "http",
    QNetworkProxy.ProxyType.HttpCachingProxy: "http",
    QNetworkProxy.ProxyType.Socks5Proxy: "socks5h",
}


def download_url(url: str, feedback: QgsFeedback) -> bytes:
    """Return the content at `url`. Raise InputError if the request fails, and Cancelled on cancellation."""
    request = QgsBlockingNetworkRequest()
    failed = (
        request.get(QNetworkRequest(QUrl(url)), True, feedback) != QgsBlockingNetworkRequest.ErrorCode.NoError
    )
    if feedback.isCanceled():
        raise Cancelled
    if failed:
        # Qt's error text is not shown: it includes the URL, which may contain a token.
        raise InputError(
            tr(
                "{} cannot be reached. Check the connection, and the proxy under Settings > Options > "
                "Network, then try again. Without a network, install from a directory of wheels."
            ).format(QUrl(url).host())
        )
    return bytes(request.reply().content())


def is_reachable(url: str, feedback: QgsFeedback) -> bool:
    """Return whether a HEAD request for `url` succeeds."""
    status = QgsBlockingNetworkRequest().head(QNetworkRequest(QUrl(url)), True, feedback)
    return bool(status == QgsBlockingNetworkRequest.ErrorCode.NoError)


def get_proxy_variables(url: str | None = None) -> dict[str, str]:
    """Return the environment variables that select QGIS's proxy for `url`, including its login.

    Without `url`, it is the proxy for any host on the internet. The hosts that QGIS's settings exempt from
    the proxy are added to NO_PROXY. Each name is given in both cases, since curl reads only `http_proxy`.
    """
    manager = QgsNetworkAccessManager.instance()
    proxy = manager.proxyFactory().queryProxy(QNetworkProxyQuery(QUrl(url or ANY_INTERNET_URL)))[0]
    if proxy.type() not in PROXY_SCHEMES:
        return {}
    login = f"{quote(proxy.user(), '')}:{quote(proxy.password(), '')}@" if proxy.user() else ""
    proxy_url = f"{PROXY_SCHEMES[proxy.type()]}://{login}{proxy.hostName()}:{proxy.port()}"
    exempt_hosts = [QUrl.fromUserInput(prefix).host() for prefix in manager.noProxyList()]
    exempt_hosts.append(os.environ.get("no_proxy") or os.environ.get("NO_PROXY", ""))
    variables = {
        "HTTPS_PROXY": proxy_url,
        "HTTP_PROXY": proxy_url,
        "NO_PROXY": ",".join(filter(None, exempt_hosts)),
    }
    return variables | {name.lower(): value for name, value in variables.items()}
