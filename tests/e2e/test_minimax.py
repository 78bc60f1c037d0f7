"""What test_families.py leaves out for MiniMax-M3: its MXFP8 checkpoint, and the settings that are refused."""

import json
import random

import pytest
import torch

from families.minimax import MINIMAX, QUANTIZED, to_mxfp8, write_mxfp8
from harness.families import make_model, probe
from harness.reference import FLOAT32_TOLERANCE, mean_error, reference_logprobs

TOKENS = random.Random(0).choices(range(3, 500), k=150)


@pytest.fixture(scope="module")
def model():
    """With weights that MXFP8 holds exactly."""
    made = make_model(MINIMAX)
    for name, tensor in made.state_dict().items():
        if QUANTIZED.search(name):
            tensor.copy_(to_mxfp8(tensor)[2])
    return made


@pytest.fixture(scope="module")
def checkpoint(model, tmp_path_factory):
    root = tmp_path_factory.mktemp("minimax")
    model.save_pretrained(root / "saved")
    return write_mxfp8(root / "saved", root / "mxfp8")


def test_an_mxfp8_checkpoint_matches_whole_and_sharded(model, checkpoint):
    whole = probe(checkpoint, TOKENS)
    assert mean_error(torch.tensor(whole), reference_logprobs(model, TOKENS)) < FLOAT32_TOLERANCE
    assert probe(checkpoint, TOKENS, chunk=37, tp=4) == whole


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("sparse_score_type", "lse"),
        ("sparse_init_block", 1),
        ("sparse_disable_index_value", [0, 1, 0]),
        ("sparse_attention_freq", [1]),
        ("sparse_num_index_heads", 4),
        ("sparse_block_size", 0),
        ("sparse_local_block", 5),
        ("qk_norm_type", "per_layer"),
        ("attention_output_gate", True),
        ("mlp_layer_types", ["dense", "hash", "sparse"]),
    ],
)
def test_other_settings_are_refused_by_name(checkpoint, tmp_path, key, value):
    config = json.loads((checkpoint / "config.json").read_text())
    text = config["text_config"]
    (text["sparse_attention_config"] if key.startswith("sparse") else text)[key] = value
    (tmp_path / "config.json").write_text(json.dumps(config))
    (tmp_path / "model.safetensors").symlink_to(checkpoint / "model.safetensors")
    with pytest.raises(AssertionError, match=f"{key} is .*, but"):
        probe(tmp_path, TOKENS)
