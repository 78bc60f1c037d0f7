"""Tiny random embedders and classifiers, made by `transformers`, and requests to them."""

import base64
import json
import random
import zlib
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers, processors, trainers

from harness.server import Server
from make_tiny_checkpoint import TRAINING_TEXT, write_json, write_tokenizer

POSITIONS = 160
_SIZES = {"vocab_size": 512, "hidden_size": 48, "intermediate_size": 80, "num_attention_heads": 2}
_COMMON = _SIZES | {"num_hidden_layers": 3, "pad_token_id": 1, "bos_token_id": 0, "eos_token_id": 2}
_ROBERTA = {"max_position_embeddings": POSITIONS + 2, "type_vocab_size": 1, "layer_norm_eps": 1e-5}
_MODERN = {"local_attention": 12, "global_attn_every_n_layers": 2, "cls_token_id": 0, "sep_token_id": 2}
CONFIGS: dict[str, dict[str, Any]] = {
    "bert": {},
    "roberta": _ROBERTA,
    "xlm-roberta": _ROBERTA,
    "modernbert": _MODERN | {"classifier_pooling": "mean"},
    "qwen3": {"num_key_value_heads": 1, "head_dim": 32, "pad_token_id": 511},
}
# The prompt of Qwen3's rerankers has this shape.
SCORE_TEMPLATE = (
    "<|im_start|>user\n<Instruct>: {{ instruction | default('Find the answer') }}\n"
    "<Query>: {{ (messages | selectattr('role', 'eq', 'query') | first).content }}\n"
    "<Document>: {{ (messages | selectattr('role', 'eq', 'document') | first).content }}<|im_end|>\n"
    "<|im_start|>assistant"
)


def texts_of(*word_counts: int, seed: int = 0) -> list[str]:
    rng = random.Random(seed)
    return [" ".join(rng.choices(TRAINING_TEXT.split(), k=count)) for count in word_counts]


def _write_encoder_tokenizer(folder: Path, kind: str) -> None:
    special = ["<s>", "<pad>", "</s>", "<unk>", "<mask>"]
    options = {"vocab_size": 400, "special_tokens": special, "show_progress": False}
    first, separator = ("<s>", 0), ("</s>", 2)
    if kind == "bert":
        tokenizer = Tokenizer(models.WordPiece(unk_token="<unk>"))
        tokenizer.normalizer = normalizers.BertNormalizer()
        tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
        tokenizer.decoder = decoders.WordPiece()
        trainer = trainers.WordPieceTrainer(**options)
    elif kind == "xlm-roberta":
        tokenizer = Tokenizer(models.Unigram())
        tokenizer.pre_tokenizer = pre_tokenizers.Metaspace()
        tokenizer.decoder = decoders.Metaspace()
        trainer = trainers.UnigramTrainer(unk_token="<unk>", **options)
    else:
        tokenizer = Tokenizer(models.BPE())
        tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
        tokenizer.decoder = decoders.ByteLevel()
        trainer = trainers.BpeTrainer(initial_alphabet=pre_tokenizers.ByteLevel.alphabet(), **options)
    tokenizer.train_from_iterator([TRAINING_TEXT], trainer)
    processor = processors.RobertaProcessing if kind.endswith("roberta") else processors.BertProcessing
    tokenizer.post_processor = processor(separator, first)
    tokenizer.save(str(folder / "tokenizer.json"))
    names = ["input_ids", "attention_mask", *(["token_type_ids"] if kind == "bert" else [])]
    config = {"tokenizer_class": "PreTrainedTokenizerFast", "pad_token": "<pad>", "model_input_names": names}
    write_json(folder / "tokenizer_config.json", config | {"model_max_length": POSITIONS})


def make_pooling_checkpoint(folder: Path, kind: str, auto_class: str = "AutoModel", **settings: Any) -> Any:
    """Writes it, and returns the model. Its values are exact in bfloat16."""
    import torch
    import transformers

    settings = _COMMON | {"max_position_embeddings": POSITIONS} | CONFIGS.get(kind, {}) | settings
    config = transformers.AutoConfig.for_model(kind, **settings)
    model = getattr(transformers, auto_class).from_config(config).eval().requires_grad_(False)
    for name, tensor in model.named_parameters():
        noise = torch.randn(tensor.shape, generator=torch.Generator().manual_seed(zlib.crc32(name.encode())))
        if noise.dim() > 1:
            tensor.copy_((noise * (1.5 / noise.shape[-1] ** 0.5)).bfloat16())
        else:
            tensor.copy_((noise / 4 + name.lower().endswith("norm.weight")).bfloat16())
    model.save_pretrained(folder)
    if kind.endswith(("bert", "berta")):
        _write_encoder_tokenizer(folder, kind)
    else:
        write_tokenizer(folder, "published")
    return model


def write_modules(folder: Path, mode: str, *, normalize: bool = True, max_length: int | None = None) -> None:
    """As early releases of sentence-transformers wrote them, and as most published models have them."""
    kinds = {"": "Transformer", "1_Pooling": "Pooling"} | ({"2_Normalize": "Normalize"} if normalize else {})
    modules = [{"path": path, "type": f"sentence_transformers.models.{kind}"} for path, kind in kinds.items()]
    (folder / "modules.json").write_text(json.dumps(modules))
    (folder / "1_Pooling").mkdir(exist_ok=True)
    switches = {
        f"pooling_mode_{name}": name == mode for name in ("cls_token", "mean_tokens", "max_tokens", "lasttoken")
    }
    write_json(folder / "1_Pooling/config.json", switches)
    write_json(folder / "sentence_bert_config.json", {"max_seq_length": max_length, "do_lower_case": False})


def embed(server: Server, texts: Any, **fields: Any) -> NDArray[np.float32]:
    reply = server.post_ok("/v1/embeddings", {"input": texts, "encoding_format": "base64", **fields})
    assert [item["index"] for item in reply["data"]] == list(range(len(reply["data"])))
    return np.stack([np.frombuffer(base64.b64decode(item["embedding"]), "<f4") for item in reply["data"]])


def score(server: Server, queries: Any, documents: Any, **fields: Any) -> list[float]:
    reply = server.post_ok("/score", {"text_1": queries, "text_2": documents, **fields})
    return [item["score"] for item in reply["data"]]
