"""Web servers on loopback: a plain one, a Hugging Face Hub, and GitHub's release API."""

import hashlib
import json
import re
import threading
import time
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit

COMMIT = "c0ffee" + "0" * 34


class WebServer:
    """Serves `pages`: by path, bytes, a file, JSON, (status, headers), or a function of the query for those."""

    def __init__(self, port=0):
        self._closing = threading.Event()
        self.pages = {}
        self.requests = []  # (path, range)
        self.agents = set()  # each User-Agent that was sent
        self.honours_ranges = True
        self.drops_after = None  # bytes of a file's reply
        self.longest_reply = None  # bytes: a file's reply that would be longer is refused
        self.faults = {}  # by a part of the path, a list of what its next requests get: a page, "reset" or "stall"
        self.latency = 0.0
        self.pause = 0.0  # seconds after each piece of a file
        self.token = None  # any other is refused
        owner = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                with suppress(ConnectionError):
                    owner._answer(self)

            do_HEAD = do_GET

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", port), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._closing.set()
        self._server.shutdown()
        self._server.server_close()

    def _answer(self, request):
        path = unquote(urlsplit(request.path).path)
        self.requests.append((path, request.headers["Range"]))
        self.agents.add(request.headers["User-Agent"])
        time.sleep(self.latency)
        page = self.pages.get(path, (404, {}))
        page = next((left.pop(0) for part, left in self.faults.items() if part in path and left), page)
        if page in ("reset", "stall"):
            self._closing.wait(60 if page == "stall" else 0)
            return
        page = page(parse_qs(urlsplit(request.path).query)) if callable(page) else page
        if request.headers["Authorization"] not in (None, f"Bearer {self.token}"):
            page = (401, {"X-Error-Message": "Invalid credentials in Authorization header"})
        if isinstance(page, tuple):
            self._start(request, page[0], 0, page[1])
        elif isinstance(page, bytes | dict | list):
            body = page if isinstance(page, bytes) else json.dumps(page).encode()
            self._start(request, 200, len(body), {})
            request.wfile.write(body)
        else:
            self._send_file(request, page)

    def _send_file(self, request, path):
        size = path.stat().st_size
        asked = re.fullmatch(r"bytes=(\d+)-(\d*)", request.headers["Range"] or "") if self.honours_ranges else None
        start, end = (int(asked[1]), int(asked[2] or size - 1) + 1) if asked else (0, size)
        if end - start > (self.longest_reply or size):
            self._start(request, 400, 0, {})
            return
        self._start(request, 206 if asked else 200, end - start, {})
        end = start if request.command == "HEAD" else min(end, start + (self.drops_after or size))
        with path.open("rb") as file:
            file.seek(start)
            while chunk := file.read(min(1 << 16, end - file.tell())):
                request.wfile.write(chunk)
                time.sleep(self.pause)

    @staticmethod
    def _start(request, status, length, headers):
        request.send_response(status)
        for name, value in {"Content-Length": length, **headers}.items():
            request.send_header(name, str(value))
        request.end_headers()


def sha256(path):
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


class Hub(WebServer):
    def publish(self, repo, files, digest=sha256):
        """`files` are paths by their names in the repository."""
        tree = []
        for name, path in files.items():
            size = path.stat().st_size
            lfs = {"oid": digest(path), "size": size, "pointerSize": 134}
            tree.append({"type": "file", "path": name, "size": size, "oid": "0" * 40, "lfs": lfs})
            self.pages[f"/{repo}/resolve/{COMMIT}/{name}"] = path
        self.pages[f"/api/models/{repo}"] = {"id": repo, "sha": COMMIT}
        self.pages[f"/api/models/{repo}/tree/{COMMIT}"] = tree

    def trend(self, *repos, days_old=5, **fields):
        """Adds them to the listing of models, as popular ones for chat."""
        created = (datetime.now(UTC) - timedelta(days=days_old)).strftime("%Y-%m-%dT%H:%M:%S.000Z")
        row = {"createdAt": created, "downloads": 1200, "pipeline_tag": "text-generation", "tags": ["gguf"], **fields}
        self.pages.setdefault("/api/models", []).extend({"id": repo, **row} for repo in repos)

    def gate(self, repo, granted):
        """As the Hub does: the listing stays open with its hashes masked, and only the files are refused."""
        for entry in self.pages[f"/api/models/{repo}/tree/{COMMIT}"]:
            digest, entry["lfs"]["oid"] = entry["lfs"]["oid"], "*" * 64
            path = f"/{repo}/resolve/{COMMIT}/{entry['path']}"
            self.pages[f"/cdn/{digest}"] = self.pages[path]
            redirect = 302, {"Location": f"/cdn/{digest}", "X-Linked-ETag": f'"{digest}"'}
            self.pages[path] = redirect if granted else (401, {"X-Error-Code": "GatedRepo"})


class Releases(WebServer):
    def publish(self, tag, archives, digest=lambda path: f"sha256:{sha256(path)}"):
        """As upstream does: the latest release only names the nightly one that has the programs."""

        def asset(name, size, digest):
            return {"name": name, "size": size, "digest": digest, "browser_download_url": f"{self.url}/get/{name}"}

        self.pages |= {f"/get/{path.name}": path for path in archives} | {"/get/nightly-tag.txt": f"{tag}\n".encode()}
        self.pages["/releases/latest"] = {"tag_name": "v1.0.0", "assets": [asset("nightly-tag.txt", 6, None)]}
        assets = [asset(path.name, path.stat().st_size, digest(path)) for path in archives]
        self.pages[f"/releases/tags/{tag}"] = {"tag_name": tag, "assets": assets}
