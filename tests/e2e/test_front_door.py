"""Keys, CORS, request ids, logs and the OpenAPI description, on a server and through a router."""

import json
import re

import jsonschema
import psutil
import pytest
from prometheus_client.parser import text_string_to_metric_families

from harness import ROOT, Server, serve, start_all, wait_until
from router_support import CHAT, COMPLETIONS, instance, reference, uncached_request, wait_for_idle

KEYS = ["first-key-5b1e", "second-key-77c0"]
PAGE = "https://app.example"
PUBLIC = {"/health", "/version", "/metrics"}
OPTIONAL_ROUTES = {"VLLM_SERVER_DEV_MODE": 1}


def bearer(key):
    return {"Authorization": f"Bearer {key}"}


@pytest.fixture(scope="module")
def doors(tiny_model):
    flags = ["--api-key", *KEYS, "--allowed-origins", json.dumps([PAGE]), "--allowed-headers", "authorization"]
    flags += ["--allowed-methods", "POST", "--enable-request-id-headers", "--enable-tokenizer-info-endpoint"]
    env = {**OPTIONAL_ROUTES, "ESTAFET_LOG_FORMAT": "json", "VLLM_LOG_STATS_INTERVAL": 0.25}
    flags += ["--enable-lora"]
    env |= {"VLLM_ALLOW_RUNTIME_LORA_UPDATING": 1}
    alone = serve(tiny_model, *flags, env={**env, "VLLM_API_KEY": "overridden"})
    split = Server("up", tiny_model, *flags, "--kv-cache-memory-bytes", "64M", env=env)
    with start_all(alone, split):
        yield {"serve": alone, "up": split}


@pytest.fixture(params=["serve", "up"])
def door(doors, request):
    return doors[request.param]


def description_of(server):
    return server.get("/openapi.json", headers=bearer(KEYS[0])).json()


def messages_of(server):
    return [json.loads(line)["message"] for line in server.log.split("\n")[:-1]]


def test_only_three_routes_answer_without_a_key(door):
    routes = [(method, path) for path, methods in description_of(door)["paths"].items() for method in methods]
    disguised = ["/nowhere", "/health/../v1/models", "/metrics//", "/v1/models?/health", "/v1/models/"]
    for method, path in routes + [("get", path) for path in disguised] + [("options", COMPLETIONS)]:
        assert door.client.request(method, path).status_code == (200 if path in PUBLIC else 401), (method, path)


def test_a_key_must_match_in_full(door):
    for headers in [*map(bearer, KEYS), {"authorization": f"bearer  {KEYS[0]}"}, {"x-api-key": KEYS[1]}]:
        assert door.post(COMPLETIONS, uncached_request(), headers=headers).status_code == 200
    for value in ["Bearer", f"Bearer {KEYS[0]}x", f"Bearer {KEYS[0][:-1]}", KEYS[0], "Bearer overridden", ""]:
        refusal = door.post(COMPLETIONS, uncached_request(), headers={"Authorization": value})
        assert (refusal.json()["error"]["code"], refusal.headers["WWW-Authenticate"]) == (401, "Bearer")
    assert not any(key in door.log for key in KEYS)


def test_up_guards_its_instances_without_showing_the_key(doors):
    up = doors["up"]
    children = psutil.Process(up.pid).children(recursive=True)
    assert len(children) == 2
    assert not any(key in " ".join(child.cmdline()) for child in children for key in KEYS)
    for entry in up.get("/instances", headers=bearer(KEYS[1])).json()["instances"]:
        assert up.client.get(f"{entry['url']}/v1/models").status_code == 401
    before = up.metric("estafet_router_split_legs_total")
    up.post_ok(COMPLETIONS, uncached_request(), headers=bearer(KEYS[1]))
    assert up.metric("estafet_router_split_legs_total") == before + 1


def test_a_router_passes_on_the_clients_key_or_its_own(tiny_model):
    prefill, decode = (instance(tiny_model, "pull", "--api-key", "inner") for _ in range(2))
    addresses = ["--prefill", prefill.url, "--decode", decode.url]
    passing = Server("router", *addresses)
    swapping = Server("router", *addresses, env={"VLLM_API_KEY": "outer", "ESTAFET_INSTANCE_API_KEY": "inner"})
    with start_all(prefill, decode), start_all(passing, swapping):
        for server in (prefill, decode):
            server.client.headers.update(bearer("inner"))
        for router, key, other in [(passing, "inner", "outer"), (swapping, "outer", "inner")]:
            wait_until(lambda router=router: router.metric("estafet_router_instance_up") == 2)
            body = uncached_request()
            assert router.post(COMPLETIONS, body, headers=bearer(other)).status_code == 401
            assert router.post_ok(COMPLETIONS, body, headers={"x-api-key": key})["choices"] == reference(decode, body)
            assert router.metric("estafet_router_split_legs_total") == 1
            # The prefill leg succeeds and the decode leg does not, so the lease has to be given back.
            assert router.post(COMPLETIONS, uncached_request(max_tokens=10**6), headers=bearer(key)).status_code == 400
            wait_for_idle(prefill, decode)


def test_cors_follows_the_lists(door):
    def preflight(origin=PAGE, method="POST", headers="Authorization, content-type"):
        asked = {"Origin": origin, "Access-Control-Request-Method": method, "Access-Control-Request-Headers": headers}
        return door.client.options(CHAT, headers=asked)

    allowed = preflight()
    assert (allowed.status_code, allowed.headers["Access-Control-Allow-Origin"]) == (200, PAGE)
    assert allowed.headers["Access-Control-Allow-Headers"] == "Authorization, content-type"
    for change in [{"origin": f"{PAGE}.org"}, {"method": "DELETE"}, {"headers": "authorization,x-other"}]:
        assert preflight(**change).status_code == 400
    assert "Access-Control-Allow-Origin" not in door.get("/health", headers={"Origin": f"{PAGE}.org"}).headers


def test_every_kind_of_reply_has_the_added_headers(door):
    sent = {"Origin": PAGE, "X-Request-Id": "mine"}
    keyed = {**sent, **bearer(KEYS[0])}
    replies = [
        door.post(COMPLETIONS, uncached_request(stream=True), headers=keyed),
        door.post(COMPLETIONS, {}, headers=keyed),
        door.post(COMPLETIONS, {}, headers=sent),
        door.get("/nowhere", headers=keyed),
    ]
    assert [reply.status_code for reply in replies] == [200, 400, 401, 404]
    for reply in replies:
        assert (reply.headers["X-Request-Id"], reply.headers["Access-Control-Allow-Origin"]) == ("mine", PAGE)
    assert door.get("/health").headers["X-Request-Id"] != door.get("/health").headers["X-Request-Id"]


def test_the_log_is_json_and_has_a_status_but_no_prompt(door):
    door.post_ok(COMPLETIONS, {"prompt": "a private matter", "max_tokens": 2}, headers=bearer(KEYS[0]))
    status = rf"Status of 127.0.0.1:{door.port}: (?!0\.0 )[\d.]+ (prompt tokens|requests)/s, .*\d+ running"
    wait_until(lambda: any(re.match(status, message) for message in messages_of(door)), "a status line")
    assert json.loads(door.log.partition("\n")[0]).keys() == {"time", "level", "pid", "message"}
    assert "private" not in door.log


def test_requests_are_logged_when_asked(tiny_model):
    flags = ["--enable-log-requests", "--max-log-len", 24, "--disable-fastapi-docs"]
    with serve(tiny_model, *flags, env={"ESTAFET_LOG_FORMAT": "json"}) as server:
        body = b'{"prompt":\n"shown \\" \xc3\xa9 and cut off"}'
        reply = server.post(
            COMPLETIONS, content=body, headers={"X-Request-Id": "r1", "Origin": server.url, **bearer("k3y")}
        )
        assert f"Request r1 from 127.0.0.1: POST {COMPLETIONS} {body[:24].decode()}..." in messages_of(server)
        assert "k3y" not in server.log
        assert "Access-Control-Allow-Origin" not in reply.headers
        assert server.get("/openapi.json").status_code == 404


def test_the_description_has_exactly_the_routes_that_answer(door):
    sources = [path for folder in ("api", "router") for path in (ROOT / "src" / folder).rglob("*.cpp")]
    candidates = {found for path in sources for found in re.findall(r'"(/[\w/.]+)"', path.read_text())}
    described = {(method, path) for path, methods in description_of(door)["paths"].items() for method in methods}
    name = door.get("/v1/models", headers=bearer(KEYS[0])).json()["data"][0]["id"]
    answering = {
        (method, path)
        for path in candidates | {path for _, path in described}
        for method in ("get", "post", "put", "delete")
        if door.client.request(method, path.format(model=name), headers=bearer(KEYS[0])).status_code not in (404, 405)
    }
    assert described == answering
    assert ("post", CHAT) in described


def test_requests_and_replies_fit_the_description(door):
    description = description_of(door)

    def check(value, part):
        jsonschema.validate(value, {**part["content"]["application/json"]["schema"], **description})

    for path, body in [
        (COMPLETIONS, uncached_request()),
        (CHAT, {"messages": [{"role": "user", "content": "Hi"}], "max_tokens": 2, "stop": None}),
        ("/tokenize", {"prompt": "Hi"}),
        ("/detokenize", {"tokens": [20]}),
    ]:
        operation = description["paths"][path]["post"]
        check(body, operation["requestBody"])
        check(door.post_ok(path, body, headers=bearer(KEYS[0])), operation["responses"]["200"])
        check(door.post(path, {}, headers=bearer(KEYS[0])).json(), operation["responses"]["default"])


def test_every_metric_and_label_of_the_dashboard_exists(doors):
    doors["up"].post_ok(COMPLETIONS, uncached_request(), headers=bearer(KEYS[0]))
    texts = [server.get("/metrics").text for server in doors.values()]
    samples = [sample for text in texts for family in text_string_to_metric_families(text) for sample in family.samples]
    labels = {sample.name: {*sample.labels, "job", "instance"} for sample in samples}
    dashboard = json.loads((ROOT / "deploy/grafana-dashboard.json").read_text())
    queries = [target["expr"] for panel in dashboard["panels"] for target in panel.get("targets", [])]
    for query in [*queries, dashboard["templating"]["list"][1]["query"]]:
        names = re.findall(r"(?:vllm|estafet)[:_]\w+", query)
        grouped_by = {label for group in re.findall(r"by \((.*?)\)", query) for label in group.split(", ")}
        assert names and all(grouped_by <= labels[name] for name in names), query
