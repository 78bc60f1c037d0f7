"""Models that are divided among GPUs, or among ranks that share one, and KV that goes from GPU to GPU."""

import os
from types import SimpleNamespace

import pytest

from harness import start_all
from harness.families import family_named, make_model
from harness.split import (
    ROUTE,
    Pair,
    answer,
    cached_tokens,
    failures,
    instance,
    random_prompt,
    request_for,
    wait_until_idle,
)

EMULATED = "ESTAFET_GPU_PROGRAM" not in os.environ
FLAGS = ["--device", "cuda", "--skip-tokenizer-init", "--kv-cache-dtype", "fp8"]
BODY = request_for(random_prompt(75, seed="ranks"), max_tokens=6, temperature=1, seed=1)
# Gemma 3 has two pools, whose border must move for this prompt in so small a cache.
SMALL_CACHE = ["--kv-cache-memory-bytes", "160K", "--max-model-len", 400, "--max-num-batched-tokens", 32]


@pytest.fixture(scope="module")
def case(tmp_path_factory):
    folder = tmp_path_factory.mktemp("gemma3")
    make_model(family_named("gemma3")).save_pretrained(folder)
    damage = folder / "damage"
    servers = {
        "alone": instance(folder, "kv_both", *FLAGS, "--block-size", 48, env={"ESTAFET_EMULATOR_DAMAGE_FILE": damage}),
        "tensor": instance(folder, "kv_both", *FLAGS, "-tp", 2, *SMALL_CACHE, env={"VLLM_LOGGING_LEVEL": "DEBUG"}),
        "stages": instance(folder, "kv_both", *FLAGS, "-pp", 2, "--block-size", 32, "--max-num-batched-tokens", 40),
    }
    with start_all(*servers.values()):
        yield SimpleNamespace(expected=answer(servers["alone"].post_ok(ROUTE, BODY)), damage=damage, **servers)
        wait_until_idle(*servers.values())


@pytest.mark.parametrize("name", ["tensor", "stages"])
def test_a_layout_gives_one_gpus_bits(case, name):
    server = getattr(case, name)
    assert answer(server.post_ok(ROUTE, BODY)) == case.expected
    assert "2 ranks exchange by NCCL" in server.log or not EMULATED


@pytest.mark.parametrize("names", [("alone", "tensor"), ("tensor", "stages"), ("stages", "alone")], ids="-".join)
def test_split_between_unequal_ranks_and_blocks(case, names):
    pair = Pair(*(getattr(case, name) for name in names))
    reply = pair.complete(BODY | {"cache_salt": "-".join(names)})
    assert answer(reply) == case.expected
    assert cached_tokens(reply) == len(BODY["prompt"]) - 1
    assert failures(pair.decode) == 0
    pair.decode.wait_for_log("KV has come from GPU to GPU")


def test_pools_trade_memory_as_prompts_grow_and_shrink(case):
    for index, length in enumerate([20, 20, 20, 20, 20, 20, 380]):
        body = request_for(random_prompt(length, seed=index), max_tokens=2)
        assert answer(case.tensor.post_ok(ROUTE, body)) == answer(case.alone.post_ok(ROUTE, body))
    assert "Moved the borders" in case.tensor.log


@pytest.mark.skipif(not EMULATED, reason="only the emulator damages a parcel")
def test_a_damaged_parcel_is_fetched_again_through_the_host(case):
    case.damage.touch()
    reply = Pair(case.alone, case.stages).complete(BODY | {"cache_salt": "damaged"})
    assert answer(reply) == case.expected
    assert cached_tokens(reply) == len(BODY["prompt"]) - 1
    case.stages.wait_for_log("not from GPU to GPU: a parcel failed its checksum")
