"""Instances that register with the router over ZeroMQ."""

import itertools
import re
import threading
from contextlib import contextmanager

import msgpack
import pytest
import zmq

from harness import Process, expect_startup_failure, start_all, wait_until
from harness.moriio import moriio_instance
from router_support import (
    COMPLETIONS,
    Fault,
    Gate,
    Router,
    by_choice,
    instances_of,
    transferred,
    uncached_request,
    wait_for_idle,
)


@contextmanager
def discovering_router(*flags, decode=()):
    """The router, the port that it takes registrations on, and a socket that is connected to that."""
    with (
        Router([], decode, "--discovery-address", "localhost:0", *flags) as router,
        zmq.Context() as context,
        context.socket(zmq.DEALER) as sender,
    ):
        port = int(re.search(r"registrations on 127.0.0.1:(\d+)", router.log)[1])
        sender.linger = 0
        sender.connect(f"tcp://127.0.0.1:{port}")
        yield router, port, sender


def registration(role, server, mode="READ", **changes):
    fields = {"type": role, "http_address": server.url.removeprefix("http://"), "transfer_mode": mode}
    return msgpack.dumps({**fields, "zmq_address": "", "dp_size": 1, "tp_size": 1, **changes})


def members(router):
    return {(entry["role"], entry["url"]) for entry in instances_of(router) if entry["health"] == "up"}


@pytest.mark.parametrize("mode", ["WRITE", "READ"])
def test_registered_instances_split_requests_and_take_over_streams(tiny_model, reference, mode):
    with (
        discovering_router("--discovery-timeout", 3600) as (router, port, sender),
        start_all(
            moriio_instance(tiny_model, "kv_producer", mode, port),
            moriio_instance(tiny_model, "kv_consumer", mode, port),
            moriio_instance(tiny_model, "kv_consumer", mode, port, proxy_ip=""),
        ) as (prefill, decode, doomed),
        Gate(doomed) as gate,
    ):
        wait_until(lambda: members(router) == {("prefill", prefill.url), ("decode", decode.url)})
        for body in (uncached_request(), uncached_request()):
            assert router.post_ok(COMPLETIONS, body)["choices"] == reference.post_ok(COMPLETIONS, body)["choices"]
        assert transferred(decode) == 2 * 99

        sender.send(registration("D", gate, mode))
        wait_until(lambda: ("decode", gate.url) in members(router))
        killed = threading.Event()
        gate.faults.append(Fault(events=5, stall=killed))
        body = uncached_request(max_tokens=20)
        with router.stream(COMPLETIONS, body, headers={"X-data-parallel-rank": "0"}) as stream:
            events = list(itertools.islice(stream, 5))
            doomed.kill()
            killed.set()
            events += stream
        assert router.count("resumed_streams") == 1
        assert by_choice(events) == by_choice(reference.events(COMPLETIONS, body))
        (leg,) = gate.requests
        assert leg["headers"]["X-data-parallel-rank"] == "0"
        # Only a leg that waited for the prefill reply has the holder's incarnation.
        assert ("remote_incarnation" in leg["kv_transfer_params"]) == (mode == "READ")
        wait_for_idle(prefill, decode)


def test_malformed_registrations_are_dropped_and_the_older_form_is_taken(reference):
    malformed = [
        (b"\xc1", "not a msgpack map"),
        (b"\x91" * 5000, "over 2048 bytes"),
        (b"\x91" * 2000, "not a msgpack map"),
        (registration("X", reference), "type is neither P nor D"),
        (b"\xdd\xff\xff\xff\xff", "not a msgpack map"),
        (registration("D", reference, mode="COPY"), "transfer_mode"),
        (registration("D", reference, http_address=8000), "no string http_address"),
        (registration("D", reference, http_address="127.0.0.1:99999"), "Port number was not a decimal number"),
    ]
    older = {"type": "register", "role": "P", "index": "1", "request_address": f"{reference.url}/v1/completions"}
    with discovering_router("--discovery-timeout", 3600) as (router, _, sender):
        for message in [*(message for message, _ in malformed), msgpack.dumps({"type": "HELLO"}), msgpack.dumps(older)]:
            sender.send(message)
        wait_until(lambda: members(router))
        assert [(entry["role"], entry["url"]) for entry in instances_of(router)] == [("prefill", reference.url)]
        complaints = re.findall(r"Dropped a registration: (.*)", router.log)
        assert all(cause in complaint for (_, cause), complaint in zip(malformed, complaints, strict=True))


def test_a_silent_instance_is_dropped_unless_the_user_added_it(reference):
    with discovering_router("--discovery-timeout", 0.1, decode=[reference]) as (router, _, sender):
        for times in (1, 2):
            sender.send(registration("D", reference))
            sender.send(registration("P", reference))
            wait_until(lambda times=times: router.log.count(f"prefill instance {reference.url} is dropped") == times)
            assert [entry["role"] for entry in instances_of(router)] == ["decode"]


@pytest.mark.parametrize("address", ["36367", "127.0.0.1:", "127.0.0.1:70000"])
def test_a_bad_discovery_address_stops_start_up(address):
    expect_startup_failure(Process("router", "--port", 0, "--discovery-address", address), "--discovery-address")
