"""Every family on --device cuda. It is emulated here, and tools/gpu_check.py runs the same on a GPU."""

import pytest
import torch

from harness import serve
from harness.families import all_families, make_model
from harness.reference import reference_logprobs, served_logprobs
from harness.split import ROUTE, answer, random_prompt, request_for

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1200)]

GPU = ["--device", "cuda", "--skip-tokenizer-init"]
PROMPT = random_prompt(70, seed="families")
BODY = request_for(PROMPT, max_tokens=6)


@pytest.mark.parametrize("family", all_families(), ids=lambda family: family.name)
def test_a_family_is_as_close_as_the_references_own_bfloat16_and_agrees_with_itself(family, tmp_path):
    """Rounding flips some choices of rows and experts on either side, which a median leaves out."""
    model = make_model(family)
    model.save_pretrained(tmp_path)
    with serve(tmp_path, *GPU, "--max-num-batched-tokens", 37, "--max-model-len", 256) as gpu:
        first = answer(gpu.post_ok(ROUTE, BODY))
        # The second time, a cached prefix cuts the prompt elsewhere.
        assert answer(gpu.post_ok(ROUTE, BODY)) == first
        served = served_logprobs(gpu, PROMPT, 1).logprobs[:-1]
    expected = reference_logprobs(model, PROMPT)
    rounded = reference_logprobs(type(model).from_pretrained(tmp_path, dtype=torch.bfloat16).eval(), PROMPT)
    ours, theirs = (float((each - expected).abs().median()) for each in (served, rounded))
    print(f"bfloat16 median error: {ours:.1e}, transformers' own {theirs:.1e}")
    assert ours <= 2 * theirs
