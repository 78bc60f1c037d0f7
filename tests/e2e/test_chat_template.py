"""Chat templates are found in a model's folder and applied as transformers applies them."""

import json
from pathlib import Path

import pytest
from tokenizers import Tokenizer, models
from transformers import PreTrainedTokenizerFast

from harness.template_probe import CHATS, PLAIN_CHATS, TOOL_CHATS, TOOLS, TemplateProbe, reference_prompt

STYLES = {path.stem: path.read_text() for path in sorted(Path(__file__).with_name("templates").glob("*.jinja"))}
HELLO = [{"role": "user", "content": "Hello"}]


@pytest.fixture(scope="module")
def probe():
    with TemplateProbe() as running:
        yield running


@pytest.fixture(scope="module")
def tokenizer():
    return PreTrainedTokenizerFast(tokenizer_object=Tokenizer(models.BPE()), bos_token="<s>", eos_token="</s>")


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_bytes((content if isinstance(content, str) else json.dumps(content)).encode())
    return folder


@pytest.mark.parametrize("style", STYLES)
def test_same_prompts_as_transformers(probe, tokenizer, tmp_path, style):
    tokenizer.chat_template = STYLES[style]
    tokenizer.save_pretrained(tmp_path)
    chats = {"reasoning": CHATS, "schemas": [*PLAIN_CHATS, *TOOL_CHATS], "alternating": PLAIN_CHATS}[style]
    expected = [reference_prompt(tokenizer, **chat) for chat in chats]
    assert expected.count(None) <= 1
    assert [probe.ask(folder=tmp_path, **chat).get("text") for chat in chats] == expected


def test_thousands_of_messages(probe, tokenizer):
    messages = [{"role": role, "content": f"Turn {n}. " * 20} for n in range(2500) for role in ("user", "assistant")]
    chat = {"template": STYLES["reasoning"], "messages": messages, "kwargs": {"eos_token": "."}}
    assert probe.ask(**chat) == {"text": reference_prompt(tokenizer, **chat)}


def test_null_members_and_names_for_reasoning(probe, tokenizer):
    messages = [{"role": "assistant", "content": None, "reasoning": "a"}, {"thinking": "b", "reasoning_content": "c"}]
    chat = {"template": "{{ messages }} {{ tools }} {{ documents }}", "messages": messages}
    assert probe.ask(**chat) == {"text": reference_prompt(tokenizer, **chat)}


def test_the_order_of_sources(probe, tmp_path):
    for name, content, expected in [
        ("tokenizer_config.json", {"chat_template": "config"}, "config"),
        ("chat_template.json", {"chat_template": "legacy"}, "legacy"),
        ("chat_template.jinja", "\ufeffone\r\ntwo\r\n", "one\ntwo"),
    ]:
        assert probe.ask(folder=write(tmp_path, {name: content}), messages=HELLO) == {"text": expected}
    write(tmp_path, {"mine.jinja": "file"})
    assert probe.ask(folder=tmp_path, replacement=tmp_path / "mine.jinja", messages=HELLO) == {"text": "file"}
    assert probe.ask(folder=tmp_path, replacement="{{ 1 }}" * 999, messages=HELLO) == {"text": "1" * 999}
    assert probe.ask(folder=tmp_path, replacement="{{ 1 }}", template="request", messages=HELLO) == {"text": "request"}


def test_a_request_cannot_name_a_file(probe, tmp_path):
    path = str(write(tmp_path, {"mine.jinja": "file"}) / "mine.jinja")
    assert probe.ask(template=path, messages=HELLO) == {"text": path}


@pytest.mark.parametrize(
    "files",
    [
        {
            "tokenizer_config.json": {
                "chat_template": [{"name": n, "template": n + "!"} for n in ("tool_use", "default")]
            }
        },
        {"chat_template.jinja": "default!", "additional_chat_templates/tool_use.jinja": "tool_use!"},
    ],
)
def test_named_templates(probe, tmp_path, files):
    folder = write(tmp_path, files)
    assert probe.ask(folder=folder, messages=HELLO) == {"text": "default!"}
    assert probe.ask(folder=folder, messages=HELLO, tools=TOOLS) == {"text": "tool_use!"}
    assert probe.ask(folder=folder, messages=HELLO, replacement="tool_use") == {"text": "tool_use!"}


def test_kimis_tools_have_sorted_keys(probe, tmp_path):
    config = {"tokenizer_class": "TikTokenTokenizer", "chat_template": "{{ tools | tojson }}"}
    answer = probe.ask(folder=write(tmp_path, {"tokenizer_config.json": config}), messages=HELLO, tools=TOOLS)
    assert answer == {"text": json.dumps(TOOLS, sort_keys=True, ensure_ascii=False)}


def test_special_tokens_without_a_template(probe, tmp_path):
    config = {"bos_token": None, "pad_token": "<pad>", "add_bos_token": True, "chat_template": None}
    write(tmp_path, {"tokenizer_config.json": config, "special_tokens_map.json": {"eos_token": {"content": "</s>"}}})
    assert probe.ask(folder=tmp_path) == {"has_template": False, "eos_token": "</s>"}
    assert "--chat-template" in probe.ask(folder=tmp_path, messages=HELLO)["error"]
    template = "{{ bos_token is defined }}{{ pad_token }}{{ eos_token }}{{ messages | length }}"
    answer = probe.ask(folder=tmp_path, template=template, messages=HELLO, kwargs={"pad_token": "_", "messages": []})
    assert answer == {"text": "False_</s>1"}


@pytest.mark.parametrize(
    ("files", "replacement", "message"),
    [
        ({"tokenizer_config.json": "{"}, "", "tokenizer_config.json is not valid JSON"),
        ({"special_tokens_map.json": []}, "", "special_tokens_map.json must hold a JSON object"),
        ({"tokenizer_config.json": {"chat_template": [{"name": 1}]}}, "", "chat_template must be"),
        ({"tokenizer_config.json": {"chat_template": 1}}, "", "chat_template must be"),
        ({}, "no/such.jinja", "there is no file no/such.jinja"),
        ({}, "{% if %}", "--chat-template: line 1"),
    ],
)
def test_what_stops_loading(probe, tmp_path, files, replacement, message):
    assert message in probe.ask(folder=write(tmp_path, files), replacement=replacement)["error"]


def test_a_models_broken_template_fails_only_chats(probe, tmp_path):
    write(tmp_path, {"chat_template.jinja": "\n{% nope %}"})
    assert probe.ask(folder=tmp_path)["has_template"]
    assert "line 2" in probe.ask(folder=tmp_path, messages=HELLO)["error"]


@pytest.mark.parametrize(
    "chat",
    [
        {"template": "{{ messages[0].content }}", "messages": HELLO, "add_generation_prompt": True},
        {"template": "{{ messages[0].content[1:] }}", "messages": HELLO},
        {"template": "{{ messages }}", "messages": [{"role": "assistant"}]},
        {"template": "{{ messages }}", "messages": []},
    ],
)
def test_what_cannot_be_continued(probe, chat):
    assert "continue_final_message" in probe.ask(**chat, continue_final_message=True)["error"]
