"""Serves one file in ranges on loopback, and truncates some responses.

It runs as a subprocess, since GDAL holds the GIL while it waits.

    python cog_server.py FILE DROP_INTERVAL [--reject-head] [--ignore-range] [--no-token] [--basic-auth]

The file is /post.tif, and its sidecars are beside it.
"""

import base64
import contextlib
import itertools
import re
import subprocess
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path


@contextlib.contextmanager
def serve_file(file_path, drop_interval=0, *flags):
    """Yield the URL of the file, with its token. Every `drop_interval`th response is truncated."""
    with subprocess.Popen(
        [sys.executable, __file__, file_path, str(drop_interval), *flags], stdout=subprocess.PIPE, text=True
    ) as server:
        try:
            query = "" if "--no-token" in flags else "?token=SECRET"
            yield f"http://127.0.0.1:{int(server.stdout.readline())}/post.tif{query}"
        finally:
            server.kill()


class Handler(BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.send_content(False)

    def do_GET(self):
        self.send_content(True)

    def send_content(self, with_body):
        name, _, query = self.path.partition("?")
        login = f"Basic {base64.b64encode(b'user:SECRET').decode()}"
        if (
            (query != "token=SECRET" and "--no-token" not in sys.argv)
            or (not with_body and "--reject-head" in sys.argv)
            or (self.headers["Authorization"] != login and "--basic-auth" in sys.argv)
        ):
            self.send_error(403)
            return
        if (content := contents.get(name)) is None:
            self.send_error(404)
            return
        range_header = "" if "--ignore-range" in sys.argv else self.headers.get("Range", "")
        byte_range = re.fullmatch(r"bytes=(\d+)-(\d+)", range_header)
        first, last = map(int, byte_range.groups()) if byte_range else (0, len(content))
        body = content[first : last + 1]
        self.send_response(206 if byte_range else 200)
        self.send_header("Accept-Ranges", "bytes")
        self.send_header("Content-Length", len(body))
        if byte_range:
            self.send_header("Content-Range", f"bytes {first}-{first + len(body) - 1}/{len(content)}")
        self.end_headers()
        if with_body:
            self.wfile.write(
                body[: len(body) // 2]
                if drop_interval and next(response_counter) % drop_interval == 0
                else body
            )

    def log_message(self, *_):
        pass


if __name__ == "__main__":
    path = Path(sys.argv[1])
    contents = {
        f"/post{''.join(file_path.suffixes)}": file_path.read_bytes()
        for file_path in path.parent.glob(f"{path.stem}.*")
    }
    drop_interval, response_counter = int(sys.argv[2]), itertools.count(1)
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    print(server.server_port, flush=True)
    server.handle_error = lambda *_: None  # GDAL closes the connection once it has the headers.
    server.serve_forever()
