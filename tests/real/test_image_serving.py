"""Chats with images give the same bits however they are served, on both devices. The checkpoints are tiny."""

import copy
import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cache

import pytest
from safetensors.torch import load_file, save_file

from harness import Server, serve, start_all, wait_until
from harness.reference import FLOAT32_TOLERANCE, mean_error
from harness.split import cached_tokens, instance, prefill_body, wait_until_idle
from harness.tiers import offloading, serve_tiers, wait_until_stored
from harness.vision import (
    CHAT,
    KINDS,
    PARTS,
    asking,
    bits,
    encodings,
    error_against_transformers,
    file_of,
    make_vision_checkpoint,
    picture,
    reference_logprobs,
    served_logprobs,
)

pytestmark = pytest.mark.slow

FAMILIES = ["smolvlm", "gemma3", "qwen3_vl", "qwen3_5"]
DEBUG = {"VLLM_LOGGING_LEVEL": "DEBUG"}
BODIES = [asking(*PARTS), asking(file_of(picture(40, 90)), "And this?", n=2), asking("Only text")]


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    return cache(lambda name: make_vision_checkpoint(name, tmp_path_factory.mktemp(name)))


@pytest.fixture(scope="module")
def expected(checkpoint):
    @cache
    def answers(name, *flags):
        with serve(checkpoint(name).folder, "--no-enable-prefix-caching", *flags) as server:
            return [bits(server.post_ok(CHAT, body)) for body in BODIES]

    return answers


def all_at_once(server, bodies=BODIES):
    with ThreadPoolExecutor(len(bodies)) as pool:
        return [bits(reply) for reply in pool.map(lambda body: server.post_ok(CHAT, body), bodies)]


@pytest.mark.parametrize("name", [name for name in KINDS if name not in FAMILIES])
def test_a_variant_matches_transformers(checkpoint, name):
    with serve(checkpoint(name).folder, "--dtype", "float32") as server:
        assert error_against_transformers(server, checkpoint(name), PARTS) < FLOAT32_TOLERANCE


@pytest.mark.parametrize(
    ("name", "size", "options"),
    [
        ("smolvlm", (90, 200), {"do_image_splitting": False}),
        ("smolvlm", (31, 31), {"size": {"longest_edge": 48}}),
        ("smolvlm", (300, 2), {}),
        ("smolvlm", (2, 300), {}),
        ("gemma3", (3, 900), {}),
        # More patches than one block of a tower's products.
        ("qwen3_vl", (250, 170), {"size": {"shortest_edge": 64, "longest_edge": 50_000}}),
    ],
)
def test_other_sizes_match_transformers(checkpoint, name, size, options):
    with serve(checkpoint(name).folder, "--dtype", "float32") as server:
        parts = [file_of(picture(*size)), "What is it?"]
        assert error_against_transformers(server, checkpoint(name), parts, **options) < FLOAT32_TOLERANCE


@pytest.mark.parametrize("name", FAMILIES)
@pytest.mark.parametrize(
    "flags",
    [
        ["-tp", 2],
        ["-pp", 4, "--max-num-batched-tokens", 20],
        ["-dp", 2],
        ["--threads", 3, "--block-size", 32, "--long-prefill-token-threshold", 7],
        ["--speculative-config", {"method": "ngram", "num_speculative_tokens": 3, "prompt_lookup_min": 1}],
    ],
    ids=["tensor", "pipeline", "data", "threads", "drafts"],
)
def test_layouts_give_the_same_bits(checkpoint, expected, name, flags):
    with serve(checkpoint(name).folder, *flags) as server:
        for _ in ("cold", "cached"):
            assert all_at_once(server) == expected(name)


def test_a_drafting_head_changes_no_bit(checkpoint):
    dummy = [checkpoint("qwen3_5").folder, "--load-format", "dummy"]
    head = ["--speculative-config", {"method": "mtp", "num_speculative_tokens": 2}]
    with start_all(serve(*dummy), serve(*dummy, *head)) as servers:
        assert all_at_once(servers[0]) == all_at_once(servers[1])
        assert servers[1].metric("spec_decode_num_draft_tokens_total") > 0


@pytest.mark.parametrize("name", FAMILIES)
def test_preempted_chats_keep_their_bits(checkpoint, name):
    bodies = [asking(file_of(picture(60, 20, seed)), max_tokens=250) for seed in range(6)]
    small = ["--num-gpu-blocks-override", 48, "--max-model-len", 400, "--max-num-batched-tokens", 24]
    folder = checkpoint(name).folder
    with start_all(serve(folder), serve(folder, *small, env={"ESTAFET_OVERLAP_STEPS": 1})) as (roomy, tight):
        expected = all_at_once(roomy, bodies)
        wait_until(lambda: all_at_once(tight, bodies) != expected or tight.metric("num_preemptions_total") > 0)
        assert all_at_once(tight, bodies) == expected
        assert tight.metric("num_preemptions_total") > 0
        wait_until_idle(tight)


def across_a_split(prefill, decode, body):
    ticket = prefill.post_ok(CHAT, prefill_body(body))["kv_transfer_params"]
    return decode.post_ok(CHAT, body | {"kv_transfer_params": ticket})


@pytest.mark.parametrize("name", FAMILIES)
def test_decode_does_not_run_the_encoder(checkpoint, expected, name):
    folder = checkpoint(name).folder
    prefill, decode = instance(folder, "kv_producer", env=DEBUG), instance(folder, "kv_consumer", "-tp", 2, env=DEBUG)
    with start_all(prefill, decode):
        reply = across_a_split(prefill, decode, BODIES[0])
        assert bits(reply) == expected(name)[0]
        assert cached_tokens(reply) == reply["usage"]["prompt_tokens"] - 1
        wait_until_idle(prefill, decode)
        assert encodings(prefill) > 0
        assert encodings(decode) == 0

        # A ticket for another picture of the same size brings none of that picture's KV.
        ticket = prefill.post_ok(CHAT, prefill_body(asking(file_of(picture(40, 90, seed=1)), "And this?")))
        body = BODIES[1] | {"kv_transfer_params": ticket["kv_transfer_params"]}
        assert bits(decode.post_ok(CHAT, body)) == expected(name)[1]


def test_another_tower_shares_only_the_kv_of_text(checkpoint, tmp_path):
    folder = checkpoint("qwen3_vl").folder
    other = shutil.copytree(folder, tmp_path / "other")
    tensors = load_file(folder / "model.safetensors")
    tensors["model.visual.merger.linear_fc2.bias"] += 1
    save_file(tensors, other / "model.safetensors")
    with start_all(instance(folder, "kv_producer"), instance(other, "kv_consumer"), serve(other)) as servers:
        prefill, decode, alone = servers
        reply = across_a_split(prefill, decode, BODIES[0])
        assert bits(reply) == bits(alone.post_ok(CHAT, BODIES[0]))
        assert cached_tokens(reply) == 0
        reply = across_a_split(prefill, decode, asking(PARTS[4]))
        assert cached_tokens(reply) == reply["usage"]["prompt_tokens"] - 1


@pytest.mark.parametrize("name", ["gemma3", "qwen3_5"])
def test_a_stream_through_the_router_is_the_same(checkpoint, expected, name):
    flags = ["--threads", 1, "--kv-cache-memory-bytes", "64M"]
    with Server("up", checkpoint(name).folder, *flags) as fleet:
        chunks = fleet.events(CHAT, BODIES[0])
        tokens = [token for chunk in chunks for token in chunk["choices"][0].get("token_ids") or []]
        assert tokens == expected(name)[0][0][0]


@pytest.mark.parametrize("name", ["gemma3", "qwen3_vl"])
def test_a_resumed_stream_goes_on_alike(checkpoint, expected, name):
    tokens = expected(name)[0][0][0]
    with serve(checkpoint(name).folder) as server:
        chunks = server.events(CHAT, BODIES[0] | {"estafet_resume": [{"index": 0, "token_ids": tokens[:3]}]})
        assert [token for chunk in chunks for token in chunk["choices"][0].get("token_ids") or []] == tokens[3:]


def test_an_image_on_disk_is_not_encoded_again(checkpoint, tmp_path):
    body = asking(PARTS[1], PARTS[4] * 12)
    with serve_tiers(checkpoint("qwen3_vl").folder, offloading(tmp_path), env=DEBUG) as server:
        cold = server.post_ok(CHAT, body)
        wait_until_stored(server)
        assert encodings(server) == 1
        server.restart()
        again = server.post_ok(CHAT, body)
        assert bits(again) == bits(cold)
        assert cached_tokens(again) >= 256
        assert encodings(server) == 0
        assert cached_tokens(server.post_ok(CHAT, asking(file_of(picture(150, 67, 1), "JPEG"), PARTS[4] * 12))) == 0


@pytest.mark.parametrize("name", FAMILIES)
def test_the_gpu_matches_transformers_and_keeps_its_bits(checkpoint, name):
    made, gpu = checkpoint(name), ["--device", "cuda"]
    plain = serve(made.folder, *gpu, "--no-enable-prefix-caching")
    prefill = instance(made.folder, "kv_producer", *gpu, "--max-num-batched-tokens", 29)
    decode = instance(made.folder, "kv_consumer", *gpu, "-tp", 2, env=DEBUG)
    with start_all(plain, prefill, decode):
        prompt, reply, ours = served_logprobs(plain, PARTS)
        rounded = replace(made, model=copy.deepcopy(made.model).bfloat16())
        exact, theirs = (reference_logprobs(it, PARTS, prompt, reply) for it in (made, rounded))
        print(f"mean error {mean_error(ours, exact):.1e}, transformers' own {mean_error(theirs, exact):.1e}")
        assert mean_error(ours, exact) <= 2 * mean_error(theirs, exact)
        expected = [bits(plain.post_ok(CHAT, body)) for body in BODIES]
        assert all_at_once(prefill) == expected
        assert bits(across_a_split(prefill, decode, BODIES[0])) == expected[0]
        assert encodings(decode) == 0
        assert bits(decode.post_ok(CHAT, BODIES[1])) == expected[1]
