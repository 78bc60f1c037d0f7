"""What agents put into /v1/responses and /v1/messages, alone and behind the router."""

import json

import openai
import pytest

from api_support import HELLO, assert_refused, load_tokenizer
from harness import serve
from router_support import Router

RESPONSES, MESSAGES = "/v1/responses", "/v1/messages"
# It takes one system message and no tools, and raises what it was given when a request asks to see that.
TEMPLATE = """\
{%- set prompt %}{{ reasoning_effort }}{{ enable_thinking }}
  {%- for message in messages %}
    {%- if message.role == 'system' and not loop.first %}{{ raise_exception('too late') }}{% endif %}
    {{- '[' + message.role + ':' + message.content + ']' }}
  {%- endfor %}
{%- endset %}
{{- raise_exception(prompt[-400:]) if show else prompt }}{# <tool_call> #}"""
TOOLS = [
    {"type": "namespace", "name": "files", "description": "", "tools": [{"type": "function", "name": "read"}]},
    {"type": "custom", "name": "patch", "format": {"type": "grammar", "syntax": "lark", "definition": "start: /.+/"}},
    {"type": "web_search", "external_web_access": False},
]
CALLS = (
    '<tool_call>{"name": "files__read", "arguments": {"a": 1}}</tool_call>'
    '<tool_call>{"name": "patch", "arguments": {"input": "+ \\"x\\"\\n"}}</tool_call>'
)


@pytest.fixture(scope="module")
def fronts(tiny_model):
    with (
        serve(tiny_model, "--chat-template", TEMPLATE, "--max-model-len", 2048) as server,
        Router([], [server]) as router,
    ):
        yield server, router


@pytest.fixture(params=[0, 1], ids=["alone", "router"])
def front(fronts, request):
    return fronts[request.param]


def prompt_end(front, path, body):
    response = front.post(path, {"max_tokens": 1, **body, "chat_template_kwargs": {"show": True}})
    return response.json()["error"]["message"].split(": ", 2)[2]


def text(*texts):
    return [{"type": "text", "text": text} for text in texts]


def test_late_instructions_are_merged_on_both_apis(front):
    turns = [{"role": "user", "content": "Q"}, {"role": "system", "content": "B"}]
    assert prompt_end(front, MESSAGES, {"system": "A", "messages": turns}) == "[system:A\n\nB][user:Q]"
    turns[1]["role"] = "developer"
    assert prompt_end(front, RESPONSES, {"instructions": "A", "input": turns}) == "[system:A\n\nB][user:Q]"


def test_the_billing_header_is_dropped(front):
    system = text("x-anthropic-billing-header: cch=1a2b;", "Be brief.")
    assert prompt_end(front, MESSAGES, {"system": system, "messages": HELLO}).startswith("[system:Be brief.][user:")
    assert prompt_end(front, MESSAGES, {"system": system[:1], "messages": HELLO}).startswith("[user:")


def test_effort_reaches_the_template(front):
    assert prompt_end(front, RESPONSES, {"input": "Q", "reasoning": {"effort": "high"}}).startswith("highTrue")
    body = {"messages": HELLO, "output_config": {"effort": "low"}}
    assert prompt_end(front, MESSAGES, body).startswith("lowTrue")
    assert prompt_end(front, MESSAGES, body | {"thinking": {"type": "disabled"}}).startswith("lowFalse")


def test_a_result_may_refer_to_a_tool(front):
    result = {"type": "tool_result", "tool_use_id": "1", "content": [{"type": "tool_reference", "tool_name": "grep"}]}
    assert "grep" in prompt_end(front, MESSAGES, {"messages": [{"role": "user", "content": [result]}]})


def test_max_tokens_is_a_ceiling_for_messages(front):
    body = {"messages": [{"role": "user", "content": "#" * 2020}], "max_tokens": 32000, "ignore_eos": True}
    reply = front.post_ok(MESSAGES, body)
    assert reply["stop_reason"] == "max_tokens"
    assert sum(reply["usage"].values()) == 2048


def test_namespaced_and_custom_tools_go_there_and_back(front, fronts, tiny_model):
    first = load_tokenizer(tiny_model).token_to_id("<")
    forced = {"logit_bias": {str(first): 100}, "structured_outputs": {"choice": [CALLS]}}
    client = openai.OpenAI(base_url=f"{front.url}/v1", api_key="none", max_retries=0, _strict_response_validation=True)
    request = {"model": "", "input": "Q", "tools": TOOLS, "temperature": 0, "extra_body": forced}
    events = list(client.responses.create(stream=True, **request))
    for read, patch in (events[-1].response.output, client.responses.create(**request).output):
        assert (read.type, read.namespace, read.name, json.loads(read.arguments)) == (
            "function_call",
            "files",
            "read",
            {"a": 1},
        )
        assert (patch.type, patch.name, patch.input) == ("custom_tool_call", "patch", '+ "x"\n')
    assert [event.delta for event in events if event.type == "response.custom_tool_call_input.delta"] == [patch.input]
    assert front.log.count("web_search are left out") == 1

    result = {"type": "custom_tool_call_output", "call_id": patch.call_id, "output": "done"}
    history = prompt_end(front, RESPONSES, {"input": [read.to_dict(), patch.to_dict(), result], "tools": TOOLS})
    assert '"name": "files__read"' in history and '{"input": "+ \\"x\\"\\n"}' in history and "done" in history


@pytest.mark.parametrize(
    ("field", "value"),
    [
        ("top_logprobs", 2),
        ("include", ["message.output_text.logprobs"]),
        ("previous_input_messages", [{}]),
        ("watermarking", True),
        ("tools", [{"type": "code_interpreter"}]),
        ("tools", [TOOLS[0], {"type": "function", "name": "files__read"}]),
    ],
)
def test_what_responses_cannot_do_is_refused_by_name(front, field, value):
    assert_refused(front.post(RESPONSES, {"input": "Q", field: value}), field)


def test_responses_truncates_on_request(front):
    body = {"input": "#" * 3000, "max_output_tokens": 2}
    assert front.post(RESPONSES, body).status_code == 400
    assert front.post_ok(RESPONSES, body | {"truncation": "auto"})["usage"]["input_tokens"] == 2046
