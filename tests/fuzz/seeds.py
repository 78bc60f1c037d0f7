"""Small valid inputs, for each fuzzer to start from."""

import io
import json
import struct
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import gguf
import msgpack
import numpy as np
import safetensors.numpy
from PIL import Image
from tokenizers import Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, processors

import jinja_cases

TOKENS = ["<s>", "</s>", "a", "b", "ab", "Ġ", "▁", "<0x0A>"]


def safetensors_files() -> Iterator[bytes]:
    tensors = {"a": np.ones((2, 2), np.float32), "b": np.ones(3, np.float16), "c": np.ones((1, 0), np.int64)}
    file = safetensors.numpy.save(tensors, {"format": "pt"})
    header_end = 8 + int.from_bytes(file[:8], "little")
    yield file
    yield file[8:header_end] + b"\0" + file[header_end:]


def gguf_files() -> Iterator[bytes]:
    for architecture, tokenizer in [("llama", "llama"), ("qwen3", "gpt2")]:
        with tempfile.NamedTemporaryFile() as file:
            writer = gguf.GGUFWriter(file.name, architecture)
            for add in (writer.add_block_count, writer.add_head_count, writer.add_bos_token_id):
                add(1)
            for add in (writer.add_context_length, writer.add_embedding_length, writer.add_feed_forward_length):
                add(2)
            writer.add_layer_norm_rms_eps(1e-5)
            writer.add_tokenizer_model(tokenizer)
            writer.add_tokenizer_pre("qwen2" if tokenizer == "gpt2" else "default")
            writer.add_token_list(TOKENS)
            writer.add_token_types([3, 3, 1, 1, 1, 1, 1, 6])
            writer.add_token_scores([0.0] * len(TOKENS))
            writer.add_token_merges(["a b"])
            writer.add_chat_template("{{ messages }}")
            writer.add_tensor("token_embd.weight", np.ones((len(TOKENS), 2), np.float16))
            writer.add_tensor("rope_freqs.weight", np.ones(1, np.float32))
            writer.write_header_to_file()
            writer.write_kv_data_to_file()
            writer.write_tensors_to_file()
            writer.close()
            yield Path(file.name).read_bytes()


def tokenizer_files() -> Iterator[bytes]:
    split = pre_tokenizers.Split(Regex(r"\p{L}+|\s+(?!\S)"), "isolated")
    byte_level = pre_tokenizers.Sequence([split, pre_tokenizers.Digits(), pre_tokenizers.ByteLevel()])
    pieces = decoders.Sequence([decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()])
    for before, after in [(byte_level, decoders.ByteLevel()), (pre_tokenizers.Metaspace(), pieces)]:
        vocabulary = {token: index for index, token in enumerate(TOKENS)}
        tokenizer = Tokenizer(models.BPE(vocabulary, [("a", "b")], unk_token="</s>", byte_fallback=after is pieces))
        tokenizer.normalizer = normalizers.Sequence([normalizers.NFC(), normalizers.Replace("x", "a")])
        tokenizer.pre_tokenizer, tokenizer.decoder = before, after
        tokenizer.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 0)])
        tokenizer.add_special_tokens(["<s>", "<extra>"])
        yield f"{tokenizer.to_str()}\0ab <s>x 12é\n".encode()


def templates() -> Iterator[bytes]:
    for path in Path(jinja_cases.__file__).with_name("templates").iterdir():
        yield path.read_bytes()
    yield from (f"{{{{ {case} }}}}".encode() for case in jinja_cases.EXPRESSIONS)
    yield from (case.encode() for case in jinja_cases.TEMPLATES)


def image_files() -> Iterator[bytes]:
    yield b"data:image/png;base64,iVBO%52w0K"
    exif = Image.Exif()
    exif[0x0112] = 6
    for kind, modes in {"PNG": ("RGBA", "P", "1"), "JPEG": ("RGB", "L", "CMYK"), "WEBP": ("RGB", "RGBA")}.items():
        for mode in modes:
            file = io.BytesIO()
            Image.radial_gradient("L").resize((9, 5)).convert(mode).save(file, kind, exif=exif, progressive=mode == "L")
            yield file.getvalue()


def messages() -> Iterator[bytes]:
    yield from (bytes([kind]) + bytes(length) for kind in range(9) for length in range(0, 64, 4))
    yield msgpack.packb({"type": "P", "http_address": "127.0.0.1:1", "zmq_address": "a", "transfer_mode": "WRITE"})
    yield msgpack.packb([1.5, [{"type": "BlockStored", "block_hashes": [1, 2], "medium": "GPU"}], 0])
    # Frames: an acknowledgement, a message in two pieces, and a goodbye.
    pieces = 2 * (struct.pack("<4I2Q", 1, 0, 6, 2, 0, 4) + b"data")
    yield struct.pack("<4I2Q", 0, 0, 0, 0, 0, 0) + pieces + struct.pack("<4I2Q", 2, 0, 0, 0, 0, 0)
    yield b'{"names": ["a"], "weights": "1", "identity": "2", "max_model_len": 9, "separates_keys": false}'
    yield b"[::1]:8000\0http://[::1]:8000"


def damage_to_entries() -> Iterator[bytes]:
    yield bytes(80)


def answers() -> Iterator[bytes]:
    """Bytes 1 and 2 stand for a format's markup around a value, and 3 and 4 for that around reasoning."""
    for calls in range(48):
        yield bytes([calls, calls, 1]) + '\3Hm.\4\n\1a \\"é\2\n\1{"n": [1, None]}\2 Done.'.encode()


def grammars() -> Iterator[bytes]:
    """The first byte says what follows: a schema, a pattern, a structural tag, or a tool's parameters."""
    word = {"type": "string", "pattern": "^[a-c]+$", "minLength": 1, "maxLength": 5}
    number = {"type": "number", "exclusiveMinimum": 0.5, "maximum": 9, "multipleOf": 0.25}
    schema = {
        "$defs": {"w": word},
        "properties": {"a": {"items": {"$ref": "#/$defs/w"}, "uniqueItems": True, "contains": {"const": "a"}}},
        "patternProperties": {"^x": {"oneOf": [number, {"enum": [1, [None], {"b": True}]}, {"format": "date"}]}},
        "additionalProperties": {"if": {"required": ["a"]}, "then": {"$ref": "#"}, "else": {"not": word}},
        "dependentRequired": {"a": ["x1"]},
    }
    for kind in (0, 3, 7, 127):
        yield bytes([kind]) + json.dumps(schema).encode()
    yield b"\1" + rb"(?i)^(?!\.)(\w+ ?){1,3}[^\d-z]\b\u00e9|(?:a|.)*$"
    tag = {"begin": "<f>", "content": {"type": "json_schema", "json_schema": number}, "end": "</f>"}
    yield b"\2" + json.dumps({"format": {"type": "triggered_tags", "triggers": ["<f"], "tags": [tag]}}).encode()


SEEDS: dict[str, Callable[[], Iterator[bytes]]] = {
    "safetensors": safetensors_files,
    "gguf": gguf_files,
    "tokenizer": tokenizer_files,
    "image_file": image_files,
    "jinja": templates,
    "wire": messages,
    "disk_entry": damage_to_entries,
    "tool_calls": answers,
    "grammars": grammars,
}
