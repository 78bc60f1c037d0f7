"""Published tokenizers give the same ids and text as the `tokenizers` library."""

import json
import os
from pathlib import Path

import pytest
from huggingface_hub import hf_hub_download

from harness.tokenizer_probe import assert_same_as_library, assert_same_vocabulary, generated_texts


@pytest.fixture(scope="module", params=["HuggingFaceTB/SmolLM2-135M-Instruct", "openai-community/gpt2"])
def tokenizer_json(request):
    return hf_hub_download(request.param, "tokenizer.json")


def test_vocabulary(tokenizer_json):
    assert_same_vocabulary(tokenizer_json)


def test_generated_unicode(tokenizer_json):
    assert_same_as_library(tokenizer_json, generated_texts(1, 3000, ["<|endoftext|>", "<|im_start|>", "<|im_"]))


def test_gsm8k(tokenizer_json):
    folder = os.environ.get("ESTAFET_GSM8K_DIR")
    if not folder:
        pytest.skip("set ESTAFET_GSM8K_DIR to a folder with GSM8K's test.jsonl and train-200.jsonl")
    lines = [line for name in ("test", "train-200") for line in Path(folder, f"{name}.jsonl").read_bytes().splitlines()]
    texts = ["Question: {question}\nAnswer: {answer}".format(**json.loads(line)) for line in lines]
    assert len(texts) > 1000
    assert_same_as_library(tokenizer_json, texts)
