"""The official client against a real chat model."""

import openai
import pytest

from harness import serve

QUESTION = [{"role": "user", "content": "What is the capital of France?"}]


@pytest.fixture(scope="module")
def client(real_model):
    with serve(real_model, "--max-model-len", 1024, "--threads", 2) as server:
        yield openai.OpenAI(base_url=f"{server.url}/v1", api_key="none", max_retries=0)


def test_the_model_is_listed(client, real_model):
    assert [model.id for model in client.models.list()] == [real_model]


def test_a_chat_ends_by_itself_and_streams_the_same_text(client, real_model):
    request = {"model": real_model, "messages": QUESTION, "temperature": 0, "max_completion_tokens": 100}
    whole = client.chat.completions.create(**request)
    assert "Paris" in whole.choices[0].message.content
    assert whole.choices[0].finish_reason == "stop"

    *chunks, last = client.chat.completions.create(**request, stream=True, stream_options={"include_usage": True})
    assert "".join(chunk.choices[0].delta.content for chunk in chunks) == whole.choices[0].message.content
    assert last.usage == whole.usage


def test_logprob_bytes_spell_the_answer(client, real_model):
    request = {"model": real_model, "messages": QUESTION, "temperature": 0, "max_completion_tokens": 5}
    choice = client.chat.completions.create(**request, logprobs=True, top_logprobs=2).choices[0]
    assert b"".join(bytes(entry.bytes) for entry in choice.logprobs.content).decode() == choice.message.content
    assert all(entry.logprob == entry.top_logprobs[0].logprob for entry in choice.logprobs.content)


@pytest.mark.filterwarnings("ignore:deprecated")
def test_a_completion_stops_at_a_string(client, real_model):
    choice = client.completions.create(model=real_model, prompt="1, 2, 3, 4,", temperature=0, stop=", 7").choices[0]
    assert (choice.text, choice.finish_reason) == (" 5, 6", "stop")


def test_errors_arrive_as_the_clients_own_types(client, real_model):
    with pytest.raises(openai.NotFoundError):
        client.chat.completions.create(model="other", messages=QUESTION)
    with pytest.raises(openai.BadRequestError) as refusal:
        client.chat.completions.create(model=real_model, messages=QUESTION, max_completion_tokens=5000)
    assert refusal.value.param == "max_completion_tokens"
