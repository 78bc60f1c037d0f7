"""A damaged or unsupported checkpoint stops start-up, and the message names the file or the setting."""

import json
import shutil

import pytest

from harness import expect_startup_failure, serve
from make_tiny_checkpoint import make_checkpoint

INDEX = "model.safetensors.index.json"
SECOND_SHARD = "model-00002-of-00002.safetensors"


@pytest.fixture
def folder(tiny_model, tmp_path):
    return shutil.copytree(tiny_model, tmp_path / "model")


@pytest.fixture
def sharded(tmp_path):
    return make_checkpoint(tmp_path, shards=2)


def refused(model, *texts, flags=()):
    expect_startup_failure(serve(model, *flags), *texts)


def change_json(path, changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def rename_tensor(path, old, new):
    content = path.read_bytes()
    end = 8 + int.from_bytes(content[:8], "little")
    header = content[8:end].replace(old.encode(), new.encode())
    path.write_bytes(len(header).to_bytes(8, "little") + header + content[end:])


def greedy_text(model, *flags):
    with serve(model, *flags) as server:
        return server.complete("The relay", max_tokens=8)["choices"][0]["text"]


@pytest.mark.parametrize("kept", [0, 5, 100, -1])
def test_truncated_weights(folder, kept):
    path = folder / "model.safetensors"
    path.write_bytes(path.read_bytes()[:kept])
    refused(folder, str(path), "truncated")


@pytest.mark.parametrize(
    ("changes", "texts"),
    [
        ({"architectures": ["OtherForCausalLM"]}, ["architectures", "OtherForCausalLM", "Qwen3ForCausalLM"]),
        ({"architectures": ["LlamaForTokenClassification"]}, ["LlamaForTokenClassification"]),
        ({"quantization_config": {"quant_method": "hqq"}}, ["quantization_config", "hqq"]),
        ({"hidden_act": "gelu"}, ["hidden_act", "gelu"]),
        ({"rope_scaling": {"rope_type": "spiral"}}, ["rope_scaling.rope_type", "spiral"]),
        ({"rope_scaling": {"rope_type": "linear"}}, ["rope_scaling.factor", "missing"]),
        ({"partial_rotary_factor": 0.5}, ["partial_rotary_factor"]),
        ({"layer_types": ["linear_attention"] * 4}, ["layer_types", "linear_attention"]),
        ({"num_key_value_heads": 3}, ["num_key_value_heads"]),
        ({"num_attention_heads": 0}, ["num_attention_heads"]),
        ({"hidden_size": "64"}, ["hidden_size"]),
        ({"vocab_size": None}, ["vocab_size", "missing"]),
        ({"num_hidden_layers": 10**9}, ["num_hidden_layers", "limit"]),
        ({"num_hidden_layers": 5}, ["model.safetensors", "model.layers.4."]),
        ({"num_hidden_layers": 3}, ["model.layers.3."]),
        ({"attention_bias": True}, ["q_proj.bias"]),
        ({"intermediate_size": 128}, ["model.safetensors", "gate_proj.weight", "[176, 64]", "[128, 64]"]),
    ],
)
def test_bad_config_values(folder, changes, texts):
    change_json(folder / "config.json", changes)
    refused(folder, "config.json", *texts)


@pytest.mark.parametrize("name", ["config.json", "generation_config.json"])
@pytest.mark.parametrize("content", ["", "[]", '{"a": 1', "[" * 100_000], ids=["empty", "list", "cut", "deep"])
def test_malformed_json(folder, name, content):
    (folder / name).write_text(content)
    refused(folder, str(folder / name))


def test_a_missing_shard(sharded):
    (sharded / SECOND_SHARD).unlink()
    refused(sharded, SECOND_SHARD)


@pytest.mark.parametrize(
    ("file", "text"), [(SECOND_SHARD, "places it there"), ("../model.safetensors", "inside"), (7, "inside")]
)
def test_an_index_that_points_to_the_wrong_file(sharded, file, text):
    weight_map = json.loads((sharded / INDEX).read_text())["weight_map"]
    change_json(sharded / INDEX, {"weight_map": weight_map | {"model.embed_tokens.weight": file}})
    refused(sharded, INDEX, "model.embed_tokens.weight", text)


def test_pickled_weights(folder):
    (folder / "model.safetensors").rename(folder / "pytorch_model.bin")
    refused(folder, "pytorch_model.bin", "PyTorch", "safetensors")


def test_integer_weights(folder):
    rename_tensor(folder / "model.safetensors", '"BF16"', '"I16"')
    refused(folder, "model.safetensors", "I16")


def test_no_weights(folder):
    (folder / "model.safetensors").unlink()
    refused(folder, "model.safetensors", "--load-format dummy")


def test_paths_that_are_not_a_checkpoint(tiny_model, tmp_path):
    refused(tmp_path / "mistyped", "mistyped", "neither a folder")
    refused(tmp_path, "no config.json")
    refused(tiny_model / "model.safetensors", "is a file")


def test_a_bad_override_is_blamed_on_the_flag(tiny_model):
    refused(tiny_model, "--hf-overrides", "rope_theta", flags=["--hf-overrides", {"rope_theta": -1}])


def test_files_saved_on_windows_are_not_damaged(tiny_model, folder):
    for name in ("config.json", "generation_config.json"):
        (folder / name).write_text((folder / name).read_text(), encoding="utf-8-sig", newline="\r\n")
    assert greedy_text(folder) == greedy_text(tiny_model)


def test_a_tied_checkpoint_may_keep_only_the_head(tmp_path):
    make_checkpoint(tmp_path, variant="tied")
    expected = greedy_text(tmp_path)
    rename_tensor(tmp_path / "model.safetensors", "model.embed_tokens", "lm_head")
    assert greedy_text(tmp_path) == expected
