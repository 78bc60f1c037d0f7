"""Real checkpoints against `transformers`. `pytest -rP` shows the errors."""

import pytest
from tokenizers import Tokenizer

from harness import serve
from harness.reference import assert_bfloat16_parity, assert_float32_parity, load_reference, served_logprobs

PROMPT = (
    "<|im_start|>user\nA relay team has four runners. The first runs 400 metres in 52 seconds, and each of the others "
    "is 1.5 seconds quicker than the one before. A clumsy handover costs half a second, and there are two of those. "
    "How long does the whole race take? Explain each step, then write a Python function that works it out for any "
    "team.<|im_end|>\n<|im_start|>assistant\n"
)
MODELS = [
    "HuggingFaceTB/SmolLM2-135M-Instruct",
    "openai-community/gpt2",
    pytest.param("HuggingFaceTB/SmolLM2-360M-Instruct", marks=pytest.mark.slow),
    pytest.param("HuggingFaceTB/SmolLM2-1.7B-Instruct", marks=pytest.mark.slow),
]


@pytest.fixture(scope="module", params=MODELS)
def model(request):
    return request.param


@pytest.fixture(scope="module")
def reference(model):
    return load_reference(model)


def served(model, dtype):
    with serve(model, "--dtype", dtype, "--max-model-len", 512) as server:
        result = served_logprobs(server, PROMPT, 32)
    assert result.tokens[:-32] == Tokenizer.from_pretrained(model).encode(PROMPT).ids
    return result


def test_float32(model, reference):
    assert_float32_parity(served(model, "float32"), reference)


def test_bfloat16(model, reference):
    assert_bfloat16_parity(served(model, "bfloat16"), reference, load_reference(model, "bfloat16"))
