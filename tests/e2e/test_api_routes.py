"""The routes that do not generate, and the flags that change the API."""

import math

import pytest
from prometheus_client.parser import text_string_to_metric_families

from api_support import CHAT, COMPLETIONS, HELLO, assert_refused, chunks_of, load_tokenizer
from harness import serve
from make_tiny_checkpoint import CHAT_TEMPLATE, make_checkpoint

AWKWARD_NAME = 'ti"ny\\é'
TEXT = "Un café, 你好 😀<|im_end|>"
COUNTERS = """prompt_tokens prompt_tokens_by_source generation_tokens request_success num_preemptions
    prefix_cache_queries prefix_cache_hits external_prefix_cache_queries external_prefix_cache_hits
    nixl_num_failed_transfers nixl_num_failed_notifications nixl_num_kv_expired_reqs"""
GAUGES = "num_requests_running num_requests_waiting kv_cache_usage_perc"
HISTOGRAMS = """time_to_first_token_seconds inter_token_latency_seconds request_time_per_output_token_seconds
    e2e_request_latency_seconds request_queue_time_seconds request_prefill_time_seconds request_decode_time_seconds
    request_inference_time_seconds request_prompt_tokens request_generation_tokens request_max_num_generation_tokens
    nixl_xfer_time_seconds nixl_post_time_seconds nixl_bytes_transferred nixl_num_descriptors"""


@pytest.fixture(scope="module")
def server(tiny_model):
    flags = ["--enable-tokenizer-info-endpoint", "--enable-request-id-headers", "--max-model-len", 128]
    names = ["--served-model-name", AWKWARD_NAME, "alias"]
    with serve(tiny_model, *names, *flags, env={"VLLM_SERVER_DEV_MODE": 1}) as server:
        yield server


@pytest.fixture(scope="module")
def bare_server(tiny_model):
    with serve(tiny_model, "--skip-tokenizer-init", "--max-model-len", 128, "--max-logprobs", -1) as server:
        yield server


def test_every_series_starts_at_zero_with_its_labels(tiny_model):
    with serve(tiny_model, "--served-model-name", AWKWARD_NAME, "--num-gpu-blocks-override", 300) as server:
        families = {family.name: family for family in text_string_to_metric_families(server.get("/metrics").text)}
    for kind, names in {"counter": COUNTERS, "gauge": GAUGES, "histogram": HISTOGRAMS}.items():
        for name in names.split():
            family = families[f"vllm:{name}"]
            assert family.type == kind
            seen = {(sample.value, sample.labels["model_name"], sample.labels["engine"]) for sample in family.samples}
            assert seen == {(0, AWKWARD_NAME, "0")}, name
    config = families["vllm:cache_config_info"].samples[0].labels
    assert (config["block_size"], config["num_gpu_blocks"]) == ("16", "300")
    assert families["vllm:time_to_first_token_seconds"].samples[2].labels["le"] == "0.001"


def test_metrics_count_what_was_served_and_the_cache_can_be_reset(server):
    def growth_over_a_request():
        series = [
            ("prompt_tokens_total", {}),
            ("generation_tokens_total", {}),
            ("e2e_request_latency_seconds_count", {}),
        ]
        series.append(("prompt_tokens_by_source_total", {"source": "local_cache_hit"}))
        series.append(("request_success_total", {"finished_reason": "length"}))
        before = [server.metric(name, **labels) for name, labels in series]
        server.complete(list(range(3, 43)), max_tokens=5, ignore_eos=True)
        return [server.metric(name, **labels) - old for (name, labels), old in zip(series, before, strict=True)]

    assert growth_over_a_request() == [40, 5, 1, 0, 1]
    assert growth_over_a_request() == [40, 5, 1, 32, 1]
    assert server.post("/reset_prefix_cache").status_code == 200
    assert growth_over_a_request() == [40, 5, 1, 0, 1]


def test_every_name_is_listed_and_the_first_is_reported(server):
    cards = server.get("/v1/models").json()["data"]
    assert [(card["id"], card["max_model_len"]) for card in cards] == [(AWKWARD_NAME, 128), ("alias", 128)]
    assert server.complete("a", model="alias", max_tokens=1)["model"] == AWKWARD_NAME


def test_operational_routes(server):
    assert [server.get("/health").status_code, server.get("/ping").status_code] == [200, 200]
    assert server.get("/version").json()["version"].count(".") == 2
    assert server.get("/nowhere").json()["error"]["code"] == 404
    wrong_method = server.get(COMPLETIONS)
    assert (wrong_method.status_code, wrong_method.headers["Allow"]) == (405, "POST")


def test_tokenize_and_detokenize_agree_with_the_reference(server, tiny_model):
    expected = load_tokenizer(tiny_model).encode(TEXT * 20)
    reply = server.post_ok("/tokenize", {"prompt": TEXT * 20, "return_token_strs": True})
    assert reply == {
        "count": len(expected),
        "max_model_len": 128,
        "tokens": expected.ids,
        "token_strs": expected.tokens,
    }
    assert server.post_ok("/detokenize", {"tokens": expected.ids}) == {"prompt": TEXT * 20}
    chat = server.chat(HELLO, max_tokens=1, return_token_ids=True)
    assert server.post_ok("/tokenize", {"messages": HELLO})["tokens"] == chat["prompt_token_ids"]


def test_token_routes_refuse_bad_input(server):
    for body in ({}, {"prompt": [1]}, {"prompt": "a" * (9 << 20)}):
        assert_refused(server.post("/tokenize", body), "prompt")
    for body in ({}, {"tokens": [-1]}, {"tokens": [512]}, {"tokens": "a"}):
        assert_refused(server.post("/detokenize", body), "tokens")


def test_tokenizer_info(server):
    info = server.get("/tokenizer_info").json()
    assert (info["eos_token"], info["pad_token"], info["chat_template"]) == ("<|im_end|>", None, CHAT_TEMPLATE)


def test_request_ids(server):
    body, headers = {"prompt": "a", "max_tokens": 1}, {"X-Request-Id": "mine"}
    assert server.post_ok(COMPLETIONS, body, headers=headers)["id"] == "cmpl-mine"
    assert server.chat(HELLO, max_tokens=1, request_id="body")["id"] == "chatcmpl-body"
    for change in ({}, {"stream": True}, {"n": 0}):
        assert server.post(COMPLETIONS, body | change, headers=headers).headers["X-Request-Id"] == "mine"
    assert server.get("/health").headers["X-Request-Id"] != server.get("/health").headers["X-Request-Id"]


def test_optional_routes_and_headers_are_off_by_default(bare_server):
    assert bare_server.get("/tokenizer_info").status_code == 404
    assert bare_server.post("/reset_prefix_cache").status_code == 404
    assert "X-Request-Id" not in bare_server.get("/health").headers


def test_without_a_tokenizer_each_token_still_gives_a_chunk(bare_server, server):
    body = {"prompt": [5, 6], "temperature": 0, "max_tokens": 4, "logprobs": 0, "ignore_eos": True}
    tokens = server.post_ok(COMPLETIONS, body | {"return_token_ids": True})["choices"][0]["token_ids"]
    chunks = chunks_of(bare_server.events(COMPLETIONS, body))
    assert [(chunk["text"], *chunk["logprobs"]["tokens"]) for chunk in chunks] == [
        ("", f"token_id:{n}") for n in tokens
    ]


def test_what_needs_a_tokenizer_is_refused_without_one(bare_server):
    for path, body, field in [
        (COMPLETIONS, {"prompt": "a"}, "prompt"),
        (COMPLETIONS, {"prompt": [5], "stop": "a"}, "stop"),
        (COMPLETIONS, {"prompt": [5], "bad_words": ["a"]}, "bad_words"),
        (CHAT, {"messages": HELLO}, "messages"),
        ("/tokenize", {"prompt": "a"}, "prompt"),
        ("/detokenize", {"tokens": [5]}, "tokens"),
    ]:
        response = bare_server.post(path, body)
        assert_refused(response, field)
        assert "--skip-tokenizer-init" in response.text


def test_the_whole_vocabulary_can_be_scored(bare_server):
    (top,) = bare_server.complete([5], max_tokens=1, logprobs=-1)["choices"][0]["logprobs"]["top_logprobs"]
    assert len(top) == 512
    assert sum(map(math.exp, top.values())) == pytest.approx(1, abs=1e-4)


def test_the_generation_config_sets_defaults(tmp_path, server):
    body = {"prompt": "a", "seed": 1, "ignore_eos": True}
    greedy = server.complete("a", max_tokens=9, ignore_eos=True)["choices"]
    with serve(make_checkpoint(tmp_path, generation_config={"top_k": 1, "max_new_tokens": 9})) as configured:
        assert configured.post_ok(COMPLETIONS, body)["choices"] == greedy
        assert configured.post_ok(COMPLETIONS, body | {"top_k": 0})["choices"] != greedy
        assert configured.post_ok(COMPLETIONS, body | {"max_tokens": 50})["usage"]["completion_tokens"] == 50


@pytest.mark.parametrize("source", ["file", "flag"])
def test_penalties_and_special_tokens_have_defaults_too(tmp_path, server, source):
    settings = {"presence_penalty": -2, "frequency_penalty": -1.5, "skip_special_tokens": False}
    body = {"max_tokens": 12, "ignore_eos": True, "allowed_token_ids": [1, *range(100, 140)]}
    make_checkpoint(tmp_path, generation_config=settings if source == "file" else {})
    overrides = settings | {"max_new_tokens": 12, "num_beams": 2} if source == "flag" else {}
    with serve(tmp_path, "--override-generation-config", overrides) as configured:
        expected = server.complete("a", **body, **settings)["choices"]
        assert configured.complete("a", **body)["choices"] == expected != server.complete("a", **body)["choices"]
        assert configured.complete("a", max_tokens=1, allowed_token_ids=[1])["choices"][0]["text"] == "<|im_start|>"
        long = configured.complete("a", max_tokens=20, ignore_eos=True)
        assert long["usage"]["completion_tokens"] == (12 if source == "flag" else 20)
        assert ("num_beams in --override-generation-config has no effect" in configured.log) == (source == "flag")
