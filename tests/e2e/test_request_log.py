"""The line and the count that end each request, the instances' series on the router, and the page's routes."""

import json
import re
import socket
from contextlib import contextmanager

import psutil
import pytest
from prometheus_client.parser import text_string_to_metric_families

from harness import Server, expect_startup_failure, free_port, serve, start_all, wait_until
from harness.observing import line_of, request_lines
from router_support import CHAT, COMPLETIONS, uncached_request

KEY = "key-90c4"
PHASES = ("read", "queue", "transfer", "prefill", "decode", "other")
# Longer than any test waits.
ENDLESS = {"max_tokens": 3900, "n": 32, "logprobs": None, "temperature": 1}


@pytest.fixture(scope="module")
def servers(tiny_model):
    flags = ["--api-key", KEY, "--served-model-name", "tiny", "--disable-access-log-for-endpoints", "/a, /detokenize"]
    split = Server("up", tiny_model, *flags, "--kv-cache-memory-bytes", "64M", "--threads", 1)
    with start_all(serve(tiny_model, *flags), split) as started:
        for server in started:
            server.client.headers["Authorization"] = f"Bearer {KEY}"
        yield dict(zip(("serve", "up"), started, strict=True))


@pytest.fixture(params=["serve", "up"])
def server(servers, request):
    return servers[request.param]


def is_router(server):
    return server.arguments[0] == "up"


def samples_of(server, path="/metrics"):
    return [sample for family in text_string_to_metric_families(server.get(path).text) for sample in family.samples]


def count_of(server, status):
    name = "estafet_router_responses_total" if is_router(server) else "estafet:responses_total"
    return sum(each.value for each in samples_of(server) if each.name == name and each.labels["status"] == str(status))


@contextmanager
def raw_request(server, request_id, body, length=None):
    head = f"POST {COMPLETIONS} HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {KEY}\r\n"
    head += f"X-Request-Id: {request_id}\r\nContent-Length: {length or len(body)}\r\n\r\n"
    with socket.create_connection((server.host, server.port)) as connection:
        connection.sendall((head + body).encode())
        yield


@pytest.mark.parametrize("stream", [False, True])
def test_a_line_has_the_tokens_and_times_of_its_request(server, stream):
    before = count_of(server, 200)
    body = uncached_request(100)
    for cached in (0, 96):
        reply = server.events(COMPLETIONS, body)[0] if stream else server.post_ok(COMPLETIONS, body)
        line = line_of(server, reply["id"])
        moved = 99 if is_router(server) and not cached else 0
        tokens = [int(line[f"{kind}_tokens"]) for kind in ("prompt", "cached", "transferred", "output")]
        assert (line["status"], line["model"], tokens) == ("200", "tiny", [100, cached, moved, 8])
        assert line.get("instances") == ("prefill-0,decode-0" if moved else "decode-0" if is_router(server) else None)
        assert (float(line["transfer_ms"]) > 0) == bool(moved)
        assert sum(float(line[f"{phase}_ms"]) for phase in PHASES) == pytest.approx(float(line["total_ms"]), abs=1)
    assert count_of(server, 200) == before + 2


def test_a_line_has_the_id_that_each_api_shows_and_no_prompt(server):
    messages = [{"role": "user", "content": "a private matter"}]
    for path, body in [
        (CHAT, {"messages": messages, "max_tokens": 2}),
        ("/v1/messages", {"messages": messages, "max_tokens": 2}),
        ("/v1/responses", {"input": messages, "max_output_tokens": 2}),
    ]:
        reply = server.post(path, body)
        assert line_of(server, reply.json()["id"])["route"] == path
        assert "prefill;dur=" in reply.headers["Server-Timing"]
    for content in ['{"prompt": "a private matter', '{"prompt": "a", "max_tokens": "a private matter"}']:
        assert server.post(COMPLETIONS, content=content).status_code == 400
    forged = 'x" status=200 \\'
    server.post(COMPLETIONS, uncached_request(), headers={"X-Request-Id": forged})
    assert line_of(server, forged)["id"] == f"cmpl-{forged}"
    assert "private" not in server.log and KEY not in server.log


def test_a_refused_request_gets_a_line_and_a_count(server):
    cases = {
        400: (uncached_request(max_tokens=-5), {}),
        401: (uncached_request(), {"Authorization": "Bearer wrong"}),
        403: (uncached_request(), {"Origin": "http://localhost:1"}),
        404: (uncached_request(model="a model that is not served"), {}),
    }
    before = {status: count_of(server, status) for status in [*cases, 413]}
    for status, (body, headers) in cases.items():
        server.post(COMPLETIONS, body, headers={"X-Request-Id": f"refused-{status}", **headers})
    with raw_request(server, "refused-413", "", length=1 << 30):
        for status, count in before.items():
            assert line_of(server, f"refused-{status}")["status"] == str(status)
            assert count_of(server, status) == count + 1
    assert line_of(server, "refused-400")["field"] == "max_tokens"
    server.post("/no/such/route", {})
    assert not re.search("not served|no/such", server.get("/metrics").text)


def test_an_abandoned_request_gets_a_line_and_a_count(server):
    before = count_of(server, 499)
    with server.stream(COMPLETIONS, uncached_request(**ENDLESS), headers={"X-Request-Id": "left-1"}) as events:
        next(events)
    line = line_of(server, "left-1")
    assert (line["status"], line["prompt_tokens"]) == ("499", "100") and int(line["output_tokens"]) > 0
    wait_until(lambda: server.metric("num_requests_running") == 0)
    with raw_request(server, "left-2", json.dumps(uncached_request(**ENDLESS))):
        wait_until(lambda: server.metric("num_requests_running") > 1)
    assert line_of(server, "left-2")["status"] == "499"
    assert count_of(server, 499) == before + 2


def test_probes_and_the_listed_paths_get_no_line(server):
    before = len(request_lines(server))
    for path in ("/health", "/metrics", "/v1/models", "/overview", "/"):
        assert server.get(path).status_code == 200
    server.post_ok("/detokenize", {"tokens": [20]})
    parent = f"00-{'ab' * 16}-{'cd' * 8}-01"
    server.post_ok("/tokenize", {"prompt": "a"}, headers={"X-Request-Id": "last", "traceparent": parent})
    assert line_of(server, "last")["trace"] == "ab" * 16
    assert len(request_lines(server)) == before + 1


def test_the_page_needs_no_key_but_its_figures_do(server):
    stranger = {"Authorization": "Bearer wrong"}
    page = server.get("/", headers=stranger)
    assert page.headers["Content-Type"].startswith("text/html") and "tiny" not in page.text
    assert page.headers["Content-Security-Policy"].startswith("default-src 'none'")
    assert server.get("/overview", headers=stranger).status_code == 401
    assert "vllm:kv_cache_usage_perc" in {sample.name for sample in samples_of(server, "/overview")}


def test_the_series_of_an_instance_keep_their_labels_through_a_restart(servers):
    up = servers["up"]

    def series():
        up.post_ok(COMPLETIONS, uncached_request())
        samples = [sample for sample in samples_of(up) if sample.name != "estafet:responses_total"]
        return [(sample.name, *sorted(sample.labels.items())) for sample in samples]

    before = series()
    assert len(before) == len(set(before))
    assert up.metric("estafet_router_time_to_first_token_seconds_count", model_name="tiny") > 0
    assert up.metric("estafet_router_kv_tokens_total", **{"from": "prefill-0", "to": "decode-0"}) >= 99
    old = psutil.Process(int(up.wait_for_log(r"Started decode-0 as process (\d+)")[1]))
    old.kill()
    wait_until(lambda: up.log.count("Started decode-0") == 2 and up.metric("estafet_router_instance_up") == 2)
    assert sorted(series()) == sorted(before)
    assert up.metric("generation_tokens_total", instance_name="decode-0", role="decode") == 8
    assert "vllm:" not in up.get("/metrics?instances=false").text


def test_a_collector_that_is_down_costs_only_a_warning():
    flags = ["--otlp-traces-endpoint", f"grpc://127.0.0.1:{free_port()}", "--collect-detailed-traces", "all"]
    with Server("router", *flags, ready="listening", env={"no_proxy": "127.0.0.1"}) as router:
        assert router.post(COMPLETIONS, uncached_request()).status_code == 503
        assert router.terminate() == 0
        assert "Traces are being lost" in router.log and len(request_lines(router)[0]["trace"]) == 32


def test_bad_trace_settings_stop_start_up():
    for endpoint, env, text in [
        ("127.0.0.1:1", {"OTEL_EXPORTER_OTLP_TRACES_PROTOCOL": "http/json"}, "must be grpc or http/protobuf"),
        ("127.0.0.1:1", {"OTEL_TRACES_SAMPLER": "traceidratio", "OTEL_TRACES_SAMPLER_ARG": "10%"}, "from 0 to 1"),
        ("ftp://127.0.0.1", {}, "--otlp-traces-endpoint"),
    ]:
        expect_startup_failure(Server("router", "--otlp-traces-endpoint", endpoint, env=env), text)
