"""AWQ, GPTQ, compressed-tensors, MXFP4 and ModelOpt: single matrices, whole checkpoints, and what is refused."""

import dataclasses
import functools
import json
import re
import subprocess

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file
from transformers.integrations.mxfp4 import convert_moe_packed_tensors

from format_support import decoded
from harness import binary, expect_startup_failure, serve
from harness.families import family_named, make_model, probe, publish
from harness.quantizers import (
    awq,
    compressed,
    compressed_config,
    compressed_scheme,
    gptq,
    modelopt_float8,
    modelopt_nvfp4,
)
from harness.reference import FLOAT32_TOLERANCE, mean_error
from harness.split import random_prompt

TOKENS = random_prompt(60, seed=0)
SHAPE = (40, 192)
AWQ = {"quant_method": "awq", "bits": 4, "group_size": 32, "version": "GEMM", "zero_point": True}
GPTQ = {"quant_method": "gptq", "bits": 4, "group_size": 32, "desc_act": True, "sym": False}
NVFP4 = {"quantization": {"quant_algo": "NVFP4", "group_size": 16, "exclude_modules": ["lm_head"]}}
LLAMA = {"architectures": ["LlamaForCausalLM"], "model_type": "llama", "vocab_size": 64, "hidden_size": 256}
LLAMA |= {"intermediate_size": 512, "num_hidden_layers": 2, "num_attention_heads": 4, "max_position_embeddings": 64}


def by_tool(preset, **changes):
    return lambda weight: compressed(weight, compressed_scheme(preset, **changes))


def with_order(quantize):
    """As compressed-tensors stored `actorder: group` while it had that."""

    def reordered(weight):
        stored, values = quantize(weight)
        places = torch.arange(SHAPE[1]) * 7 % SHAPE[1]
        groups, codes = places // 32, stored["weight"][:, places]
        return stored | {"weight": codes, "weight_g_idx": groups.int()}, values[:, places]

    return reordered


QUANTIZERS = {
    "awq": functools.partial(awq, group_size=64),
    "gptq": functools.partial(gptq, group_size=64),
    "gptq-v2": functools.partial(gptq, group_size=64, version=2),
    "gptq-ordered": functools.partial(gptq, group_size=32, order=""),
    "gptq-short-last-group": functools.partial(gptq, group_size=128, order=""),
    "gptq-2": functools.partial(gptq, group_size=16, bits=2),
    "gptq-3": functools.partial(gptq, group_size=96, bits=3),
    "gptq-8": functools.partial(gptq, group_size=192, bits=8),
    "w4a16": by_tool("W4A16", group_size=64),
    "w4a16-zero-points": by_tool("W4A16_ASYM", group_size=48),
    "w5a16-zero-points": by_tool("W4A16_ASYM", group_size=32, num_bits=5),
    "w8a16": by_tool("W8A16", group_size=32),
    "w8a8": by_tool("W8A8"),
    "w8a8-one-scale": by_tool("W8A8", strategy="tensor"),
    "w8a8-zero-points": by_tool("W8A8", symmetric=False),
    "w8a8-ordered": with_order(by_tool("W8A8", strategy="group", group_size=32)),
    "nvfp4": by_tool("NVFP4A16"),
    "mxfp4": by_tool("MXFP4A16"),
    "modelopt-nvfp4": modelopt_nvfp4,
    "modelopt-fp8": modelopt_float8,
}


def save(tensors, folder):
    save_file({name: tensor.contiguous().clone() for name, tensor in tensors.items()}, folder / "model.safetensors")


def write_matrix(folder, name, damage=lambda stored: {}):
    weight = torch.randn(SHAPE, generator=torch.Generator().manual_seed(0))
    # The zero points of this row are 0, which GPTQ's first format stores as -1.
    weight[3] = weight[3].abs()
    stored, values = QUANTIZERS[name](weight)
    save({f"a.{key}": tensor for key, tensor in (stored | damage(stored)).items() if tensor is not None}, folder)
    if name == "gptq-v2":
        (folder / "config.json").write_text(
            json.dumps({"quantization_config": GPTQ | {"checkpoint_format": "gptq_v2"}})
        )
    return values.numpy()


@pytest.mark.parametrize("name", QUANTIZERS)
def test_decoded_values(tmp_path, name):
    expected = write_matrix(tmp_path, name)
    values, _ = decoded(tmp_path, "a.weight", SHAPE)
    assert len(values) == 2
    # compressed-tensors divides by its global scale, where Estafet multiplies by the inverse, as vLLM does.
    np.testing.assert_allclose(values, [expected] * 2, rtol=3e-7 if "nvfp4" in name else 0, atol=0)


def test_the_format_of_zero_points_is_part_of_the_identity(tmp_path):
    write_matrix(tmp_path, "gptq-v2")
    _, second = decoded(tmp_path, "a.weight", SHAPE)
    (tmp_path / "config.json").unlink()
    assert decoded(tmp_path, "a.weight", SHAPE)[1] != second


def changed(key, change):
    return lambda stored: {key: change(stored[key])}


def without(key):
    return lambda stored: {key: None}


@pytest.mark.parametrize(
    ("name", "damage", "text"),
    [
        ("awq", without("scales"), "no tensor a.scales"),
        ("awq", without("qzeros"), "no tensor a.qzeros"),
        ("awq", changed("qweight", lambda words: words[:-1]), "a.qweight is I32 of shape [191, 5]"),
        ("awq", changed("qzeros", lambda words: words[:2]), "a.qzeros is I32 of shape [2, 5]"),
        ("awq", changed("scales", lambda scales: scales.T), "a.scales is F16 of shape [40, 3]"),
        ("gptq", changed("g_idx", lambda groups: groups + 1), "holds 3, but its groups are 0 to 2"),
        ("gptq", changed("g_idx", lambda groups: groups - 1), "holds -1, but its groups are 0 to 2"),
        ("gptq", changed("g_idx", lambda groups: groups[1:]), "a.g_idx is I32 of shape [191]"),
        ("gptq", changed("qweight", lambda words: words.float()), "a.qweight is F32"),
        ("w4a16", without("weight_scale"), "no tensor a.weight_scale"),
        ("w4a16", changed("weight_shape", lambda sides: sides + 1), "a.weight_shape"),
        ("w4a16", changed("weight_scale", lambda scales: scales[:7]), "a.weight_scale is BF16 of shape [7, 3]"),
        ("w4a16-zero-points", changed("weight_zero_point", lambda words: words[1:]), "a.weight_zero_point"),
        ("nvfp4", without("weight_global_scale"), "no tensor a.weight_global_scale"),
        ("nvfp4", changed("weight_global_scale", lambda scale: scale * 0), "holds 0, which is no scale"),
        ("nvfp4", changed("weight_scale", lambda scales: (-scales.float()).to(scales.dtype)), "negative or NaN"),
        ("modelopt-nvfp4", without("weight_scale_2"), "no tensor a.weight_scale_2"),
        ("mxfp4", changed("weight_scale", lambda scales: scales[:, :0]), "a.weight_scale is U8 of shape [40, 0]"),
    ],
)
def test_bad_tensors_are_refused_by_name(tmp_path, name, damage, text):
    write_matrix(tmp_path, name, damage)
    result = subprocess.run([binary("weights_probe"), tmp_path, "a.weight", *map(str, SHAPE)], capture_output=True)
    assert result.returncode == 1
    assert text in result.stderr.decode()


def as_module(quantize):
    """`quantize` takes a matrix, and the name of its module if it wants that."""

    def convert(name, weight):
        module = name.removesuffix("weight")
        stored, values = quantize(weight, module)
        return {module + key: tensor for key, tensor in stored.items()}, values

    return convert


def check(tmp_path, family_name, changes, scheme, formats, **fields):
    """Against a twin that has the decoded values. `formats` maps patterns of names to what replaces such tensors."""
    family = family_named(family_name)
    family = dataclasses.replace(family, config=family.config | changes, **fields)
    make_model(family).save_pretrained(tmp_path / "saved")
    folder = publish(family, tmp_path / "saved", tmp_path / "hub")
    twin = {name: tensor.clone() for name, tensor in load_file(folder / "model.safetensors").items()}
    stored = dict(twin)
    for pattern, convert in formats.items():
        names = [name for name in twin if re.search(pattern, name)]
        assert names, pattern
        for name in names:
            tensors, twin[name] = convert(name, stored.pop(name))
            stored |= tensors

    save(twin, folder)
    expected = torch.tensor(probe(folder, TOKENS))
    save(stored, folder)
    declare(folder, json.loads((folder / "config.json").read_text()), scheme)
    assert mean_error(torch.tensor(probe(folder, TOKENS)), expected) < FLOAT32_TOLERANCE
    whole = probe(folder, TOKENS, dtype="bfloat16")
    assert mean_error(torch.tensor(whole), expected) < 0.15
    assert probe(folder, TOKENS, dtype="bfloat16", tp=2, ep=family.has_experts, chunk=2) == whole


def declare(folder, config, scheme):
    if "quantization" in scheme:
        (folder / "hf_quant_config.json").write_text(json.dumps(scheme))
    else:
        config = config | {"quantization_config": scheme}
    (folder / "config.json").write_text(json.dumps(config))
    return folder


def test_gptq_with_an_order_for_each_matrix_and_filler_biases(tmp_path):
    def quantize(weight, module):
        # The gate and the up part of even experts share their order, as they usually do.
        stored, values = gptq(weight, 32, order=re.sub(r"([0246]\.)(gate|up)_proj", r"\1", module))
        return stored | {"bias": torch.zeros(len(weight)).half()}, values

    check(tmp_path, "qwen3_moe", {"moe_intermediate_size": 64}, GPTQ, {r"_proj\.weight": as_module(quantize)})


def test_awq_where_plain_weights_have_a_row_for_each_input(tmp_path):
    def quantize(weight, _):
        stored, values = awq(weight.T, 32)
        return stored, values.T

    check(tmp_path, "gpt2", {}, AWQ, {r"\.c_(attn|proj|fc)\.weight": as_module(quantize)})


def test_compressed_tensors_in_mixed_precision(tmp_path):
    schemes = {
        r"[qk]_proj\.weight": compressed_scheme("W8A8"),
        r"[vo]_proj\.weight|lm_head": compressed_scheme("W4A16_ASYM", group_size=32),
        r"(gate|up)_proj\.weight": compressed_scheme("NVFP4A16"),
        r"down_proj\.weight": compressed_scheme("MXFP4A16"),
    }
    formats = {key: as_module(lambda weight, _, own=own: compressed(weight, own)) for key, own in schemes.items()}
    check(tmp_path, "qwen3_moe", {"moe_intermediate_size": 32}, compressed_config(*schemes.values()), formats)


def test_gpt_oss_in_mxfp4(tmp_path):
    def convert(name, stack):
        stored, _ = compressed(stack.transpose(1, 2).flatten(0, 1), compressed_scheme("MXFP4A16"))
        scales = stored["weight_scale"].unflatten(0, (len(stack), -1))
        blocks = stored["weight_packed"].reshape(*scales.shape, 16)
        values = convert_moe_packed_tensors(blocks, scales, dtype=torch.float32)
        return {f"{name}_blocks": blocks, f"{name}_scales": scales}, values

    # The family's published form is packed already, under scales that are all equal.
    formats = {r"experts\.\w+_proj$": convert}
    check(tmp_path, "gpt-oss", {}, {"quant_method": "mxfp4"}, formats, publish=lambda *saved: saved)


def test_modelopt_with_stacks_that_have_a_row_for_each_input(tmp_path):
    def as_stack(quantize):
        def convert(name, stack):
            def turned(matrix):
                return matrix.unflatten(0, (len(stack), -1)).transpose(1, 2) if matrix.dim() == 2 else matrix

            stored, values = quantize(stack.transpose(1, 2).flatten(0, 1))
            names = {key: name if key == "weight" else f"{name}_{key}" for key in stored}
            return {names[key]: turned(tensor) for key, tensor in stored.items()}, turned(values)

        return convert

    formats = {
        r"experts\.gate_up_proj$": as_stack(modelopt_nvfp4),
        r"experts\.down_proj$": as_stack(modelopt_float8),
        r"shared_expert\.": as_module(lambda weight, _: modelopt_nvfp4(weight)),
    }
    layers = {"feed_forward.experts": {"quant_algo": "NVFP4"}, "feed_forward.shared_expert": {"quant_algo": "FP8"}}
    check(
        tmp_path, "llama4", {}, {"quantization": {"quant_algo": "MIXED_PRECISION", "quantized_layers": layers}}, formats
    )


def dummy(folder, scheme, *flags):
    return serve(declare(folder, LLAMA, scheme), "--load-format", "dummy", "--skip-tokenizer-init", *flags)


@pytest.mark.parametrize(("scheme", "flag"), [(GPTQ, "gptq_marlin"), (NVFP4, "modelopt_fp4")])
def test_vllms_names_for_a_format_start_it_and_no_other(tmp_path, scheme, flag):
    with dummy(tmp_path, scheme, "--quantization", flag) as server:
        assert server.complete([1, 2, 3], max_tokens=4, ignore_eos=True)["usage"]["completion_tokens"] == 4
    expect_startup_failure(dummy(tmp_path, scheme, "--quantization", "awq"), "--quantization awq does not match")


def compressed_with(**changes):
    weights = {"type": "int", "num_bits": 4, "group_size": 32, "strategy": "group"} | changes
    return {"quant_method": "compressed-tensors", "config_groups": {"a": {"weights": weights}}}


@pytest.mark.parametrize(
    ("scheme", "text"),
    [
        ({"quant_method": "bitsandbytes"}, "bitsandbytes"),
        (AWQ | {"version": "gemv"}, "gemv"),
        (AWQ | {"bits": 8}, "bits is 8"),
        (GPTQ | {"checkpoint_format": "marlin"}, "marlin"),
        (GPTQ | {"group_size": 0}, "group_size is 0"),
        (GPTQ | {"dynamic": {"+:.*mlp": {"bits": 7}}}, "bits is 7"),
        (compressed_with(num_bits=7), "num_bits is 7"),
        (compressed_with(type="float", num_bits=6), "num_bits is 6"),
        (compressed_with() | {"format": "marlin-24"}, "marlin-24"),
        (compressed_with() | {"format": "dense"}, "saved compressed"),
        (compressed_with() | {"transform_config": {"config_groups": {}}}, "transforms"),
        (compressed_with() | {"sparsity_config": {"format": "sparse-24-bitmask"}}, "sparse-24-bitmask"),
        (compressed_with() | {"ignore": ["re:("]}, "not a valid pattern"),
        ({"quantization": {"quant_algo": "W4A16_AWQ"}}, "hf_quant_config.json: quantization.quant_algo"),
        ({"quant_algo": "MIXED_PRECISION", "quantized_layers": {"a": {"quant_algo": "NVFP4_SVD"}}}, "NVFP4_SVD"),
    ],
)
def test_what_cannot_run_exactly_is_refused_by_name(tmp_path, scheme, text):
    expect_startup_failure(dummy(tmp_path, scheme), text)
