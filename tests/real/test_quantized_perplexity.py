"""What rounding costs a real model with large activation outliers. `pytest -rP` shows the figures."""

import math
import shutil

import gguf
import pytest
import torch
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file, save_file
from tokenizers import Tokenizer

from harness import ROOT, serve

pytestmark = pytest.mark.slow

TEXTS = ["LICENSE", "docs/architecture.md", "docs/router.md"]
WINDOW = 512
WINDOWS_OF_EACH = 2


@pytest.fixture(scope="module")
def perplexity(real_model):
    tokenizer = Tokenizer.from_file(hf_hub_download(real_model, "tokenizer.json"))
    texts = [tokenizer.encode(" ".join((ROOT / name).read_text().split())).ids for name in TEXTS]
    windows = [text[WINDOW * index : WINDOW * (index + 1)] for text in texts for index in range(WINDOWS_OF_EACH)]

    def measure(model, *flags):
        with serve(model, "--tokenizer", real_model, "--max-model-len", WINDOW + 1, *flags) as server:
            replies = [server.complete(window, max_tokens=1, echo=True, logprobs=0) for window in windows]
        logprobs = [value for reply in replies for value in reply["choices"][0]["logprobs"]["token_logprobs"][1:WINDOW]]
        assert len(logprobs) == len(windows) * (WINDOW - 1)
        result = math.exp(-sum(logprobs) / len(logprobs))
        print(f"perplexity {result:.3f}: {model} {' '.join(flags)}")
        return result

    return measure


@pytest.fixture(scope="module")
def unrounded(real_model, perplexity):
    return perplexity(real_model)


def write_rounded_as_q4_0(model, folder):
    """llama.cpp keeps the embedding in Q8_0 where its width is no multiple of 256."""
    tensors = load_file(hf_hub_download(model, "model.safetensors"))
    for name, tensor in tensors.items():
        if tensor.ndim == 2:
            kind = gguf.GGMLQuantizationType["Q8_0" if "embed_tokens" in name else "Q4_0"]
            tensors[name] = torch.from_numpy(gguf.dequantize(gguf.quantize(tensor.float().numpy(), kind), kind))
    save_file(tensors, folder / "model.safetensors")
    shutil.copy(hf_hub_download(model, "config.json"), folder)
    return folder


def test_int8_costs_under_one_percent(real_model, perplexity, unrounded):
    assert perplexity(real_model, "--quantization", "int8") < 1.01 * unrounded


def test_int4_costs_no_more_than_q4_0(real_model, perplexity, tmp_path):
    q4_0 = perplexity(write_rounded_as_q4_0(real_model, tmp_path), "--dtype", "float32")
    assert perplexity(real_model, "--quantization", "int4") <= q4_0


def test_an_fp8_cache_costs_under_three_percent(real_model, perplexity, unrounded):
    assert perplexity(real_model, "--kv-cache-dtype", "fp8") < 1.03 * unrounded
