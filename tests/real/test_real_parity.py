"""A real checkpoint against `transformers`. `pytest -rP` shows the errors."""

import pytest

from harness import serve
from harness.reference import assert_bfloat16_parity, assert_float32_parity, load_reference, served_logprobs

PROMPT = (
    "<|im_start|>user\nA relay team has four runners. The first runs 400 metres in 52 seconds, and each of the others "
    "is 1.5 seconds quicker than the one before. A clumsy handover costs half a second, and there are two of those. "
    "How long does the whole race take? Explain each step, then write a Python function that works it out for any "
    "team.<|im_end|>\n<|im_start|>assistant\n"
)


@pytest.fixture(scope="module")
def reference(real_model):
    return load_reference(real_model)


def served(model, dtype):
    with serve(model, "--dtype", dtype, "--max-model-len", 512) as server:
        return served_logprobs(server, PROMPT, 32)


def test_float32(real_model, reference):
    assert_float32_parity(served(real_model, "float32"), reference)


def test_bfloat16(real_model, reference):
    assert_bfloat16_parity(served(real_model, "bfloat16"), reference, load_reference(real_model, "bfloat16"))
