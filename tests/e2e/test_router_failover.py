"""Real instances that are killed, paused and restarted behind the router."""

import itertools
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import start_all, wait_until
from router_support import (
    COMPLETIONS,
    Fault,
    Gate,
    Router,
    both_modes,
    by_choice,
    instance,
    instances_of,
    reference,
    uncached_request,
    wait_for_idle,
)


@both_modes
@pytest.mark.parametrize("temperature", [0, 1])
def test_a_stream_outlives_its_decode_instance(tiny_model, mode, temperature):
    body = uncached_request(n=2, max_tokens=100, temperature=temperature, seed=7)
    killed = threading.Event()
    with (
        start_all(*(instance(tiny_model, mode) for _ in range(3))) as (prefill, doomed, spare),
        Gate(doomed) as gate,
        Router([prefill], [gate, spare], "--kv-transfer-mode", mode) as router,
    ):
        gate.faults.append(Fault(events=21, stall=killed))  # or this small model would finish before the signal
        with router.stream(COMPLETIONS, body) as stream:
            events = list(itertools.islice(stream, 21))
            doomed.kill()
            killed.set()
            events += stream
        assert router.count("resumed_streams") == 1
        assert by_choice(events) == by_choice(prefill.events(COMPLETIONS, {**body, "cache_salt": "cold"}))
        wait_for_idle(prefill, spare)


def test_a_stream_waits_for_its_only_instance_to_return(tiny_model):
    body = uncached_request(max_tokens=20)
    killed = threading.Event()
    with instance(tiny_model) as decode, Gate(decode) as gate, Router([], [gate], "--failover-timeout", 120) as router:
        gate.faults.append(Fault(events=5, stall=killed))
        with router.stream(COMPLETIONS, body) as stream:
            events = list(itertools.islice(stream, 5))
            decode.kill()
            killed.set()
            wait_until(lambda: router.get("/health").status_code == 503)
            decode.start()
            events += stream
        assert by_choice(events) == by_choice(decode.events(COMPLETIONS, body))


@both_modes
def test_a_paused_instance_loses_its_requests_and_rejoins(tiny_model, mode):
    with (
        start_all(instance(tiny_model, mode), instance(tiny_model, mode)) as (prefill, decode),
        Router([prefill], [decode], "--kv-transfer-mode", mode, "--health-timeout", 1) as router,
    ):
        for paused, other in ((prefill, decode), (decode, prefill)):
            router.post_ok(COMPLETIONS, uncached_request())
            body = uncached_request()
            paused.pause()
            assert router.post_ok(COMPLETIONS, body)["choices"] == reference(other, body)
            wait_until(lambda paused=paused: router.health_of(paused) == "down")
            paused.resume()
            wait_until(lambda paused=paused: router.health_of(paused) == "up")
            wait_for_idle(prefill, decode)


@both_modes
@pytest.mark.parametrize("stop", ["terminate", "kill"])
def test_restarting_every_instance_under_load_fails_no_request(tiny_model, mode, stop):
    # A killed instance cannot release what it was fetching.
    lease = 600 if stop == "terminate" else 3
    with (
        start_all(*(instance(tiny_model, mode, kv_lease_duration=lease) for _ in range(4))) as servers,
        Router(servers[:2], servers[2:], "--kv-transfer-mode", mode) as router,
        ThreadPoolExecutor() as pool,
    ):
        fields = {"max_tokens": 24, "temperature": 1, "seed": 1}
        whole = reference(servers[0], uncached_request(**fields))
        streamed = by_choice(servers[0].events(COMPLETIONS, uncached_request(**fields)))
        finished = threading.Event()

        def keep_asking():
            while not finished.is_set():
                assert by_choice(router.events(COMPLETIONS, uncached_request(**fields))) == streamed
                assert router.post_ok(COMPLETIONS, uncached_request(**fields))["choices"] == whole

        def is_busy(server):
            assert not any(client.done() and client.exception() for client in clients), "a client failed"
            return any(entry["url"] == server.url and entry["requests"] for entry in instances_of(router))

        clients = [pool.submit(keep_asking) for _ in range(4)]
        try:
            for server in servers:
                wait_until(lambda server=server: is_busy(server))
                assert not getattr(server, stop)()
                server.start()
                wait_until(lambda server=server: is_busy(server))
        finally:
            finished.set()
            for client in clients:
                client.result()
        assert router.count("failed_requests") == 0
        assert router.count("split_legs") > 0
        wait_for_idle(*servers)
