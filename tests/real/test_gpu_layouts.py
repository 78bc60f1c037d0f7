"""Layouts, splits and fallbacks on --device cuda. They are emulated here, and tools/gpu_check.py runs them on a GPU."""

import dataclasses
import os
import shlex

import pytest
import torch

from harness import serve, start_all
from harness.families import family_named, make_model
from harness.layouts import write_model
from harness.reference import reference_logprobs
from harness.split import (
    Pair,
    answer,
    cached_tokens,
    check_moved,
    instance,
    random_prompt,
    request_for,
    wait_until_idle,
)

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


@pytest.mark.parametrize("devices", [("cuda", "cpu"), ("cpu", "cuda")], ids="-".join)
def test_compressed_rows_cross_between_a_gpu_and_a_cpu(tmp_path, devices):
    """Tokens name their experts and every row is picked, so rounding flips no choice, and each token must be close."""
    family = family_named("deepseek_v4")
    no_choices = {"mlp_layer_types": ["hash_moe"] * 4, "index_topk": 64}
    model = make_model(dataclasses.replace(family, config=family.config | no_choices))
    model.save_pretrained(tmp_path)
    servers = [instance(tmp_path, "kv_both", "--device", device, "--skip-tokenizer-init") for device in devices]
    with start_all(*servers):
        reply = Pair(*servers).complete(request_for(PROMPT, max_tokens=24))
    assert cached_tokens(reply) == len(PROMPT) - 1
    [(tokens, _, logprobs)] = answer(reply)
    rounded = type(model).from_pretrained(tmp_path, dtype=torch.bfloat16).eval()
    expected, theirs = (reference_logprobs(each, PROMPT + tokens)[-len(tokens) :] for each in (model, rounded))
    ours, theirs = (float((each - expected).abs().max()) for each in (torch.tensor(logprobs["token_logprobs"]), theirs))
    print(f"largest error: {ours:.1e}, transformers' own {theirs:.1e}")
    assert ours <= 2 * theirs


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
