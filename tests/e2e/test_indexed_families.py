"""The families whose caches have a row for several tokens: their settings, and splits in the middle of a row."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from safetensors.torch import load_file, save_file

from families.indexed import GLM, QWEN4, V4
from harness.families import COMMON, all_families, make_model, probe, publish
from harness.server import start_all
from harness.split import ROUTE, Pair, answer, failures, instance, random_prompt, request_for, wait_until_idle

FAMILIES = {family.name: family for family in all_families()}
GLM_TEXT = GLM | {"model_type": "glm5_next_text"}
TOKENS = random_prompt(90, seed=0)
PLAIN = ["--skip-tokenizer-init", "--dtype", "float32"]


def dummy_logprobs(folder, config):
    (folder / "config.json").write_text(json.dumps(COMMON | config))
    return probe(folder, TOKENS, dummy=True, block_size=128)


@pytest.mark.parametrize(
    ("config", "key", "value"),
    [
        (GLM_TEXT, "hc_mult", 17),
        (GLM_TEXT, "index_kpool", 7),
        (GLM_TEXT, "indexer_types", ["shared"] * 5),
        (GLM_TEXT | {"indexer_types": None}, "index_topk_pattern", "FSX"),
        (GLM_TEXT, "linear_lower_bound", 1),
        (GLM_TEXT, "qk_rope_head_dim", 8),
        (V4 | {"layer_types": None}, "compress_ratios", [0, 4, 2, 4]),
        (V4, "expert_dtype", "fp4"),
        (V4, "index_head_dim", 4),
        (V4, "n_shared_experts", 2),
        (V4, "norm_topk_prob", False),
        (V4, "o_groups", 3),
        (QWEN4, "eos_token_id", None),
        (QWEN4, "indexer_compress_ratio", 3),
        (QWEN4, "indexer_kv_heads", 2),
        (QWEN4, "ngram_vocab_size_base", 1 << 30),
        (QWEN4, "ple_embed_dim", 50),
        (QWEN4, "ple_layer_ids", [0]),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_setting_that_is_not_implemented_is_named(tmp_path, config, key, value):
    with pytest.raises(AssertionError, match=f"{key} is "):
        dummy_logprobs(tmp_path, config | {key: value})


@pytest.mark.parametrize(
    ("config", "absent"),
    [
        (GLM_TEXT, ["layer_types", "indexer_types", "mlp_layer_types"]),
        (GLM_TEXT | {"index_topk_freq": 3, "index_skip_topk_offset": 1}, ["indexer_types"]),
        (V4 | {"num_hidden_layers": 6}, ["layer_types", "mlp_layer_types", "compress_rates"]),
        (QWEN4, ["layer_types"]),
    ],
)
def test_absent_settings_are_derived_as_transformers_derives_them(tmp_path, config, absent):
    from transformers import AutoConfig

    brief = {key: value for key, value in config.items() if key not in absent}
    derived = AutoConfig.for_model(**json.loads(json.dumps(COMMON | brief))).to_dict()
    spelt_out = brief | {key: derived[key] for key in absent}
    assert dummy_logprobs(tmp_path, brief) == dummy_logprobs(tmp_path, spelt_out)


def test_float8_scales_may_have_deepseek_v4s_name(tmp_path):
    family = FAMILIES["deepseek_v4"]
    make_model(family).save_pretrained(tmp_path / "saved")
    file = publish(family, tmp_path / "saved", tmp_path / "hub") / "model.safetensors"
    tensors = {name: tensor.clone() for name, tensor in load_file(file).items()}
    codes = (tensors["layers.1.attn.wo_a.weight"] * 64).to(torch.float8_e4m3fn)
    save_file(tensors | {"layers.1.attn.wo_a.weight": codes.float() / 64}, file)
    expected = probe(file.parent, TOKENS)
    save_file(
        tensors | {"layers.1.attn.wo_a.weight": codes, "layers.1.attn.wo_a.scale": torch.tensor([[1 / 64]])}, file
    )
    assert probe(file.parent, TOKENS) == expected


def test_a_stored_ngram_head_must_lie_in_its_table(tmp_path):
    make_model(FAMILIES["qwen4_exp"]).save_pretrained(tmp_path)
    tensors = {name: tensor.clone() for name, tensor in load_file(tmp_path / "model.safetensors").items()}
    tensors["model.layers.1.ple.ple_embedding.ngram_heads_offsets"][-1] = 500
    save_file(tensors, tmp_path / "model.safetensors")
    with pytest.raises(AssertionError, match="do not place head 3 in a table of 512 rows"):
        probe(tmp_path, TOKENS)


@pytest.mark.parametrize("name", ["deepseek_v32", "glm5_next", "deepseek_v4", "qwen4_exp"])
def test_splits_at_every_length_between_unequal_blocks_and_ranks(tmp_path, name):
    """Two of the larger blocks hold more than two of any of these models' groups."""
    make_model(FAMILIES[name]).save_pretrained(tmp_path)
    sharded = instance(tmp_path, "kv_both", *PLAIN, "-tp", 2, "--no-enable-prefix-caching")
    whole = instance(tmp_path, "kv_both", *PLAIN, "--block-size", 32, "--no-enable-prefix-caching")

    def check(length):
        # Enough tokens to finish the row that the handover cuts.
        body = request_for(TOKENS[:length], max_tokens=(1 - length) % 16 + 1)
        reply = (Pair(sharded, whole) if length % 3 else Pair(whole, sharded)).complete(body)
        assert answer(reply) == answer(whole.post_ok(ROUTE, body)), length
        assert reply["usage"]["prompt_tokens_details"]["cached_tokens"] == length - 1

    with start_all(sharded, whole), ThreadPoolExecutor(16) as pool:
        list(pool.map(check, range(2, 67)))
        assert failures(sharded) == failures(whole) == 0
        wait_until_idle(sharded, whole)
