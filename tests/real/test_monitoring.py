"""A real Prometheus scrapes `estafet up`, and real OTLP receivers get its traces."""

import json
import os
import re
import signal
import subprocess
import sys
import termios
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, HTTPServer

import httpx
import pytest

from harness import ROOT, Server, free_port, serve, wait_until
from harness.observing import line_of, monitoring_program, running
from harness.packages import OTLP, unpacked
from harness.split import ROUTE, random_prompt, request_for

pytestmark = pytest.mark.slow

NAMES = ["decode-0", "prefill-0"]


def up(model, *flags, **options):
    return Server("up", model, "--kv-cache-memory-bytes", "64M", "--threads", 1, *flags, **options)


def new_request(**fields):
    return {**request_for(random_prompt(70, seed=1)), "cache_salt": str(time.monotonic()), **fields}


@contextmanager
def prometheus(server, folder):
    """Gives a function that asks a query."""
    scraping = {"job_name": "estafet", "static_configs": [{"targets": [f"127.0.0.1:{server.port}"]}]}
    config = folder / "prometheus.yml"
    config.write_text(json.dumps({"global": {"scrape_interval": "250ms"}, "scrape_configs": [scraping]}))
    address = f"127.0.0.1:{free_port()}"
    flags = [f"--config.file={config}", f"--storage.tsdb.path={folder}", f"--web.listen-address={address}"]

    def query(expression):
        reply = httpx.get(f"http://{address}/api/v1/query", params={"query": expression}, trust_env=False)
        assert reply.status_code == 200, reply.text
        return [(each["metric"], float(each["value"][1])) for each in reply.json()["data"]["result"]]

    with running([monitoring_program("prometheus"), *flags], f"http://{address}/-/ready"):
        yield query


def kill_each(server):
    for name, pid in re.findall(r"Started (\S+) as process (\d+)", server.log):
        os.kill(int(pid), signal.SIGKILL)
        wait_until(lambda name=name: server.log.count(f"Started {name} ") == 2)
        wait_until(lambda: server.metric("estafet_router_instance_up") == 2)


def roll(server):
    server.send_signal(signal.SIGHUP)
    while "The rolling restart is complete" not in server.log:
        server.post_ok(ROUTE, new_request())
        time.sleep(0.1)


@pytest.mark.parametrize("restart", [kill_each, roll], ids=["crashes", "rolling"])
def test_prometheus_keeps_scraping_through_restarts(tiny_model, tmp_path, restart):
    def wait_for_a_scrape_of_all():
        def scraped():
            return {labels["instance_name"]: value for labels, value in query("vllm:generation_tokens_total")}

        expected = {name: server.metric("generation_tokens_total", instance_name=name) for name in NAMES}
        assert all(expected.values())
        wait_until(lambda: scraped() == expected, "a scrape", interval=0.2)

    with up(tiny_model) as server, prometheus(server, tmp_path) as query:
        for _ in range(50):
            server.post_ok(ROUTE, new_request())
        wait_for_a_scrape_of_all()
        restart(server)
        server.post_ok(ROUTE, new_request())
        wait_for_a_scrape_of_all()

        assert [value for _, value in query("min_over_time(up[10m])")] == [1]
        # One series for each instance spans both of its processes.
        resets = query("resets(vllm:generation_tokens_total[10m])")
        assert sorted((labels["instance_name"], value) for labels, value in resets) == [(name, 1) for name in NAMES]
        assert len(query("count_over_time(estafet_router_instance_up[10m])")) == 2
        assert query("sum by (status) (estafet_router_responses_total)")[0][0] == {"status": "200"}
        assert len(query("sum by (status) (estafet_router_responses_total)")) == 1

        dashboard = json.loads((ROOT / "deploy/grafana-dashboard.json").read_text())
        for panel in dashboard["panels"]:
            expressions = [target["expr"] for target in panel.get("targets", [])]
            results = [query(text.replace("$__rate_interval", "10m").replace("$job", ".*")) for text in expressions]
            assert not expressions or results[0], panel["title"]


@pytest.fixture
def collector():
    """OpenTelemetry's own service and messages, on each protocol. Gives the endpoints, and the list of spans."""
    sys.path += [str(unpacked(requirement)) for requirement in OTLP]
    import grpc
    from opentelemetry.proto.collector.trace.v1 import trace_service_pb2 as messages
    from opentelemetry.proto.collector.trace.v1 import trace_service_pb2_grpc as service

    spans = []

    def attributes_of(item):
        return {each.key: getattr(each.value, each.value.WhichOneof("value")) for each in item.attributes}

    def fields_of(span):
        ids = {name: getattr(span, name).hex() for name in ("trace_id", "span_id", "parent_span_id")}
        times = {"start": span.start_time_unix_nano, "end": span.end_time_unix_nano}
        return {"name": span.name, "state": span.trace_state, "error": span.status.message, **ids, **times}

    class Receiver(service.TraceServiceServicer):
        def Export(self, request, context):
            spans.extend(
                fields_of(span) | attributes_of(span) | attributes_of(source.resource)
                for source in request.resource_spans
                for scope in source.scope_spans
                for span in scope.spans
            )
            return messages.ExportTraceServiceResponse()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            assert (self.path, self.headers["Content-Type"]) == ("/v1/traces", "application/x-protobuf")
            body = self.rfile.read(int(self.headers["Content-Length"]))
            Receiver().Export(messages.ExportTraceServiceRequest.FromString(body), None)
            self.send_response(200)
            self.end_headers()

    with ThreadPoolExecutor(3) as pool, HTTPServer(("127.0.0.1", 0), Handler) as by_http:
        by_grpc = grpc.server(pool)
        service.add_TraceServiceServicer_to_server(Receiver(), by_grpc)
        port = by_grpc.add_insecure_port("127.0.0.1:0")
        by_grpc.start()
        pool.submit(by_http.serve_forever, 0.05)
        yield {"grpc": f"grpc://127.0.0.1:{port}", "http/protobuf": f"http://127.0.0.1:{by_http.server_port}"}, spans
        by_http.shutdown()
        by_grpc.stop(0)


def children_of(parent, spans):
    own = [span for span in spans if span["parent_span_id"] == parent["span_id"]]
    return sorted(own, key=lambda span: span["start"])


@pytest.mark.parametrize(("protocol", "mode"), [("grpc", "pull"), ("http/protobuf", "push")])
def test_a_split_request_is_one_trace(tiny_model, collector, protocol, mode):
    endpoints, received = collector
    env = {"OTEL_EXPORTER_OTLP_TRACES_PROTOCOL": protocol, "no_proxy": "127.0.0.1"}
    flags = ["--otlp-traces-endpoint", endpoints[protocol], "--kv-transfer-mode", mode]
    caller = {"traceparent": f"00-{'ab' * 16}-{'cd' * 8}-01", "tracestate": "team=blue"}
    with up(tiny_model, *flags, env=env) as server:
        began = time.time_ns()
        first = server.post_ok(ROUTE, new_request())
        server.post_ok(ROUTE, new_request(), headers={"traceparent": f"00-{'ef' * 16}-{'cd' * 8}-00"})
        streamed = server.events(ROUTE, new_request(), headers=caller)
        own_trace = line_of(server, first["id"])["trace"]
        # What is still queued leaves as each process stops.
        assert server.terminate() == 0
        ended = time.time_ns()
    assert {span["trace_id"] for span in received} == {own_trace, "ab" * 16}

    for trace, parent, reply in [(own_trace, "", first), ("ab" * 16, "cd" * 8, streamed[0])]:
        spans = [span for span in received if span["trace_id"] == trace]
        (root,) = (span for span in spans if span["parent_span_id"] == parent)
        assert (root["service.name"], root["gen_ai.request.id"]) == ("estafet-router", reply["id"])
        assert root["gen_ai.usage.completion_tokens"] == first["usage"]["completion_tokens"]
        legs = children_of(root, spans)
        assert [leg["name"] for leg in legs] == ["prefill leg", "decode leg"]
        (prefill,), (decode,) = (children_of(leg, spans) for leg in legs)
        assert [span["service.instance.id"] for span in (prefill, decode)] == ["prefill-0", "decode-0"]
        assert (decode["gen_ai.usage.prompt_tokens"], decode["estafet.transferred_tokens"]) == (70, 69)
        phases = [span["name"] for span in children_of(decode, spans)]
        assert phases == ["read", "queue", "transfer", "prefill", "decode"]
        assert len(spans) == 5 + len(phases) + len(children_of(prefill, spans))
        assert all(span["state"] == ("team=blue" if parent else "") for span in spans)
        assert all(began < span["start"] <= span["end"] < ended for span in spans)


def test_a_server_takes_its_name_from_the_environment_and_marks_what_failed(tiny_model, collector):
    endpoints, received = collector
    env = {"OTEL_SERVICE_NAME": "mine", "OTEL_BSP_SCHEDULE_DELAY": "100ms", "no_proxy": "127.0.0.1"}
    with serve(tiny_model, "--otlp-traces-endpoint", endpoints["grpc"].removeprefix("grpc://"), env=env) as server:
        body = {"prompt": "a private matter", "max_tokens": 4000, "n": 32, "ignore_eos": True, "top_p": 0.5}
        with server.stream(ROUTE, body) as events:
            next(events)
        (span,) = wait_until(lambda: [span for span in received if span["name"] == "llm_request"], "the span")
    assert (span["service.name"], span["error"]) == ("mine", "the client left")
    assert (span["gen_ai.request.n"], span["gen_ai.request.top_p"]) == (32, 0.5)
    assert "private" not in json.dumps(received)


def test_a_trace_viewer_draws_a_split_request_as_one_trace(tiny_model):
    def screen_with(text):
        """A change of size makes it draw the whole screen."""
        termios.tcsetwinsize(terminal, (50 + 51 - termios.tcgetwinsize(terminal)[0], 220))
        viewer.send_signal(signal.SIGWINCH)
        time.sleep(0.5)
        drawn = b""
        with suppress(BlockingIOError):
            while True:
                drawn += os.read(terminal, 1 << 16)
                time.sleep(0.01)
        shown = re.sub(r"\x1b(\[[\d;?]*[a-zA-Z]|\(B)", "", drawn.decode(errors="replace"))
        return shown if text in shown else None

    port = free_port()
    flags = ["--host", "127.0.0.1", "--grpc", str(port), "--http", str(free_port()), "--disable-internal-metrics"]
    terminal, its_end = os.openpty()
    os.set_blocking(terminal, False)
    termios.tcsetwinsize(terminal, (50, 220))
    command = ["setsid", "--ctty", monitoring_program("otel-tui"), *flags]
    viewer = subprocess.Popen(command, stdin=its_end, stdout=its_end, stderr=its_end, env={"TERM": "xterm"})
    try:
        wait_until(lambda: screen_with("Traces"), "the viewer", timeout=20)
        with up(tiny_model, "--otlp-traces-endpoint", f"127.0.0.1:{port}", env={"no_proxy": "127.0.0.1"}) as server:
            server.post_ok(ROUTE, new_request())
            assert server.terminate() == 0
        wait_until(lambda: screen_with("estafet-router"), "the list of traces", timeout=20)
        os.write(terminal, b"\r")
        wait_until(lambda: screen_with("Timeline"), "the trace", timeout=20)
        timeline = screen_with("Timeline")
        print(timeline)
        assert all(name in timeline for name in (f"POST {ROUTE}", "prefill leg", "decode leg", "transfer"))
    finally:
        viewer.kill()
        viewer.wait()
        os.close(terminal)
        os.close(its_end)
