"""A stream that is resumed with `estafet_resume` goes on exactly as the undisturbed one."""

import pytest

from api_support import CHAT, COMPLETIONS, HELLO, assert_refused, chunks_of, load_tokenizer, script
from harness import serve

SHARED = {"seed": 5, "return_token_ids": True, "stream_options": {"include_usage": True}}
SAMPLED = {"temperature": 1.5, "n": 2, "max_tokens": 6, "presence_penalty": 1, "stop": ["e", "tx"]}


@pytest.fixture(scope="module")
def server(tiny_model):
    with serve(tiny_model) as server:
        yield server


def assert_resumes_after_every_event(server, path, body):
    body = SHARED | body
    *events, usage = server.events(path, body)
    indexes = {event["choices"][0]["index"] for event in events}
    for cut in range(len(events) + 1):
        begun = {index: chunks for index in indexes if (chunks := chunks_of(events[:cut], index))}
        resume = [
            {"index": index, "token_ids": [token for chunk in chunks for token in chunk.get("token_ids", [])]}
            for index, chunks in begun.items()
        ]
        *rest, resumed_usage = server.events(path, body | {"estafet_resume": resume})
        assert resumed_usage["usage"] == usage["usage"]
        for index in indexes:
            expected, chunks = chunks_of(events[cut:], index), chunks_of(rest, index)
            if expected:
                assert chunks == expected, (cut, index)
            else:
                (closing,) = chunks
                assert closing["token_ids"] == [] and not closing.get("text") and closing["finish_reason"]


def test_a_sampled_batch_with_echo_and_logprobs(server):
    body = SAMPLED | {"prompt": ["A relay race", "Grüße"], "echo": True, "logprobs": 1}
    assert_resumes_after_every_event(server, COMPLETIONS, body)


def test_a_sampled_chat(server):
    assert_resumes_after_every_event(server, CHAT, SAMPLED | {"messages": HELLO, "logprobs": True})


@pytest.mark.parametrize(
    ("spellings", "stop"),
    [
        (["ð", "Ł", "ĺ", "Ģ"], None),
        (["Q", "Z", "X", "J"], "ZX"),
        (["Q", "Z", "X", "J"], "QZXY"),
        (["Q", "<|im_end|>"], "QZ"),
    ],
)
def test_inside_a_character_or_a_stop_string(server, tiny_model, spellings, stop):
    body = script(load_tokenizer(tiny_model), spellings) | {"prompt": "a", "stop": stop, "logprobs": 0}
    assert_resumes_after_every_event(server, COMPLETIONS, body)


@pytest.mark.parametrize(
    "resume",
    [
        {},
        [5],
        [{"index": 2, "token_ids": []}],
        [{"index": 0}],
        [{"index": 0, "token_ids": [512]}],
        [{"index": 0, "token_ids": [5] * 17}],
        [{"index": 0, "token_ids": [2, 5]}],
        [{"index": 0, "token_ids": []}] * 2,
    ],
)
def test_an_impossible_history_is_refused(server, resume):
    body = {"prompt": "a", "n": 2, "stream": True, "estafet_resume": resume}
    assert_refused(server.post(COMPLETIONS, body), "estafet_resume")
