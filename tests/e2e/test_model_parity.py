"""Every family and variant against `transformers`, on tiny random checkpoints. `pytest -rP` shows the errors."""

import random

import pytest

from harness import serve
from harness.reference import (
    FLOAT32_TOLERANCE,
    assert_bfloat16_parity,
    assert_float32_parity,
    load_reference,
    mean_error,
    reference_logprobs,
    served_logprobs,
)
from make_tiny_checkpoint import FAMILIES, VARIANTS, make_checkpoint

PROMPT = random.Random(0).choices(range(3, 500), k=150)
GENERATED = 24

WINDOWS = [("mistral", "window"), ("qwen2", "upper-window"), ("qwen3", "alternating-window")]
SCALINGS = [("llama", "linear"), ("llama", "llama3"), ("qwen2", "yarn"), ("llama", "longrope")]
CASES = [
    *((family, None) for family in FAMILIES),
    *WINDOWS,
    *SCALINGS,
    *(("llama", variant) for variant in ("tied", "biases", "wide-heads", "dynamic")),
    *(("qwen3", variant) for variant in ("tied", "biases", "yarn")),
]


def served(folder, *flags, dtype="float32", prompt=PROMPT):
    with serve(folder, "--dtype", dtype, "--skip-tokenizer-init", *flags) as server:
        return served_logprobs(server, prompt, GENERATED)


@pytest.mark.parametrize(("family", "variant"), CASES)
def test_logprobs_match_as_published(tmp_path, family, variant):
    make_checkpoint(tmp_path, family, variant=variant)
    reference = load_reference(tmp_path)
    assert_float32_parity(served(tmp_path), reference)
    assert_bfloat16_parity(served(tmp_path, dtype="bfloat16"), reference, load_reference(tmp_path, "bfloat16"))


@pytest.mark.parametrize(("family", "variant"), [*WINDOWS, *SCALINGS, ("qwen3", "tied")])
def test_logprobs_match_after_save_pretrained(tmp_path, family, variant):
    reference = load_reference(make_checkpoint(tmp_path / "published", family, variant=variant, dtype="float32"))
    reference.save_pretrained(tmp_path / "saved", max_shard_size="300KB")
    assert (tmp_path / "saved/model.safetensors.index.json").exists()
    assert_float32_parity(served(tmp_path / "saved"), reference)


@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_logprobs_match_for_each_stored_dtype(tmp_path, dtype):
    make_checkpoint(tmp_path, "qwen2", dtype=dtype, shards=3, spelling="save_pretrained")
    reference = load_reference(tmp_path)
    assert_float32_parity(served(tmp_path), reference)
    assert_bfloat16_parity(served(tmp_path, dtype="bfloat16"), reference, load_reference(tmp_path, "bfloat16"))


@pytest.mark.parametrize(
    "options",
    [
        {"attention_factor": 0.9, "beta_fast": 8, "beta_slow": 2},
        {"mscale": 1.0, "mscale_all_dim": 0.5, "truncate": False},
        {"attn_factor": 0.8782488562869419},
    ],
)
def test_yarn_options(tmp_path, options):
    make_checkpoint(tmp_path, "qwen3", config_overrides={"rope_scaling": VARIANTS["yarn"]["rope_scaling"] | options})
    assert_float32_parity(served(tmp_path), load_reference(tmp_path))


@pytest.mark.parametrize("scaling", ["dynamic", "longrope"])
def test_a_long_max_model_len_selects_the_frequencies_of_the_longest_sequence(tmp_path, scaling):
    length = len(PROMPT) + GENERATED
    dynamic = {"max_position_embeddings": length // 2, "rope_scaling": {"type": "dynamic", "factor": 2.0}}
    longrope = {"rope_scaling": VARIANTS["longrope"]["rope_scaling"] | {"original_max_position_embeddings": 64}}
    make_checkpoint(tmp_path, config_overrides=dynamic if scaling == "dynamic" else longrope)
    assert_float32_parity(served(tmp_path, "--max-model-len", length), load_reference(tmp_path))


def test_hf_overrides_in_the_published_spelling_apply_to_a_saved_checkpoint(tmp_path):
    plain = make_checkpoint(tmp_path / "plain", "qwen2", spelling="save_pretrained")
    scaled = make_checkpoint(tmp_path / "scaled", "qwen2", variant="yarn")
    assert_float32_parity(served(plain, "--hf-overrides", VARIANTS["yarn"]), load_reference(scaled))


def test_a_long_prompt_in_chunks(tmp_path):
    make_checkpoint(tmp_path, "qwen3", variant="upper-window", config_overrides={"sliding_window": 300})
    prompt = random.Random(1).choices(range(3, 500), k=2000)
    assert_float32_parity(served(tmp_path, "--max-num-batched-tokens", 300, prompt=prompt), load_reference(tmp_path))


@pytest.mark.parametrize(("family", "variant"), [*WINDOWS, *SCALINGS])
def test_ignoring_a_variant_would_be_noticed(tmp_path, family, variant):
    plain = load_reference(make_checkpoint(tmp_path / "plain", family))
    changed = load_reference(make_checkpoint(tmp_path / "changed", family, variant=variant))
    assert mean_error(reference_logprobs(plain, PROMPT), reference_logprobs(changed, PROMPT)) > 100 * FLOAT32_TOLERANCE
