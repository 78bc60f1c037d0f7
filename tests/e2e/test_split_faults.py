"""Clients leave and instances die while KV is on its way."""

import json
import os
import signal
import socket
import subprocess
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass

import pytest

from harness import free_port, start_all, wait_until
from harness.split import (
    HOST_BUFFER,
    ROUTE,
    Pair,
    answer,
    check_moved,
    failures,
    holds_pages,
    instance,
    pair_of,
    random_prompt,
    request_for,
    wait_until_idle,
)

# In steps of one token, such a prompt writes far more trace than a pipe holds.
LONG = 4000


@contextmanager
def pending(server, body, headers=None):
    """A request whose client hangs up at the end of the block."""
    content = json.dumps(body).encode()
    lines = [f"POST {ROUTE} HTTP/1.1", "Host: localhost", f"Content-Length: {len(content)}"]
    lines += [f"{name}: {value}" for name, value in {"Content-Type": "application/json", **(headers or {})}.items()]
    with socket.create_connection((server.host, server.port)) as connection:
        connection.sendall("\r\n".join([*lines, "", ""]).encode() + content)
        yield


@dataclass(kw_only=True)
class SlowPair(Pair):
    trace_reader: subprocess.Popen

    @contextmanager
    def stalled(self):
        """No long prompt ends in this block: prefill's steps wait for room in their trace, while its transfers run."""
        self.trace_reader.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self.trace_reader.send_signal(signal.SIGCONT)


@contextmanager
def push_pair(model, prefill_config=None, **decode_options):
    with ExitStack() as stack:
        trace = stack.enter_context(tempfile.TemporaryDirectory()) + "/trace"
        os.mkfifo(trace)
        pipe = stack.enter_context(open(trace, "r+b", buffering=0))
        reader = stack.enter_context(subprocess.Popen(["cat"], stdin=pipe, stdout=subprocess.DEVNULL))
        stack.callback(reader.kill)
        flags = ["--max-num-batched-tokens", 1, "--trace-file", trace]
        env = {"VLLM_NIXL_SIDE_CHANNEL_PORT": free_port()}
        prefill = instance(model, "kv_producer", *flags, mode="push", config=prefill_config, env=env)
        decode = instance(model, "kv_consumer", "--num-gpu-blocks-override", 256, mode="push", **decode_options)
        stack.enter_context(start_all(prefill, decode))
        yield SlowPair(prefill, decode, "push", trace_reader=reader)


@pytest.fixture(scope="module", params=[None, HOST_BUFFER], ids=["direct", "host buffer"])
def slow_pair(request, tiny_model):
    with push_pair(tiny_model, request.param) as pair:
        yield pair


@contextmanager
def mid_transfer(pair, body):
    """Yields the future of the decode leg's reply, once decode has taken pages for the transfer."""
    to_prefill, to_decode, headers = pair.push_legs(body)
    with ThreadPoolExecutor(1) as pool, ExitStack() as clients:
        with pair.stalled():
            clients.enter_context(pending(pair.prefill, to_prefill, headers))
            reply = pool.submit(pair.decode.post_ok, ROUTE, to_decode, headers=headers)
            wait_until(lambda: pair.decode.metric("kv_cache_usage_perc") > 0.9)
            yield reply
        reply.result()


def test_a_hundred_clients_leave_mid_transfer(slow_pair, reference):
    pair = slow_pair
    for _ in range(10):
        with ExitStack() as clients:
            for _ in range(10):
                to_prefill, to_decode, headers = pair.push_legs(request_for(random_prompt(1000)))
                clients.enter_context(pending(pair.prefill, to_prefill, headers))
                clients.enter_context(pending(pair.decode, to_decode, headers))
            wait_until(lambda: holds_pages(pair.decode))
    pair.check_sound(reference)


def test_the_next_request_takes_the_pages_of_a_cancelled_transfer(slow_pair, reference):
    pair = slow_pair
    to_prefill, to_decode, headers = pair.push_legs(request_for(random_prompt(LONG)))
    body = request_for(random_prompt(500))
    with ExitStack() as clients:
        with pair.stalled():
            clients.enter_context(pending(pair.prefill, to_prefill, headers))
            with pending(pair.decode, to_decode, headers):
                wait_until(lambda: holds_pages(pair.decode))
        assert answer(pair.decode.post_ok(ROUTE, body)) == answer(reference.post_ok(ROUTE, body))
        pair.check_sound(reference)


def test_decode_frees_its_pages_without_help(slow_pair, reference):
    pair = slow_pair
    to_prefill, to_decode, headers = pair.push_legs(request_for(random_prompt(LONG)))
    with pair.stalled(), pending(pair.prefill, to_prefill, headers), pending(pair.decode, to_decode, headers):
        wait_until(lambda: holds_pages(pair.decode))
        pair.prefill.pause()
    wait_until_idle(pair.decode)
    pair.prefill.resume()
    pair.check_sound(reference)


@pytest.mark.parametrize("first", ["prefill", "decode"])
def test_a_rejection_by_prefill_is_answered_at_once(slow_pair, reference, first):
    pair = slow_pair
    body = request_for(random_prompt(100))
    to_prefill, to_decode, headers = pair.push_legs(body)
    with ThreadPoolExecutor(1) as pool:
        if first == "decode":
            reply = pool.submit(pair.decode.post_ok, ROUTE, to_decode, headers=headers)
            wait_until(lambda: pair.decode.metric("num_requests_waiting") == 1)
        assert (
            pair.prefill.post(ROUTE, {**to_prefill, "prompt": random_prompt(5000)}, headers=headers).status_code == 400
        )
        if first == "prefill":
            reply = pool.submit(pair.decode.post_ok, ROUTE, to_decode, headers=headers)
        assert answer(reply.result()) == answer(reference.post_ok(ROUTE, body))
    pair.check_sound(reference)


@pytest.mark.parametrize("transports", [None, "tcp"], ids=["shared memory", "tcp"])
@pytest.mark.parametrize("fault", ["killed", "paused"])
def test_prefill_fails_mid_transfer(tiny_model, reference, fault, transports):
    options = {"extra": {"kv_lease_duration": 3}, "env": {"UCX_TLS": transports}}
    with push_pair(tiny_model, **options) as pair:
        body = request_for(random_prompt(LONG))
        with mid_transfer(pair, body) as reply:
            pair.prefill.kill() if fault == "killed" else pair.prefill.pause()
            other = request_for(random_prompt(20))
            assert answer(pair.decode.post_ok(ROUTE, other)) == answer(reference.post_ok(ROUTE, other))
        assert answer(reply.result()) == answer(reference.post_ok(ROUTE, body))
        assert failures(pair.decode) == 1
        pair.prefill.start() if fault == "killed" else pair.prefill.resume()
        Pair(pair.prefill, pair.decode, "push").check_sound(reference)


def test_decode_is_replaced_at_the_same_address_under_load(tiny_model, reference):
    prefill = instance(tiny_model, "kv_producer", extra={"kv_lease_duration": 3})
    decode = instance(tiny_model, "kv_consumer", env={"VLLM_NIXL_SIDE_CHANNEL_PORT": free_port()})
    with pair_of(prefill, decode) as pair, ThreadPoolExecutor(4) as pool:
        pair.check_sound(reference)
        # Paused, decode cannot finish its requests before it is killed.
        decode.pause()
        load = [pool.submit(pair.complete, request_for(random_prompt(800))) for _ in range(24)]
        wait_until(lambda: holds_pages(prefill))
        decode.kill()
        wait_until(lambda: any(request.done() for request in load))
        decode.start()
        assert any(request.exception() for request in load)
        pool.shutdown()
        pair.check_sound(reference)


class Relay:
    """Carries connections to a loopback port, and can cut them."""

    def __init__(self, port):
        self.connections = []
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.port = self.listener.getsockname()[1]
        threading.Thread(target=self.accept, args=(port,), daemon=True).start()

    def accept(self, port):
        with suppress(OSError):
            while True:
                ends = [self.listener.accept()[0], socket.create_connection(("127.0.0.1", port))]
                self.connections += ends
                for source, sink in (ends, ends[::-1]):
                    threading.Thread(target=self.carry, args=(source, sink), daemon=True).start()

    def carry(self, source, sink):
        with suppress(OSError), source:
            while data := source.recv(65536):
                sink.sendall(data)

    def cut(self):
        for connection in self.connections[:]:
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)


def test_one_dropped_connection_is_made_again(tiny_model, reference):
    with push_pair(tiny_model) as pair:
        pair.push_legs({})
        relay = Relay(pair.address["remote_port"])
        pair.address = {**pair.address, "remote_port": relay.port}
        body = request_for(random_prompt(LONG))
        with relay.listener, mid_transfer(pair, body) as reply:
            relay.cut()
            wait_until(lambda: len(relay.connections) == 4, "decode to connect again")
        check_moved(reply.result(), body, reference)
        assert len(relay.connections) == 4
        pair.check_sound(reference)


def test_sigterm_waits_until_the_kv_is_collected(tiny_model, reference):
    with pair_of(instance(tiny_model, "kv_producer"), instance(tiny_model, "kv_consumer")) as pair:
        body = request_for(random_prompt(100))
        ticket = pair.ticket(body)
        pair.prefill.send_signal(signal.SIGTERM)
        wait_until(lambda: pair.prefill.get("/health").status_code == 503)
        reply = pair.redeem(body, ticket).json()
        check_moved(reply, body, reference)
        assert pair.prefill.wait() == 0
