"""Tool calls and reasoning, on the three chat APIs, alone and behind the router."""

import json
import re
import shutil

import jsonschema
import pytest

from api_support import CHAT, HELLO, assert_refused, chunks_of, load_tokenizer, script
from harness import serve, start_all
from harness.tool_calls import LOOPS, PARAMETERS, TEMPLATE, joined_calls
from router_support import Fault, Gate, Router, instance, transferred
from schemas import DIGIT, WORD, list_of, record

SCHEMAS = {
    "weather": PARAMETERS,
    "note": record(text=WORD, tags=list_of(DIGIT, 2), at={"type": ["string", "null"], "pattern": "^[0-9]$"}),
}
TOOLS = [{"type": "function", "function": {"name": name, "parameters": schema}} for name, schema in SCHEMAS.items()]
NOTE = {"type": "function", "function": {"name": "note"}}
# What a template says that gives its format away, and how a call then starts.
FORMATS = {
    "hermes": ("<tool_call>", '<tool_call>\n{"name": '),
    "xml": ("<tool_call><function=", "<tool_call>\n<function="),
    "kimi": ("<|tool_calls_section_begin|><|tool_call_begin|>", "<|tool_calls_section_begin|><|tool_call_begin|>"),
    "python": ("<|tool_call_start|>", "<|tool_call_start|>["),
    "llama": ('<|start_header_id|> "parameters"', '{"name": '),
}
SCRIPT = (
    'Sure.\n<tool_call>\n{"name": "note", "arguments": {"a": 1}}\n</tool_call>\n<tool_call>{"name": "f"}</tool_call>'
)


@pytest.fixture(scope="module")
def split(tiny_model):
    """A prefill instance, the gate before a decode instance, and their router."""
    flags = ["--chat-template", TEMPLATE + "{{ '<think>' if think }}{# </think> #}"]
    with (
        start_all(instance(tiny_model, "pull", *flags), instance(tiny_model, "pull", *flags)) as (prefill, decode),
        Gate(decode) as gate,
        Router([prefill], [gate], "--split-threshold", 0) as router,
    ):
        yield prefill, gate, router
        assert transferred(decode) > 0


@pytest.fixture(scope="module")
def server(split):
    return split[0]


@pytest.fixture(scope="module")
def scripted(tiny_model):
    """Fields that make the model write SCRIPT: once it has begun, the grammar leaves nothing else."""
    first = load_tokenizer(tiny_model).token_to_id(SCRIPT[0])
    return {"temperature": 0, "logit_bias": {str(first): 100}, "structured_outputs": {"choice": [SCRIPT]}}


def calls_of(choice):
    return [(call["function"]["name"], call["function"]["arguments"]) for call in choice["message"]["tool_calls"]]


def deltas_of(events, index=0):
    return [chunk["delta"] for chunk in chunks_of(events, index)]


@pytest.mark.parametrize("name", FORMATS)
def test_forced_calls_meet_their_schemas_and_stream_alike(tiny_model, name):
    clue, start = FORMATS[name]
    body = {"messages": HELLO, "tools": TOOLS, "n": 4, "seed": 3, "temperature": 1, "return_token_ids": True}
    body["logit_bias"] = {"2": 1}  # the end token
    with serve(tiny_model, "--chat-template", f"{{# {clue} #}}{{{{ messages[0].content }}}}") as server:
        choices = server.post_ok(CHAT, {**body, "tool_choice": "required"})["choices"]
        events = server.events(CHAT, {**body, "tool_choice": "required"})
        named = server.post_ok(CHAT, {**body, "tool_choice": NOTE})["choices"]
    for choice in choices:
        assert (choice["finish_reason"], choice["message"]["content"]) == ("tool_calls", None)
        assert load_tokenizer(tiny_model).decode(choice["token_ids"]).startswith(start)
        assert joined_calls(deltas_of(events, choice["index"])) == calls_of(choice) != []
    assert all(choice["finish_reason"] == "stop" and [*dict(calls_of(choice))] == ["note"] for choice in named)
    for tool, arguments in (call for choice in choices + named for call in calls_of(choice)):
        jsonschema.validate(json.loads(arguments), SCHEMAS[tool])


def test_a_strict_tool_holds_an_xml_call_that_lacks_its_outer_tag(tiny_model):
    tools = [{"type": "function", "function": {"name": "f", "parameters": record(n=DIGIT), "strict": True}}]

    def resuming(text):
        sent = [{"index": 0, "token_ids": load_tokenizer(tiny_model).encode(text).ids}]
        return {"messages": HELLO, "tools": tools, "max_tokens": 200, "seed": 1, "stream": True, "estafet_resume": sent}

    with serve(tiny_model, "--tool-call-parser", "qwen3_xml") as server:
        assert_refused(server.post(CHAT, resuming("Now\n<function=f>\n<parameter=other>")), "estafet_resume")
        for start in ("Now\n", "Now <tool_call>\n"):
            deltas = deltas_of(server.events(CHAT, resuming(start + "<function=f>\n<parameter=n>\n")))
            pieces = (call["function"]["arguments"] for delta in deltas for call in delta.get("tool_calls", []))
            assert re.match(r"\d}", "".join(pieces))


def test_the_choice_of_tools_decides_what_is_parsed(server, scripted):
    def answer(**fields):
        (choice,) = server.chat(HELLO, tools=TOOLS, **scripted, **fields)["choices"]
        return choice["message"]["content"], calls_of(choice), choice["finish_reason"]

    assert answer() == answer(tool_choice="auto") == ("Sure.", [("note", '{"a": 1}'), ("f", "{}")], "tool_calls")
    assert answer(parallel_tool_calls=False) == ("Sure.", [("note", '{"a": 1}')], "tool_calls")
    assert answer(tool_choice="none") == (SCRIPT, [], "stop")


def test_reasoning_is_free_and_apart_from_the_answer(server):
    body = {"chat_template_kwargs": {"think": True}, "guided_choice": ["yes"], "max_tokens": 6}
    message = server.chat(HELLO, **body)["choices"][0]["message"]
    assert message["reasoning"] and message["content"] is None
    assert server.chat(HELLO, include_reasoning=False, **body)["choices"][0]["message"]["reasoning"] is None

    sent = server.post_ok("/tokenize", {"prompt": "hm</think>\n"})["tokens"]
    resumed = {"messages": HELLO, "max_tokens": 40, "seed": 1, "estafet_resume": [{"index": 0, "token_ids": sent}]}
    deltas = deltas_of(server.events(CHAT, {**body, **resumed}))
    assert "".join(delta["content"] for delta in deltas) == "yes"


@pytest.mark.parametrize(
    ("fields", "named"),
    [
        ({"tools": TOOLS[:1], "tool_choice": NOTE}, "tool_choice"),
        ({"tools": [{"function": {"name": "f", "parameters": {"not": {}}, "strict": True}}]}, "tools"),
    ],
)
def test_a_call_that_cannot_be_enforced_is_refused(server, fields, named):
    assert_refused(server.post(CHAT, {"messages": HELLO, **fields}), named)


def test_a_tool_that_is_not_strict_loses_only_what_cannot_be_enforced(server):
    parameters = record(a=DIGIT, b={"type": "string", "maxLength": 1, "pattern": r"(a)\1"})
    tools = [{"type": "function", "function": {"name": "note", "parameters": parameters}}]
    ((_, arguments),) = calls_of(server.chat(HELLO, tools=tools, tool_choice=NOTE, max_tokens=200)["choices"][0])
    jsonschema.validate(json.loads(arguments), record(a=DIGIT, b={"type": "string", "maxLength": 1}))


def test_a_budget_ends_the_reasoning_and_a_stop_string_spares_it(server, tiny_model):
    letter = load_tokenizer(tiny_model).token_to_id("Q")
    body = {"chat_template_kwargs": {"think": True}, "logit_bias": {str(letter): 100}, "thinking_token_budget": 3}
    for fields, content in [
        ({"stop": "QQ", "include_stop_str_in_output": True}, "QQ"),
        ({"guided_grammar": 'root ::= "a"'}, "a"),
    ]:
        reply = server.chat(HELLO, max_tokens=40, **body, **fields)
        (choice,) = reply["choices"]
        assert (choice["message"]["reasoning"], choice["message"]["content"], choice["finish_reason"]) == (
            "QQQ",
            content,
            "stop",
        )
        assert 3 <= reply["usage"]["completion_tokens_details"]["reasoning_tokens"] < 3 + len("</think>")


def test_markers_that_are_special_tokens_reach_the_parser(tiny_model, tmp_path):
    model = shutil.copytree(tiny_model, tmp_path / "model")
    tokenizer = load_tokenizer(model)
    markers = ["[THINK]", "[/THINK]", "[TOOL_CALLS]", "[ARGS]"]
    tokenizer.add_special_tokens(markers)
    tokenizer.save(str(model / "tokenizer.json"))
    template = (
        "{{ tools }}{% for m in messages %}{{ '[THINK]' + m.thinking + '[/THINK]' if m.thinking }}{{ m.content }}"
        "{% for c in m.tool_calls or [] %}[TOOL_CALLS]{{ c.function.name }}[ARGS]{{ c.function.arguments | tojson }}"
        "{% endfor %}{% endfor %}"
    )
    body = {"tools": [NOTE], "tool_choice": "required", "parallel_tool_calls": False, "thinking_token_budget": 0}
    bias = {str(tokenizer.token_to_id(marker)): 100 for marker in markers}
    with serve(model, "--chat-template", template, "--reasoning-parser", "mistral") as server:
        (choice,) = server.chat(HELLO, max_tokens=99, logit_bias=bias, return_token_ids=True, **body)["choices"]
    assert tokenizer.token_to_id("[ARGS]") in choice["token_ids"] and choice["message"]["content"] is None
    (call,) = choice["message"]["tool_calls"]
    assert (len(call["id"]), call["function"]["name"], json.loads(call["function"]["arguments"])) == (9, "note", {})


def test_a_template_whose_calls_no_format_reads_is_refused_by_name(tiny_model):
    template = (
        "{{ tools }}{% for m in messages %}{{ m.content }}{% for c in m.tool_calls or [] %}"
        "RUN {{ c.function.name }} {{ c.function.arguments | tojson }}{% endfor %}{% endfor %}"
    )
    with serve(tiny_model, "--chat-template", template) as server:
        response = server.post(CHAT, {"messages": HELLO, "tools": [NOTE]})
    assert_refused(response, "tools")
    assert "RUN " in response.json()["error"]["message"]


def test_every_client_runs_the_same_tool_loop_alone_and_split(split):
    server, _, router = split
    first, *others = (loop(url, max_tokens=8) for loop in LOOPS for url in (server.url, router.url))
    jsonschema.validate(first[0], PARAMETERS)
    assert others == [first] * 5


@pytest.mark.parametrize(
    ("path", "body"),
    [
        (CHAT, {"messages": HELLO, "tools": TOOLS}),
        ("/v1/responses", {"input": HELLO, "tools": [{"type": "function", "name": "note"}]}),
        ("/v1/messages", {"messages": HELLO, "max_tokens": 200, "tools": [{"name": "note", "input_schema": {}}]}),
    ],
)
def test_a_stream_resumes_inside_a_call(split, scripted, path, body):
    def stream(server):
        response = server.post(path, {**body, **scripted, "stream": True, "request_id": "same"})
        return re.sub(r'call_[0-9a-f]{24}|"created(_at)?":\d+', "", response.text)

    server, gate, router = split
    expected = stream(server)
    chunks = deltas_of(server.events(CHAT, {"messages": HELLO, "tools": TOOLS, **scripted}))
    gate.faults.append(Fault(events=3 + next(at for at, delta in enumerate(chunks) if "tool_calls" in delta)))
    resumed = router.count("resumed_streams")
    assert stream(router) == expected
    assert router.count("resumed_streams") == resumed + 1


@pytest.mark.parametrize("side", [0, 2], ids=["alone", "router"])
def test_whole_replies_and_errors_have_each_api_s_shape(split, scripted, side):
    server = split[side]
    tools = [{"name": "note", "input_schema": {}}]
    message = server.post_ok("/v1/messages", {"messages": HELLO, "max_tokens": 200, "tools": tools, **scripted})
    assert [block.get("text") or block["input"] for block in message["content"]] == ["Sure.", {"a": 1}, {}]
    stopped = server.post_ok(
        "/v1/messages", {"messages": HELLO, "max_tokens": 200, "stop_sequences": ["."], **scripted}
    )
    assert (stopped["stop_reason"], stopped["stop_sequence"]) == ("stop_sequence", ".")

    text = {"format": {"type": "json_schema", "name": "digit", "schema": DIGIT}}
    response = server.post_ok("/v1/responses", {"input": "Hi", "text": text, "seed": 1})
    assert response["status"] == "completed" and response["output"][0]["content"][0]["text"].isdigit()
    cut = server.post_ok("/v1/responses", {"input": "Hi", "max_output_tokens": 1, **scripted})
    assert (cut["status"], cut["incomplete_details"]) == ("incomplete", {"reason": "max_output_tokens"})

    assert_refused(server.post("/v1/responses", {"input": "Hi", "previous_response_id": "a"}), "previous_response_id")
    image = [{"role": "user", "content": [{"type": "image"}]}]
    for fields, status, kind in [({"messages": image}, 400, "invalid_request"), ({"model": "other"}, 404, "not_found")]:
        refusal = server.post("/v1/messages", {"messages": HELLO, "max_tokens": 1, **fields})
        assert (refusal.status_code, refusal.json()["error"]["type"]) == (status, f"{kind}_error")


@pytest.mark.parametrize("side", [0, 2], ids=["alone", "router"])
def test_the_other_apis_take_the_chats_filters_and_stop_tokens(split, tiny_model, side):
    tokenizer = load_tokenizer(tiny_model)
    # The prompt has none of these.
    body = script(tokenizer, ["Q", "Z", "X"]) | {"messages": HELLO, "input": HELLO, "max_output_tokens": 3}
    stop = {"stop_token_ids": [tokenizer.token_to_id("Z")]}
    for fields, text in [
        ({"allowed_token_ids": [tokenizer.token_to_id("J")]}, "JJJ"),
        ({"bad_words": ["QZ"]}, "QXZ"),
        (stop, "Q"),
        (stop | {"include_stop_str_in_output": True}, "QZ"),
    ]:
        assert split[side].post_ok("/v1/messages", body | fields)["content"][0]["text"] == text
        assert split[side].post_ok("/v1/responses", body | fields)["output"][0]["content"][0]["text"] == text


def test_the_router_survives_an_error_that_is_nested_without_end(split):
    _, gate, router = split
    gate.faults.append(Fault(status=400, body=b'{"error": {"message": %s}}' % (b"[" * 10**6 + b"]" * 10**6)))
    refusal = router.post("/v1/messages", {"messages": HELLO, "max_tokens": 1})
    assert (refusal.status_code, refusal.json()["error"]["type"]) == (400, "invalid_request_error")
