"""The families with recurrent, latent or sparse layers, or several strands, through real servers on --device cuda."""

import os
from types import SimpleNamespace

import pytest
import torch

from harness.families import family_named, make_model
from harness.reference import reference_logprobs, served_logprobs
from harness.server import start_all
from harness.split import (
    ROUTE,
    Pair,
    answer,
    cached_tokens,
    failures,
    instance,
    random_prompt,
    request_for,
    wait_until_idle,
)

# It has KDA, latent attention, a pooled indexer and hyper-connections. ESTAFET_TEST_DEVICE=cuda adds the others.
FAMILIES = ["glm5_next"]
if os.environ.get("ESTAFET_TEST_DEVICE") == "cuda":
    FAMILIES += ["deepseek_v4", "minimax_m3", "granite_hybrid", "qwen4_exp", "deepseek_v32", "lfm2", "kimi_linear"]
    FAMILIES += ["qwen3_5", "deepseek_v2"]
PROMPT = random_prompt(70, seed="mixers")
BODY = request_for(PROMPT, max_tokens=6)
# With so few tokens to choose from, n-grams recur, and some drafts are rejected.
REPETITIVE = request_for(PROMPT[:20], allowed_token_ids=[20, 21], max_tokens=12, temperature=4, seed=4)
DRAFTING = ["--speculative-config", {"method": "ngram", "prompt_lookup_min": 1, "num_speculative_tokens": 3}]


@pytest.fixture(scope="module", params=FAMILIES)
def case(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp(request.param)
    model = make_model(family_named(request.param))
    model.save_pretrained(folder)

    def server(device, *flags, **options):
        return instance(folder, "kv_both", "--device", device, "--skip-tokenizer-init", *flags, **options)

    servers = {
        "alone": server("cuda", "--no-enable-prefix-caching", "--block-size", 48),
        "divided": server(
            "cuda", "-tp", 2, "--max-num-batched-tokens", 23, *DRAFTING, env={"ESTAFET_EMULATOR_ORDER": "backward"}
        ),
        "cpu": server("cpu"),
    }
    with start_all(*servers.values()):
        expected = answer(servers["alone"].post_ok(ROUTE, BODY))
        yield SimpleNamespace(folder=folder, model=model, expected=expected, **servers)
        wait_until_idle(*servers.values())


def test_is_as_close_to_float32_as_transformers_own_bfloat16(case):
    """Rounding flips some choices of rows and experts on either side, which a median leaves out."""
    expected = reference_logprobs(case.model, PROMPT)
    rounded = type(case.model).from_pretrained(case.folder, dtype=torch.bfloat16).eval()
    results = served_logprobs(case.alone, PROMPT, 1).logprobs[:-1], reference_logprobs(rounded, PROMPT)
    ours, theirs = (float((each - expected).abs().median()) for each in results)
    print(f"bfloat16 median error: {ours:.1e}, transformers' own {theirs:.1e}")
    assert ours <= 2 * theirs


def test_ranks_chunks_drafts_and_snapshots_change_no_bit(case):
    replies = [case.divided.post_ok(ROUTE, BODY) for _ in range(2)]
    assert [answer(reply) for reply in replies] == [case.expected] * 2
    assert cached_tokens(replies[1]) == 64
    assert answer(case.divided.post_ok(ROUTE, REPETITIVE)) == answer(case.alone.post_ok(ROUTE, REPETITIVE))
    drafted, accepted = (case.divided.metric(f"spec_decode_num_{kind}_tokens_total") for kind in ("draft", "accepted"))
    assert accepted < drafted


def test_split_between_unequal_ranks_and_blocks(case):
    reply = Pair(case.alone, case.divided).complete(BODY | {"cache_salt": "split"})
    assert answer(reply) == case.expected
    assert cached_tokens(reply) == len(PROMPT) - 1
    assert failures(case.divided) == 0


@pytest.mark.parametrize("names", [("divided", "cpu"), ("cpu", "alone")], ids="-".join)
def test_split_between_a_gpu_and_a_cpu(case, names):
    """The devices round differently, so the reference is `transformers`."""
    reply = Pair(*(getattr(case, name) for name in names)).complete(BODY | {"cache_salt": "-".join(names)})
    assert cached_tokens(reply) == len(PROMPT) - 1
    [(tokens, _, logprobs)] = answer(reply)
    expected = reference_logprobs(case.model, PROMPT + tokens)[-len(tokens) :]
    assert (torch.tensor(logprobs["token_logprobs"]) - expected).abs().quantile(0.5) < 0.1
