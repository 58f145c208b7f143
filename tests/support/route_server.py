"""An HTTP handler with Range support, for QGIS's Python, which lacks the engine's libraries."""

from http.server import BaseHTTPRequestHandler
from urllib.parse import urlsplit


class RouteHandler(BaseHTTPRequestHandler):
    """Serves the bytes in `server.routes`, or from `server.default_route`, and logs to `server.requests`."""

    def do_GET(self):
        self.server.requests.append((self.path, dict(self.headers)))
        path = urlsplit(self.path).path  # A request to a proxy has an absolute URL.
        content = self.server.routes.get(path) or self.server.default_route(path)
        status, total_size = (200, len(content)) if content else (404, 0)
        if content and (byte_range := self.headers.get("Range")):
            start, end = map(int, byte_range.removeprefix("bytes=").split("-"))
            status, content = 206, content[start : end + 1]
        self.send_response(status)
        if status == 206:
            self.send_header("Content-Range", f"bytes {start}-{start + len(content) - 1}/{total_size}")
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(content)

    do_HEAD = do_GET

    def log_message(self, *_):
        pass
