"""Logprobs are exactly equal however a request is served."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import serve, wait_until
from harness.layouts import OVERLAP
from harness.split import ROUTE, answer, random_prompt, request_for, wait_until_idle
from make_tiny_checkpoint import make_checkpoint

SHARED = random_prompt(150, seed="shared")
REQUESTS = [
    request_for(random_prompt(1, seed=1), max_tokens=60),
    request_for(random_prompt(16, seed=2), max_tokens=60),
    request_for(random_prompt(33, seed=3), max_tokens=60, temperature=0.9, top_p=0.9, seed=7, presence_penalty=0.4),
    request_for(SHARED, max_tokens=60),
    request_for(SHARED + random_prompt(45, seed=4), max_tokens=60, temperature=1, seed=8, n=3),
    request_for(SHARED[:128], max_tokens=60, echo=True),
    request_for(random_prompt(600, seed=5), max_tokens=40),
]
SETTINGS = {
    "chunks of 7": ["--max-num-batched-tokens", 7],
    "one step": ["--max-num-batched-tokens", 4096],
    "3 threads, blocks of 48": ["--threads", 3, "--block-size", 48],
    "2 threads, blocks of 128": ["--threads", 2, "--block-size", 128, "--long-prefill-token-threshold", 50],
}
MODELS = [
    "llama --dtype bfloat16",
    "qwen2 --dtype float32",
    "qwen3 --dtype bfloat16",
    "qwen2 --quantization int8",
    "qwen3 --quantization int4 --kv-cache-dtype fp8",
]


@pytest.fixture(scope="module", params=MODELS)
def model(request, tmp_path_factory):
    """The arguments of `serve`, and each request's answer when it is alone on a cold cache."""
    family, *precision = request.param.split()
    arguments = [make_checkpoint(tmp_path_factory.mktemp(family), family), *precision]
    with serve(*arguments, "--no-enable-prefix-caching") as server:
        alone = [answer(server.post_ok(ROUTE, body)) for body in REQUESTS]
        assert server.metric("prefix_cache_hits_total") == 0
    assert alone[3] != alone[5]
    return arguments, alone


def all_at_once(server):
    with ThreadPoolExecutor(len(REQUESTS)) as pool:
        return list(pool.map(lambda body: answer(server.post_ok(ROUTE, body)), REQUESTS))


@pytest.mark.parametrize("flags", SETTINGS.values(), ids=SETTINGS)
def test_batched_chunked_and_from_the_prefix_cache(model, flags):
    arguments, alone = model
    with serve(*arguments, *flags) as server:
        assert all_at_once(server) == alone
        hits = server.metric("prefix_cache_hits_total")
        assert all_at_once(server) == alone
        assert server.metric("prefix_cache_hits_total") >= hits + 512


@pytest.mark.parametrize("caching", ["--enable-prefix-caching", "--no-enable-prefix-caching"])
def test_after_preemption(model, caching):
    arguments, alone = model
    with serve(*arguments, caching, "--num-gpu-blocks-override", 40, "--max-model-len", 640) as server:
        # The prompts of one request arrive together, and these outgrow the cache together.
        crowd = server.post_ok(ROUTE, {**REQUESTS[1], "prompt": [REQUESTS[1]["prompt"]] * 20})
        assert server.metric("num_preemptions_total") > 0
        assert answer(crowd) == alone[1] * 20
        assert all_at_once(server) == alone
        wait_until_idle(server)


def test_with_overlapping_steps(model):
    arguments, alone = model
    small = ["--num-gpu-blocks-override", 40, "--max-model-len", 640, "--max-num-batched-tokens", 100]
    with serve(*arguments, *small, env=OVERLAP) as server:
        crowd = server.post_ok(ROUTE, {**REQUESTS[1], "prompt": [REQUESTS[1]["prompt"]] * 20})
        assert server.metric("num_preemptions_total") > 0
        assert answer(crowd) == alone[1] * 20
        assert all_at_once(server) == alone
        assert all_at_once(server) == alone
        wait_until_idle(server)


@pytest.mark.parametrize("precision", ["--dtype=bfloat16", "--quantization=int8"])
def test_on_emulated_amx(tiny_model, precision):
    env = {"ESTAFET_CPU_ISA": "amx_emulated"}
    with serve(tiny_model, precision, "--no-enable-prefix-caching", env=env) as server:
        if "cpu-amx_emulated-" not in server.log:
            pytest.skip("the software tiles need AVX-512 with VNNI")
        alone = [answer(server.post_ok(ROUTE, body)) for body in REQUESTS]
    with serve(tiny_model, precision, "--threads", 2, "--max-num-batched-tokens", 45, env=env) as server:
        assert all_at_once(server) == alone
        assert all_at_once(server) == alone


def test_a_cache_salt_keeps_prefixes_apart(tiny_model):
    with serve(tiny_model, "--enable-prompt-tokens-details") as server:
        replies = [server.complete(SHARED, cache_salt=salt) for salt in ("a", "b", "a")]
    assert [reply["usage"]["prompt_tokens_details"]["cached_tokens"] for reply in replies] == [0, 0, 144]


def test_lower_priority_values_run_first(tiny_model):
    """The order shows in the prefix cache: only the first to run finds it empty."""
    with (
        serve(tiny_model, "--max-num-seqs", 1, "--enable-prompt-tokens-details") as server,
        ThreadPoolExecutor(3) as pool,
    ):
        replies = {}
        with server.stream(ROUTE, request_for([11], max_tokens=4000, n=16, priority=-9)) as blocker:
            next(blocker)
            for waiting, priority in enumerate((5, -1, 2), start=1):
                replies[priority] = pool.submit(server.complete, SHARED, priority=priority)
                wait_until(lambda count=waiting: server.metric("num_requests_waiting") >= 15 + count)
        cached = {
            key: reply.result()["usage"]["prompt_tokens_details"]["cached_tokens"] for key, reply in replies.items()
        }
    assert cached == {5: 144, -1: 0, 2: 144}
