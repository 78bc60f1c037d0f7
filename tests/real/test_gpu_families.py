"""Every family on --device cuda. It is emulated here, and tools/gpu_check.py runs the same on a GPU."""

import pytest

from harness import serve, start_all
from harness.families import all_families, make_model
from harness.reference import reference_logprobs, served_logprobs
from harness.split import ROUTE, answer, random_prompt, request_for

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1200)]

GPU = ["--device", "cuda", "--skip-tokenizer-init"]
PROMPT = random_prompt(70, seed="families")
BODY = request_for(PROMPT, max_tokens=6)


@pytest.mark.parametrize("family", all_families(), ids=lambda family: family.name)
def test_a_family_is_as_close_to_transformers_as_on_the_cpu_and_agrees_with_itself(family, tmp_path):
    """Rounding flips some choices of rows and experts on either device, which a median leaves out."""
    model = make_model(family)
    model.save_pretrained(tmp_path)
    cpu = serve(tmp_path, "--device", "cpu", "--skip-tokenizer-init")
    with start_all(cpu, serve(tmp_path, *GPU, "--max-num-batched-tokens", 37)) as (_, gpu):
        first = answer(gpu.post_ok(ROUTE, BODY))
        # The second time, a cached prefix cuts the prompt elsewhere.
        assert answer(gpu.post_ok(ROUTE, BODY)) == first
        expected = reference_logprobs(model, PROMPT)
        served = (served_logprobs(server, PROMPT, 1).logprobs[: len(expected)] for server in (gpu, cpu))
        on_gpu, on_cpu = (float((each - expected).abs().median()) for each in served)
    print(f"bfloat16 median error: {on_gpu:.1e}, the CPU's {on_cpu:.1e}")
    assert on_gpu < 4 * on_cpu
