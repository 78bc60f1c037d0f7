"""Adapters that peft makes and saves, against peft's own forward pass. `pytest -rP` shows the errors."""

import copy
import shlex

import pytest
import torch
from peft import LoraConfig, PeftModel, get_peft_model

from harness import expect_startup_failure, serve, start_all
from harness.adapters import answers_together, lora_flags
from harness.drafts import acceptance_so_far, speculating
from harness.families import family_named, make_model, publish
from harness.heads import make_eagle3
from harness.reference import (
    FLOAT32_TOLERANCE,
    Served,
    assert_bfloat16_parity,
    assert_float32_parity,
    load_reference,
    mean_error,
    reference_logprobs,
)
from harness.split import ROUTE, answer, random_prompt, request_for

slow = pytest.mark.slow

PROMPT = random_prompt(40, seed="peft")
ATTENTION = ["q_proj", "k_proj", "v_proj", "o_proj"]
SPELLINGS = {
    "all-linear": {"target_modules": "all-linear", "r": 16, "lora_alpha": 32},
    "regex": {"target_modules": r".*\.[13]\.(self_attn\.[qv]|mlp\.down)_proj", "r": 3, "use_rslora": True},
    "patterns": {
        "target_modules": ["q_proj", "v_proj", "gate_proj"],
        "exclude_modules": ["model.layers.2.mlp.gate_proj"],
        "layers_to_transform": [0, 2, 3],
        "rank_pattern": {"v_proj": 2, "^model.layers.0.mlp.gate_proj": 13},
        "alpha_pattern": {r"layers\.3\..*": 20, "q_proj": 3.5},
    },
}
# What each family has beside the modules that are refused.
TARGETS = {
    "gpt2": {"target_modules": ["c_attn", "c_proj", "c_fc"], "fan_in_fan_out": True},
    "phi3": {"target_modules": "all-linear"},
    "gemma3-multimodal": {"target_modules": r".*language_model.*_proj"},
    "gemma4": {"target_modules": r".*layers\.\d+\.(self_attn\..*_proj|mlp\..*_proj|per_layer_(input_gate|projection))"},
    "qwen3_5": {"target_modules": "all-linear"},
    "qwen3_next": {"target_modules": [*ATTENTION, "in_proj_qkvz", "in_proj_ba", "out_proj"]},
    "qwen3_moe": {"target_modules": ATTENTION},
    "deepseek_v3": {"target_modules": ["q_a_proj", "q_b_proj", "kv_a_proj_with_mqa", "o_proj"]},
    "qwen2_moe": {"target_modules": [f"model.layers.2.mlp.shared_expert.{part}_proj" for part in ("gate", "down")]},
    "lfm2": {"target_modules": "all-linear"},
    "granite_hybrid_dense": {"target_modules": [*ATTENTION, "in_proj", "input_linear", "output_linear"]},
    "cohere": {"target_modules": "all-linear"},
}


def save_adapter(base, folder, gain=0.3, **config):
    """peft starts lora_B at zero, which would hide everything. Returns the adapter as peft loads it again."""
    torch.manual_seed(1)
    trained = get_peft_model(copy.deepcopy(base), LoraConfig(**config))
    for name, tensor in trained.named_parameters():
        if ".lora_B." in name:
            tensor.data.normal_(std=gain / tensor.shape[1] ** 0.5)
    trained.save_pretrained(folder, save_embedding_layers=False)
    return PeftModel.from_pretrained(copy.deepcopy(base), folder).eval()


def served_by(server, adapter, prompt=PROMPT, generated=8):
    options = {"echo": True, "logprobs": 0, "ignore_eos": True, "return_tokens_as_token_ids": True}
    reply = server.complete(prompt, model=adapter, max_tokens=generated, temperature=1, seed=1, **options)
    logprobs = reply["choices"][0]["logprobs"]
    tokens = [int(token.removeprefix("token_id:")) for token in logprobs["tokens"]]
    return Served(tokens, torch.tensor(logprobs["token_logprobs"][1:]), generated)


def check_float32(server, adapter, reference, **options):
    served = served_by(server, adapter, **options)
    assert_float32_parity(served, reference)
    with reference.disable_adapter():
        assert mean_error(served.logprobs, reference_logprobs(reference, served.tokens)) > 20 * FLOAT32_TOLERANCE


def test_each_spelling(tiny_model, tmp_path):
    base = load_reference(tiny_model)
    references = {name: save_adapter(base, tmp_path / name, **config) for name, config in SPELLINGS.items()}
    with serve(tiny_model, "--dtype", "float32", *lora_flags({name: tmp_path / name for name in SPELLINGS})) as server:
        for name, reference in references.items():
            check_float32(server, name, reference)


@pytest.mark.parametrize(
    "name", [each if each in ("gpt2", "phi3") else pytest.param(each, marks=slow) for each in TARGETS]
)
def test_a_family_as_saved_as_published_and_across_ranks(name, tmp_path):
    family = family_named(name)
    base = make_model(family)
    base.save_pretrained(tmp_path / "saved")
    reference = save_adapter(base, tmp_path / "a", **TARGETS[name])
    flags = ["--dtype", "float32", "--skip-tokenizer-init", "--max-model-len", 128, *lora_flags({"a": tmp_path / "a"})]
    published = serve(publish(family, tmp_path / "saved", tmp_path / "published"), *flags)
    with start_all(
        serve(tmp_path / "saved", *flags), published, serve(tmp_path / "saved", *flags, "-tp", 2)
    ) as servers:
        for server in servers[:2]:
            check_float32(server, "a", reference)
        assert torch.equal(served_by(servers[2], "a").logprobs, served_by(servers[0], "a").logprobs)


@pytest.mark.parametrize(
    ("name", "config", "text"),
    [
        ("qwen3", {"target_modules": ATTENTION, "use_dora": True}, "use_dora"),
        ("qwen3", {"target_modules": ["q_proj", "embed_tokens"]}, "embed_tokens.lora_embedding_A"),
        ("deepseek_v3", {"target_modules": ["kv_b_proj"]}, "kv_b_proj, and LoRA on the heads of latent attention"),
        ("qwen3_moe", {"target_modules": ATTENTION, "target_parameters": ["experts.down_proj"]}, "target_parameters"),
    ],
)
def test_what_is_lacking_is_refused(name, config, text, tmp_path):
    base = make_model(family_named(name))
    base.save_pretrained(tmp_path)
    save_adapter(base, tmp_path / "a", **config)
    expect_startup_failure(serve(tmp_path, "--skip-tokenizer-init", *lora_flags({"a": tmp_path / "a"})), text)


@pytest.mark.parametrize("dtype", ["float32", pytest.param("bfloat16", marks=slow)])
def test_a_real_model(real_model, dtype, tmp_path):
    prompt = "<|im_start|>user\nHow does a relay team hand over its baton?<|im_end|>\n<|im_start|>assistant\n"
    reference = save_adapter(load_reference(real_model), tmp_path, gain=0.1, **SPELLINGS["all-linear"])
    with serve(real_model, "--dtype", dtype, "--max-model-len", 512, *lora_flags({"a": tmp_path})) as server:
        if dtype == "float32":
            check_float32(server, "a", reference, prompt=prompt, generated=16)
        else:
            rounded = PeftModel.from_pretrained(load_reference(real_model, dtype), tmp_path).eval()
            assert_bfloat16_parity(served_by(server, "a", prompt, 16), reference, rounded)


@slow
@pytest.mark.parametrize(
    ("name", "precision", "layout"),
    [
        ("qwen3", "--device cuda", "-tp 2 -pp 2"),
        ("qwen3", "--device cuda -q int8", "--enforce-eager"),
        ("gpt2", "--device cuda", "--max-loras 1"),
        ("qwen3", "-q int4", "-dp 2 -tp 2"),
        ("qwen3_moe", "", "-dp 2 -ep"),
    ],
)
def test_a_layout_mixes_adapters_with_one_ranks_bits(name, precision, layout, tmp_path):
    base = make_model(family_named(name))
    base.save_pretrained(tmp_path)
    targets = TARGETS.get(name, {"target_modules": [*ATTENTION, "gate_proj", "up_proj", "down_proj"]})
    reference = save_adapter(base, tmp_path / "a", **targets)
    save_adapter(base, tmp_path / "b", **targets, r=3, layers_to_transform=[1])
    common = ["--skip-tokenizer-init", "--max-model-len", 128, *shlex.split(precision)]
    flags = [*common, *lora_flags({each: tmp_path / each for each in "ab"})]
    bodies = [request_for(PROMPT[:21], model=model, max_tokens=5) for model in ("a", "", "b")]
    sharded = serve(tmp_path, *flags, *shlex.split(layout), "--max-num-batched-tokens", 17)
    with start_all(serve(tmp_path, *flags), sharded) as (alone, _):
        assert answers_together(sharded, bodies) == [answer(alone.post_ok(ROUTE, body)) for body in bodies]
        served = served_by(alone, "a", generated=1)
    error = mean_error(served.logprobs, reference_logprobs(reference, served.tokens))
    without = mean_error(served.logprobs, reference_logprobs(base, served.tokens))
    print(f"mean error: {error:.1e}, and {without:.1e} against the base model")
    assert error < without / (2 if "int4" in precision else 10)


@slow
@pytest.mark.parametrize("method", ["eagle3", "draft_model"])
def test_drafts_of_the_base_model_change_no_answer(method, tmp_path):
    base = make_model(family_named("qwen3"))
    model = tmp_path / "model"
    base.save_pretrained(model)
    save_adapter(base, tmp_path / "a", target_modules="all-linear")
    flags = ["--skip-tokenizer-init", *lora_flags({"a": tmp_path / "a"})]
    drafts = speculating(method=method, model=str(model), num_speculative_tokens=3)
    if method == "eagle3":
        drafts = make_eagle3(base, model, tmp_path / "head").flags(num_speculative_tokens=3)
    # With so few tokens to choose from, a guess is sometimes right.
    bodies = [request_for(PROMPT, model=name, max_tokens=40, allowed_token_ids=[20, 21, 22]) for name in ("a", "")]
    with start_all(serve(model, *flags), serve(model, *flags, *drafts)) as (plain, drafting):
        assert answers_together(drafting, bodies) == [answer(plain.post_ok(ROUTE, body)) for body in bodies]
        assert acceptance_so_far(drafting).accepted > 0
