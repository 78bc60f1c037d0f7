"""A chat template with tools, and a streamed tool loop for each official client."""

import json
from collections.abc import Iterable
from typing import Any

import anthropic
import openai

# ChatML that names Hermes's tag. It retells an earlier call in words, or a small model would only repeat it.
TEMPLATE = """\
{#- <tool_call> #}
{%- if tools %}<|im_start|>system
You may call these tools: {{ tools | map(attribute='function') | map(attribute='name') | join(', ') }}<|im_end|>
{% endif %}
{%- for message in messages %}<|im_start|>{{ 'user' if message.role == 'tool' else message.role }}
{{ message.content }}
{%- for call in message.tool_calls or [] %}I will look up {{ call.function.arguments.city }}.
{%- endfor %}<|im_end|>
{% endfor %}
{%- if add_generation_prompt %}<|im_start|>assistant
{% endif %}"""

QUESTION = "What is the weather in Paris?"
RESULT = "The weather in Paris is sunny."
PARAMETERS = {
    "type": "object",
    "properties": {"city": {"enum": ["Paris", "Oslo"]}, "days": {"type": "integer", "minimum": 1, "maximum": 7}},
    "required": ["city", "days"],
    "additionalProperties": False,
}

# The first turn's arguments, the second turn's text, and the length of the second turn's prompt.
type Loop = tuple[Any, str, int]


def joined_calls(deltas: Iterable[Any]) -> list[tuple[str, str]]:
    """Each streamed call's name and arguments. Only its first piece may have an id and a name."""
    calls: list[tuple[str, str]] = []
    for piece in (piece for delta in deltas for piece in delta.get("tool_calls", [])):
        assert ("id" in piece) == ("name" in piece["function"]) == (piece["index"] == len(calls))
        name, arguments = (piece["function"]["name"], "") if "id" in piece else calls.pop()
        calls.append((name, arguments + piece["function"]["arguments"]))
    return calls


def chat_loop(url: str, max_tokens: int) -> Loop:
    client = openai.OpenAI(base_url=f"{url}/v1", api_key="none", max_retries=0)
    tool = {"type": "function", "function": {"name": "weather", "parameters": PARAMETERS, "strict": True}}
    shared: Any = {"model": "", "temperature": 0, "tools": [tool], "stream_options": {"include_usage": True}}
    messages: Any = [{"role": "user", "content": QUESTION}]
    with client.chat.completions.stream(
        messages=messages, tool_choice="required", parallel_tool_calls=False, **shared
    ) as stream:
        first = stream.get_final_completion().choices[0]
    assert first.finish_reason == "tool_calls" and first.message.tool_calls
    (call,) = first.message.tool_calls
    messages += [first.message, {"role": "tool", "tool_call_id": call.id, "content": RESULT}]
    *chunks, last = client.chat.completions.create(
        messages=messages, stream=True, max_tokens=max_tokens, tool_choice="none", **shared
    )
    text = "".join(chunk.choices[0].delta.content for chunk in chunks)
    return json.loads(call.function.arguments), text, last.usage.prompt_tokens


def responses_loop(url: str, max_tokens: int) -> Loop:
    client = openai.OpenAI(base_url=f"{url}/v1", api_key="none", max_retries=0, _strict_response_validation=True)
    tool = {"type": "function", "name": "weather", "parameters": PARAMETERS, "strict": True}
    shared: Any = {"model": "", "temperature": 0, "tools": [tool]}
    items: Any = [{"role": "user", "content": QUESTION}]
    with client.responses.stream(input=items, tool_choice={"type": "function", "name": "weather"}, **shared) as stream:
        (call,) = stream.get_final_response().output
    assert call.type == "function_call"
    items += [call.to_dict(), {"type": "function_call_output", "call_id": call.call_id, "output": RESULT}]
    events = list(
        client.responses.create(input=items, stream=True, max_output_tokens=max_tokens, tool_choice="none", **shared)
    )
    assert [event.sequence_number for event in events] == list(range(len(events)))
    text = "".join(event.delta for event in events if event.type == "response.output_text.delta")
    assert text == events[-1].response.output_text
    return json.loads(call.arguments), text, events[-1].response.usage.input_tokens


def messages_loop(url: str, max_tokens: int) -> Loop:
    client = anthropic.Anthropic(base_url=url, api_key="none", max_retries=0, _strict_response_validation=True)
    shared: Any = {
        "model": "",
        "extra_body": {"temperature": 0},
        "tools": [{"name": "weather", "input_schema": PARAMETERS}],
    }
    messages: Any = [{"role": "user", "content": QUESTION}]
    choice: Any = {"type": "any", "disable_parallel_tool_use": True}
    with client.messages.stream(messages=messages, max_tokens=200, tool_choice=choice, **shared) as stream:
        first = stream.get_final_message()
    (call,) = first.content
    assert first.stop_reason == "tool_use" and call.type == "tool_use"
    result = {"type": "tool_result", "tool_use_id": call.id, "content": RESULT}
    messages += [{"role": "assistant", "content": first.content}, {"role": "user", "content": [result]}]
    with client.messages.stream(messages=messages, max_tokens=max_tokens, **shared) as stream:
        text = "".join(stream.text_stream)
        prompt_tokens = stream.get_final_message().usage.input_tokens
    assert client.messages.count_tokens(messages=messages, **shared).input_tokens == prompt_tokens
    return call.input, text, prompt_tokens


LOOPS = [chat_loop, responses_loop, messages_loop]
