"""Rounds a matrix into the formats of safetensors checkpoints. Importing this is slow.

Each quantiser gives the stored tensors, by what follows the module's name, and the values that they stand for.
"""

import zlib

import torch
from compressed_tensors.compressors import BaseCompressor
from compressed_tensors.compressors.format import infer_module_format
from compressed_tensors.compressors.mx_utils import decompress_mx_scale
from compressed_tensors.compressors.nvfp4.helpers import unpack_fp4_from_uint8
from compressed_tensors.quantization import dequantize, preset_name_to_scheme
from compressed_tensors.quantization.utils import calculate_qparams, generate_gparam

AWQ_ORDER = [0, 2, 4, 6, 1, 3, 5, 7]


def compressed_scheme(preset, **changes):
    scheme = preset_name_to_scheme(preset, ["Linear"])
    scheme.weights = scheme.weights.model_copy(update=changes)
    scheme.format = infer_module_format(torch.nn.Linear, scheme)
    return scheme


def compressed_config(*schemes, ignore=("lm_head",)):
    groups = {f"group_{index}": scheme.model_dump(mode="json") for index, scheme in enumerate(schemes)}
    name = groups["group_0"]["format"] if len(groups) == 1 else "mixed-precision"
    return {"quant_method": "compressed-tensors", "format": name, "config_groups": groups, "ignore": list(ignore)}


def observed_parameters(weight, args):
    """What llm-compressor's observer of minima and maxima finds. Scales have the digits of bfloat16."""
    groups = weight.reshape(1 if args.strategy == "tensor" else len(weight), -1)
    groups = groups.unflatten(1, (-1, args.group_size or groups.shape[1]))
    found = {}
    if args.strategy == "tensor_group":
        found["weight_global_scale"] = generate_gparam(weight.min(), weight.max())
    scale, zero = calculate_qparams(groups.amin(-1), groups.amax(-1), args, found.get("weight_global_scale"))
    shape = (1,) if args.strategy == "tensor" else scale.shape
    return found | {"weight_scale": scale.bfloat16().float().reshape(shape), "weight_zero_point": zero.reshape(shape)}


def compressed(weight, scheme):
    """By `compressed-tensors` itself."""
    args = scheme.weights
    compressor = BaseCompressor.get_value_from_registry(scheme.format)
    stored = compressor.compress({"weight": weight} | observed_parameters(weight, args), scheme)
    if args.type == "float" and args.num_bits == 4:
        # Its decompress() would round these to bfloat16.
        scale = stored["weight_scale"]
        scale = decompress_mx_scale(scale) if scale.dtype == torch.uint8 else scale
        codes = unpack_fp4_from_uint8(stored["weight_packed"], *weight.shape, torch.float32)
        return stored, dequantize(codes, scale.float(), args=args, global_scale=stored.get("weight_global_scale"))
    values = compressor.decompress(stored, scheme)["weight"]
    return stored | {"weight_scale": stored["weight_scale"].bfloat16()}, values


def modelopt_nvfp4(weight):
    """The codes of compressed-tensors under other names, with a global scale that multiplies."""
    stored, values = compressed(weight, compressed_scheme("NVFP4A16"))
    tensors = {"weight": stored["weight_packed"], "weight_scale": stored["weight_scale"]}
    return tensors | {"weight_scale_2": 1 / stored["weight_global_scale"][0], "input_scale": torch.tensor(1.0)}, values


def modelopt_float8(weight):
    scale = weight.abs().max() / 448
    codes = (weight / scale).to(torch.float8_e4m3fn)
    return {"weight": codes, "weight_scale": scale, "input_scale": torch.tensor(1.0)}, codes.float() * scale


def to_words(numbers, bits):
    """Each row as a little-endian stream of bits."""
    stream = (numbers.long()[..., None] >> torch.arange(bits) & 1).flatten(1)
    stream = torch.nn.functional.pad(stream, (0, -stream.shape[1] % 32))
    return (stream.unflatten(1, (-1, 32)) << torch.arange(32)).sum(-1).to(torch.int32)


def with_zero_points(weight, bits, groups):
    """`groups` has the group of each column. Gives codes, scales, zero points and values."""
    members = [weight[:, groups == group] for group in range(groups.max() + 1)]
    least = torch.stack([member.amin(1).clamp(max=0) for member in members], 1)
    most = torch.stack([member.amax(1).clamp(min=0) for member in members], 1)
    scales = ((most - least) / (2**bits - 1)).clamp(min=1e-4).half()
    zeros = (-least / scales).round().clamp(0, 2**bits - 1)
    codes = (weight / scales[:, groups] + zeros[:, groups]).round().clamp(0, 2**bits - 1)
    return codes, scales, zeros, (codes - zeros[:, groups]) * scales[:, groups]


def awq(weight, group_size):
    """tests/real/test_real_formats.py checks this and gptq() against AutoRound's packers."""
    codes, scales, zeros, values = with_zero_points(weight, 4, torch.arange(weight.shape[1]) // group_size)

    def pack(numbers):
        return to_words(numbers.T.unflatten(1, (-1, 8))[..., AWQ_ORDER].flatten(1), 4)

    return {"qweight": pack(codes), "qzeros": pack(zeros), "scales": scales.T}, values


def gptq(weight, group_size, bits=4, order=None, version=1):
    """Matrices with the same `order`, a text, have their columns shuffled alike."""
    groups = torch.arange(weight.shape[1]) // group_size
    if order is not None:
        groups = groups[
            torch.randperm(len(groups), generator=torch.Generator().manual_seed(zlib.crc32(order.encode())))
        ]
    codes, scales, zeros, values = with_zero_points(weight, bits, groups)
    stored = {"qweight": to_words(codes, bits).T, "qzeros": to_words(zeros.T - int(version == 1), bits)}
    return stored | {"scales": scales.T, "g_idx": groups.int()}, values
