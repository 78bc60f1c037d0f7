"""The families with an indexer, whose caches may have a row for several tokens."""

import json
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest
import torch
from safetensors.torch import load_file, save_file

from families.indexed import GLM, QWEN4, V4
from harness import expect_startup_failure, serve, start_all
from harness.families import COMMON, family_named, make_model, probe
from harness.layouts import SMALL_STEPS
from harness.reference import FLOAT32_TOLERANCE, mean_error, reference_logprobs
from harness.split import (
    HOST_BUFFER,
    ROUTE,
    Pair,
    answer,
    cached_tokens,
    check_moved,
    failures,
    instance,
    random_prompt,
    request_for,
    wait_until_idle,
)
from harness.tiers import offloading, serve_tiers, wait_until_stored

NAMES = ["deepseek_v32", "glm5_next", "deepseek_v4", "qwen4_exp"]
TOKENS = random_prompt(90, seed=0)
PLAIN = ["--skip-tokenizer-init", "--dtype", "float32"]
DUMMY = ["--skip-tokenizer-init", "--load-format", "dummy"]
REAL_V4 = V4 | {"compress_rates": None}
ODD_RATIOS = {
    "glm5_next": GLM | {"model_type": "glm5_next_text", "index_kpool": 3},
    "deepseek_v4": V4 | {"compress_rates": {"compressed_sparse_attention": 3, "heavily_compressed_attention": 12}},
    "qwen4_exp": QWEN4 | {"indexer_budget": 36, "indexer_compress_ratio": 12},
}


def configured(folder, config):
    (folder / "config.json").write_text(json.dumps(COMMON | config))
    return folder


def test_a_stored_ngram_head_must_lie_in_its_table(tmp_path):
    make_model(family_named("qwen4_exp")).save_pretrained(tmp_path)
    tensors = {name: tensor.clone() for name, tensor in load_file(tmp_path / "model.safetensors").items()}
    tensors["model.layers.1.ple.ple_embedding.ngram_heads_offsets"][-1] = 500
    save_file(tensors, tmp_path / "model.safetensors")
    with pytest.raises(AssertionError, match="do not place head 3 in a table of 512 rows"):
        probe(tmp_path, TOKENS)


@pytest.mark.filterwarnings("ignore:Initializing zero-element")
def test_absent_shared_experts_may_be_saved_as_empty_tensors(tmp_path):
    family = family_named("deepseek_v32")
    model = make_model(replace(family, config=family.config | {"n_shared_experts": 0}))
    model.save_pretrained(tmp_path)
    assert load_file(tmp_path / "model.safetensors")["model.layers.1.mlp.shared_experts.up_proj.weight"].numel() == 0
    assert mean_error(torch.tensor(probe(tmp_path, TOKENS)), reference_logprobs(model, TOKENS)) < FLOAT32_TOLERANCE


@pytest.mark.parametrize("name", NAMES)
def test_splits_at_every_length_between_unequal_blocks_and_ranks(tmp_path, name):
    """Two of the larger blocks hold more than two of any of these models' groups."""
    make_model(family_named(name)).save_pretrained(tmp_path)
    sharded = instance(tmp_path, "kv_both", *PLAIN, "-tp", 2, "--no-enable-prefix-caching")
    whole = instance(tmp_path, "kv_both", *PLAIN, "--block-size", 32, "--no-enable-prefix-caching")

    def check(length):
        # Enough tokens to finish the row that the handover cuts.
        body = request_for(TOKENS[:length], max_tokens=(1 - length) % 16 + 1)
        reply = (Pair(sharded, whole) if length % 3 else Pair(whole, sharded)).complete(body)
        check_moved(reply, body, whole)

    with start_all(sharded, whole), ThreadPoolExecutor(16) as pool:
        list(pool.map(check, range(2, 67)))
        assert failures(sharded) == failures(whole) == 0
        wait_until_idle(sharded, whole)


@pytest.mark.parametrize("name", NAMES)
def test_quantised_drafted_and_from_disk_in_every_kind_of_parallelism_at_once(tmp_path, name):
    model = tmp_path / "model"
    make_model(family_named(name)).save_pretrained(model)
    flags = [model, offloading(tmp_path / "kv", cpu_bytes_to_use=0), "--skip-tokenizer-init"]
    flags += ["--quantization", "int4", "--kv-cache-dtype", "fp8"]
    drafting = ["--speculative-config", {"model": str(model), "num_speculative_tokens": 3}]
    whole = serve_tiers(*flags)
    sharded = serve_tiers(*flags, *SMALL_STEPS, *drafting, "-tp", 2, "-pp", 2, "-ep")
    with start_all(whole, sharded):
        for seed, (writer, reader) in enumerate([(whole, sharded), (sharded, whole)]):
            body = request_for(random_prompt(150, seed=seed), max_tokens=20)
            computed = writer.post_ok(ROUTE, body)
            wait_until_stored(writer)
            loaded = reader.post_ok(ROUTE, body)
            assert answer(loaded) == answer(computed)
            assert cached_tokens(loaded) == 144
        assert sharded.metric("spec_decode_num_accepted_tokens_total") > 0
        wait_until_idle(whole, sharded)


def test_the_default_block_size_rises_for_the_model_and_its_drafter(tmp_path):
    """DeepSeek-V4's real ratio is 128."""
    model = configured(tmp_path, REAL_V4)
    drafting = ["--speculative-config", {"model": str(model), "num_speculative_tokens": 3}]
    prefill = instance(model, "kv_both", *DUMMY, "--block-size", 256, "--no-enable-prefix-caching", config=HOST_BUFFER)
    decode = instance(model, "kv_both", *DUMMY, *drafting, "--prefix-match-unit", 16)
    with start_all(prefill, decode):
        for length in (127, 128, 129, 130, 255, 257):
            body = request_for(random_prompt(length, seed=length))
            expected = answer(prefill.post_ok(ROUTE, body))
            assert answer(Pair(prefill, decode).complete(body)) == answer(decode.post_ok(ROUTE, body)) == expected
        wait_until_idle(prefill, decode)


@pytest.mark.parametrize("name", ODD_RATIOS)
def test_a_ratio_of_three_or_twelve_needs_blocks_of_48(tmp_path, name):
    model = configured(tmp_path, ODD_RATIOS[name])
    expect_startup_failure(serve(model, *DUMMY, "--block-size", 32), "--block-size must be a multiple of 48")
    usual, larger = (instance(model, "kv_both", *DUMMY, *flags) for flags in ([], ["--block-size", 96]))
    with start_all(usual, larger):
        body = request_for(random_prompt(101, seed=1), max_tokens=14)
        expected = answer(usual.post_ok(ROUTE, body))
        assert answer(Pair(usual, larger).complete(body)) == answer(larger.post_ok(ROUTE, body)) == expected
