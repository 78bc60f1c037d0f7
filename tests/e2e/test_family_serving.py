"""Each family through real servers: `transformers`' logprobs, and the very same bits however it is served."""

import os
from types import SimpleNamespace

import pytest
import torch

from harness.families import all_families, make_model
from harness.reference import FLOAT32_TOLERANCE, mean_error, reference_logprobs
from harness.server import start_all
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

FAMILIES = [family for family in all_families() if not family.variant]
PROMPT = random_prompt(150, seed="family")
REQUESTS = [
    request_for(PROMPT),
    request_for(PROMPT + random_prompt(21, seed=1), temperature=1, seed=8, n=2),
    request_for(random_prompt(1, seed=2), max_tokens=20),
    request_for(random_prompt(33, seed=3)),
    request_for(random_prompt(64, seed=4)),
]
# These prompts arrive together, and outgrow a cache of 12 pages of 16 tokens together.
CROWD = request_for([random_prompt(30, seed=seed) for seed in range(4)], max_tokens=40)
SMALL_CACHE = ["--num-gpu-blocks-override", 12, "--max-model-len", 192]
# A GPU has no float32, and in bfloat16 some choices of experts and rows fall the other way.
DTYPE, TOLERANCE = (
    ("bfloat16", 0.2) if os.environ.get("ESTAFET_TEST_DEVICE") == "cuda" else ("float32", FLOAT32_TOLERANCE)
)
PLAIN = ["--skip-tokenizer-init", "--dtype", DTYPE]
QUANTISED = ["--skip-tokenizer-init", "--quantization", "int8", "--kv-cache-dtype", "fp8"]
LARGE_BLOCKS = ["--block-size", 128, "--prefix-match-unit", 16]
DRAFTING = ["--speculative-config", {"method": "ngram", "prompt_lookup_min": 1, "num_speculative_tokens": 5}]


def answers(server, bodies):
    return [answer(server.post_ok(ROUTE, body)) for body in bodies]


@pytest.fixture(scope="module", params=FAMILIES, ids=lambda family: family.name)
def case(request, tmp_path_factory):
    """Each server plays several parts, since starting one costs more than its requests do."""
    folder = tmp_path_factory.mktemp(request.param.name)
    model = make_model(request.param)
    model.save_pretrained(folder)
    servers = {
        "alone": instance(folder, "kv_both", *PLAIN, "--no-enable-prefix-caching", "--block-size", 48),
        "small": instance(folder, "kv_both", *PLAIN, *SMALL_CACHE, "--max-num-batched-tokens", 23),
        "staging": instance(folder, "kv_both", *PLAIN, *LARGE_BLOCKS, "--threads", 2, config=HOST_BUFFER),
        "pusher": instance(folder, "kv_producer", *QUANTISED, "--max-num-batched-tokens", 40, mode="push"),
        "receiver": instance(folder, "kv_consumer", *QUANTISED, "--block-size", 32, mode="push"),
        "tiered": serve_tiers(folder, offloading(folder / "kv"), *PLAIN, *DRAFTING, env={"VLLM_SERVER_DEV_MODE": 1}),
    }
    with start_all(*servers.values()):
        yield SimpleNamespace(model=model, expected=answers(servers["alone"], REQUESTS), **servers)
        wait_until_idle(*servers.values())


def test_served_logprobs_match_transformers(case):
    token_ids, _, logprobs = case.expected[0][0]
    expected = reference_logprobs(case.model, PROMPT + token_ids)[-len(token_ids) :]
    assert mean_error(torch.tensor(logprobs["token_logprobs"]), expected) < TOLERANCE


@pytest.mark.parametrize("name", ["small", "staging"])
def test_chunked_and_from_the_prefix_cache(case, name):
    server = getattr(case, name)
    first, again = (server.post_ok(ROUTE, REQUESTS[0] | {"max_tokens": 1, "cache_salt": name}) for _ in range(2))
    assert answer(first) == answer(again)
    assert (cached_tokens(first), cached_tokens(again)) == (0, 144)
    assert answers(server, REQUESTS + REQUESTS) == case.expected * 2


def test_batched_and_preempted(case):
    alone = [answers(case.alone, [CROWD | {"prompt": prompt}])[0][0] for prompt in CROWD["prompt"]]
    assert answers(case.alone, [CROWD]) == answers(case.small, [CROWD]) == [alone]
    assert case.small.metric("num_preemptions_total") > 0


def test_loaded_from_a_tier(case):
    for body, expected, cached in zip(REQUESTS, case.expected, [144, 160], strict=False):
        case.tiered.post_ok(ROUTE, body | {"n": 1, "max_tokens": 1})
        wait_until_stored(case.tiered)
        case.tiered.post("/reset_prefix_cache").raise_for_status()
        before = case.tiered.metric("external_prefix_cache_hits_total")
        assert answers(case.tiered, [body]) == [expected]
        assert case.tiered.metric("external_prefix_cache_hits_total") >= before + cached


def test_with_drafts_that_are_partly_rejected(case):
    """With so few tokens to choose from, n-grams recur."""
    body = request_for(random_prompt(45, seed=5), allowed_token_ids=[20, 21, 22], max_tokens=40, temperature=2, seed=4)
    assert answers(case.tiered, [body]) == answers(case.alone, [body])
    drafted, accepted = (case.tiered.metric(f"spec_decode_num_{kind}_tokens_total") for kind in ("draft", "accepted"))
    assert 0 < accepted < drafted


def check_split(pair, bodies, expected):
    before = transferred(pair.decode)
    replies = [pair.complete(body) for body in bodies]
    assert [answer(reply) for reply in replies] == expected
    assert cached_tokens(replies[0]) == len(PROMPT) - 1
    assert transferred(pair.decode) >= before + len(PROMPT) - 1
    assert failures(pair.decode) == 0


@pytest.mark.parametrize("names", [("small", "staging"), ("staging", "small"), ("staging", "alone")], ids="-".join)
def test_pulled_between_unequal_blocks(case, names):
    bodies = [body | {"cache_salt": "-".join(names)} for body in REQUESTS]
    check_split(Pair(*(getattr(case, name) for name in names)), bodies + bodies[:1], case.expected + case.expected[:1])


def test_quantised_and_pushed_between_unequal_blocks(case):
    expected = answers(case.receiver, [body | {"cache_salt": str(index)} for index, body in enumerate(REQUESTS)])
    assert expected != case.expected
    check_split(Pair(case.pusher, case.receiver, "push"), REQUESTS, expected)
    assert answers(case.receiver, REQUESTS) == expected
