"""Speculation changes no bit of an answer, whichever way a model is served."""

import json
import shutil

import pytest

from harness import expect_startup_failure, serve, start_all
from harness.drafts import complete_with_acceptance, speculating
from harness.families import all_families, make_model
from harness.layouts import OVERLAP
from harness.split import ROUTE, Pair, answer, instance, random_prompt, request_for, transferred, wait_until_idle

LAYOUTS = {
    "qwen3": ["-tp", 2],
    "gemma3": ["-tp", 2],
    "qwen3_5": ["-pp", 2],
    "kimi_linear": ["-dp", 2, "--enable-expert-parallel"],
}
FAMILIES = [family for family in all_families() if family.name in LAYOUTS]
FEW_TOKENS = [20, 21, 22]
SEEDED = {"max_tokens": 40, "temperature": 1, "seed": 4}
# With so few tokens to choose from, n-grams recur, and about a third of their guesses are right.
BODIES = [
    request_for(random_prompt(45, seed=1), allowed_token_ids=FEW_TOKENS, n=2, **SEEDED),
    request_for(random_prompt(70, seed=2), allowed_token_ids=FEW_TOKENS, frequency_penalty=0.3, max_tokens=33),
    request_for(random_prompt(9, seed=3), repetition_penalty=1.2, top_p=0.9, prompt_logprobs=1, **SEEDED),
    request_for([30], allowed_token_ids=FEW_TOKENS, stop_token_ids=[22], min_tokens=21, **SEEDED),
]
PLAIN = ["--skip-tokenizer-init", "--kv-cache-dtype", "fp8"]


def ngram(**config):
    return speculating(method="ngram", prompt_lookup_min=1, **config)


def answers(server):
    return [answer(server.post_ok(ROUTE, body)) for body in BODIES]


def accepted_share(server):
    drafted, accepted = (server.metric(f"spec_decode_num_{kind}_tokens_total") for kind in ("draft", "accepted"))
    assert server.metric("spec_decode_num_drafts_total") > 0
    assert server.metric("spec_decode_num_accepted_tokens_per_pos_total") == accepted
    return accepted / drafted


@pytest.mark.parametrize("family", FAMILIES, ids=lambda family: family.name)
def test_answers_are_the_same_alone_split_and_sharded(family, tmp_path):
    make_model(family).save_pretrained(tmp_path)
    plain = instance(tmp_path, "kv_both", *PLAIN, "--block-size", 48)
    looking_up = instance(tmp_path, "kv_both", *PLAIN, *ngram(num_speculative_tokens=5))
    sharded = serve(
        tmp_path,
        *PLAIN,
        *LAYOUTS[family.name],
        *speculating(model=str(tmp_path), num_speculative_tokens=3),
        env=OVERLAP,
    )
    with start_all(plain, looking_up, sharded):
        expected = answers(plain)
        assert [answer(Pair(plain, looking_up).complete(body)) for body in BODIES] == expected
        assert transferred(looking_up) > 0
        assert answers(looking_up) == answers(sharded) == expected
        assert 0 < accepted_share(looking_up) < 1
        assert accepted_share(sharded) == 1, "a model always agrees with itself"
        wait_until_idle(plain, looking_up, sharded)


def test_text_ends_where_it_would_without_speculation(tiny_model):
    flags = [tiny_model, "--max-model-len", 64]
    rounded = speculating(model=str(tiny_model), quantization="int4", num_speculative_tokens=7)
    unasked = serve(*flags, default_drafter=True)
    with start_all(serve(*flags), serve(*flags, *rounded), serve(*flags, *ngram()), unasked) as (plain, *others):
        body = request_for(random_prompt(4, seed=5), max_tokens=60, temperature=1, seed=1)
        text = plain.post_ok(ROUTE, body)["choices"][0]["text"]
        for each in [body, *(body | {"stop": text[start : start + 3]} for start in (20, 30, 40))]:
            expected = plain.post_ok(ROUTE, each)
            for server in others:
                reply = server.post_ok(ROUTE, each)
                assert (reply["choices"], reply["usage"]) == (expected["choices"], expected["usage"])
                streamed = "".join(event["choices"][0]["text"] for event in server.events(ROUTE, each))
                assert streamed == expected["choices"][0]["text"]
        assert accepted_share(others[0]) > 0
        repeating = request_for([20] * 8, allowed_token_ids=[20], max_tokens=50)
        assert answer(unasked.post_ok(ROUTE, repeating)) == answer(plain.post_ok(ROUTE, repeating))
        assert unasked.metric("spec_decode_num_accepted_tokens_total") > 0


def test_a_reply_is_drafted_from_earlier_ones_of_the_same_key_and_salt(tiny_model):
    flags = [*speculating(method="suffix", num_speculative_tokens=7), "--api-key", "one", "two"]
    body = request_for(random_prompt(20, seed=6), temperature=2, seed=1, max_tokens=42)
    with serve(tiny_model, *flags) as server:

        def ask(key, **fields):
            server.client.headers["Authorization"] = f"Bearer {key}"
            reply, found = complete_with_acceptance(server, body | fields)
            return answer(reply), found.accepted

        expected, cold = ask("one")
        assert cold < 5
        assert ask("one", cache_salt="other") == ask("two") == (expected, cold)
        assert ask("one") == (expected, 35)


@pytest.mark.parametrize(
    "constraint",
    [
        {"json": {"type": "array", "items": {"enum": ["a long constant", "another long constant"]}, "minItems": 3}},
        {"grammar": 'root ::= ([0-9] " is followed by fixed words. ")+'},
    ],
    ids=["schema", "ebnf"],
)
def test_text_that_a_grammar_forces_is_a_draft(tiny_model, constraint):
    body = {"prompt": "Hello", "max_tokens": 60, "seed": 3, "n": 2, "logprobs": 2, "return_token_ids": True}
    body |= {"structured_outputs": constraint}
    # No n-gram is so long, so every draft is the grammar's.
    forcing = serve(tiny_model, *speculating(method="ngram", prompt_lookup_min=200, num_speculative_tokens=8))
    copying = serve(tiny_model, *speculating(model=str(tiny_model), num_speculative_tokens=3), env=OVERLAP)
    with start_all(serve(tiny_model, *speculating(method="none")), forcing, copying) as (plain, *others):
        expected, none = complete_with_acceptance(plain, body)
        assert none.drafts == 0
        for server in others:
            reply, found = complete_with_acceptance(server, body)
            assert answer(reply) == answer(expected)
            assert found.accepted > 0


@pytest.mark.parametrize(
    ("config", "text"),
    [
        ({"method": "medusa"}, "must be one of none, ngram, suffix, draft_model, mtp, eagle, eagle3, dflash"),
        ({"method": "eagle"}, "a model to draft with"),
        ({"method": "suffix", "suffix_decoding_min_token_prob": 2}, "suffix_decoding_min_token_prob"),
        ({"method": "ngram", "parallel_drafting": True}, "only for the method dflash"),
        ({"method": "draft_model"}, "a model to draft with"),
        ({"model": "/no/such"}, "--speculative-config.model"),
        ({"model": "ngram", "num_speculative_tokens": 0}, "num_speculative_tokens"),
        ({"method": "ngram", "prompt_lookup_min": 4, "prompt_lookup_max": 3}, "more than prompt_lookup_max"),
        ({"method": "ngram", "prompt_lookup_mx": 4}, "did you mean prompt_lookup_max?"),
    ],
)
def test_a_bad_config_stops_start_up(tiny_model, config, text):
    expect_startup_failure(serve(tiny_model, *speculating(**config)), text)


@pytest.mark.parametrize("name", ["config.json", "tokenizer.json"])
def test_another_vocabulary_stops_start_up(tiny_model, tmp_path, name):
    draft = shutil.copytree(tiny_model, tmp_path / "draft")
    content = json.loads((draft / name).read_text())
    if name == "config.json":
        content["vocab_size"] += 16
    else:
        ids = content["model"]["vocab"]
        ids["a"], ids["b"] = ids["b"], ids["a"]
    (draft / name).write_text(json.dumps(content))
    expect_startup_failure(serve(tiny_model, *speculating(model=str(draft))), "has another vocabulary")
