"""The router before one prefill and one decode instance, with faults put in between."""

import json
import signal
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from types import SimpleNamespace

import httpx
import psutil
import pytest

from harness import Server, free_port, run, start_all, wait_until
from router_support import (
    CHAT,
    COMPLETIONS,
    Fault,
    Gate,
    Router,
    both_modes,
    by_choice,
    instance,
    instances_of,
    reference,
    transferred,
    uncached_request,
    wait_for_idle,
)


@pytest.fixture(scope="module")
def pairs(tiny_model):
    with start_all(*(instance(tiny_model, mode) for mode in ("pull", "pull", "push", "push"))) as servers:
        yield {"pull": servers[:2], "push": servers[2:]}


@pytest.fixture
def mode():
    return "pull"


@pytest.fixture
def rig(pairs, mode):
    prefill, decode = pairs[mode]
    with Gate(prefill) as to_p, Gate(decode) as to_d, Router([to_p], [to_d], "--kv-transfer-mode", mode) as router:
        router.post_ok(COMPLETIONS, uncached_request())  # from which it learns where prefill pushes from
        to_p.requests.clear()
        to_d.requests.clear()
        yield SimpleNamespace(router=router, prefill=prefill, decode=decode, to_p=to_p, to_d=to_d)
        wait_for_idle(prefill, decode)
        assert router.terminate() == 0


@contextmanager
def unread_request(server, body):
    """Leaving the block hangs up."""
    content = json.dumps(body).encode()
    with socket.create_connection((server.host, server.port)) as connection:
        connection.sendall(b"POST /v1/completions HTTP/1.1\r\nContent-Length: %d\r\n\r\n%s" % (len(content), content))
        yield


@both_modes
def test_a_split_request_equals_one_server(rig, mode):
    body = uncached_request(n=2, temperature=1, seed=5, min_tokens=3)
    before = transferred(rig.decode)
    reply = rig.router.post_ok(COMPLETIONS, body, headers={"X-Request-Id": "mine", "Authorization": "Bearer k"})
    assert transferred(rig.decode) - before == 99
    assert reply["choices"] == reference(rig.decode, body)
    assert (reply["id"], reply["kv_transfer_params"]) == ("cmpl-mine", None)

    (first,), (second,) = rig.to_p.requests, rig.to_d.requests
    assert first["headers"]["X-Request-Id"] == second["headers"]["X-Request-Id"] != "mine"
    assert first["headers"]["Authorization"] == second["headers"]["Authorization"] == "Bearer k"
    assert ("remote_incarnation" in second["kv_transfer_params"]) == (mode == "pull")


def test_short_and_cached_prompts_are_not_split(rig):
    body = uncached_request()
    for request in (uncached_request(31), body, body):
        rig.router.post_ok(COMPLETIONS, request)
    assert ["kv_transfer_params" in request for request in rig.to_d.requests] == [False, True, False]
    with Router([rig.to_p], [rig.to_d], "--split-threshold", 0) as always:
        for request in (uncached_request(1), body, body):
            assert always.post_ok(COMPLETIONS, request)["choices"] == reference(rig.decode, request)
        assert always.count("split_legs") == 3


@both_modes
def test_a_prompt_that_is_cut_to_fit_is_cut_alike_on_both_legs(rig, mode):
    context = rig.decode.get("/v1/models").json()["data"][0]["max_model_len"]
    body = uncached_request(context + 50, truncate_prompt_tokens=-1, max_tokens=20)
    before = transferred(rig.decode)
    reply = rig.router.post_ok(COMPLETIONS, body)
    assert transferred(rig.decode) - before == context - 20 - 1
    assert reply["choices"] == reference(rig.decode, body)


def test_a_clients_transfer_fields_are_dropped(rig):
    body = uncached_request(8, kv_transfer_params={"do_remote_decode": True}, estafet_resume=[])
    for path in (COMPLETIONS, COMPLETIONS + "/"):
        assert rig.router.post_ok(path, body)["usage"]["completion_tokens"] == 8
    assert not any({"kv_transfer_params", "estafet_resume"} & request.keys() for request in rig.to_d.requests)


def test_a_large_request_and_reply_pass(rig):
    body = uncached_request(user="x" * 100_000, n=8, max_tokens=32, logprobs=20)
    assert rig.router.post_ok(COMPLETIONS, body)["choices"] == reference(rig.decode, body)


@both_modes
def test_a_failed_prefill_leg_does_not_fail_the_client(rig):
    for status in (400, 429, 500, 503):
        body = uncached_request()
        rig.to_p.faults.append(Fault(status=status))
        assert rig.router.post_ok(COMPLETIONS, body)["choices"] == reference(rig.decode, body)
    assert rig.router.count("prefill_failures") == 4


@both_modes
def test_a_refusal_by_decode_reaches_the_client(rig):
    body = uncached_request(max_tokens=1 << 30)
    response = rig.router.post(COMPLETIONS, {**body, "stream": True})
    assert (response.status_code, response.json()) == (400, rig.decode.post(COMPLETIONS, body).json())
    rig.to_d.faults.append(Fault(status=429))
    assert rig.router.post(COMPLETIONS, uncached_request()).status_code == 429


@both_modes
def test_prefill_is_released_when_the_client_leaves_before_decode_has_the_ticket(rig):
    rig.to_d.faults.append(Fault(hold=True))
    body = uncached_request()
    with unread_request(rig.router, {**body, "prompt": [body["prompt"], body["prompt"][1:]]}):
        wait_until(lambda: rig.to_d.requests and rig.prefill.metric("kv_cache_usage_perc") > 0)
    wait_until(lambda: rig.to_d.hang_ups == 1)
    wait_for_idle(rig.prefill)


@both_modes
def test_clients_that_leave_at_any_moment_leak_nothing(pairs, mode):
    prefill, decode = pairs[mode]
    with Router([prefill], [decode], "--kv-transfer-mode", mode) as router:
        took = router.post(COMPLETIONS, uncached_request(max_tokens=1)).elapsed.total_seconds()
        for step in range(100):
            with unread_request(router, uncached_request(max_tokens=100, stream=step % 2 == 0)):
                time.sleep(took * step / 100)
        wait_until(lambda: not any(entry["requests"] for entry in instances_of(router)))
        wait_for_idle(prefill, decode)
        body = uncached_request()
        assert router.post_ok(COMPLETIONS, body)["choices"] == reference(decode, body)


@both_modes
def test_prefill_serves_and_releases_itself_when_decode_is_gone(pairs, mode):
    prefill, decode = pairs[mode]
    body = uncached_request()
    with Gate(decode) as gate:
        router = Router([prefill], [gate], "--kv-transfer-mode", mode, "--health-interval", 1000).start()
    try:
        assert router.post_ok(COMPLETIONS, body)["choices"] == reference(decode, body)
        wait_for_idle(prefill)
        assert (router.count("released_tickets"), router.health_of(gate)) == (1, "down")
    finally:
        router.close()


def test_a_decode_instances_own_fault_moves_the_request_whatever_its_status(rig):
    for status in (500, 502, 503, 599):
        body = uncached_request()
        rig.to_d.faults[:] = [Fault(status=status)] * 2
        assert rig.router.post_ok(COMPLETIONS, body)["choices"] == reference(rig.decode, body)
    with Router([], [rig.to_d, rig.prefill]) as router:
        for status in (401, 404, 408, 413, 429):
            rig.to_d.faults[:] = [Fault(status=status)]
            while rig.to_d.faults:
                router.post_ok(COMPLETIONS, uncached_request(8))
    with Router([], [rig.to_d]) as router:
        rig.to_d.faults[:] = [Fault(status=500)] * 3
        assert router.post(COMPLETIONS, uncached_request(8)).status_code == 500
        assert router.post(COMPLETIONS, uncached_request(8)).status_code == 200


def test_a_stream_is_not_made_to_repeat_its_prompts(rig):
    """With each choice's prompt, it would be past the limit of 4 Mi."""
    body = {"prompt": [uncached_request(2100)["prompt"]] * 16, "n": 128, "max_tokens": 1, "seed": 1}
    assert by_choice(rig.router.events(COMPLETIONS, body)) == by_choice(rig.decode.events(COMPLETIONS, body))


def test_a_router_out_of_descriptors_says_so_and_keeps_its_instances(pairs):
    prefill, decode = pairs["pull"]
    with Router([prefill], [decode], "--health-interval", 0.05, "--failover-timeout", 0.5) as router:
        process = psutil.Process(router.pid)
        usual = process.rlimit(psutil.RLIMIT_NOFILE)
        with httpx.Client(base_url=router.url, trust_env=False, timeout=60) as client:
            client.get("/health")  # its connection stays
            process.rlimit(psutil.RLIMIT_NOFILE, (3, usual[1]))
            refusal = client.post(COMPLETIONS, json=uncached_request())
            assert refusal.status_code == 503 and "out of file descriptors" in refusal.text
            assert [entry["health"] for entry in client.get("/instances").json()["instances"]] == ["up", "up"]
        process.rlimit(psutil.RLIMIT_NOFILE, usual)
        router.post_ok(COMPLETIONS, uncached_request())
        assert "ulimit -n" in router.log and "is down" not in router.log


STREAMS = {
    "greedy": (COMPLETIONS, {"prompt": "Once upon a time " * 12, "temperature": 0, "logprobs": 2}),
    "echo": (COMPLETIONS, {"prompt": ["a", "b c"], "echo": True, "logprobs": 1, "return_token_ids": True}),
    "stops": (COMPLETIONS, {"prompt": "Once", "n": 4, "stop": ["e", "t a"]}),
    "chat": (CHAT, {"messages": [{"role": "user", "content": "Hello " * 30}], "n": 2, "logprobs": True}),
}


@both_modes
@pytest.mark.parametrize("name", STREAMS)
def test_a_stream_cut_after_any_event_goes_on_unchanged(rig, name):
    path, fields = STREAMS[name]
    body = {"seed": 3, "max_tokens": 5, "ignore_eos": True, "stream_options": {"include_usage": True}, **fields}
    expected = by_choice(rig.decode.events(path, body))
    for cut in range(len(expected) + 1):
        wait_until(lambda: rig.router.health_of(rig.to_d) == "up")
        rig.to_d.faults[:] = [Fault(events=cut)]
        events = rig.router.events(path, body)
        assert by_choice(events) == expected, f"cut after {cut} events"
        assert len({(event["id"], event["created"]) for event in events}) == 1
    assert rig.router.count("resumed_streams") == len(expected) - 1


def test_a_stream_without_a_seed_resumes_with_the_one_it_was_given(rig):
    body = {"prompt": "Once", "max_tokens": 12, "ignore_eos": True, "temperature": 1.5}
    rig.to_d.faults.append(Fault(events=4))
    events = rig.router.events(COMPLETIONS, body)
    seed = {"estafet_spare_seed": rig.to_d.requests[0]["estafet_spare_seed"]}
    assert by_choice(events) == by_choice(rig.decode.events(COMPLETIONS, body | seed))
    assert by_choice(events) != by_choice(rig.router.events(COMPLETIONS, body))


def test_equal_prompts_in_an_unseeded_stream_get_samples_of_their_own(rig):
    events = rig.router.events(COMPLETIONS, {"prompt": ["Once"] * 2, "ignore_eos": True, "return_token_ids": True})
    choices = [event["choices"][0] for event in events]
    first, second = ([choice["token_ids"] for choice in choices if choice["index"] == index] for index in (0, 1))
    assert first != second


def test_retries_are_bounded_unless_they_gain_tokens(rig):
    body = uncached_request(8)
    with Router([], [rig.to_d], "--max-retries", 2) as router:
        rig.to_d.faults[:] = [Fault(events=1)] * 6
        assert by_choice(router.events(COMPLETIONS, body)) == by_choice(rig.decode.events(COMPLETIONS, body))
        rig.to_d.faults[:] = [Fault(events=0)] * 2
        assert router.post_ok(COMPLETIONS, body)["choices"] == reference(rig.decode, body)
        rig.to_d.faults[:] = [Fault(events=2)] + [Fault(events=0)] * 2
        *chunks, error = router.events(COMPLETIONS, body)
        assert (len(chunks), error["error"]["code"]) == (2, 503)
        assert router.count("failed_requests") == 1


@pytest.mark.parametrize("mode", ["push"])
def test_a_stale_push_source_is_replaced(rig, tiny_model):
    with instance(tiny_model, "push") as replacement:
        rig.to_p.upstream_port = replacement.port
        for body in (uncached_request(), uncached_request()):
            assert rig.router.post_ok(COMPLETIONS, body)["choices"] == reference(rig.decode, body)
        assert rig.to_d.requests[0]["kv_transfer_params"] != rig.to_d.requests[-1]["kv_transfer_params"]
        wait_for_idle(replacement)


def test_prefill_fetches_the_earlier_turn_of_a_conversation(tiny_model):
    options = {"bidirectional_kv_xfer": True, "kv_recompute_threshold": 16}
    with (
        start_all(instance(tiny_model, **options), instance(tiny_model, **options)) as (prefill, decode),
        Router([prefill], [decode]) as router,
    ):
        first = uncached_request(max_tokens=64, return_token_ids=True)
        events = router.events(COMPLETIONS, first)
        assert not any("kv_transfer_params" in event for event in events)
        answer = [token for event in events for token in event["choices"][0]["token_ids"]]
        second = {**first, "prompt": first["prompt"] + answer + [11] * 20, "max_tokens": 4}
        assert router.post_ok(COMPLETIONS, second)["choices"] == reference(decode, second)
        assert transferred(prefill) >= 48


def test_other_routes_and_bad_requests(rig):
    router = rig.router
    for path in ("/v1/models", "/version"):
        assert router.get(path).json() == rig.decode.get(path).json()
    rig.to_d.faults.append(Fault(status=503))
    assert router.post_ok("/tokenize", {"prompt": "hi"}) == rig.decode.post_ok("/tokenize", {"prompt": "hi"})
    assert router.get("/nowhere").status_code == 404
    assert router.get(COMPLETIONS).status_code == 405
    for content in (b"", b"[]", b"{", b"[" * 100_000, b"{}", b'{"prompt": "\xff"}', b'{"prompt": "a", "stream": 1}'):
        assert router.post(COMPLETIONS, content=content).json()["error"]["code"] == 400


def test_instances_join_and_leave_through_the_admin_route(pairs):
    entry = {"url": pairs["pull"][1].url, "role": "decode"}
    with Router([], [], "--failover-timeout", 0) as router:
        assert router.get("/health").status_code == router.post(COMPLETIONS, uncached_request()).status_code == 503
        assert router.post("/instances", entry, headers={"Origin": "http://localhost"}).status_code == 403
        assert router.post("/instances", content=json.dumps(entry)).status_code == 415
        for field in ("url", "role"):
            assert router.post("/instances", {**entry, field: "not this"}).json()["error"]["param"] == field
        assert instances_of(router) == []

        router.post_ok("/instances", entry)
        wait_until(lambda: router.get("/health").status_code == 200)
        (listed,) = instances_of(router)
        assert listed.items() >= {**entry, "health": "up", "requests": 0}.items()
        with router.stream(COMPLETIONS, uncached_request(max_tokens=200)) as events:
            assert router.client.request("DELETE", "/instances", json=entry).json() == {"instances": []}
            assert len(list(events)) == 200
        assert router.get("/health").status_code == 503
        assert router.client.request("DELETE", "/instances", json=entry).status_code == 404


def test_sigterm_lets_a_running_request_finish(rig):
    body = uncached_request(8)
    with ThreadPoolExecutor() as pool:
        rig.decode.pause()
        try:
            reply = pool.submit(rig.router.post_ok, COMPLETIONS, body)
            wait_until(lambda: rig.to_d.requests)
            rig.router.send_signal(signal.SIGTERM)
            rig.router.wait_for_log("draining")
            with pytest.raises(httpx.TransportError):
                rig.router.get("/health")
        finally:
            rig.decode.resume()
        assert reply.result()["choices"] == reference(rig.decode, body)
    assert rig.router.wait() == 0


def test_bad_flags_are_named():
    with Server("router", ready="listening") as first:
        for flags, text in [
            (["--decode", "ftp://localhost:1", "--port", free_port()], "--decode"),
            (["--kv-transfer-mode", "both"], "--kv-transfer-mode"),
            (["--port", first.port], "already in use"),
        ]:
            result = run("router", *flags)
            assert result.returncode == 1 and text in result.stderr
