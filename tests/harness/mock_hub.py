"""A model hub on loopback that answers as Hugging Face's does: large files redirect to storage on another port."""

import hashlib
import json
import threading
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote

LARGE = (".safetensors", ".gguf")


@dataclass
class Request:
    storage: bool
    method: str
    name: str
    headers: dict[str, str]


class MockHub:
    """Serves `files` as the repository `team/tiny`.

    `faults[NAME]` lists what happens to the next downloads of a file: "cut", "corrupt", "no-range", "overlong",
    "hold" (until `released` is set), a status, or a status and its headers.
    """

    repository = "team/tiny"

    def __init__(self, files):
        self.files = files
        self.commit = "c0" * 20
        self.revisions = {"main"}
        self.faults = defaultdict(list)
        self.etags = {}
        self.missing = (404, {"X-Error-Code": "EntryNotFound"})
        self.gated_by = None
        self.lists_files = True
        self.released = threading.Event()
        self.requests = []
        self._servers = [self._listen(storage) for storage in (False, True)]
        self.url, self._storage_url = (f"http://127.0.0.1:{server.server_port}" for server in self._servers)

    def close(self):
        self.released.set()
        for server in self._servers:
            server.shutdown()
            server.server_close()
        self._servers = []

    def etag(self, name):
        content = self.files[name]
        if name.endswith(LARGE):
            return hashlib.sha256(content).hexdigest()
        return hashlib.sha1(b"blob %d\0" % len(content) + content).hexdigest()

    def downloads(self, name):
        """The headers of each request for the file's content."""
        storage = name.endswith(LARGE)
        return [
            seen.headers for seen in self.requests if (seen.storage, seen.method, seen.name) == (storage, "GET", name)
        ]

    def _listen(self, storage):
        hub = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                if hub.lists_files and self.path == f"/api/models/{hub.repository}/revision/main":
                    listing = {"sha": hub.commit, "siblings": [{"rfilename": name} for name in hub.files]}
                    return self.reply(200, {}, json.dumps(listing).encode())
                repository, _, rest = self.path.removeprefix("/").partition("/resolve/")
                revision, _, name = (unquote(part) for part in rest.partition("/"))
                hub.requests.append(Request(storage, self.command, name, dict(self.headers)))
                if storage:
                    answer = (403, {}) if self.command == "HEAD" else hub._content(self, name)
                else:
                    answer = hub._refusal(self, repository, revision, name) or hub._file(self, name)
                self.reply(*answer)

            do_HEAD = do_GET

            def reply(self, status, headers, body=b""):
                self.send_response(status)
                for name, value in ({"Content-Length": len(body)} | headers).items():
                    self.send_header(name, str(value))
                with suppress(ConnectionError):
                    self.end_headers()
                    self.wfile.write(body if self.command == "GET" else b"")

            def log_message(self, *_):
                pass

        server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        return server

    def _refusal(self, request, repository, revision, name):
        if repository != self.repository:
            return 401, {"X-Error-Code": "RepoNotFound"}
        if self.gated_by and request.headers["Authorization"] != f"Bearer {self.gated_by}":
            return 401, {"X-Error-Code": "GatedRepo"}
        if revision not in {*self.revisions, self.commit}:
            return 404, {"X-Error-Code": "RevisionNotFound"}
        return None if name in self.files else self.missing

    def _file(self, request, name):
        etag = f'"{self.etags.get(name) or self.etag(name)}"'
        linked = {"X-Repo-Commit": self.commit, "X-Linked-Etag": etag}
        if name.endswith(LARGE):
            return 302, linked | {"Location": self._storage_url + request.path, "X-Linked-Size": len(self.files[name])}
        status, headers, body = self._content(request, name)
        return status, headers | {"X-Repo-Commit": self.commit, "ETag": etag}, body

    def _content(self, request, name):
        body = self.files[name]
        fault = self.faults[name].pop(0) if request.command == "GET" and self.faults[name] else None
        if isinstance(fault, int):
            return fault, {}, b"an error page"
        if isinstance(fault, tuple):
            return *fault, b"an error page"
        if fault == "hold":
            self.released.wait()
        if fault == "corrupt":
            body = body[:-1] + bytes([body[-1] ^ 1])
        if fault == "overlong":
            body += b"more"
        status, headers = 200, {}
        if request.headers["Range"] and fault != "no-range":
            first, last = request.headers["Range"].removeprefix("bytes=").split("-")
            first, last = int(first), int(last or len(body) - 1)
            status, headers, body = 206, {"Content-Range": f"bytes {first}-{last}/{len(body)}"}, body[first : last + 1]
        return status, headers | {"Content-Length": len(body)}, body[: len(body) // 2] if fault == "cut" else body
