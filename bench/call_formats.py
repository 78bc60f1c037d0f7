"""Counts the chat templates whose own tool calls the parser reads back, whole and a byte at a time.

Usage: python bench/call_formats.py build/bin/format_probe TEMPLATE.jinja...
"""

import json
import os.path
import subprocess
import sys
from collections import Counter
from pathlib import Path
from typing import Any

from transformers.utils.chat_template_utils import render_jinja_template

QUESTION = "Question?"
ARGUMENTS = {"days": 2, "filter": {"tags": ["x", "y"]}, "place": 'Café "A", <b>\nnext', "zip": "123"}
KINDS = {"days": "integer", "filter": "object", "place": "string", "zip": "string"}
PARAMETERS = {
    "type": "object",
    "properties": {name: {"type": kind, "description": name} for name, kind in KINDS.items()},
    "required": ["place"],
}
CALLS: list[tuple[str, Any]] = [("get_weather", ARGUMENTS), ("get_time", {"place": "Oslo"})]
TOOLS: Any = [
    {"type": "function", "function": {"name": name, "description": name, "parameters": PARAMETERS}} for name, _ in CALLS
]


def render(template: str, *answers: dict[str, Any]) -> str:
    chat = [{"role": "user", "content": QUESTION}, *answers]
    (text,), _ = render_jinja_template(
        [chat], TOOLS, chat_template=template, add_generation_prompt=not answers, bos_token="", eos_token="</s>"
    )
    return str(text).rpartition(QUESTION)[2]


def printed_calls(template: str) -> tuple[str, str, int] | None:
    """The end of the prompt, the answer that follows it, and how many calls that has."""
    for count, spell, number in [(n, s, k) for k in (False, True) for s in (dict, json.dumps) for n in (2, 1)]:
        calls = [
            {
                "id": f"functions.{name}:{index}" if number else f"abcdefgh{index}",
                "type": "function",
                "function": {"name": name, "arguments": spell(arguments)},
            }
            for index, (name, arguments) in enumerate(CALLS[:count])
        ]
        try:
            prompt, text = render(template), render(template, {"role": "assistant", "content": "", "tool_calls": calls})
        except Exception:  # noqa: S112
            continue
        if all(name in text for name, _ in CALLS[:count]):
            shared = os.path.commonprefix([prompt, text])
            if shared != prompt and shared.rfind("<") > shared.rfind(">"):
                shared = shared.rpartition("<")[0]
            return shared, text.removeprefix(shared), count
    return None


def outcome(probe: str, template: str) -> tuple[str, Any]:
    printed = printed_calls(template)
    if printed is None:
        return "prints no call", ""
    prompt, answer, count = printed
    schemas = {name: PARAMETERS for name, _ in CALLS}
    request = json.dumps({"template": template, "prompt": prompt, "answer": answer, "schemas": schemas})
    reply = json.loads(subprocess.run([probe], input=request, capture_output=True, text=True, check=True).stdout)
    if "unread" in reply:
        return "refused", reply["unread"]
    try:
        calls = [(name, json.loads(arguments)) for name, arguments in reply["whole"]["calls"]]
    except ValueError:
        calls = []
    if calls != CALLS[:count] or reply["bytewise"] != reply["whole"]:
        return "misread", (answer, reply)
    return "read back", (reply["calls"], reply["reasoning"], reply["whole"]["content"])


if __name__ == "__main__":
    totals: Counter[str] = Counter()
    for path in map(Path, sys.argv[2:]):
        verdict, detail = outcome(sys.argv[1], path.read_text(encoding="utf-8"))
        totals[verdict] += 1
        print(f"{path.stem}: {verdict} {detail!r}")
    print(dict(totals))
