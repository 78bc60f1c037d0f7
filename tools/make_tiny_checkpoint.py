#!/usr/bin/env python3
"""Writes a tiny seeded checkpoint that both Estafet and transformers load.

Matrices keep their input's variance, and norms and biases are random, so a mistake in any layer moves the logprobs.
"""

import argparse
import json
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

Config = dict[str, Any]
Tensors = dict[str, NDArray[np.float32]]

SPECIAL_TOKENS = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
END_OF_TEXT_ID = 0
END_OF_TURN_ID = 2
TOKENIZER_SIZE = 500
SAFETENSORS_DTYPES = {"float32": "F32", "bfloat16": "BF16", "float16": "F16"}

CHAT_TEMPLATE = (
    "{% for message in messages %}"
    "{{ '<|im_start|>' + message['role'] + '\n' + message['content'] + '<|im_end|>\n' }}"
    "{% endfor %}"
    "{% if add_generation_prompt %}{{ '<|im_start|>assistant\n' }}{% endif %}"
)

TRAINING_TEXT = """
A relay race is run by a team. Each runner carries the baton for one leg and then hands it to the next runner.
The first runner starts from the blocks, and the last one crosses the line. What matters most is the handover:
a team of slower runners who pass well will often beat four quick ones who do not. Hello, world! How are you today?
The system tells the assistant what the user wants, and the assistant writes an answer to the question.
Once upon a time there was a small village near the mountains, where people counted 10, 20, 300 and 4567 sheep.
The quick brown fox jumps over the lazy dog. Paris is the capital of France, and water freezes in winter.
Un café très chaud, naïve Grüße, 你好世界, привет мир.
"""

COMMON_CONFIG: Config = {
    "vocab_size": 512,
    "hidden_size": 64,
    "intermediate_size": 176,
    "num_hidden_layers": 4,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 4096,
    "hidden_act": "silu",
    "rms_norm_eps": 1e-5,
    "rope_theta": 10000.0,
    "rope_scaling": None,
    "tie_word_embeddings": False,
    "bos_token_id": END_OF_TEXT_ID,
    "eos_token_id": END_OF_TURN_ID,
}

FAMILIES: dict[str, Config] = {
    "llama": {"architectures": ["LlamaForCausalLM"], "attention_bias": False, "mlp_bias": False},
    "mistral": {"architectures": ["MistralForCausalLM"], "sliding_window": None},
    "qwen2": {"architectures": ["Qwen2ForCausalLM"], "use_sliding_window": False, "rope_theta": 1e6},
    "qwen3": {"architectures": ["Qwen3ForCausalLM"], "attention_bias": False, "head_dim": 32, "rope_theta": 1e6},
}

# Windows and original contexts are short, so that a prompt of a hundred tokens passes them.
VARIANTS: dict[str, Config] = {
    "tied": {"tie_word_embeddings": True},
    "biases": {"attention_bias": True, "mlp_bias": True},
    "wide-heads": {"head_dim": 48, "num_attention_heads": 3, "num_key_value_heads": 1, "hidden_size": 72},
    "window": {"sliding_window": 21},
    "upper-window": {"use_sliding_window": True, "sliding_window": 21, "max_window_layers": 2},
    "alternating-window": {
        "use_sliding_window": True,
        "sliding_window": 21,
        "layer_types": ["sliding_attention", "full_attention"] * 2,
    },
    "linear": {"rope_scaling": {"type": "linear", "factor": 4.0}},
    "dynamic": {"rope_scaling": {"type": "dynamic", "factor": 4.0}},
    "llama3": {
        "rope_scaling": {
            "rope_type": "llama3",
            "factor": 8.0,
            "low_freq_factor": 1.0,
            "high_freq_factor": 4.0,
            "original_max_position_embeddings": 64,
        }
    },
    "yarn": {"rope_scaling": {"rope_type": "yarn", "factor": 16.0, "original_max_position_embeddings": 256}},
    "longrope": {
        "rope_scaling": {
            "rope_type": "longrope",
            "short_factor": [1.0 + 0.25 * pair for pair in range(8)],
            "long_factor": [2.0 + pair for pair in range(8)],
            "original_max_position_embeddings": 512,
        }
    },
}


def tensor_shapes(config: Config) -> dict[str, tuple[int, ...]]:
    family, hidden, inner = config["model_type"], config["hidden_size"], config["intermediate_size"]
    head = config.get("head_dim") or hidden // config["num_attention_heads"]
    queries, keys = head * config["num_attention_heads"], head * config["num_key_value_heads"]
    output_bias = family in ("llama", "qwen3") and config.get("attention_bias", False)
    input_bias = family == "qwen2" or output_bias
    mlp_bias = family == "llama" and config.get("mlp_bias", False)
    linears = [
        ("self_attn.q_proj", queries, hidden, input_bias),
        ("self_attn.k_proj", keys, hidden, input_bias),
        ("self_attn.v_proj", keys, hidden, input_bias),
        ("self_attn.o_proj", hidden, queries, output_bias),
        ("mlp.gate_proj", inner, hidden, mlp_bias),
        ("mlp.up_proj", inner, hidden, mlp_bias),
        ("mlp.down_proj", hidden, inner, mlp_bias),
    ]
    norms = {"input_layernorm": hidden, "post_attention_layernorm": hidden}
    if family == "qwen3":
        norms |= {"self_attn.q_norm": head, "self_attn.k_norm": head}

    shapes: dict[str, tuple[int, ...]] = {"model.embed_tokens.weight": (config["vocab_size"], hidden)}
    for layer in range(config["num_hidden_layers"]):
        for name, outputs, inputs, has_bias in linears:
            shapes[f"model.layers.{layer}.{name}.weight"] = (outputs, inputs)
            if has_bias:
                shapes[f"model.layers.{layer}.{name}.bias"] = (outputs,)
        shapes |= {f"model.layers.{layer}.{name}.weight": (size,) for name, size in norms.items()}
    shapes["model.norm.weight"] = (hidden,)
    if not config["tie_word_embeddings"]:
        shapes["lm_head.weight"] = (config["vocab_size"], hidden)
    return shapes


def random_tensor(name: str, shape: tuple[int, ...], seed: int) -> NDArray[np.float32]:
    values = np.random.default_rng([seed, zlib.crc32(name.encode())]).standard_normal(shape, dtype=np.float32)
    if name.endswith("norm.weight"):
        return np.float32(1) + np.float32(0.25) * values
    if name.endswith(".bias"):
        return np.float32(0.25) * values
    # Sharp attention makes positions matter, and spread logits keep greedy choices clear of ties.
    gain = 2.0 if name.endswith(("q_proj.weight", "lm_head.weight", "embed_tokens.weight")) else 1.0
    return np.float32(gain / shape[-1] ** 0.5) * values


def encode_tensor(values: NDArray[np.float32], dtype: str) -> bytes:
    if dtype != "bfloat16":
        return values.astype(dtype).tobytes()
    bits = values.view(np.uint32)
    rounded: NDArray[np.uint16] = ((bits + 0x7FFF + ((bits >> 16) & 1)) >> 16).astype(np.uint16)
    return rounded.tobytes()


def write_safetensors(path: Path, tensors: Tensors, dtype: str) -> int:
    """Returns the size of the data. The safetensors package cannot write bfloat16 without torch."""
    header: Config = {"__metadata__": {"format": "pt"}}
    data = bytearray()
    for name, values in tensors.items():
        begin = len(data)
        data += encode_tensor(values, dtype)
        header[name] = {"dtype": SAFETENSORS_DTYPES[dtype], "shape": values.shape, "data_offsets": [begin, len(data)]}
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    path.write_bytes(len(text).to_bytes(8, "little") + text + data)
    return len(data)


def write_weights(folder: Path, tensors: Tensors, dtype: str, shards: int) -> None:
    if shards == 1:
        write_safetensors(folder / "model.safetensors", tensors, dtype)
        return
    weight_map: dict[str, str] = {}
    size = 0
    for shard in range(shards):
        file = f"model-{shard + 1:05}-of-{shards:05}.safetensors"
        names = list(tensors)[shard::shards]
        size += write_safetensors(folder / file, {name: tensors[name] for name in names}, dtype)
        weight_map |= dict.fromkeys(names, file)
    write_json(folder / "model.safetensors.index.json", {"metadata": {"total_size": size}, "weight_map": weight_map})


def write_json(path: Path, value: Config) -> None:
    path.write_text(json.dumps(value, indent=2) + "\n", encoding="utf-8")


def write_tokenizer(folder: Path, spelling: str) -> None:
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=TOKENIZER_SIZE,
        special_tokens=SPECIAL_TOKENS,
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    tokenizer.train_from_iterator([TRAINING_TEXT], trainer)
    tokenizer.save(str(folder / "tokenizer.json"))
    config = {
        "tokenizer_class": "PreTrainedTokenizerFast",
        "bos_token": SPECIAL_TOKENS[END_OF_TEXT_ID],
        "eos_token": SPECIAL_TOKENS[END_OF_TURN_ID],
    }
    if spelling == "published":
        config["chat_template"] = CHAT_TEMPLATE
    else:
        (folder / "chat_template.jinja").write_text(CHAT_TEMPLATE, encoding="utf-8")
    write_json(folder / "tokenizer_config.json", config)


def as_save_pretrained_spells(published: Config) -> Config:
    config = dict(published)
    rope = dict(config.pop("rope_scaling") or {})
    rope.setdefault("rope_type", rope.pop("type", "default"))
    config["rope_parameters"] = rope | {"rope_theta": config.pop("rope_theta")}
    config["dtype"] = config.pop("torch_dtype")
    return config


def make_checkpoint(
    folder: str | Path,
    family: str = "llama",
    *,
    seed: int = 0,
    config_overrides: Mapping[str, Any] | None = None,
    variant: str | None = None,
    dtype: str = "bfloat16",
    shards: int = 1,
    spelling: str = "published",
    generation_config: Mapping[str, Any] | None = None,
) -> Path:
    """Writes the checkpoint and returns its folder. `config_overrides` use the published spelling."""
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    config = {"model_type": family, "torch_dtype": dtype} | COMMON_CONFIG | FAMILIES[family]
    config |= (VARIANTS[variant] if variant else {}) | dict(config_overrides or {})
    tensors = {name: random_tensor(name, shape, seed) for name, shape in tensor_shapes(config).items()}
    write_weights(folder, tensors, dtype, shards)
    write_json(folder / "config.json", config if spelling == "published" else as_save_pretrained_spells(config))
    end_tokens = {"eos_token_id": [END_OF_TURN_ID, END_OF_TEXT_ID]}
    write_json(folder / "generation_config.json", end_tokens | dict(generation_config or {}))
    write_tokenizer(folder, spelling)
    return folder


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--family", choices=FAMILIES, default="llama")
    parser.add_argument("--variant", choices=VARIANTS)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--dtype", choices=SAFETENSORS_DTYPES, default="bfloat16")
    parser.add_argument("--shards", type=int, default=1)
    parser.add_argument("--spelling", choices=["published", "save_pretrained"], default="published")
    parser.add_argument("--config-overrides", type=json.loads, metavar="JSON")
    make_checkpoint(**vars(parser.parse_args()))


if __name__ == "__main__":
    main()
