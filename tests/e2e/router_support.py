"""Helpers for the tests of `estafet router` and `estafet up`."""

import http.client
import itertools
import json
import select
import socket
import threading
from contextlib import suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from harness import Server, serve, wait_until
from harness.split import CONNECTORS

COMPLETIONS = "/v1/completions"
CHAT = "/v1/chat/completions"

both_modes = pytest.mark.parametrize("mode", CONNECTORS)
_salts = itertools.count()


def instance(model, mode="pull", *flags, **extra):
    """Its leases outlast any test, so pages that come back were given back."""
    extra = {"kv_lease_duration": 600, **extra}
    config = {"kv_connector": CONNECTORS[mode], "kv_role": "kv_both", "kv_connector_extra_config": extra}
    return serve(model, "--kv-transfer-config", config, *flags)


class Router(Server):
    """Ready once it has seen every one of its instances up."""

    def __init__(self, prefill, decode, *flags):
        roles = [("--prefill", server) for server in prefill] + [("--decode", server) for server in decode]
        addresses = [word for flag, server in roles for word in (flag, server.url)]
        super().__init__("router", *addresses, *flags, ready="listening")

    def wait_ready(self):
        super().wait_ready()
        wait_until(lambda: all(entry["health"] == "up" for entry in instances_of(self)), "the instances to be up")

    def health_of(self, server):
        return next(entry["health"] for entry in instances_of(self) if entry["url"] == server.url)

    def count(self, name):
        return self.metric(f"estafet_router_{name}_total")


def instances_of(router):
    return router.get("/instances").json()["instances"]


def uncached_request(tokens=100, **fields):
    """A greedy completion of a prompt that no instance has cached."""
    prompt = [10 + position * 7 % 200 for position in range(tokens)]
    body = {"prompt": prompt, "cache_salt": f"salt-{next(_salts)}", "max_tokens": 8, "ignore_eos": True}
    return {**body, "temperature": 0, "logprobs": 1, **fields}


def reference(server, body, path=COMPLETIONS):
    """What one plain server answers, with a cold cache and without warming it for `body`."""
    return server.post_ok(path, {**body, "cache_salt": f"salt-{next(_salts)}"})["choices"]


def by_choice(events):
    """A stream's chunks, less what may differ between runs: the id, the time and the interleaving of choices."""
    chunks = [{**event, "id": None, "created": None} for event in events]
    return sorted(chunks, key=lambda chunk: chunk["choices"][0]["index"] if chunk["choices"] else 1 << 30)


def transferred(server):
    return server.metric("prompt_tokens_by_source_total", source="external_kv_transfer")


def wait_for_idle(*servers):
    def is_idle(server):
        return server.metric("kv_cache_usage_perc") == 0 and server.get("/load").json()["server_load"] == 0

    wait_until(lambda: all(map(is_idle, servers)), "every page to come back", timeout=60)


@dataclass
class Fault:
    """What a Gate does to one request. By default it passes it on."""

    status: int | None = None  # answers this itself
    body: bytes | None = None  # with this in place of an ordinary error
    hold: bool = False  # keeps it from the instance until the router hangs up
    events: int | None = None  # passes on only this many events, or no reply at all, and then drops the connection
    stall: threading.Event | None = None  # waits for this before it drops the connection


class Gate:
    """A loopback proxy before an instance. It records generation requests, and applies `faults` to the next ones."""

    def __init__(self, server):
        self.faults = []
        self.requests = []
        self.hang_ups = 0
        self.upstream_port = server.port
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _GateHandler)
        self._server.gate = self
        self.url = f"http://127.0.0.1:{self._server.server_port}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()


class _GateHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        self._pass_on(None, Fault())

    def do_POST(self):
        gate = self.server.gate
        body = self.rfile.read(int(self.headers["Content-Length"]))
        request = json.loads(body)
        if request.get("max_tokens") == -1:  # gives back a ticket, at no fixed moment
            self._pass_on(body, Fault())
            return
        gate.requests.append({**request, "headers": dict(self.headers)})
        fault = gate.faults.pop(0) if gate.faults else Fault()
        if fault.hold:
            select.select([self.connection], [], [])
            gate.hang_ups += 1
        elif fault.status:
            self._begin(fault.status, "application/json")
            error = {"error": {"message": "from the gate", "code": fault.status}}
            self.wfile.write(fault.body or json.dumps(error).encode())
        else:
            self._pass_on(body, fault)

    def _pass_on(self, body, fault):
        upstream = http.client.HTTPConnection("127.0.0.1", self.server.gate.upstream_port)
        with suppress(OSError, http.client.HTTPException):
            upstream.request(self.command, self.path, body, dict(self.headers))
            if self.connection in select.select([self.connection, upstream.sock], [], [])[0]:
                upstream.sock.shutdown(socket.SHUT_WR)  # the router has hung up
            response = upstream.getresponse()
            if fault.events != 0:
                self._begin(response.status, response.headers["Content-Type"])
                for line in itertools.islice(response, fault.events and 2 * fault.events):
                    self.wfile.write(line)
            if fault.stall:
                fault.stall.wait()
        upstream.close()

    def _begin(self, status, content_type):
        self.send_response(status)
        self.send_header("Content-Type", content_type)
        self.end_headers()

    def log_message(self, *_):
        pass
