"""The chat templates that llama.cpp, trl and vLLM ship render as in transformers, and keep their control tokens."""

import json
import re
from collections import Counter

import pytest
from tokenizers import Tokenizer, models
from transformers import PreTrainedTokenizerFast

from harness.packages import published_templates
from harness.template_probe import PLAIN_CHATS, TOOL_CHATS, WEATHER, TemplateProbe, reference_prompt

pytestmark = pytest.mark.slow

TOKENS = {"bos_token": "<|bos|>", "eos_token": "<|eos|>"}
MARKER = re.compile(r"<[|｜][^<>\s]+>|<[^<>\s]+[|｜]>|</?(?:think|tool_call|tool_response)>|\[/?[A-Z_]{4,}]")


@pytest.fixture(scope="module")
def renderings():
    """For each template and each chat that transformers renders with it: its prompt, and our answer."""
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=Tokenizer(models.BPE()), **TOKENS)
    found = []
    with TemplateProbe() as probe:
        for name, template in published_templates().items():
            for number, chat in enumerate([*PLAIN_CHATS, *TOOL_CHATS]):
                if (expected := reference_prompt(tokenizer, template=template, **chat)) is not None:
                    request = chat | {"template": template, "default_kwargs": TOKENS, "ask_trusted": True}
                    found.append((f"{name}#{number}", chat, expected, probe.ask(**request)))
    return found


def loses_something(chat, prompt):
    """Whether transformers' prompt lacks the question or the tools' descriptions."""
    described = json.dumps(WEATHER["description"])[1:15]
    return "Wetter in" not in prompt or (
        "tools" in chat and described not in prompt and "get_weather" not in prompt.split("Wetter in")[0]
    )


def test_prompts_are_those_of_transformers_unless_it_loses_something(renderings):
    whole = [(name, expected, ours) for name, chat, expected, ours in renderings if not loses_something(chat, expected)]
    print(f"{len(whole)} of {len(renderings)} prompts, of {len({name.split('#')[0] for name, *_ in whole})} templates")
    assert len(whole) > 1500
    assert [name for name, expected, ours in whole if ours.get("text") != expected] == []


def test_tools_that_transformers_loses_are_described(renderings):
    lost = [
        (name, ours)
        for name, chat, expected, ours in renderings
        if "Wetter in" in expected and loses_something(chat, expected)
    ]
    assert len(lost) > 50
    assert [name for name, ours in lost if WEATHER["description"][:14] not in ours.get("text", "")] == []


def test_every_marker_that_a_template_writes_is_trusted(renderings):
    def untrusted(ours):
        return Counter(MARKER.findall(ours["text"])) - Counter(MARKER.findall("\n".join(ours["trusted"])))

    assert {name: untrusted(ours) for name, *_, ours in renderings if "text" in ours and untrusted(ours)} == {}
