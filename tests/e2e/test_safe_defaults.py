"""What web pages, other keys and other users of the machine can get from a server."""

import http.client
import json
import os
import re
import select
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import psutil
import pytest

from harness import Process, Server, binary, expect_startup_failure, free_port, serve, start_all, wait_until
from harness.measuring import NO_DRAFTS
from harness.split import cached_tokens, failures, instance, pair_of, random_prompt, request_for
from harness.tiers import offloading, serve_tiers, wait_until_stored
from router_support import COMPLETIONS, uncached_request

SMALL = ["--kv-cache-memory-bytes", "64M", "--threads", 1]
DETAILS = "--enable-prompt-tokens-details"


def bearer(key):
    return {"Authorization": f"Bearer {key}"}


@pytest.fixture(scope="module")
def keyless(tiny_model):
    flags = ["--allowed-hosts", "llm.localdomain"]
    alone = serve(tiny_model)
    servers = {"serve": alone, "router": Server("router", "--decode", alone.url, *flags)}
    servers["up"] = Server("up", tiny_model, *SMALL, "-tp", 2, *flags, env={"UCX_TLS": "all"})
    with start_all(*servers.values()):
        yield servers


@pytest.mark.parametrize("name", ["serve", "router", "up"])
def test_a_web_page_can_neither_use_the_model_nor_rebind_its_name(keyless, name):
    server = keyless[name]

    def status(**headers):
        content = b'{"prompt": "a", "max_tokens": 1}'
        return server.post(COMPLETIONS, content=content, headers={"Content-Type": "text/plain", **headers}).status_code

    for origin in ("http://page.localdomain", "null", "http://127.0.0.1:1"):
        assert status(Origin=origin) == 403
    rebound = f"page.localdomain:{server.port}"
    assert status(Host=rebound) == status(Host=rebound, Origin=f"http://{rebound}") == 403
    assert "--allowed-hosts" in server.get("/metrics", headers={"Host": rebound}).text
    assert status() == status(Origin=server.url) == status(Host=f"localhost:{server.port}") == 200
    assert status(Host="llm.localdomain") == (403 if name == "serve" else 200)


def test_a_server_with_a_key_answers_to_any_name(tiny_model):
    with serve(tiny_model, "--api-key", "k") as server:
        assert server.get("/v1/models", headers={"Host": "llm.localdomain", **bearer("k")}).status_code == 200
        assert server.get("/v1/models", headers={"Origin": "http://page.localdomain", **bearer("k")}).status_code == 403
    expect_startup_failure(serve(tiny_model, "--allowed-hosts", "http://llm.localdomain"), "--allowed-hosts")


def hits(server, keys, body):
    return [cached_tokens(server.post_ok(COMPLETIONS, body, headers=bearer(key))) for key in keys]


def test_each_key_has_its_own_cache_and_tier_entries(tiny_model, tmp_path):
    body = uncached_request()
    config = offloading(tmp_path)
    with serve_tiers(tiny_model, config) as server:
        assert hits(server, "ab", body) == [0, 96]
        wait_until_stored(server)
    with serve_tiers(tiny_model, config, "--api-key", "a") as server:
        assert hits(server, "a", body) == [96]
    with serve_tiers(tiny_model, config, "--api-key", "a", "b", "c") as server:
        assert hits(server, "aab", body) == [0, 96, 0]
        wait_until_stored(server)
        assert hits(server.restart(), "abc", body) == [96, 96, 0]


def test_keys_stay_apart_behind_up_and_routers(tiny_model):
    keys = ["--api-key", "a", "b"]
    prefill, decode = (instance(tiny_model, "kv_both", *keys) for _ in range(2))
    addresses = ["--prefill", prefill.url, "--decode", decode.url]
    fronts = [
        Server("up", tiny_model, *SMALL, DETAILS, *keys),
        Server("router", *addresses),
        Server("router", *addresses, *keys),
        Server("router", *addresses, *keys, "--instance-api-key", "b"),
    ]
    with start_all(prefill, decode), start_all(*fronts):
        for front in fronts:
            wait_until(lambda front=front: front.metric("estafet_router_instance_up") == 2)
            assert hits(front, "aabb", uncached_request()) == [0, 96, 0, 96]
            assert front.metric("estafet_router_split_legs_total") == 2
        assert failures(decode) == 0
        added = {"url": decode.url, "role": "prefill"}
        assert [fronts[2].post("/instances", added, headers=bearer(key)).status_code for key in "ba"] == [403, 200]


@pytest.mark.skipif(os.geteuid() != 0, reason="acting as another user needs root")
def test_another_user_cannot_add_an_instance(keyless):
    server = keyless["up"]
    os.seteuid(65534)
    try:
        connection = socket.socket()
    finally:
        os.seteuid(0)
    with closing(http.client.HTTPConnection(server.host, server.port)) as client:
        connection.connect((server.host, server.port))
        client.sock = connection
        added = json.dumps({"url": keyless["serve"].url, "role": "decode"})
        client.request("POST", "/instances", added, {"Content-Type": "application/json"})
        assert b"only the router's own user" in client.getresponse().read()


def listening_ports(process):
    family = [psutil.Process(process.pid), *psutil.Process(process.pid).children(recursive=True)]
    return {
        connection.laddr.port
        for member in family
        for connection in member.net_connections("tcp")
        if connection.status == psutil.CONN_LISTEN
    }


def test_every_port_of_up_checks_who_connects(keyless):
    server = keyless["up"]
    server.post_ok(COMPLETIONS, uncached_request())
    assert server.metric("estafet_router_split_legs_total") > 0
    urls = [server.url] + [entry["url"] for entry in server.get("/instances").json()["instances"]]
    others = listening_ports(server) - {int(url.rpartition(":")[2]) for url in urls}
    assert len(others) == 2 * 3  # a side channel for each head and each rank
    for port in others:
        with socket.create_connection(("127.0.0.1", port), timeout=60) as connection:
            greeting = connection.recv(17, socket.MSG_WAITALL)
        assert greeting.startswith(b"ESTAFET\n") and greeting.endswith(b"1"), "it does not ask for a secret"
    assert "trusts the network" not in server.log


@pytest.mark.parametrize("secret", [None, "open sesame"])
def test_kv_over_tcp_needs_no_other_port_and_a_secret_hides_it(tiny_model, secret):
    env = {"UCX_TLS": "tcp", "ESTAFET_KV_SECRET": secret}
    body = request_for(random_prompt(100))
    with (
        pair_of(*(instance(tiny_model, "kv_both", env=env) for _ in range(2))) as pair,
        socket.create_server(("127.0.0.1", 0)) as tap,
        ThreadPoolExecutor(1) as pool,
    ):
        ticket = pair.ticket(body)
        reply = pool.submit(pair.redeem, body, ticket | {"remote_port": tap.getsockname()[1]})
        seen = b""
        with tap.accept()[0] as near, socket.create_connection(("127.0.0.1", ticket["remote_port"])) as far:
            while not reply.done():
                for ready in select.select([near, far], [], [], 0.01)[0]:
                    seen += (piece := ready.recv(1 << 16))
                    (far if ready is near else near).sendall(piece)
        assert cached_tokens(reply.result().json()) == 99
        assert (ticket["remote_request_id"].encode() in seen) == (secret is None)
        assert listening_ports(pair.prefill) == {pair.prefill.port, ticket["remote_port"]}
        assert ("The port for KV" in pair.prefill.log) == (secret is None)


def test_the_secret_guards_the_port_for_workers(tiny_model):
    flags = ["-tp", 2, "--nnodes", 2, "--master-addr", "127.0.0.1", "--master-port", free_port(), "--threads", 1]

    def second_node(secret):
        return Process("serve", tiny_model, *flags, *NO_DRAFTS, "--node-rank", 1, env={"ESTAFET_KV_SECRET": secret})

    with closing(serve(tiny_model, *flags, env={"ESTAFET_KV_SECRET": "right"})) as head:
        head.launch()
        expect_startup_failure(second_node(None), "the peer has a shared secret")
        expect_startup_failure(second_node("wrong"), "secrets differ")
        with second_node("right"):
            head.wait_ready()
            head.post_ok(COMPLETIONS, uncached_request())
            assert re.findall(r"The port for (\w+) on", head.log) == ["collectives"]


def test_a_log_that_nobody_reads_holds_nothing_up(tiny_model):
    port = free_port()
    command = [binary(), "serve", tiny_model, "--port", port, *SMALL, "--enable-log-requests"]
    with (
        subprocess.Popen(list(map(str, command)), stderr=subprocess.PIPE) as process,
        closing(Server(port=port)) as server,
    ):

        def flood():
            for _ in range(30):
                server.post_ok(COMPLETIONS, {"prompt": "a", "max_tokens": 1, "user": "x" * 50_000})

        def has_reported_drops():
            server.post_ok(COMPLETIONS, {"prompt": "a", "max_tokens": 1})
            return b"log lines were dropped" in os.read(process.stderr.fileno(), 1 << 20)

        try:
            assert any(b"Ready on" in line for line in process.stderr)
            flood()
            assert server.metric("estafet:dropped_log_lines_total") > 0
            wait_until(has_reported_drops)
            flood()
            process.terminate()
            assert process.wait(60) == 0
        finally:
            process.kill()
