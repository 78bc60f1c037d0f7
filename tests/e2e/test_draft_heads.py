"""MTP, EAGLE and DFlash heads: their references' guesses, the same after every kind of hit, and no changed answer."""

import json
import os
import shutil
from functools import partial
from types import SimpleNamespace

import pytest
import torch
from safetensors.torch import load_file

from harness import expect_startup_failure, serve, start_all
from harness.drafts import complete_with_acceptance, expected_acceptance, speculating, with_acceptance
from harness.families import family_named, make_model
from harness.heads import GUESSABLE, VOCABULARY, make_dflash, make_eagle, make_eagle3, make_mtp, write_head
from harness.layouts import OVERLAP
from harness.split import ROUTE, Pair, answer, cached_tokens, instance, random_prompt, request_for, wait_until_idle
from harness.tiers import offloading, serve_tiers, wait_until_stored

WINDOW = {"use_sliding_window": True, "sliding_window": 9, "layer_types": ["sliding_attention", "full_attention"]}
HEADS = {
    "eagle": ("qwen3", make_eagle),
    "eagle-two-layers": ("qwen3_5", partial(make_eagle, layers=2)),
    "eagle3": ("qwen3", make_eagle3),
    "eagle3-some-tokens": ("gemma3", partial(make_eagle3, guessable=GUESSABLE)),
    "dflash": ("qwen3_5", make_dflash),
    "dflash-window": ("qwen3", partial(make_dflash, **WINDOW)),
}
MTP = [
    "deepseek_v3",
    "deepseek_v32",
    "glm4_moe",
    "glm4_moe_lite",
    "glm_moe_dsa",
    "qwen3_next",
    "qwen3_5",
    "qwen3_5_moe",
]
# What each is also served as.
LAYOUTS = {
    "eagle3": ["-tp", 2, "-pp", 2],
    "eagle-two-layers": ["-pp", 2],
    "dflash": ["-tp", 2],
    "deepseek_v3": ["-dp", 2, "--enable-expert-parallel"],
}
# With their numbers of ranks. The emulator takes long for each.
ON_A_GPU = [("dflash", 1)]
TESTS_A_GPU = os.environ.get("ESTAFET_TEST_DEVICE") == "cuda"
if TESTS_A_GPU:
    ON_A_GPU += [("eagle-two-layers", 2), ("deepseek_v32", 1)]
# With so few tokens to choose from, a random head is sometimes right.
FEW_TOKENS = [20, 21, 22]
PROMPT = random_prompt(53, seed="heads")
GREEDY = request_for(PROMPT, allowed_token_ids=FEW_TOKENS, max_tokens=24)
SAMPLED = GREEDY | {"temperature": 1, "seed": 2, "max_tokens": 60}
BATCH = SAMPLED | {"prompt": [PROMPT[:1], PROMPT[:30]], "n": 2, "max_tokens": 20, "repetition_penalty": 1.1}
PLAIN = ["--skip-tokenizer-init", "--dtype", "float32"]


def reference_acceptance(head, reply, start=2):
    """For a reply to GREEDY."""
    tokens = PROMPT + reply["choices"][0]["token_ids"]
    bias = torch.full((VOCABULARY,), -torch.inf).index_fill(0, torch.tensor(FEW_TOKENS), 0)
    return expected_acceptance(tokens, len(PROMPT), 3, lambda known: head.guesses(tokens[:known], 3, bias), start)


@pytest.fixture(scope="module")
def head_named(tmp_path_factory):
    made = {}

    def make(name):
        if name not in made:
            family = family_named(HEADS[name][0] if name in HEADS else name)
            folder = tmp_path_factory.mktemp("head")
            target = make_model(family)
            target.save_pretrained(folder / "model")
            maker = partial(HEADS[name][1], folder=folder / "head") if name in HEADS else partial(make_mtp, family)
            made[name] = maker(target, folder / "model")
        return made[name]

    return make


@pytest.mark.skipif(TESTS_A_GPU, reason="the probe runs on the CPU")
@pytest.mark.parametrize("name", [*HEADS, *MTP])
def test_guesses_are_the_references(head_named, name):
    """The long chunks pass an indexer's budget."""
    head = head_named(name)
    for length, chunk in ((5, 1), (91, 30)):
        tokens = random_prompt(length, seed=name)
        expected = [head.guesses(tokens[: end + 1], 3) for end in range(chunk, length, chunk)]
        assert head.probe(tokens, chunk, 3) == expected


@pytest.fixture(scope="module", params=LAYOUTS)
def case(request, head_named, tmp_path_factory):
    head = head_named(request.param)
    drafting = [*PLAIN, *head.flags(num_speculative_tokens=3)]
    store = offloading(tmp_path_factory.mktemp("kv"))
    servers = {
        "plain": instance(head.model, "kv_both", *PLAIN),
        "small": instance(head.model, "kv_both", *drafting, "--max-num-batched-tokens", 23, "--prefix-match-unit", 4),
        "sharded": instance(head.model, "kv_both", *drafting, *LAYOUTS[request.param], "--block-size", 32),
        "tiered": serve_tiers(head.model, store, *drafting, env={"VLLM_SERVER_DEV_MODE": 1}),
    }
    with start_all(*servers.values()):
        expected = answer(servers["plain"].post_ok(ROUTE, SAMPLED))
        reply, cold = complete_with_acceptance(servers["small"], SAMPLED)
        assert answer(reply) == expected
        assert 0 < cold.accepted < cold.drafted
        yield SimpleNamespace(head=head, expected=expected, cold=cold, **servers)
        wait_until_idle(*servers.values())


def test_as_many_tokens_are_accepted_as_by_the_reference(case):
    reply, found = complete_with_acceptance(case.small, GREEDY)
    assert answer(reply) == answer(case.plain.post_ok(ROUTE, GREEDY))
    assert found == reference_acceptance(case.head, reply)


def test_guesses_are_the_same_after_a_prefix_hit_and_on_several_ranks(case):
    reply, found = complete_with_acceptance(case.small, SAMPLED)
    assert (answer(reply), found, cached_tokens(reply)) == (case.expected, case.cold, 52)
    reply, found = complete_with_acceptance(case.sharded, SAMPLED)
    assert (answer(reply), found) == (case.expected, case.cold)
    assert answer(case.sharded.post_ok(ROUTE, BATCH)) == answer(case.plain.post_ok(ROUTE, BATCH))


@pytest.mark.parametrize("names", ["small sharded", "sharded small", "plain sharded", "sharded plain"])
def test_kv_moves_with_the_heads_rows_and_without(case, names):
    prefill, decode = (getattr(case, name) for name in names.split())
    reply, found = with_acceptance(decode, lambda: Pair(prefill, decode).complete(SAMPLED | {"cache_salt": names}))
    assert (answer(reply), cached_tokens(reply)) == (case.expected, len(PROMPT) - 1)
    assert found == case.cold or "plain" in names
    assert (found.accepted > 0) == (decode is not case.plain)


def test_guesses_are_the_same_after_a_tier_load(case):
    case.tiered.post_ok(ROUTE, SAMPLED | {"max_tokens": 1})
    wait_until_stored(case.tiered)
    case.tiered.post("/reset_prefix_cache").raise_for_status()
    reply, found = complete_with_acceptance(case.tiered, SAMPLED)
    assert (answer(reply), found, cached_tokens(reply)) == (case.expected, case.cold, 48)


def test_only_an_unused_head_is_mentioned(case):
    with serve(case.head.model, *PLAIN, default_drafter=True) as unasked:
        assert ('{"method": "mtp"}' in unasked.log) == (case.head.method == "mtp")
    assert '{"method": "mtp"}' not in case.small.log


@pytest.mark.parametrize(("name", "ranks"), ON_A_GPU)
def test_a_gpu_guesses_as_the_reference_does_and_keeps_its_answer(head_named, name, ranks):
    """It rounds to bfloat16, so a near tie may go the other way."""
    head = head_named(name)
    flags = [head.model, "--skip-tokenizer-init", "--dtype", "bfloat16", "--max-model-len", 128]
    drafting = [*head.flags(num_speculative_tokens=3), "-tp", ranks]
    body = GREEDY | {"max_tokens": 48}
    with start_all(serve(*flags, "--device", "cuda"), serve(*flags, "--device", "cuda", *drafting)) as (plain, gpu):
        reply, found = complete_with_acceptance(gpu, body)
        assert answer(reply) == answer(plain.post_ok(ROUTE, body))
        again, after_hit = complete_with_acceptance(gpu, body)
        assert (answer(again), after_hit) == (answer(reply), found)
    # Until a step stops overlapping the next, a head has no pages for its guesses.
    expected = reference_acceptance(head, reply, start=4)
    assert found.accepted > 1
    assert abs(found.accepted - expected.accepted) <= 1


def test_a_head_is_recognised_and_may_be_served_by_its_own_name(head_named, tmp_path):
    head = head_named("eagle3-some-tokens")
    layers = json.loads((head.folder / "config.json").read_text())
    config = {
        "speculators_model_type": "eagle3",
        "speculators_config": {"verifier": {"name_or_path": str(head.model)}},
        "draft_vocab_size": layers.pop("draft_vocab_size"),
        **layers.pop("eagle_config"),
        "transformer_layer_config": layers,
    }
    write_head(tmp_path, config, load_file(head.folder / "model.safetensors"))
    quantized = ["--skip-tokenizer-init", "--quantization", "int8", "--kv-cache-dtype", "fp8"]
    plain = serve(head.model, *quantized)
    unnamed = serve(head.model, *quantized, *speculating(model=str(head.folder), num_speculative_tokens=2), env=OVERLAP)
    with start_all(plain, unnamed, serve(tmp_path, *quantized, default_drafter=True)) as (_, *drafting):
        for server in drafting:
            assert "Drafting with the eagle3 head" in server.log
            assert answer(server.post_ok(ROUTE, BATCH)) == answer(plain.post_ok(ROUTE, BATCH))
        assert unnamed.metric("spec_decode_num_drafts_total") > 0


@pytest.mark.parametrize(
    ("change", "text"),
    [
        ({"vocab_size": 528}, "choose a head that was trained for it"),
        ({"hidden_size": 128}, "the served model's hidden_size is 64"),
        ({"eagle_config": {"eagle_aux_hidden_state_layer_ids": [0, 2, 5]}}, "the served model has 4 layers"),
        ({"eagle_config": {}}, "needs eagle_aux_hidden_state_layer_ids"),
        ({"dflash_config": {}}, "a head for the method dflash, not eagle3"),
        ({"speculators_model_type": "peagle"}, "speculators_model_type"),
        ({"norm_before_fc": True}, "has no tensor input_norm.weight"),
        ({"eagle_config": {"use_aux_hidden_state": False}}, "has the tensor fc.weight"),
    ],
)
def test_a_head_that_does_not_fit_stops_start_up(head_named, tmp_path, change, text):
    head = head_named("eagle3")
    folder = shutil.copytree(head.folder, tmp_path / "head")
    (folder / "config.json").write_text(json.dumps(json.loads((folder / "config.json").read_text()) | change))
    expect_startup_failure(serve(head.model, *PLAIN, *speculating(method="eagle3", model=str(folder))), text)


@pytest.mark.skipif("ESTAFET_GPU_PROGRAM" in os.environ, reason="only an emulated GPU can be made small")
@pytest.mark.parametrize(("layout", "size"), [([], "3.0 GiB"), (["-pp", 2], "3.0 GiB"), (["-tp", 2], "1.5 GiB")])
def test_a_head_counts_in_the_memory_that_its_model_needs(head_named, tmp_path, layout, size):
    """The MLP of each layer has three matrices of 64 by 2**18: 32 * 3 * 2**24 * 2 bytes in all."""
    head = head_named("eagle")
    config = json.loads((head.folder / "config.json").read_text())
    (tmp_path / "config.json").write_text(json.dumps(config | {"intermediate_size": 2**18, "num_hidden_layers": 32}))
    flags = ["--device", "cuda", "--skip-tokenizer-init", *speculating(method="eagle", model=str(tmp_path)), *layout]
    server = serve(head.model, *flags, env={"ESTAFET_EMULATOR_MEMORY_MIB": 256})
    expect_startup_failure(server, f"the head of --speculative-config takes {size}")


@pytest.mark.parametrize(
    ("name", "text"), [("eagle3", "mtp is not implemented for Qwen3ForCausalLM"), ("dflash", "has no MTP head")]
)
def test_mtp_needs_a_head_in_the_checkpoint(head_named, name, text):
    expect_startup_failure(serve(head_named(name).model, *PLAIN, *speculating(method="qwen3_next_mtp")), text)
