"""The tokenizer inside a GGUF file gives the ids of the one that it was converted from."""

import itertools
import json
import random

import pytest
from gguf import TokenType
from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, processors, trainers

from harness import serve
from harness.gguf_files import byte_level_metadata, write_gguf
from harness.tokenizer_probe import LLAMA3, QWEN, TEKKEN, generated_texts

PATTERNS = {"llama-bpe": LLAMA3, "qwen2": QWEN, "tekken": TEKKEN}
# Few and long, since each is a request.
TEXTS = [
    "",
    *("".join(texts) for texts in itertools.batched(generated_texts(2, 298, ["<s>", "<think>"]), 30, strict=True)),
]


def serve_tokenizer(tiny_model, tmp_path, metadata):
    path = write_gguf(tmp_path / "tokenizer.gguf", {"general.architecture": "llama"} | metadata, {})
    return serve(tiny_model, "--tokenizer", path)


def assert_tokens(server, text, ids, decoded):
    assert server.post_ok("/tokenize", {"prompt": text})["tokens"] == ids
    assert server.post_ok("/detokenize", {"tokens": ids})["prompt"] == decoded


@pytest.fixture(scope="module")
def trained():
    """Its merges cross every boundary, so that each rule of a pre-tokenizer shows. No merge leads to its last word."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    tokenizer.decoder = decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(
        vocab_size=900, special_tokens=["<s>"], initial_alphabet=alphabet, show_progress=False
    )
    tokenizer.train_from_iterator(generated_texts(1, 1000), trainer)
    content = json.loads(tokenizer.to_str())
    content["model"]["merges"] = [pair for pair in content["model"]["merges"] if "".join(pair) != "fox"]
    assert "fox" in content["model"]["vocab"]
    return json.dumps(content)


@pytest.mark.parametrize("pre", ["gpt-2", "smollm", *PATTERNS])
def test_byte_level(tiny_model, tmp_path, trained, pre):
    original = Tokenizer.from_str(trained)
    original.add_tokens([AddedToken("<think>", normalized=False)])
    steps = [pre_tokenizers.Digits(individual_digits=True)] if pre == "smollm" else []
    if pre in PATTERNS:
        steps.append(pre_tokenizers.Split(Regex(PATTERNS[pre]), "isolated"))
    steps.append(pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=pre not in PATTERNS))
    original.pre_tokenizer = pre_tokenizers.Sequence(steps)
    if pre == "qwen2":
        original.normalizer = normalizers.NFC()
    if pre in ("llama-bpe", "tekken"):
        original.model.ignore_merges = True
        original.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 0)])

    metadata = byte_level_metadata(json.loads(original.to_str()), pre) | {"tokenizer.ggml.bos_token_id": 0}
    with serve_tokenizer(tiny_model, tmp_path, metadata) as server:
        for text in ["fox", *TEXTS]:
            ids = original.encode(text).ids
            assert_tokens(server, text, ids, original.decode(ids, skip_special_tokens=False))


def sentencepiece(text, scores):
    """The algorithm as defined: join the leftmost of the best pairs, until none is a token."""
    pieces = list(text.replace(" ", "▁"))
    while pairs := [(-scores[a + b], at) for at, (a, b) in enumerate(itertools.pairwise(pieces)) if a + b in scores]:
        at = min(pairs)[1]
        pieces[at : at + 2] = [pieces[at] + pieces[at + 1]]
    return [
        part for piece in pieces for part in ([piece] if piece in scores else map("<0x{:02X}>".format, piece.encode()))
    ]


@pytest.mark.parametrize("space_prefix", [True, False])
def test_scored_pieces(tiny_model, tmp_path, space_prefix):
    rng = random.Random(3)
    letters = "▁abcé"
    words = [
        "".join(word) for size in (2, 3, 4) for word in itertools.permutations(letters, size) if rng.random() < 0.6
    ]
    scores = {piece: rng.uniform(-100, 0) for piece in [*letters, *words]}
    tokens = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256)), *scores]
    types = [TokenType.UNKNOWN, *[TokenType.CONTROL] * 2, *[TokenType.BYTE] * 256, *[TokenType.NORMAL] * len(scores)]
    metadata = {
        "tokenizer.ggml.model": "llama",
        "tokenizer.ggml.tokens": tokens,
        "tokenizer.ggml.token_type": list(map(int, types)),
        "tokenizer.ggml.scores": [scores.get(token, 0.0) for token in tokens],
        "tokenizer.ggml.bos_token_id": 1,
        "tokenizer.ggml.add_space_prefix": None if space_prefix else False,
    }
    with serve_tokenizer(tiny_model, tmp_path, metadata) as server:
        for _ in range(5):
            text = "".join(rng.choices(" abcé\n中", [9, 9, 9, 9, 9, 1, 1], k=150))
            ids = [tokens.index(piece) for piece in sentencepiece(" " * space_prefix + text, scores)]
            assert server.post_ok("/tokenize", {"prompt": f"{text}</s>{text}"})["tokens"] == [1, *ids, 2, *ids]
            assert server.post_ok("/detokenize", {"tokens": ids})["prompt"] == text
