"""Renders chats with the C++ chat templates, through their probe program, and with transformers."""

import json
import subprocess

from harness.process import DEADLINE, binary

WEATHER = {
    "name": "get_weather",
    "description": 'The weather in a "place" <now> & später.',
    "parameters": {
        "type": "object",
        "properties": {
            "place": {"type": "string", "description": "A city's name"},
            "unit": {"type": "string", "enum": ["°C", "°F"], "default": None, "description": "The scale"},
            "days": {"type": "array", "items": {"type": "integer", "minimum": 0.5}, "description": "From today"},
        },
        "required": ["place"],
    },
}
TOOLS = [{"type": "function", "function": WEATHER}]


def _call(number, arguments):
    return {"id": f"call0000{number}", "type": "function", "function": {"name": "get_weather", "arguments": arguments}}


_SYSTEM = {"role": "system", "content": " Be brief.\n"}
_QUESTION = {"role": "user", "content": "Wetter in 東京? {{ 1 + 1 }} {% raw %} 😀\r\n"}
_ANSWER = {"role": "assistant", "content": "<think>\nHm.\n</think>\n\nIt's sunny. "}
_CALLS = [_call(1, {"place": "東京", "days": [0, 1.5], "exact": True}), _call(2, {"place": "O'Fallon", "unit": None})]
_TOOL_TURNS = [
    {"role": "assistant", "content": "", "reasoning_content": "Look it up.", "tool_calls": _CALLS},
    {"role": "tool", "name": "get_weather", "tool_call_id": "call00001", "content": '{"sky": "clear"}'},
    {"role": "tool", "name": "get_weather", "tool_call_id": "call00002", "content": "Rain"},
]
_ONE_CALL = {"role": "assistant", "content": None, "tool_calls": _CALLS[:1]}
_PARTS = {"role": "user", "content": [{"type": "text", "text": "One"}, {"type": "text", "text": "two"}]}

PLAIN_CHATS = [
    {"messages": [_QUESTION], "add_generation_prompt": True},
    {"messages": [_SYSTEM, _QUESTION, _ANSWER, _QUESTION], "add_generation_prompt": True},
    {"messages": [_QUESTION, _ANSWER]},
    {"messages": [_QUESTION, _ANSWER], "continue_final_message": True},
    {"messages": [_QUESTION], "add_generation_prompt": True, "kwargs": {"enable_thinking": False}},
]
TOOL_CHATS = [
    {"messages": [_QUESTION], "tools": TOOLS, "add_generation_prompt": True},
    {"messages": [_SYSTEM, _QUESTION, *_TOOL_TURNS], "tools": TOOLS, "add_generation_prompt": True},
    {"messages": [_QUESTION, _ONE_CALL, _TOOL_TURNS[1], _ANSWER, _QUESTION], "tools": TOOLS},
]
CHATS = [*PLAIN_CHATS, *TOOL_CHATS, {"messages": [_PARTS], "add_generation_prompt": True}]


class TemplateProbe:
    """For a `with` block. A request's fields are those of tests/probes/text/template_probe.cpp."""

    def __enter__(self):
        self._process = subprocess.Popen([binary("template_probe")], stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        return self

    def __exit__(self, *_):
        self._process.communicate(timeout=DEADLINE)
        assert self._process.returncode == 0

    def ask(self, **request):
        self._process.stdin.write(json.dumps(request, default=str).encode() + b"\n")
        self._process.stdin.flush()
        answer = self._process.stdout.readline()
        assert answer, "the probe died"
        return json.loads(answer)

    def render(self, template, **variables):
        return self.ask(template=template, messages=[], kwargs=variables)


def reference_prompt(tokenizer, messages, template=None, kwargs=None, **options):
    """What transformers renders, or None if it refuses."""
    try:
        return tokenizer.apply_chat_template(
            messages, chat_template=template, tokenize=False, **options, **(kwargs or {})
        )
    except Exception:
        return None
