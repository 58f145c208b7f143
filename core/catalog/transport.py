"""HTTP with retries and size limits. Every request of this package passes through `Transport.send`."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from urllib.parse import urljoin, urlsplit

import requests
from requests.adapters import HTTPAdapter
from requests.utils import get_auth_from_url

from ..domain.uris import redact_url
from .cache import format_size
from .errors import LimitError, NotFoundError, ServiceError, UnavailableError
from .settings import Settings

CONNECTION_COUNT = 32
RETRY_STATUSES = (408, 429, 500, 502, 503, 504)
REDIRECT_STATUSES = (301, 302, 303, 307, 308)
MAX_REDIRECTS = 5
MAX_RETRY_AFTER_S = 60
CA_BUNDLE_VARIABLES = ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "SSL_CERT_FILE")


@dataclass(frozen=True)
class Request:
    service: str
    url: str
    headers: Mapping[str, str] = field(default_factory=dict)
    body: bytes | None = None  # If present, the method is POST.
    byte_range: tuple[int, int] | None = None  # The stop is exclusive.
    timeout_s: float | None = None
    has_private_path: bool = False  # Some tile services put the API key in the path.

    def __repr__(self) -> str:
        """Identify the request in messages, without its credentials."""
        return self.service if self.has_private_path else f"{self.service} ({redact_url(self.url)})"


@dataclass(frozen=True)
class Response:
    status: int
    headers: Mapping[str, str]
    content: bytes


class _Session(requests.Session):
    def get_redirect_target(self, resp: requests.Response) -> None:
        """Disable redirects in requests, which forwards API-key headers to other hosts and reads .netrc."""


class Transport:
    """Uses HTTP_PROXY, HTTPS_PROXY, NO_PROXY and CA_BUNDLE_VARIABLES. Thread-safe."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._session = _Session()
        self._session.headers["User-Agent"] = "building-damage-assessment (QGIS plugin)"
        for scheme in ("http://", "https://"):
            self._session.mount(scheme, HTTPAdapter(pool_maxsize=CONNECTION_COUNT))

    def close(self) -> None:
        self._session.close()

    def send(
        self,
        request: Request,
        max_retries: int | None = None,
        on_bytes: Callable[[int, int], None] | None = None,
    ) -> Response:
        """Return the complete response, or raise a ServiceError or a LimitError.

        `on_bytes` receives the bytes read so far and the Content-Length (0 if unknown), first with 0 read.
        """
        delays_s = list(self._settings.retry_delays_s[:max_retries])
        redirect_count = 0
        while True:
            retry_after = ""
            try:
                response = self._send_once(request, on_bytes)
            except requests.exceptions.SSLError as error:
                if "CERTIFICATE_VERIFY_FAILED" in str(error):
                    raise UnavailableError(
                        f"{request} has an untrusted TLS certificate. Set REQUESTS_CA_BUNDLE to its CA."
                    ) from None
                cause = "the TLS connection failed"
            except ValueError:
                raise ServiceError(f"{request}: the URL or a header is invalid.") from None
            except requests.RequestException as error:  # Its text may contain the URL's token.
                cause = f"the connection failed or the response was truncated ({type(error).__name__})"
            except OSError:
                names = ", ".join(CA_BUNDLE_VARIABLES)
                raise ServiceError(f"{request}: cannot read the CA bundle. Check {names}.") from None
            else:
                if response.status < 300:
                    return response
                if response.status in REDIRECT_STATUSES and redirect_count < MAX_REDIRECTS:
                    request = _follow_redirect(request, response)
                    redirect_count += 1
                    continue
                if response.status not in RETRY_STATUSES:
                    error_type = NotFoundError if response.status in (404, 410) else ServiceError
                    raise error_type(f"{request} returned HTTP {response.status}.")
                cause, retry_after = f"HTTP {response.status}", response.headers.get("Retry-After", "")
            if not delays_s:
                raise UnavailableError(
                    f"{request} is unavailable: {cause}. Check the connection and the proxy, and retry."
                )
            requested_delay_s = min(float(retry_after), MAX_RETRY_AFTER_S) if retry_after.isdecimal() else 0
            time.sleep(max(delays_s.pop(0), requested_delay_s))

    def _send_once(self, request: Request, on_bytes: Callable[[int, int], None] | None) -> Response:
        if not is_http_url(request.url):
            raise ServiceError(f"{request} is not an http or https URL.")
        headers = dict(request.headers)
        if request.byte_range:
            start, stop = request.byte_range
            headers |= {"Range": f"bytes={start}-{stop - 1}", "Accept-Encoding": "identity"}
        login = get_auth_from_url(request.url)
        with self._session.request(
            "GET" if request.body is None else "POST",
            request.url,
            data=request.body,
            headers=headers,
            auth=login if any(login) else lambda prepared: prepared,  # With None, requests reads .netrc.
            timeout=request.timeout_s or self._settings.timeout_s,
            verify=next(filter(None, map(os.environ.get, CA_BUNDLE_VARIABLES)), True),
            stream=True,
        ) as response:
            if response.status_code >= 300:
                return Response(response.status_code, response.headers, b"")
            if request.byte_range and response.status_code != 206:
                raise ServiceError(f"{request} does not support HTTP Range requests. Download the file.")
            content_length = int(response.headers.get("Content-Length", 0))
            self._check_size(request, content_length)
            content = bytearray()
            if on_bytes:
                on_bytes(0, content_length)
            for chunk in response.iter_content(2**18):
                content += chunk
                self._check_size(request, len(content))
                if on_bytes:
                    on_bytes(len(content), content_length)
            return Response(response.status_code, response.headers, bytes(content))

    def _check_size(self, request: Request, byte_count: int) -> None:
        if byte_count > (limit := self._settings.limits.response_bytes):
            raise LimitError(f"The response of {request} exceeds the limit of {format_size(limit)}.")


def is_http_url(url: str) -> bool:
    return url.lower().startswith(("http://", "https://"))


def is_same_origin(first_url: str, second_url: str) -> bool:
    first, second = urlsplit(redact_url(first_url)), urlsplit(redact_url(second_url))
    return (first.scheme, first.netloc.lower()) == (second.scheme, second.netloc.lower())


def _follow_redirect(request: Request, response: Response) -> Request:
    try:
        url = urljoin(request.url, response.headers["Location"])
    except KeyError, ValueError:
        raise ServiceError(f"{request} returned a redirect without a valid Location.") from None
    content_headers = {name: value for name, value in request.headers.items() if name == "Content-Type"}
    return replace(
        request,
        url=url,
        headers=request.headers if is_same_origin(request.url, url) else content_headers,
        body=None if response.status == 303 else request.body,
    )
