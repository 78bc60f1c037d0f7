"""A pair behind PyPI's vllm-router, in its prefill/decode mode."""

import subprocess
import sys
from pathlib import Path

import httpx
import openai
import pytest

from harness import free_port, serve, start_all, wait_until
from harness.split import failures, instance, transferred, wait_until_idle

QUESTIONS = ["What is the capital of France?", "Name three colours.", "Count to five.", "Who wrote Hamlet?"]


def ask(url, model, question, stream):
    client = openai.OpenAI(base_url=f"{url}/v1", api_key="none", max_retries=0)
    messages = [{"role": "user", "content": question}]
    reply = client.chat.completions.create(model=model, messages=messages, max_tokens=12, temperature=0, stream=stream)
    if stream:
        return "".join(chunk.choices[0].delta.content or "" for chunk in reply if chunk.choices)
    return reply.choices[0].message.content


def is_healthy(url):
    try:
        return httpx.get(f"{url}/health", trust_env=False).status_code == 200
    except httpx.TransportError:
        return False


@pytest.fixture(scope="module")
def expected(real_model):
    with serve(real_model) as server:
        return [ask(server.url, real_model, question, stream=False) for question in QUESTIONS]


@pytest.mark.parametrize("mode", ["pull", "push"])
def test_replies_equal_one_servers(real_model, expected, mode):
    sides = [
        instance(real_model, role, "--no-enable-prefix-caching", mode=mode) for role in ("kv_producer", "kv_consumer")
    ]
    port = free_port()
    url = f"http://127.0.0.1:{port}"
    with start_all(*sides) as (prefill, decode):
        command = [Path(sys.executable).with_name("vllm-router"), "--vllm-pd-disaggregation"]
        command += ["--prefill", prefill.url, "--decode", decode.url, "--worker-startup-check-interval", "1"]
        command += ["--host", "127.0.0.1", "--port", str(port), "--prometheus-port", str(free_port())]
        with subprocess.Popen(command) as router:
            try:
                wait_until(lambda: is_healthy(url), "vllm-router")
                replies = [ask(url, real_model, question, index % 2 == 1) for index, question in enumerate(QUESTIONS)]
            finally:
                router.kill()
        assert replies == expected
        assert transferred(decode) == decode.metric("prompt_tokens_total") - len(QUESTIONS)
        assert failures(decode) == 0
        wait_until_idle(prefill, decode)
