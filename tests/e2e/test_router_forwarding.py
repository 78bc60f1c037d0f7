"""Embeddings and adapters through the router, against stand-ins for instances and real ones."""

import json
import signal
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from harness import Server, serve, start_all, wait_until
from harness.adapters import RUNTIME, lora_flags, random_lora_tensors, write_adapter
from router_support import COMPLETIONS, Router, instances_of, reference, uncached_request

LOAD, UNLOAD = "/v1/load_lora_adapter", "/v1/unload_lora_adapter"


class StandIn(ThreadingHTTPServer):
    """Shows a card, and answers with its own URL and the adapter that the router expects."""

    def __init__(self, name, pools=False):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.adapters = {}
        self.status = 200
        self.last_request_id = None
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
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        name = body.get("lora_name")
        server.last_request_id = self.headers["X-Request-Id"]
        status = server.status
        if status == 200 and self.path == LOAD:
            status = 400 if name in server.adapters and not body.get("load_inplace") else 200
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
        router.post(paths[0], {}, headers={"X-Request-Id": "mine"})
        assert "mine" in (first.last_request_id, second.last_request_id)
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


def test_a_replacement_that_one_instance_refuses_is_no_success():
    with StandIn("a") as first, StandIn("a") as second, Router([], [first, second]) as router:
        assert router.post(LOAD, {"lora_name": "tuned"}).status_code == 200
        second.status = 400
        assert router.post(LOAD, {"lora_name": "tuned", "load_inplace": True}).status_code == 400


def test_an_adapter_goes_only_to_the_model_that_is_named():
    with StandIn("a") as first, StandIn("b") as second, Router([], [first, second]) as router:
        assert router.post(LOAD, {"lora_name": "tuned", "model": "c"}).status_code == 404
        assert first.adapters == second.adapters == {}
        assert router.post(LOAD, {"lora_name": "tuned", "model": "b"}).status_code == 200
        assert (first.adapters, second.adapters) == ({}, {"tuned": "digest"})


def test_a_server_in_both_roles_loads_an_adapter_once():
    with StandIn("a") as both, Router([both], [both], "--health-interval", 1000) as router:
        assert router.post(LOAD, {"lora_name": "tuned"}).status_code == 200
        assert [entry["adapters"] for entry in instances_of(router)] == [{"tuned": "digest"}] * 2


@pytest.fixture(scope="module")
def adapters(tiny_model, tmp_path_factory):
    return [write_adapter(tmp_path_factory.mktemp("lora"), random_lora_tensors(tiny_model, 4, seed)) for seed in (1, 2)]


def test_new_processes_get_the_changes_of_adapters(tiny_model, adapters):
    old, new = adapters
    flags = [*lora_flags({"replaced": old, "dropped": old}), "--kv-cache-memory-bytes", "64M", "--threads", 1]
    body = uncached_request(model="replaced")
    with Server("up", tiny_model, *flags, "--split-threshold", 0, env=RUNTIME) as server:
        before = reference(server, body)
        for name in ("replaced", "dropped"):
            server.post(UNLOAD, {"lora_name": name}).raise_for_status()
        for name in ("replaced", "added"):
            server.post(LOAD, {"lora_name": name, "lora_path": str(new)}).raise_for_status()
        digests = [entry["adapters"] for entry in instances_of(server)]
        after = reference(server, body)
        assert after != before

        server.send_signal(signal.SIGHUP)
        server.wait_for_log("The rolling restart is complete")
        assert [entry["adapters"] for entry in instances_of(server)] == digests
        assert reference(server, body) == after
        assert server.metric("estafet_router_split_legs_total") == 3
        assert "did not" not in server.log


def test_kv_events_lead_an_adapters_request_to_its_own_cache(tiny_model, adapters):
    events = {"enable_kv_cache_events": True, "endpoint": "tcp://*:0", "replay_endpoint": "tcp://*:0"}
    flags = [*lora_flags({"tuned": adapters[0]}), "--kv-events-config", events, "--enable-prompt-tokens-details"]
    servers = [serve(tiny_model, *flags) for _ in range(2)]
    with start_all(*servers), Router([], servers) as router:
        base = uncached_request()
        tuned = base | {"model": "tuned"}
        for server, body in zip(servers, (base, tuned), strict=True):
            server.post_ok(COMPLETIONS, body)
            wait_until(lambda url=server.url: router.metric("estafet_router_instance_cached_blocks", url=url) > 0)
        for body in (tuned, tuned, base, base):
            assert router.post_ok(COMPLETIONS, body)["usage"]["prompt_tokens_details"]["cached_tokens"] > 0
