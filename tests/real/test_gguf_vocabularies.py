"""The tokenizers of GGUF files against llama.cpp."""

import json
import re
import unicodedata

import pytest
import tiktoken
from tokenizers import Tokenizer, models, pre_tokenizers, trainers

from harness import serve
from harness.gguf_files import byte_level_metadata, write_gguf
from harness.llama_cpp import run_program
from harness.packages import LLAMA_CPP, llama_cpp_source

SEPARATOR = "\n__ggml_vocab_test__\n"
VOCABULARIES = ["gpt-2", "llama-bpe", "llama-spm", "qwen2", "qwen35", "gemma-4", "phi-3", "command-r", "refact"]
VOCABULARIES += ["starcoder", "deepseek-llm", "deepseek-coder"]
# Those without a vocabulary in llama.cpp's source. The pinned build lacks glm5, and has pixtral wrong.
OTHER_RULES = ["gpt-4o", "llama4", "minimax-m2", "tiny_aya", "kimi-k2", "deepseek-v3", "tekken", "glm4", "chatglm-bpe"]
OTHER_RULES += ["dbrx", "smaug-bpe", "lfm2", "falcon3", "llama-v3", "olmo", "exaone"]


def published_case(name, ending=""):
    return llama_cpp_source(LLAMA_CPP) / f"models/ggml-vocab-{name}.gguf{ending}"


def published_texts(name):
    return published_case(name, ".inp").read_bytes().decode().removesuffix(SEPARATOR).split(SEPARATOR)


def tokens_of(server, text):
    return server.post_ok("/tokenize", {"prompt": text, "add_special_tokens": False})["tokens"]


@pytest.mark.parametrize("name", VOCABULARIES)
def test_real_vocabularies_give_their_expected_ids(tiny_model, name):
    expected = [list(map(int, line.split())) for line in published_case(name, ".out").read_text().splitlines()]
    assert len(expected) > 40
    with serve(tiny_model, "--tokenizer", published_case(name)) as server:
        for text, ids in zip(published_texts(name), expected, strict=True):
            assert tokens_of(server, text) == ids
            assert server.post_ok("/detokenize", {"tokens": ids})["prompt"] == text


@pytest.fixture(scope="module")
def text():
    """Without combining marks, or capitals beyond ASCII inside a word, for the pinned build does not see those."""
    published = " ".join(published_texts("gpt-2"))
    plain = "".join(letter for letter in published if not unicodedata.category(letter).startswith("M"))
    return plain + " camelCase HTTPServer don't.\n/a 1234567x 1234567 (x)中文abc+ひらがな"


@pytest.fixture(scope="module")
def trained(text):
    """Its merges cross every boundary of the text, so that each rule shows."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(vocab_size=2000, initial_alphabet=alphabet, max_token_length=12, show_progress=False)
    tokenizer.train_from_iterator([text], trainer)
    return json.loads(tokenizer.to_str())


@pytest.mark.parametrize("pre", OTHER_RULES)
def test_other_pre_tokenizers_agree_with_llama_cpp(tiny_model, tmp_path, trained, text, pre):
    if pre in ("kimi-k2", "tiny_aya"):
        # Here llama.cpp, unlike the original patterns, misses a change of case and the end of a number's word.
        text = re.sub(r"(?<=\d)(?=[^\W\d])", " ", text.replace("camelCase", ""))
    path = write_gguf(tmp_path / "a.gguf", {"general.architecture": "llama"} | byte_level_metadata(trained, pre), {})
    (tmp_path / "text").write_bytes(text.encode())
    printed = run_program("llama-tokenize", "-m", path, "-f", tmp_path / "text", "--ids", "--no-bos", "--no-escape")
    with serve(tiny_model, "--tokenizer", path) as server:
        assert tokens_of(server, text) == json.loads(printed)


def test_kimi_needs_no_merges(tiny_model, tmp_path):
    """Its ids are tiktoken's ranks."""
    ranks = {bytes([byte]): byte for byte in range(256)} | {b"bc": 256, b"ab": 257, b"abc": 258, b"cd": 259}
    spell = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False).pre_tokenize_str
    tokens = [spell(token.decode())[0][0] if token.isascii() else f"[{rank}]" for token, rank in ranks.items()]
    keys = {"tokenizer.ggml.model": "gpt2", "tokenizer.ggml.pre": "kimi-k2", "tokenizer.ggml.tokens": tokens}
    original = tiktoken.Encoding("tiny", pat_str=r"\S+", mergeable_ranks=ranks, special_tokens={})
    path = write_gguf(tmp_path / "a.gguf", {"general.architecture": "llama"} | keys, {})
    with serve(tiny_model, "--tokenizer", path) as server:
        assert tokens_of(server, "abcdabdcd") == original.encode("abcdabdcd")
