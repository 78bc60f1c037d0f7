"""Converts a Hugging Face checkpoint to GGUF with the `gguf` package, in the layout that llama.cpp's converter uses."""

import json
from pathlib import Path

import gguf
import numpy as np
from gguf import GGMLQuantizationType as Type
from gguf import TokenType

ARCHITECTURES = {"llama": "llama", "mistral": "llama", "qwen2": "qwen2", "qwen3": "qwen3"}


def read_bfloat16_tensors(folder):
    content = (Path(folder) / "model.safetensors").read_bytes()
    start = 8 + int.from_bytes(content[:8], "little")
    tensors = {}
    for name, entry in json.loads(content[8:start]).items():
        if name != "__metadata__":
            assert entry["dtype"] == "BF16"
            bits = np.frombuffer(content, np.uint16, np.prod(entry["shape"]), start + entry["data_offsets"][0])
            tensors[name] = (bits.astype(np.uint32) << 16).view(np.float32).reshape(entry["shape"])
    return tensors


def _type_of(key, value):
    """llama.cpp wants counts and token ids unsigned, where the package would pick a signed type."""
    unsigned = type(value) is int and not key.startswith("general.sampling.")
    return gguf.GGUFValueType.UINT32 if unsigned else gguf.GGUFValueType.get_type(value)


def write_gguf(path, metadata, tensors, **splitting):
    """`tensors` maps a name to its stored array and its type. Metadata that is None is left out."""
    metadata = dict(metadata)
    writer = gguf.GGUFWriter(path, metadata.pop("general.architecture"), **splitting)
    for key, value in metadata.items():
        if key == "general.alignment":
            writer.add_custom_alignment(value)
        elif value is not None:
            writer.add_key_value(key, value, _type_of(key, value))
    for name, (stored, kind) in tensors.items():
        writer.add_tensor(name, stored, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def byte_level_metadata(tokenizer, pre, size=0):
    """From the content of a tokenizer.json."""
    spellings = {token: spelling for spelling, token in tokenizer["model"]["vocab"].items()}
    types = dict.fromkeys(spellings, TokenType.NORMAL)
    for added in tokenizer["added_tokens"]:
        spellings[added["id"]] = added["content"]
        types[added["id"]] = TokenType.CONTROL if added["special"] else TokenType.USER_DEFINED
    ids = range(max(size, len(spellings)))
    return {
        "tokenizer.ggml.model": "gpt2",
        "tokenizer.ggml.pre": pre,
        "tokenizer.ggml.tokens": [spellings.get(token, f"[PAD{token}]") for token in ids],
        "tokenizer.ggml.token_type": [int(types.get(token, TokenType.UNUSED)) for token in ids],
        "tokenizer.ggml.merges": [m if isinstance(m, str) else " ".join(m) for m in tokenizer["model"]["merges"]],
    }


def _text_metadata(folder, pre, size):
    metadata = byte_level_metadata(json.loads((folder / "tokenizer.json").read_bytes()), pre, size)
    config = json.loads((folder / "tokenizer_config.json").read_bytes())
    for role in ("bos", "eos"):
        metadata[f"tokenizer.ggml.{role}_token_id"] = metadata["tokenizer.ggml.tokens"].index(config[f"{role}_token"])
    return metadata | {"tokenizer.chat_template": config["chat_template"]}


def _llama3_factors(scaling, theta, head_size):
    turns = scaling["original_max_position_embeddings"] / (
        2 * np.pi * theta ** np.linspace(0, 1, head_size // 2, False)
    )
    low, high = scaling["low_freq_factor"], scaling["high_freq_factor"]
    kept = np.clip((turns - low) / (high - low), 0, 1)
    return (1 / (kept + (1 - kept) / scaling["factor"])).astype(np.float32)


def _interleave_halves(values, head_size):
    return values.reshape(-1, 2, head_size // 2, *values.shape[1:]).swapaxes(1, 2).reshape(values.shape)


def convert(folder, path, matrix_type=Type.BF16, *, pre="gpt-2", metadata=None, tensors=None, **splitting):
    """`metadata` and `tensors` replace what the conversion gives; None removes an entry."""
    folder = Path(folder)
    config = json.loads((folder / "config.json").read_bytes())
    architecture = ARCHITECTURES[config["model_type"]]
    head_size = config.get("head_dim") or config["hidden_size"] // config["num_attention_heads"]
    settings = {
        "context_length": config["max_position_embeddings"],
        "embedding_length": config["hidden_size"],
        "feed_forward_length": config["intermediate_size"],
        "block_count": config["num_hidden_layers"],
        "attention.head_count": config["num_attention_heads"],
        "attention.head_count_kv": config["num_key_value_heads"],
        "attention.key_length": config.get("head_dim"),
        "attention.sliding_window": config.get("sliding_window"),
        "attention.layer_norm_rms_epsilon": config["rms_norm_eps"],
        "rope.freq_base": float(config["rope_theta"]),
    }
    stored = {}
    if scaling := config.get("rope_scaling"):
        if scaling.get("rope_type") == "llama3":
            stored["rope_freqs.weight"] = (_llama3_factors(scaling, config["rope_theta"], head_size), Type.F32)
        else:
            settings["rope.scaling.type"] = scaling.get("rope_type") or scaling["type"]
            settings["rope.scaling.factor"] = scaling["factor"]
            settings["rope.scaling.original_context_length"] = scaling.get("original_max_position_embeddings")

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH[architecture.upper()], config["num_hidden_layers"])
    for name, values in read_bfloat16_tensors(folder).items():
        if architecture == "llama" and (".q_proj." in name or ".k_proj." in name):
            values = _interleave_halves(values, head_size)
        kind = matrix_type if values.ndim == 2 else Type.F32
        stored[names.get_name(name, try_suffixes=(".weight", ".bias"))] = (gguf.quantize(values, kind), kind)

    keys = {"general.architecture": architecture} | {f"{architecture}.{key}": value for key, value in settings.items()}
    keys |= _text_metadata(folder, pre, config["vocab_size"]) | (metadata or {})
    return write_gguf(
        path, keys, {name: entry for name, entry in (stored | (tensors or {})).items() if entry}, **splitting
    )
