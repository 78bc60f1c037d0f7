"""/v1/chat/completions on a tiny model."""

import json
import shutil

import openai
import pytest
from tokenizers.processors import TemplateProcessing

from api_support import CHAT, HELLO, assert_refused, chunks_of, load_tokenizer, script, text_of
from families.deepseek import V32
from harness import serve
from harness.families import COMMON

TOOLS = [{"type": "function", "function": {"name": "add", "parameters": {"type": "object"}}}]


@pytest.fixture(scope="module")
def server(tiny_model):
    flags = ["--trust-request-chat-template", "--default-chat-template-kwargs", '{"mood": "calm", "size": 1}']
    with serve(tiny_model, "--served-model-name", "tiny", "--max-model-len", 256, *flags) as server:
        yield server


@pytest.fixture(scope="module")
def tokenizer(tiny_model):
    return load_tokenizer(tiny_model)


@pytest.fixture(scope="module")
def prompt_for(server, tokenizer):
    def prompt(messages, **fields):
        reply = server.chat(messages, max_tokens=1, return_token_ids=True, **fields)
        return tokenizer.decode(reply["prompt_token_ids"], skip_special_tokens=False)

    return prompt


def test_the_openai_client_reads_whole_and_streamed_replies(server):
    client = openai.OpenAI(base_url=f"{server.url}/v1", api_key="none")
    request = {"model": "tiny", "messages": HELLO, "seed": 1, "n": 2, "max_completion_tokens": 12, "max_tokens": 3}
    request |= {"logprobs": True, "top_logprobs": 2, "extra_body": {"ignore_eos": True}}
    whole = client.chat.completions.create(**request)
    assert (whole.object, whole.usage.completion_tokens) == ("chat.completion", 24)

    with client.chat.completions.stream(**request, stream_options={"include_usage": True}) as stream:
        streamed = stream.until_done().current_completion_snapshot
    assert streamed.usage == whole.usage
    for expected, choice in zip(whole.choices, streamed.choices, strict=True):
        assert (choice.message.role, choice.message.content) == ("assistant", expected.message.content)
        assert choice.logprobs.content == expected.logprobs.content
        assert [len(entry.top_logprobs) for entry in choice.logprobs.content] == [2] * 12


def test_a_chat_is_the_completion_of_its_rendered_prompt(server):
    prompt = "<|im_start|>user\nHello, world!<|im_end|>\n<|im_start|>assistant\n"
    completion = server.complete(prompt, logprobs=0)["choices"][0]
    chat = server.chat(HELLO, logprobs=True, max_tokens=16)["choices"][0]
    assert chat["message"]["content"] == completion["text"]
    assert [entry["logprob"] for entry in chat["logprobs"]["content"]] == completion["logprobs"]["token_logprobs"]


def test_without_max_tokens_a_chat_may_fill_the_context(server):
    assert server.chat(HELLO, ignore_eos=True)["usage"]["total_tokens"] == 256


def test_logprob_bytes_are_the_raw_bytes(server, tokenizer):
    body = script(tokenizer, ["ð", "Ł", "ĺ", "Ģ"]) | {"messages": HELLO, "logprobs": True}
    opening, *chunks = chunks_of(server.events(CHAT, body))
    assert opening["delta"] == {"role": "assistant", "content": ""}
    assert text_of(chunks) == "😀"
    assert [chunk["logprobs"]["content"][0]["bytes"] for chunk in chunks] == [[byte] for byte in "😀".encode()]


@pytest.mark.parametrize("role", ["system", "user", "assistant", "tool"])
@pytest.mark.parametrize("texts", [["Hello"], ["one", "two"], [""], []])
def test_text_parts_give_the_prompt_of_the_plain_string(prompt_for, role, texts):
    parts = [{"type": "text", "text": text} for text in texts]
    plain = "\n".join(texts)
    assert prompt_for([{"role": role, "content": parts}]) == prompt_for([{"role": role, "content": plain}])
    assert prompt_for([{"role": role, "content": plain}]).startswith(f"<|im_start|>{role}\n{plain}<|im_end|>")


def test_a_template_that_loops_over_parts_gets_them(prompt_for):
    template = "{% for m in messages %}{% for part in m.content %}[{{ part.text }}]{% endfor %}{% endfor %}"
    assert prompt_for("Hi", chat_template=template) == "[Hi]"


def test_a_developer_is_the_system_to_a_template_that_knows_no_such_role(prompt_for):
    assert prompt_for([{"role": "developer", "content": "Hi"}]).startswith("<|im_start|>system\n")


def test_tools_and_parsed_arguments_reach_the_template(prompt_for):
    call = {"id": "1", "type": "function", "function": {"name": "add", "arguments": '{"b": 2, "a": 1}'}}
    messages = [{"role": "assistant", "content": None, "tool_calls": [call]}]
    messages.append({"role": "tool", "tool_call_id": "1", "content": "3"})
    template = (
        "{{ tools | tojson }}|{{ messages[0].tool_calls[0].function.arguments.b }}|{{ messages[1].tool_call_id }}"
    )
    assert prompt_for(messages, tools=TOOLS, chat_template=template) == f"{json.dumps(TOOLS)}|2|1"


@pytest.mark.parametrize("arguments", ['{"a": "cut o', "[1]", ""])
def test_a_call_that_was_cut_off_can_be_sent_back(prompt_for, arguments):
    call = {"id": "1", "type": "function", "function": {"name": "add", "arguments": arguments}}
    messages = [*HELLO, {"role": "assistant", "content": None, "tool_calls": [call]}, {"role": "user", "content": None}]
    assert '{"name": "add", "arguments": {}}' in prompt_for(messages)


def test_an_effort_decides_on_thinking_unless_the_request_does(prompt_for):
    shows = {"chat_template": "{{ reasoning_effort }}:{{ enable_thinking }}"}
    assert prompt_for("Hi", reasoning_effort="none", **shows) == "none:False"
    assert prompt_for("Hi", reasoning_effort="low", **shows) == "low:True"
    assert prompt_for("Hi", reasoning_effort="none", chat_template_kwargs={"enable_thinking": 1}, **shows) == "none:1"
    strict = "{{ raise_exception('unknown') if reasoning_effort == 'none' else enable_thinking }}"
    assert prompt_for("Hi", reasoning_effort="none", chat_template=strict) == "False"


def test_every_thinking_block_of_a_turn_reaches_the_template(tiny_model, tokenizer):
    blocks = [{"type": "thinking", "thinking": text} for text in ("Q", "Z", "X")]
    body = {"messages": [{"role": "assistant", "content": blocks}, *HELLO]}
    with serve(tiny_model, "--chat-template", "{{ messages[0].reasoning }}") as server:
        assert server.post_ok("/v1/messages/count_tokens", body)["input_tokens"] == len(tokenizer.encode("QZX"))


def test_a_requests_template_variables_override_the_servers(prompt_for):
    assert prompt_for("Hi", chat_template="{{ mood }} {{ size }}", chat_template_kwargs={"size": 2}) == "calm 2"


def test_the_last_message_can_be_continued_and_echoed(server, prompt_for, tokenizer):
    messages = [*HELLO, {"role": "assistant", "content": "Well"}]
    fields = {"continue_final_message": True, "add_generation_prompt": False}
    assert prompt_for(messages, **fields).endswith("assistant\nWell")
    body = script(tokenizer, ["Q"]) | fields | {"messages": messages, "echo": True}
    assert server.post_ok(CHAT, body)["choices"][0]["message"]["content"] == "WellQ"
    assert text_of(chunks_of(server.events(CHAT, body))) == "WellQ"


@pytest.mark.parametrize(
    "template",
    [
        "{% if %}",
        "{{ raise_exception('no') }}",
        "{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}",
    ],
)
def test_a_failing_template_is_the_requests_fault(server, template):
    assert_refused(server.post(CHAT, {"messages": HELLO, "chat_template": template}), "chat_template")


@pytest.fixture
def model_without_template(tiny_model, tmp_path):
    folder = shutil.copytree(tiny_model, tmp_path / "model")
    config = json.loads((folder / "tokenizer_config.json").read_text())
    del config["chat_template"]
    (folder / "tokenizer_config.json").write_text(json.dumps(config))
    return folder


def test_without_a_template_chat_is_refused_and_completions_work(model_without_template):
    with serve(model_without_template) as server:
        response = server.post(CHAT, {"messages": HELLO})
        assert_refused(response, "messages")
        assert "--chat-template" in response.text
        assert server.complete("Hi", max_tokens=1)["usage"]["completion_tokens"] == 1


def test_a_jinja_file_that_writes_bos_and_a_tokenizer_that_adds_it_give_one(model_without_template):
    folder = model_without_template
    (folder / "chat_template.jinja").write_text("{{ bos_token }}{{ messages[0].content }}")
    tokenizer = load_tokenizer(folder)
    tokenizer.post_processor = TemplateProcessing(single="<|endoftext|> $A", special_tokens=[("<|endoftext|>", 0)])
    tokenizer.save(str(folder / "tokenizer.json"))
    expected = tokenizer.encode("Hi").ids
    assert expected.count(0) == 1

    with serve(folder) as server:
        for fields in ({}, {"add_special_tokens": True}):
            assert server.chat("Hi", max_tokens=1, return_token_ids=True, **fields)["prompt_token_ids"] == expected
        echoed = server.complete("Hi", max_tokens=0, echo=True, logprobs=0, return_token_ids=True)["choices"][0]
        assert (echoed["prompt_token_ids"], echoed["text"]) == (expected, "Hi")
        assert echoed["logprobs"]["text_offset"][:2] == [0, 0]
        cut = server.complete("a b c Hi", max_tokens=1, truncate_prompt_tokens=2, return_token_ids=True)["choices"][0]
        assert cut["prompt_token_ids"] == [0, tokenizer.encode("a b c Hi").ids[-1]]


def test_deepseek_v32_chats_as_published(model_without_template):
    config = V32 | COMMON | {"architectures": ["DeepseekV32ForCausalLM"]}
    (model_without_template / "config.json").write_text(json.dumps(config))
    with serve(model_without_template, "--load-format", "dummy") as server:
        prompt = server.chat("Hi", max_tokens=1, return_prompt_text=True)["prompt_text"]
    assert prompt == "<｜begin▁of▁sentence｜><｜User｜>Hi<｜Assistant｜></think>"


def test_the_tokenizer_mode_chooses_a_built_in_template(model_without_template):
    with serve(model_without_template, "--tokenizer-mode", "deepseek_v4") as server:
        prompt = server.chat("Hi", max_tokens=1, return_prompt_text=True)["prompt_text"]
    assert prompt == "<｜begin▁of▁sentence｜><｜User｜>Hi<｜Assistant｜><think>"
