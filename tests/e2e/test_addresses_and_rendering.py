"""--uds, --root-path, /v1/models/NAME, the /render routes, and what a server answers while it loads."""

import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from urllib.parse import quote

import httpx
import pytest
from tokenizers import Tokenizer

from api_support import assert_refused
from harness import Process, Server, expect_startup_failure, serve, wait_until
from harness.mock_hub import MockHub
from harness.process import DEADLINE

NAMES = ["team/tiny", "/models/a b%"]
KEY = {"Authorization": "Bearer k"}
HELLO = [{"role": "user", "content": "Hello <|im_end|>"}]
TOOLS = [{"type": "function", "function": {"name": "look_up"}}]


@contextmanager
def on_socket(path, *arguments):
    transport = httpx.HTTPTransport(uds=str(path))
    with (
        Process(*arguments, "--uds", path) as process,
        httpx.Client(transport=transport, base_url="http://localhost", timeout=DEADLINE) as client,
    ):
        process.wait_for_log(f"eady on unix:{path}")
        yield process, client


@pytest.fixture(scope="module")
def server(tiny_model):
    flags = ["--served-model-name", *NAMES, "--root-path", "llm/", "--api-key", "k"]
    flags += ["--exclude-tools-when-tool-choice-none", "--enable-force-include-usage", "--return-tokens-as-token-ids"]
    with serve(tiny_model, *flags) as server:
        server.client.headers.update(KEY)
        yield server


@pytest.fixture(scope="module")
def router(server):
    with Server("router", "--decode", f"{server.url}/llm", "--root-path", "/llm", "--api-key", "k") as router:
        router.client.headers.update(KEY)
        yield router


@pytest.fixture(params=["server", "router"])
def door(request):
    return request.getfixturevalue(request.param)


def test_routes_answer_with_and_without_the_root_path(door):
    for root in ("", "/llm"):
        assert door.post(f"{root}/v1/completions", {"prompt": "Hi", "max_tokens": 1}).status_code == 200
        statuses = [door.get(root + path, headers={"Authorization": ""}).status_code for path in ("/health", "/load")]
        assert statuses == [200, 401]
    assert [door.get(path).status_code for path in ("/llmhealth", "/llm/llm/health")] == [404, 404]
    assert door.get("/llm").headers["Location"] == "/llm/"
    assert door.get("/llm/openapi.json").json()["servers"] == [{"url": "/llm"}]


def test_a_model_can_be_asked_for_by_name(door):
    for card in door.get("/v1/models").json()["data"]:
        for spelling in (quote(card["id"]), quote(card["id"], safe=""), quote(card["id"]) + "/"):
            assert door.get(f"/v1/models/{spelling}").json() == card
    for name in ("team", "%ff%0", "team/tiny/more"):
        assert_refused(door.get(f"/v1/models/{name}"), "model", 404)
    assert door.client.delete("/v1/models/team/tiny").status_code == 405


def test_rendering_gives_the_tokens_that_would_run(door, tiny_model):
    tokenizer = Tokenizer.from_file(str(tiny_model / "tokenizer.json"))
    body = {"prompt": ["Hello there", "A relay race"], "temperature": 0.7, "stop": "x", "cache_salt": "s"}
    rendered = door.post_ok("/v1/completions/render", body)
    assert [each["token_ids"] for each in rendered] == [tokenizer.encode(text).ids for text in body["prompt"]]
    assert {"temperature": 0.7, "max_tokens": 16, "stop": ["x"]}.items() <= rendered[1]["sampling_params"].items()
    assert (rendered[1]["model"], rendered[1]["cache_salt"]) == (NAMES[0], "s")

    for extra in ({"tools": TOOLS}, {"truncate_prompt_tokens": 5}, {}):
        ran = door.chat(HELLO, max_tokens=1, return_token_ids=True, **extra)["prompt_token_ids"]
        assert door.post_ok("/v1/chat/completions/render", {"messages": HELLO, **extra})["token_ids"] == ran
    assert door.post_ok("/v1/messages/render", {"messages": HELLO, "max_tokens": 1})["token_ids"] == ran
    assert door.post_ok("/v1/responses/render", {"input": HELLO})["token_ids"] == ran


def test_rendering_refuses_what_generation_would(door):
    assert_refused(door.post("/v1/chat/completions/render", {"messages": []}), "messages")
    assert_refused(door.post("/v1/completions/render", {"prompt": "a", "model": "other"}), "model", 404)
    repeated = {"prompt": [[5]] * 2048, "allowed_token_ids": [300] * 8000}
    assert_refused(door.post("/v1/completions/render", repeated), "prompt")


def test_flags_that_change_every_prompt_or_reply(door, reference):
    def prompt_of(server, **fields):
        return server.post_ok("/v1/chat/completions/render", {"messages": HELLO, **fields})["token_ids"]

    unused = {"tools": TOOLS, "tool_choice": "none"}
    assert prompt_of(door, **unused) == prompt_of(reference) != prompt_of(reference, **unused)
    events = door.events("/v1/completions", {"prompt": "Hi", "max_tokens": 2, "ignore_eos": True, "logprobs": 0})
    assert all(event["usage"] for event in events) and events[-1]["usage"]["completion_tokens"] == 2
    assert events[0]["choices"][0]["logprobs"]["tokens"][0].startswith("token_id:")
    spelled = door.complete("Hi", max_tokens=1, logprobs=0, return_tokens_as_token_ids=False)
    assert not spelled["choices"][0]["logprobs"]["tokens"][0].startswith("token_id:")


def test_a_server_on_a_socket_takes_an_abandoned_one_and_removes_its_own(tiny_model, reference, tmp_path):
    path = tmp_path / "s"
    with socket.socket(socket.AF_UNIX) as abandoned:
        abandoned.bind(str(path))
    with on_socket(path, "serve", tiny_model, "--threads", 1, "--kv-cache-memory-bytes", "64M") as (process, client):
        expect_startup_failure(Process("router", "--uds", path), "another server")
        reply = client.post("/v1/completions", json={"prompt": "Hi", "temperature": 0}, headers={"Host": "upstream"})
        assert reply.json()["choices"] == reference.complete("Hi")["choices"]
        assert "warning" not in process.log
        assert process.terminate() == 0
    assert not path.exists()


def test_a_router_on_a_socket_obeys_its_own_user(reference, tmp_path):
    with on_socket(tmp_path / "s", "router") as (_, client):
        assert client.post("/instances", json={"url": reference.url, "role": "decode"}).status_code == 200
        wait_until(lambda: client.get("/health").status_code == 200)
        assert client.post("/v1/completions", json={"prompt": "Hi"}).status_code == 200


def test_bad_addresses_are_named_and_no_file_is_lost(tmp_path):
    (tmp_path / "notes").write_text("kept")
    for name, cause in [("notes", "a file is there"), ("absent/s", "No such file"), ("s" * 108, "at most 107")]:
        expect_startup_failure(Process("router", "--uds", tmp_path / name), "--uds", cause)
    assert (tmp_path / "notes").read_text() == "kept"
    expect_startup_failure(Server("router", "--root-path", "http://localhost/llm"), "--root-path")


def test_while_loading_health_is_503_and_requests_wait(tiny_model, tmp_path):
    hub = MockHub({path.name: path.read_bytes() for path in tiny_model.iterdir()})
    hub.faults["model.safetensors"] = ["hold"]
    hub.gated_by = "a-token"
    env = {"HF_ENDPOINT": hub.url, "HF_HOME": tmp_path, "no_proxy": "127.0.0.1"}
    env |= dict.fromkeys(["HF_HUB_CACHE", "HF_HUB_OFFLINE", "HF_TOKEN"])
    try:
        with (
            ThreadPoolExecutor() as pool,
            serve(hub.repository, "--hf-token", "a-token", env=env, ready="listening") as server,
        ):
            early = pool.submit(server.complete, "Hi", max_tokens=2, ignore_eos=True)
            wait_until(lambda: hub.downloads("model.safetensors"), "the download")
            for path in ("/health", "/ping"):
                error = server.get(path).json()["error"]
                assert (error["code"], error["message"]) == (503, "the model is still loading")
            assert not early.done()
            hub.released.set()
            assert early.result()["usage"]["completion_tokens"] == 2
            assert server.get("/health").status_code == 200
    finally:
        hub.close()
