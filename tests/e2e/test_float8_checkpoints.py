"""FP8 and MXFP8 safetensors, against the same weights decoded with numpy."""

import json
import shutil

import numpy as np
import pytest

from format_support import SMALL, decoded, prompt_logprobs
from harness import expect_startup_failure, serve, start_all
from harness.gguf_files import read_bfloat16_tensors
from make_tiny_checkpoint import encode_tensor, make_checkpoint, write_safetensors

EXPONENTS, FRACTIONS = np.divmod(np.arange(128), 8)
MAGNITUDES = np.where(EXPONENTS == 0, FRACTIONS / 8 * 2.0**-6, (1 + FRACTIONS / 8) * 2.0 ** (EXPONENTS - 7))
E4M3 = np.concatenate([MAGNITUDES, -MAGNITUDES]).astype(np.float32)
WHOLE = 1 << 20
FLOAT8_GROUP = {"group_0": {"weights": {"type": "float", "num_bits": 8, "strategy": "channel", "symmetric": True}}}
COMPRESSED = {"quant_method": "compressed-tensors", "format": "float-quantized", "config_groups": FLOAT8_GROUP}


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    return make_checkpoint(tmp_path_factory.mktemp("original"), config_overrides=SMALL)


def write_stored(folder, tensors):
    """`tensors` maps a name to its dtype, shape and bytes."""
    header, data = {}, b""
    for name, (dtype, shape, content) in tensors.items():
        header[name] = {"dtype": dtype, "shape": shape, "data_offsets": [len(data), len(data) + len(content)]}
        data += content
    text = json.dumps(header).encode()
    (folder / "model.safetensors").write_bytes(len(text).to_bytes(8, "little") + text + data)


def random_float8(rng, shape, block, scale_dtype):
    """The stored codes, the stored scales, and their product."""
    codes = rng.choice([code for code in range(256) if code % 128 != 127], shape).astype(np.uint8)
    grid = [-(-size // side) for size, side in zip(shape, block, strict=True)]
    if scale_dtype in ("U8", "F8_E8M0"):
        exponents = rng.integers(116, 119, grid)
        scales, content = np.float32(2.0 ** (exponents - 127)), exponents.astype(np.uint8).tobytes()
    else:
        scales = np.float32(rng.integers(64, 256, grid) * 2.0**-17)
        content = encode_tensor(scales, {"F32": "float32", "BF16": "bfloat16", "F16": "float16"}[scale_dtype])
    values = E4M3[codes] * scales[np.arange(shape[0]) // block[0]][:, np.arange(shape[1]) // block[1]]
    return ("F8_E4M3", shape, codes.tobytes()), (scale_dtype, [] if grid == [1, 1] else grid, content), values


def with_scheme(original, folder, scheme):
    shutil.copytree(original, folder)
    config = json.loads((folder / "config.json").read_text()) | {"quantization_config": scheme}
    (folder / "config.json").write_text(json.dumps(config))
    return folder


@pytest.mark.parametrize(
    ("columns", "block", "scale_dtype", "ways"),
    [
        (288, (WHOLE, WHOLE), "F32", 2),
        (288, (1, WHOLE), "BF16", 2),
        (288, (128, 128), "F32", 2),
        (288, (1, 64), "F16", 2),
        (288, (1, 32), "U8", 2),
        (288, (1, 32), "F8_E8M0", 2),
        (200, (128, 128), "F32", 1),
    ],
)
def test_decoded_values(tmp_path, columns, block, scale_dtype, ways):
    codes, scales, expected = random_float8(np.random.default_rng(0), (140, columns), block, scale_dtype)
    write_stored(tmp_path, {"a.weight": codes, "a.weight_scale": scales})
    values, digest = decoded(tmp_path, "a.weight", expected.shape)
    assert np.array_equal(values, [expected] * ways)

    write_stored(tmp_path, {"a.weight": codes, "a.weight_scale": (*scales[:2], scales[2][:-1] + b"\x01")})
    assert decoded(tmp_path, "a.weight", expected.shape)[1] != digest


@pytest.mark.parametrize(
    ("scheme", "block", "scale_dtype", "suffix"),
    [
        ({"quant_method": "fp8", "weight_block_size": [128, 128]}, (128, 128), "F32", "_scale_inv"),
        (COMPRESSED, (1, WHOLE), "BF16", "_scale"),
        ({"quant_method": "modelopt", "quant_algo": "MXFP8"}, (1, 32), "U8", "_scale"),
    ],
)
def test_same_as_the_decoded_twin(original, tmp_path, scheme, block, scale_dtype, suffix):
    rng = np.random.default_rng(0)
    twin, stored = read_bfloat16_tensors(original), {}
    for name, values in twin.items():
        stored[name] = ("F32", values.shape, values.tobytes())
        if name.endswith("proj.weight"):
            stored[name], stored[name + suffix], twin[name] = random_float8(rng, values.shape, block, scale_dtype)
            stored[name.replace(".weight", ".input_scale")] = ("F32", [], bytes(4))
    write_stored(with_scheme(original, tmp_path / "small", scheme), stored)
    write_safetensors(with_scheme(original, tmp_path / "twin", None) / "model.safetensors", twin, "float32")
    with start_all(*(serve(tmp_path / name, "--dtype", "float32") for name in ("small", "twin"))) as (small, wide):
        assert np.abs(prompt_logprobs(small) - prompt_logprobs(wide)).mean() < 1e-4


@pytest.mark.parametrize(
    ("scheme", "text"),
    [
        ({"load_in_8bit": True}, "load_in_8bit"),
        ({"quant_method": "fp8", "fmt": "e5m2"}, "e5m2"),
        ({"quant_method": "fp8", "weight_block_size": [96, 96]}, "weight_block_size"),
    ],
)
def test_other_schemes_are_refused_by_name(original, tmp_path, scheme, text):
    expect_startup_failure(serve(with_scheme(original, tmp_path / "model", scheme)), "quantization_config", text)


@pytest.mark.parametrize("scales", [None, ("F32", [3, 1], bytes(12)), ("F32", [0], b""), ("I32", [], bytes(4))])
def test_bad_scales_are_refused_by_name(original, tmp_path, scales):
    name = "model.embed_tokens.weight"
    folder = with_scheme(original, tmp_path / "model", {"quant_method": "fp8"})
    write_stored(
        folder, {name: ("F8_E4M3", [512, 64], bytes(512 * 64))} | ({f"{name}_scale": scales} if scales else {})
    )
    expect_startup_failure(serve(folder), f"{name}_scale")
