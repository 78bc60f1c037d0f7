"""Embeddings and adapters through the router, against stand-ins for instances."""

import json
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from router_support import COMPLETIONS, Router

LOAD, UNLOAD = "/v1/load_lora_adapter", "/v1/unload_lora_adapter"


class StandIn(ThreadingHTTPServer):
    """Shows a card, and answers with its own URL and the adapter that the router expects."""

    def __init__(self, name, pools=False):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.adapters = {}
        self.status = 200
        self.card = {"names": [name], "weights": name, "identity": name, "max_model_len": 64, "separates_keys": False}
        self.card |= {"pools": pools, "adapters": self.adapters}
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.answer(200, self.server.card)

    def do_POST(self):
        server = self.server
        name = json.loads(self.rfile.read(int(self.headers["Content-Length"]))).get("lora_name")
        status = server.status
        if status == 200 and self.path == LOAD:
            status = 400 if name in server.adapters else 200
            server.adapters[name] = "digest"
        if status == 200 and self.path == UNLOAD:
            status = 200 if server.adapters.pop(name, None) else 404
        self.answer(status, {"by": server.url, "adapter": self.headers["X-Estafet-Adapter"]})

    def answer(self, status, body):
        with suppress(OSError):
            self.send_response(status)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps(body).encode())

    def log_message(self, *_):
        pass


def test_embeddings_go_to_every_instance_of_the_model_that_pools():
    with (
        StandIn("e", pools=True) as first,
        StandIn("e", pools=True) as second,
        StandIn("chat") as chat,
        Router([first], [second, chat]) as router,
    ):
        paths = ["/v1/embeddings", "/rerank", "/v1/rerank", "/v2/rerank", "/score", "/v1/score", "/classify"]
        for body in ({}, {"model": "e"}, {"model": "unknown"}):
            assert {router.post_ok(path, body)["by"] for path in paths} == {first.url, second.url}
        assert router.post_ok(COMPLETIONS, {"prompt": "a"})["by"] == chat.url
        first.status = 429
        assert {router.post_ok(path, {})["by"] for path in paths} == {second.url}


def test_adapters_are_loaded_everywhere_and_requests_follow_them():
    with (
        StandIn("a") as first,
        StandIn("a") as second,
        Router([], [first, second], "--health-interval", 1000) as router,
    ):

        def servers():
            replies = [router.post_ok(COMPLETIONS, {"model": "tuned", "prompt": "a"}) for _ in range(4)]
            return {(reply["by"], reply["adapter"]) for reply in replies}

        tuned = {"lora_name": "tuned"}
        second.status = 400
        assert router.post(LOAD, tuned).status_code == 400
        assert servers() == {(first.url, "digest")}
        second.status = 200
        assert [router.post(LOAD, tuned).status_code for _ in range(2)] == [200, 400]
        assert servers() == {(first.url, "digest"), (second.url, "digest")}
        assert [router.post(UNLOAD, tuned).status_code for _ in range(2)] == [200, 404]
        assert first.adapters == second.adapters == {}
