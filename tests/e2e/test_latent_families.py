"""The configurations of the families with latent attention, and their FP8 checkpoints."""

import json
import random
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file, save_file

from families.deepseek import V2, V3, V32, deepseek
from families.kimi_linear import KIMI
from harness.families import COMMON, Config, make_model, probe, publish
from harness.reference import FLOAT32_TOLERANCE, load_reference, mean_error, reference_logprobs

TOKENS = random.Random(0).choices(range(3, 500), k=90)
BLOCK = 32


def start(folder: Path, config: Config) -> None:
    (folder / "config.json").write_text(json.dumps(COMMON | config))
    probe(folder, TOKENS, dummy=True)


@pytest.mark.parametrize(
    ("config", "key", "value"),
    [
        (V2, "mlp_bias", True),
        (V2, "moe_layer_freq", 2),
        (V2, "norm_topk_prob", True),
        (V2, "qk_rope_head_dim", 7),
        (V2, "rope_interleave", False),
        (V2, "topk_method", "noaux_tc"),
        (V3, "index_topk", 64),
        (V3, "kv_lora_rank", 1 << 20),
        (V3, "q_lora_rank", -1),
        (V3, "scoring_func", "softmax"),
        (V32, "index_head_dim", 4),
        (V32, "index_topk", 1 << 20),
        (V32, "indexer_rope_interleave", True),
        (V32, "mlp_layer_types", ["dense"]),
        (V32, "q_lora_rank", 0),
        (KIMI, "mla_use_nope", False),
        (KIMI, "moe_router_activation_func", "softmax"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_setting_that_is_not_implemented_is_named(tmp_path, config, key, value):
    with pytest.raises(AssertionError, match=f"{key} is "):
        start(tmp_path, config | {key: value})


@pytest.mark.parametrize("nested", [{"kda_layers": [1], "full_attn_layers": [2, 4]}, {"gate_lower_bound": -5}])
def test_kimis_nested_settings_are_checked(tmp_path, nested):
    with pytest.raises(AssertionError, match=f"linear_attn_config.{next(iter(nested))} is "):
        start(tmp_path, KIMI | {"layer_types": None, "linear_attn_config": nested})


def to_block_float8(weight):
    """The codes, the scale of each block, and their product."""
    rows, columns = weight.shape
    scales = torch.linspace(1e-3, 4e-3, -(-rows // BLOCK) * -(-columns // BLOCK)).reshape(-(-rows // BLOCK), -1)
    spread = scales.repeat_interleave(BLOCK, 0).repeat_interleave(BLOCK, 1)[:rows, :columns]
    codes = (weight / spread).clamp(-448, 448).to(torch.float8_e4m3fn)
    return codes, scales, codes.float() * spread


def test_a_block_float8_checkpoint_matches_its_decoded_weights(tmp_path):
    family = deepseek("deepseek_v32", V32 | {"q_lora_rank": 32, "kv_lora_rank": 64, "moe_intermediate_size": 32})
    saved = tmp_path / "saved"
    make_model(family).save_pretrained(saved)
    folder = publish(family, saved, tmp_path / "hub")
    decoded, stored = (load_file(each / "model.safetensors") for each in (saved, folder))
    for name in [name for name in decoded if "_proj" in name or ".indexer.w" in name]:
        stored[name], stored[f"{name}_scale_inv"], decoded[name] = to_block_float8(decoded[name])
    save_file({name: tensor.clone() for name, tensor in decoded.items()}, saved / "model.safetensors")
    save_file({name: tensor.clone() for name, tensor in stored.items()}, folder / "model.safetensors")
    scheme = {"quant_method": "fp8", "fmt": "e4m3", "activation_scheme": "dynamic", "weight_block_size": [BLOCK, BLOCK]}
    config = json.loads((folder / "config.json").read_text()) | {"quantization_config": scheme}
    (folder / "config.json").write_text(json.dumps(config))

    logprobs = probe(folder, TOKENS)
    assert mean_error(torch.tensor(logprobs), reference_logprobs(load_reference(saved), TOKENS)) < FLOAT32_TOLERANCE
    for precision in ({"dtype": "bfloat16"}, {"dtype": "bfloat16", "quantization": "int4"}):
        assert probe(folder, TOKENS, **precision, tp=4, chunk=7) == probe(folder, TOKENS, **precision)
