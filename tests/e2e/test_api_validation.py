"""A bad request gets a 4xx that names the field."""

import copy
import json
import random

import pytest

from api_support import CHAT, COMPLETIONS, HELLO, assert_refused, chunks_of
from harness import serve

CONTEXT = 256
TOOL = {"type": "function", "function": {"name": "add"}}
IMAGE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,"}}
BASE = {COMPLETIONS: {"prompt": "Hello"}, CHAT: {"messages": HELLO}}

BAD_ON_BOTH_ROUTES = {
    "model": [5, []],
    "n": [0, -1, 129, 1.5, "2", True, 2**64],
    "max_tokens": [0, -1, CONTEXT, 2**31, 1e300, "many"],
    "min_tokens": [-1, CONTEXT],
    "temperature": [-0.1, 1e39, "hot", [1]],
    "top_p": [0, 1.01, -1],
    "top_k": [-2, 0.5],
    "min_p": [-0.1, 1.1],
    "presence_penalty": [-2.1, 2.1],
    "frequency_penalty": [-2.1, 2.1],
    "repetition_penalty": [0, -1, 1e300],
    "seed": [1.5, "1", 2**64],
    "stop": [5, "", [""], [1], ["a"] * 257, "a" * 4097, ["a" * 100] * 50],
    "stop_token_ids": [5, [-1], [512], ["a"], [1] * 1025],
    "logit_bias": [[], {"x": 1}, {"1x": 1}, {"-1": 1}, {"512": 1}, {"1": "a"}, dict.fromkeys(map(str, range(5000)), 1)],
    "allowed_token_ids": [[], [512], [1] * 16385],
    "bad_words": ["a", [""], [1], ["a"] * 257, ["a" * 129]],
    "prompt_logprobs": [-1, 21],
    "stream": ["yes", 1],
    "stream_options": [5, {"include_usage": True}],
    "echo": [1],
    "ignore_eos": ["no"],
    "priority": [0.5, 2**40],
    "cache_salt": ["", "a" * 1025, 5],
    "request_id": [5, "a" * 257],
    "truncate_prompt_tokens": [0, -2, CONTEXT + 1],
    "truncation_side": ["middle"],
    "kv_transfer_params": [5, []],
    "response_format": [{"type": "yaml"}, {"type": "json_schema"}, {}, "text"],
    "structured_outputs": [{"regex": 5}],
    "guided_choice": ["a"],
    "use_beam_search": [True],
    "best_of": [2],
    "repetition_detection": [{"max_pattern_size": 4, "min_count": 2}, 5],
    "watermarking": [True],
    "return_weight_versions": [True],
    "vllm_xargs": [{"a": 1}],
    "ec_transfer_params": [{"a": 1}],
}
BAD_ON_ONE_ROUTE = {
    COMPLETIONS: {
        "prompt": [None, "", [], [[]], [""], 5, {}, [512], [-1], [1.5], [1, "a"], ["a", 1], [[[1]]], ["a"] * 2049]
        + [[1] * CONTEXT, "a " * 1000, "a" * 200_000],
        "logprobs": [-1, 21, True],
        "suffix": ["end"],
    },
    CHAT: {
        "messages": [None, [], "Hi", ["Hi"], [{}], [{"role": "user"}], [{"role": 5, "content": "a"}], HELLO * 100]
        + [[{"role": "user", "content": content}] for content in (5, {}, [IMAGE], [{"type": "text"}], "a" * 200_000)]
        + [[{"role": "assistant", "tool_calls": [{"function": {"name": "add", "arguments": 5}}]}]],
        "max_completion_tokens": [0, CONTEXT],
        "function_call": ["auto", {"name": "add"}],
        "modalities": [["audio"], ["text", "audio"], "text"],
        "web_search_options": [{}],
        "logprobs": [1],
        "top_logprobs": [1, 21, -1],
        "tools": [{}, [5], [{"type": "function"}]],
        "tool_choice": ["required", TOOL, 5],
        "chat_template": ["{{ 1 }}"],
        "chat_template_kwargs": [[], {"chat_template": "{{ 1 }}"}],
    },
}


@pytest.fixture(scope="module")
def server(tiny_model):
    with serve(tiny_model, "--max-model-len", CONTEXT) as server:
        yield server


@pytest.mark.parametrize(
    ("path", "field"), [(path, field) for path in BASE for field in BAD_ON_BOTH_ROUTES | BAD_ON_ONE_ROUTE[path]]
)
def test_bad_values_are_refused_by_name(server, path, field):
    for value in (BAD_ON_BOTH_ROUTES | BAD_ON_ONE_ROUTE[path])[field]:
        assert_refused(server.post(path, BASE[path] | {field: value}), field)


@pytest.mark.parametrize(
    ("path", "fields", "field"),
    [
        (COMPLETIONS, {"prompt": ["a"] * 17, "n": 128}, "n"),
        (COMPLETIONS, {"prompt": [[1] * 200] * 16, "n": 128, "echo": True, "logprobs": 20}, "echo"),
        (COMPLETIONS, {"allowed_token_ids": [2], "min_tokens": 1}, "allowed_token_ids"),
        (CHAT, {"continue_final_message": True, "add_generation_prompt": True}, "continue_final_message"),
    ],
)
def test_conflicts_are_refused_by_name(server, path, fields, field):
    assert_refused(server.post(path, BASE[path] | fields), field)


@pytest.mark.parametrize(
    "part",
    [
        IMAGE,
        {"type": "input_image", "image_url": "data:image/png;base64,"},
        {"type": "input_audio", "input_audio": {"data": "", "format": "wav"}},
        {"type": "video_url", "video_url": {"url": "data:video/mp4;base64,"}},
        {"type": "image"},
        {"audio_url": "data:audio/wav;base64,"},
    ],
)
def test_media_are_refused_as_such(server, part):
    messages = [{"role": "user", "content": [{"type": "text", "text": "What is this?"}, part]}]
    for path in (CHAT, "/tokenize"):
        response = server.post(path, {"messages": messages})
        assert_refused(response, "messages")
        assert "only text parts are supported" in response.json()["error"]["message"]


def test_a_pinned_rank_must_exist_if_it_is_an_integer(server):
    statuses = {"0": 200, "+0": 200, "": 200, "one": 200, "1.5": 200, "1": 400, "-1": 400, "9" * 30: 400}
    for rank, status in statuses.items():
        response = server.post(COMPLETIONS, {"prompt": "a", "max_tokens": 1}, headers={"X-data-parallel-rank": rank})
        assert response.status_code == status, rank


@pytest.mark.parametrize("value", ["1e999", "NaN", "[" * 100_000, '"\\ud800"'])
def test_a_value_that_cannot_be_parsed_is_refused_by_name(server, value):
    assert_refused(server.post(COMPLETIONS, content=f'{{"prompt": "a", "top_p": {value}}}'), "top_p")


@pytest.mark.parametrize("path", [COMPLETIONS, CHAT, "/tokenize", "/detokenize"])
def test_a_body_that_is_not_a_json_object_is_refused(server, path):
    for content in (b"", b"{", b"[]", b"null", b"5", b'{"prompt": "\xff"}', b"{} {}"):
        response = server.post(path, content=content)
        assert (response.status_code, response.json()["error"]["type"]) == (400, "BadRequestError")


def test_another_model_is_not_found(server):
    response = server.post(COMPLETIONS, {"prompt": "a", "model": "other"})
    assert_refused(response, "model", 404)
    assert response.json()["error"]["type"] == "NotFoundError"


@pytest.mark.parametrize("path", BASE)
def test_null_is_absent_and_unknown_fields_are_ignored(server, path):
    plain = BASE[path] | {"temperature": 0, "max_tokens": 4}
    nulls = dict.fromkeys(BAD_ON_BOTH_ROUTES | BAD_ON_ONE_ROUTE[path])
    harmless = {"colour": [1], "response_format": {"type": "text"}, "max_tokens": 4.0, "stop": [], "top_k": -1}
    harmless |= {"structured_outputs": {"json": None}, "stream_options": {"include_usage": None}}
    harmless |= {"modalities": ["text"], "function_call": "none", "repetition_detection": {"max_pattern_size": 0}}
    expected = server.post_ok(path, plain)["choices"]
    assert server.post_ok(path, nulls | plain)["choices"] == expected
    assert server.post_ok(path, plain | harmless)["choices"] == expected


def test_the_context_can_be_filled_exactly(server):
    assert server.complete([5] * 250, max_tokens=6, ignore_eos=True)["usage"]["total_tokens"] == CONTEXT
    assert server.complete([5] * 250, ignore_eos=True)["usage"]["total_tokens"] == CONTEXT
    assert server.complete([5] * CONTEXT, max_tokens=0, echo=True)["usage"]["total_tokens"] == CONTEXT
    assert_refused(server.post(COMPLETIONS, {"prompt": [5] * 250, "max_tokens": 7}), "max_tokens")


def slots_of(value):
    keys = list(value) if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else []
    for key in keys:
        yield value, key
        yield from slots_of(value[key])


def test_no_mutation_gives_a_server_error_or_disturbs_a_stream(server):
    odd_values = [None, True, -1, 0, 1, 2**63, 0.5, 1e308, "", "\0é", [], [[]], [None], {}, {"type": None}]
    call = {"function": {"name": "add", "arguments": "{}"}}
    messages = [
        {"role": "user", "content": [{"type": "text", "text": "a"}]},
        {"role": "assistant", "tool_calls": [call]},
    ]
    shared = {"stop": ["x"], "logit_bias": {"5": 1}, "stream": True, "stream_options": {"include_usage": True}}
    shared |= {"estafet_resume": [{"index": 0, "token_ids": [5]}], "echo": True, "prompt_logprobs": 1}
    bodies = {COMPLETIONS: shared | {"prompt": [[5], "a"]}, CHAT: shared | {"messages": messages, "tools": [TOOL]}}
    bystander = {"prompt": "a", "temperature": 0, "max_tokens": 250, "ignore_eos": True, "logprobs": 0}
    generator = random.Random(1)

    with server.stream(COMPLETIONS, bystander) as events:
        for _ in range(300):
            path = generator.choice(list(bodies))
            body = copy.deepcopy(bodies[path])
            parent, key = generator.choice(list(slots_of(body)))
            parent[key] = generator.choice(odd_values)
            response = server.post(path, body | {"max_tokens": 2})
            assert response.status_code in (200, 400), json.dumps(body)
            assert response.status_code == 400 or '{"error"' not in response.text, json.dumps(body)
        disturbed = chunks_of(list(events))
    assert disturbed == chunks_of(server.events(COMPLETIONS, bystander))
