"""--device cuda through real servers. They are emulated here, and tools/gpu_check.py runs the same on a GPU."""

import json
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
import torch

from harness import Server, serve, start_all
from harness.families import family_named, make_model
from harness.reference import assert_bfloat16_parity, load_reference, mean_error, reference_logprobs, served_logprobs
from harness.split import (
    HOST_BUFFER,
    ROUTE,
    Pair,
    answer,
    cached_tokens,
    failures,
    instance,
    random_prompt,
    request_for,
    transferred,
    wait_until_idle,
)
from harness.tiers import offloading, serve_tiers, wait_until_stored
from make_tiny_checkpoint import make_checkpoint

GPU = ["--device", "cuda"]
BARE = [*GPU, "--skip-tokenizer-init"]
# It crosses the edge of one of attention's spans.
PROMPT = random_prompt(270, seed="gpu")
REQUESTS = [
    request_for(PROMPT, max_tokens=5),
    request_for(PROMPT[:250], temperature=1, top_k=20, top_p=0.9, seed=8, n=2),
    request_for(random_prompt(1, seed=2), max_tokens=12, repetition_penalty=1.3, presence_penalty=0.5),
    request_for(random_prompt(33, seed=3), max_tokens=3, prompt_logprobs=1, logit_bias={"20": 3}),
]
# These prompts arrive together, and outgrow a cache of 18 pages together.
CROWD = request_for([random_prompt(30, seed=seed) for seed in range(7)], max_tokens=20)
SMALL = ["--num-gpu-blocks-override", 18, "--max-model-len", 288, "--max-num-batched-tokens", 45]
MODELS = {
    "llama": "biases",
    "llama, heads of 48": "wide-heads",
    "mistral": "window",
    "qwen2": "yarn",
    "qwen3": "tied",
    "gemma3": None,
}


def write_checkpoint(folder, name):
    if name == "gemma3":
        make_model(family_named(name)).save_pretrained(folder)
        return folder
    return make_checkpoint(folder, name.partition(",")[0], variant=MODELS[name])


def answers(server, bodies=REQUESTS):
    return [answer(server.post_ok(ROUTE, body)) for body in bodies]


@pytest.mark.parametrize("name", MODELS)
def test_a_family_agrees_with_transformers_and_with_itself(tmp_path, name):
    folder = write_checkpoint(tmp_path, name)
    alone = serve(folder, *BARE, "--no-enable-prefix-caching", "--enforce-eager", "--block-size", 48)
    crowded = serve(folder, *BARE, *SMALL, env={"ESTAFET_EMULATOR_ORDER": "shuffled"})
    with start_all(alone, crowded):
        served = served_logprobs(alone, PROMPT[:150], 16)
        assert_bfloat16_parity(served, load_reference(folder), load_reference(folder, "bfloat16"))
        expected = answers(alone)
        with ThreadPoolExecutor(len(REQUESTS)) as pool:
            assert list(pool.map(lambda body: answer(crowded.post_ok(ROUTE, body)), REQUESTS)) == expected
        wait_until_idle(alone, crowded)


@pytest.fixture(scope="module", params=["qwen3", "gemma3"])
def case(request, tmp_path_factory):
    """Each server plays several parts, since starting one costs more than its requests do."""
    folder = write_checkpoint(tmp_path_factory.mktemp(request.param), request.param)
    ngram = ["--speculative-config", {"method": "ngram", "prompt_lookup_min": 1, "num_speculative_tokens": 4}]
    draft = ["--speculative-config", {"model": str(folder), "num_speculative_tokens": 3}]
    hopper = {"ESTAFET_EMULATOR_ARCHITECTURE": 90}
    servers = {
        "alone": instance(folder, "kv_both", *BARE, "--no-enable-prefix-caching", "--block-size", 48, env=hopper),
        "small": instance(folder, "kv_both", *BARE, *SMALL, env=hopper | {"VLLM_KV_CACHE_LAYOUT": "LHBNC"}),
        "staging": instance(folder, "kv_both", *BARE, "--block-size", 128, config=HOST_BUFFER, env=hopper),
        "pusher": instance(folder, "kv_producer", *BARE, "--max-num-batched-tokens", 100, mode="push"),
        "receiver": instance(folder, "kv_consumer", *BARE, *draft, "--block-size", 32, mode="push"),
        "tiered": serve_tiers(folder, offloading(folder / "kv"), *BARE, *ngram, env={"VLLM_SERVER_DEV_MODE": 1}),
        "cpu": instance(folder, "kv_both", "--device", "cpu", "--skip-tokenizer-init"),
    }
    with start_all(*servers.values()):
        yield SimpleNamespace(folder=folder, expected=answers(servers["alone"]), **servers)
        wait_until_idle(*servers.values())


def test_from_the_prefix_cache_and_after_preemption(case):
    replies = [case.small.post_ok(ROUTE, REQUESTS[0]) for _ in range(2)]
    assert [answer(reply) for reply in replies] == case.expected[:1] * 2
    assert cached_tokens(replies[1]) == 256
    assert answers(case.small, [CROWD]) == answers(case.alone, [CROWD])
    assert case.small.metric("num_preemptions_total") > 0


def test_loaded_from_a_tier(case):
    case.tiered.post_ok(ROUTE, REQUESTS[0])
    wait_until_stored(case.tiered)
    case.tiered.post("/reset_prefix_cache").raise_for_status()
    assert answers(case.tiered, REQUESTS[:1]) == case.expected[:1]
    assert case.tiered.metric("external_prefix_cache_hits_total") >= 256


def test_with_either_drafter(case):
    """With so few tokens to choose from, n-grams recur."""
    body = request_for(random_prompt(45, seed=5), allowed_token_ids=[20, 21, 22], max_tokens=24, temperature=2, seed=4)
    for server in (case.tiered, case.receiver):
        assert answers(server, [body]) == answers(case.alone, [body])
        assert server.metric("spec_decode_num_accepted_tokens_total") > 0


@pytest.mark.parametrize("names", [("small", "staging"), ("staging", "small"), ("pusher", "receiver")], ids="-".join)
def test_split_between_gpus(case, names):
    pair = Pair(*(getattr(case, name) for name in names), mode="push" if "pusher" in names else "pull")
    before = transferred(pair.decode)
    replies = [pair.complete(body | {"cache_salt": "-".join(names)}) for body in REQUESTS[:3]]
    assert [answer(reply) for reply in replies] == case.expected[:3]
    assert transferred(pair.decode) >= before + len(PROMPT) - 1
    assert failures(pair.decode) == 0


@pytest.mark.parametrize("names", [("staging", "cpu"), ("cpu", "small")], ids="-".join)
def test_split_between_a_gpu_and_a_cpu(case, names):
    """The devices round differently, so the reference is `transformers`."""
    reply = Pair(*(getattr(case, name) for name in names)).complete(REQUESTS[0] | {"cache_salt": "-".join(names)})
    assert cached_tokens(reply) == len(PROMPT) - 1
    [(tokens, _, logprobs)] = answer(reply)
    expected = reference_logprobs(load_reference(case.folder), PROMPT + tokens)[-len(tokens) :]
    assert mean_error(torch.tensor(logprobs["token_logprobs"]), expected) < 0.05


def test_a_grammar_beside_a_free_request(tiny_model):
    schema = {"type": "object", "properties": {"n": {"enum": [1, 2]}}, "required": ["n"], "additionalProperties": False}
    bound = {"prompt": "Hello", "max_tokens": 40, "seed": 1, "structured_outputs": {"json": schema}}
    with serve(tiny_model, *GPU) as server, ThreadPoolExecutor(2) as pool:
        alone = [server.post_ok(ROUTE, body)["choices"] for body in (bound, REQUESTS[2])]
        assert json.loads(alone[0][0]["text"])["n"] in (1, 2)
        assert list(pool.map(lambda body: server.post_ok(ROUTE, body)["choices"], (bound, REQUESTS[2]))) == alone


@pytest.mark.parametrize("devices", [("cuda", "cpu"), ("cpu", "cuda"), ("cuda", "cuda")], ids="-".join)
def test_up_gives_each_role_its_device(tiny_model, devices):
    flags = ["--prefill-device", devices[0], "--decode-device", devices[1], "--kv-cache-memory-bytes", "64M"]
    with Server("up", tiny_model, *flags, "--max-model-len", 512) as server:
        [(tokens, _, logprobs)] = answer(server.post_ok(ROUTE, REQUESTS[0]))
        assert server.log.count("passed the start-up check in") == devices.count("cuda")
    expected = reference_logprobs(load_reference(tiny_model), PROMPT + tokens)[-len(tokens) :]
    assert mean_error(torch.tensor(logprobs["token_logprobs"]), expected) < 0.05
