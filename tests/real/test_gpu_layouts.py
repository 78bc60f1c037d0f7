"""Layouts, splits and fallbacks on --device cuda. They are emulated here, and tools/gpu_check.py runs them on a GPU."""

import os
import shlex

import pytest

from harness import serve, start_all
from harness.families import family_named
from harness.layouts import write_model
from harness.split import Pair, check_moved, instance, random_prompt, request_for, wait_until_idle

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1200)]

GPU = ["--device", "cuda", "--skip-tokenizer-init"]
MANY_GPUS = {"ESTAFET_EMULATOR_GPUS": 8}
PROMPT = random_prompt(70, seed="layouts")
BODY = request_for(PROMPT, max_tokens=6)


@pytest.fixture(scope="module", params=["qwen3", "kimi_linear"])
def divisible(request, tmp_path_factory):
    """A dense model, and a mixture with MLA and KDA, each beside one GPU that serves it."""
    folder = write_model(family_named(request.param), tmp_path_factory.mktemp(request.param))
    with serve(folder, *GPU) as alone:
        yield folder, alone


@pytest.mark.parametrize(
    ("layouts", "mode"),
    [
        (("-tp 4", "-tp 2 --enable-expert-parallel"), "pull"),
        (("-tp 2 -pp 2", "-dp 2 --enable-expert-parallel"), "push"),
    ],
    ids=lambda value: value if isinstance(value, str) else " to ".join(value),
)
def test_split_between_unequal_layouts_and_blocks(divisible, layouts, mode):
    folder, alone = divisible
    to_prefill = [*shlex.split(layouts[0]), "--block-size", 32, "--max-num-batched-tokens", 48]
    prefill = instance(folder, "kv_producer", *GPU, *to_prefill, mode=mode, env=MANY_GPUS)
    decode = instance(folder, "kv_consumer", *GPU, *shlex.split(layouts[1]), "--block-size", 48, mode=mode)
    with start_all(prefill, decode):
        for length in (2, 70):
            body = request_for(random_prompt(length, seed=(mode, length)))
            check_moved(Pair(prefill, decode, mode).complete(body), body, alone)
        wait_until_idle(prefill, decode)


@pytest.mark.skipif("ESTAFET_GPU_PROGRAM" in os.environ, reason="it needs the emulator's faults")
@pytest.mark.parametrize(
    ("env", "text"),
    [
        ({"ESTAFET_EMULATOR_GPUS": 1}, "not NCCL: some share a GPU"),
        ({"ESTAFET_EMULATOR_NCCL": 0}, "not NCCL: libnccl.so.2 cannot be loaded"),
        ({"ESTAFET_EMULATOR_PLANTED": "nccl"}, "not NCCL: its trial moved wrong bytes"),
        ({"ESTAFET_EMULATOR_DAMAGE_FILE": "/"}, "not from GPU to GPU: the start-up check failed"),
    ],
)
def test_a_path_that_cannot_be_used_falls_back_and_says_so(tiny_model, env, text):
    prefill = instance(tiny_model, "kv_producer", *GPU)
    with start_all(prefill, instance(tiny_model, "kv_consumer", *GPU, "-tp", 2, env=env)) as (_, decode):
        decode.wait_for_log(text)
        check_moved(Pair(prefill, decode).complete(BODY), BODY, prefill)
