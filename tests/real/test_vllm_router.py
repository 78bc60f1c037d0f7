"""A pair behind PyPI's vllm-router, in its prefill/decode mode."""

import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import httpx
import openai
import pytest

from harness import free_port, serve, start_all, wait_until
from harness.moriio import moriio_instance
from harness.split import failures, instance, transferred, wait_until_idle

QUESTIONS = ["What is the capital of France?", "Name three colours.", "Count to five.", "Who wrote Hamlet?"]
ROLES = ("kv_producer", "kv_consumer")


def ask(url, model, question, stream):
    client = openai.OpenAI(base_url=f"{url}/v1", api_key="none", max_retries=0)
    messages = [{"role": "user", "content": question}]
    reply = client.chat.completions.create(model=model, messages=messages, max_tokens=12, temperature=0, stream=stream)
    if stream:
        return "".join(chunk.choices[0].delta.content or "" for chunk in reply if chunk.choices)
    return reply.choices[0].message.content


def serves(url, model):
    try:
        body = {"model": model, "prompt": "Hello there", "max_tokens": 1}
        return httpx.post(f"{url}/v1/completions", json=body, timeout=60, trust_env=False).status_code == 200
    except httpx.TransportError:
        return False


@contextmanager
def vllm_router(*flags):
    port = free_port()
    url = f"http://127.0.0.1:{port}"
    command = [Path(sys.executable).with_name("vllm-router"), "--vllm-pd-disaggregation", *flags]
    command += ["--host", "127.0.0.1", "--port", str(port), "--worker-startup-check-interval", "1"]
    command += ["--prometheus-host", "127.0.0.1", "--prometheus-port", str(free_port())]
    with subprocess.Popen(command) as router:
        try:
            yield url
        finally:
            router.kill()


def check_replies(url, model, expected, prefill, decode):
    wait_until(lambda: serves(url, model), "vllm-router", interval=0.2)
    moved, prompt_tokens = transferred(decode), decode.metric("prompt_tokens_total")
    assert [ask(url, model, question, index % 2 == 1) for index, question in enumerate(QUESTIONS)] == expected
    assert transferred(decode) - moved == decode.metric("prompt_tokens_total") - prompt_tokens - len(QUESTIONS)
    assert failures(decode) == 0
    wait_until_idle(prefill, decode)


@pytest.fixture(scope="module")
def expected(real_model):
    with serve(real_model) as server:
        return [ask(server.url, real_model, question, stream=False) for question in QUESTIONS]


@pytest.mark.parametrize("mode", ["pull", "push"])
def test_replies_equal_one_servers(real_model, expected, mode):
    sides = [instance(real_model, role, "--no-enable-prefix-caching", mode=mode) for role in ROLES]
    with start_all(*sides), vllm_router("--prefill", sides[0].url, "--decode", sides[1].url) as url:
        check_replies(url, real_model, expected, *sides)


@pytest.mark.parametrize("mode", ["WRITE", "READ"])
def test_moriio_instances_register_and_serve(real_model, expected, mode):
    port = free_port()
    sides = [moriio_instance(real_model, role, mode, port, "--no-enable-prefix-caching") for role in ROLES]
    flags = ["--kv-connector", "moriio", "--vllm-discovery-address", f"127.0.0.1:{port}"]
    with start_all(*sides), vllm_router(*flags) as url:
        check_replies(url, real_model, expected, *sides)
