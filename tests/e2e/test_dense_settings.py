"""What the families with attention or norms of their own refuse, and what they assume."""

import copy
import json

import pytest
from transformers import AutoConfig

from families.dense_variants import COHERE, GEMMA2, GPT2, MINISTRAL3, PHI3, SHAPE, SMOLLM3, TEMPERED
from families.gemma4 import LARGE, SMALL
from families.gpt_oss import SHAPE as GPT_OSS
from families.llama4 import SHAPE as LLAMA4
from harness import serve
from harness.families import COMMON, Family, make_model, probe
from harness.reference import assert_float32_parity, served_logprobs
from harness.split import random_prompt

TOKENS = random_prompt(90, seed=0)


def dummy_logprobs(folder, config, **options):
    (folder / "config.json").write_text(json.dumps(COMMON | config))
    return probe(folder, TOKENS, dummy=True, **options)


@pytest.mark.parametrize(
    ("config", "key"),
    [
        (GEMMA2 | {"attn_logit_softcapping": 0}, "attn_logit_softcapping"),
        (GEMMA2 | {"final_logit_softcapping": 1e-30}, "final_logit_softcapping"),
        (GPT2 | {"activation_function": "relu"}, "activation_function"),
        (GPT2 | {"add_cross_attention": True}, "add_cross_attention"),
        (COHERE | {"use_qk_norm": True}, "use_qk_norm"),
        (SMOLLM3 | {"no_rope_layers": [1]}, "no_rope_layers"),
        (SMOLLM3 | {"layer_types": ["sliding_attention"] * 3}, "layer_types"),
        (MINISTRAL3 | {"rope_parameters": TEMPERED | {"llama_4_scaling_beta": -1}}, "llama_4_scaling_beta"),
        (MINISTRAL3 | {"model_type": "llama"}, "llama_4_scaling_beta"),
        ({"model_type": "mistral3", "text_config": SHAPE | {"model_type": "mistral4"}}, "text_config.model_type"),
        (PHI3 | {"rope_parameters": {"rope_type": "proportional"}}, "rope_type"),
        (LLAMA4 | {"attention_chunk_size": None, "layer_types": ["chunked_attention"] * 4}, "attention_chunk_size"),
        (LLAMA4 | {"floor_scale": 0}, "floor_scale"),
        (GPT_OSS | {"sliding_window": None}, "sliding_window"),
        (SMALL | {"num_kv_shared_layers": 9}, "num_kv_shared_layers"),
        (SMALL | {"num_kv_shared_layers": -1}, "num_kv_shared_layers"),
        (SMALL | {"vocab_size_per_layer_input": 100}, "vocab_size_per_layer_input"),
        (SMALL | {"attn_logit_softcapping": 50}, "attn_logit_softcapping"),
        (LARGE | {"use_bidirectional_attention": "all"}, "use_bidirectional_attention"),
        (LARGE | {"per_layer_config": {"02": {"sliding_window": 5}}}, "sliding_window"),
        (LARGE | {"per_layer_config": {"last": {}}}, "last"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_setting_that_is_not_implemented_is_named(tmp_path, config, key):
    with pytest.raises(AssertionError, match=f"{key} is .*, but"):
        dummy_logprobs(tmp_path, config)


def test_a_pipeline_may_not_part_layers_that_share_kv(tmp_path):
    with pytest.raises(AssertionError, match="4 pipeline stages would part layers 6 to 9, which share KV"):
        dummy_logprobs(tmp_path, SMALL, pp=4)


@pytest.mark.parametrize(
    "model_type",
    [
        "gemma2",
        "gemma4_text",
        "gemma4_unified_text",
        "gpt_oss",
        "llama4_text",
        "phi3",
        "ministral",
        "ministral3",
        "granite",
        "olmo2",
        "olmo3",
        "smollm3",
        "cohere",
        "cohere2",
    ],
)
def test_absent_settings_are_those_of_transformers(tmp_path, model_type):
    brief = {"model_type": model_type, "intermediate_size": 16, "num_hidden_layers": 6, "num_attention_heads": 8}
    brief |= {"pad_token_id": 1, "intermediate_size_mlp": 16, "vocab_size_per_layer_input": 512}
    given = dummy_logprobs(tmp_path, brief)
    AutoConfig.for_model(**COMMON | brief).save_pretrained(tmp_path)
    assert probe(tmp_path, TOKENS, dummy=True) == given


def test_a_longer_context_takes_longropes_long_factors(tmp_path):
    """`transformers` takes them for a sequence that is past the original context."""
    config = copy.deepcopy(PHI3) | {"original_max_position_embeddings": 64}
    model = make_model(Family("phi3", config, publish=None))
    model.save_pretrained(tmp_path)
    with serve(tmp_path, "--skip-tokenizer-init", "--dtype", "float32", "--max-model-len", 128) as server:
        assert_float32_parity(served_logprobs(server, TOKENS, 8), model)
