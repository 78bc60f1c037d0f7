"""The recurrent families' configurations, with dummy weights."""

import json
import math
import random
from pathlib import Path

import pytest

from families.recurrent import GRANITE, LFM2, QWEN, QWEN_EXPERTS
from harness.families import COMMON, Config, probe

TOKENS = random.Random(0).choices(range(3, 500), k=40)
QWEN_DENSE = QWEN | {"model_type": "qwen3_5_text", "intermediate_size": 96}
QWEN_MOE = QWEN | QWEN_EXPERTS | {"model_type": "qwen3_5_moe_text"}


def dummy_logprobs(folder: Path, config: Config, tokens: list[int]) -> list[float]:
    (folder / "config.json").write_text(json.dumps(COMMON | config))
    return probe(folder, tokens, dummy=True)


@pytest.mark.parametrize(
    "config",
    [QWEN_DENSE, QWEN_MOE, LFM2, GRANITE, GRANITE | {"shared_intermediate_size": 0}],
    ids=lambda config: config["model_type"],
)
def test_dummy_weights_give_finite_output_that_depends_on_the_prompt(tmp_path, config):
    first, second = (dummy_logprobs(tmp_path, config, start + TOKENS) for start in ([5, 6], [7, 8]))
    assert all(math.isfinite(logprob) for logprob in first)
    assert abs(first[-1] - second[-1]) > 1e-4


@pytest.mark.parametrize(
    ("config", "key", "value"),
    [
        (QWEN_DENSE, "attn_output_gate", False),
        (QWEN_DENSE, "output_gate_type", "sigmoid"),
        (QWEN_DENSE, "layer_types", ["sliding_attention"] * 4),
        (QWEN_DENSE, "linear_conv_kernel_dim", 17),
        (QWEN_DENSE, "linear_num_key_heads", 3),
        (QWEN_DENSE, "partial_rotary_factor", 0.1),
        (QWEN_MOE, "mlp_only_layers", [0]),
        (QWEN_MOE, "norm_topk_prob", False),
        (LFM2, "block_use_swiglu", False),
        (LFM2, "conv_L_cache", 1),
        (LFM2, "intermediate_size", 1),
        (GRANITE, "position_embedding_type", "alibi"),
        (GRANITE, "mamba_d_head", 8),
        (GRANITE, "mamba_n_groups", 3),
        (GRANITE, "mamba_n_heads", 6),
        (GRANITE, "time_step_limit", [2, 1]),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_setting_that_is_not_implemented_is_named(tmp_path, config, key, value):
    with pytest.raises(AssertionError, match=f"{key} is "):
        dummy_logprobs(tmp_path, config | {key: value}, TOKENS)
