"""A checkpoint whose weights are set by hand, so that it calls one tool and then answers, whatever it is asked."""

from pathlib import Path

import numpy as np
from tokenizers import Tokenizer

from make_tiny_checkpoint import END_OF_TURN_ID, make_checkpoint, tensor_shapes, write_weights

THOUGHT = "Let me see~\n"
ANSWER = "All done~"
MARKERS = ["<think>", "</think>", "<tool_call>", "</tool_call>", "<tool_response>", "</tool_response>"]
# What each dimension of the hidden state says of a token. Attention sets HAS_RESULT once a result has gone by.
ALWAYS, HAS_RESULT, OTHER, IS_RESULT, IS_THOUGHT, ENDS_THOUGHT, IS_LAST = range(7)
WIDTH = 32
CONFIG = {
    "hidden_size": WIDTH,
    "intermediate_size": WIDTH,
    "num_hidden_layers": 1,
    "num_attention_heads": 1,
    "num_key_value_heads": 1,
    "max_position_embeddings": 131072,
    # The last element of a head then barely turns, so attention finds a result at any distance.
    "rope_theta": 1e12,
}


def make_scripted_checkpoint(folder: Path, template: str, call: str) -> Path:
    """`template` must open a <think> block, and end each result with </tool_response>."""
    make_checkpoint(folder, config_overrides=CONFIG)
    (folder / "chat_template.jinja").write_text(template)
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer.add_tokens([*MARKERS, THOUGHT, call, ANSWER])
    tokenizer.save(str(folder / "tokenizer.json"))
    token = tokenizer.token_to_id

    shapes = tensor_shapes(CONFIG | {"model_type": "llama", "vocab_size": 512, "tie_word_embeddings": False})
    tensors = {name: np.full(shape, name.endswith("norm.weight"), np.float32) for name, shape in shapes.items()}
    embeddings, head = tensors["model.embed_tokens.weight"], tensors["lm_head.weight"]
    embeddings[:, [ALWAYS, OTHER]] = 1
    kinds = {
        "</tool_response>": IS_RESULT,
        THOUGHT: IS_THOUGHT,
        "</think>": ENDS_THOUGHT,
        call: IS_LAST,
        ANSWER: IS_LAST,
    }
    for text, kind in kinds.items():
        embeddings[token(text), [OTHER, kind]] = 0, 1

    query, key, value, output = (tensors[f"model.layers.0.self_attn.{name}_proj.weight"] for name in "qkvo")
    query[-1, ALWAYS] = key[-1, IS_RESULT] = 4
    value[0, IS_RESULT] = 1
    output[HAS_RESULT, 0] = 0.25

    head[token(THOUGHT), OTHER] = head[token("</think>"), IS_THOUGHT] = head[END_OF_TURN_ID, IS_LAST] = 64
    head[token(call), ENDS_THOUGHT] = 64
    head[token(ANSWER), [ENDS_THOUGHT, HAS_RESULT]] = 48, 32
    write_weights(folder, tensors, "bfloat16", shards=1)
    return folder
