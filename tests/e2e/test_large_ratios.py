"""DeepSeek-V4's real compression ratio of 128, which the default block size does not hold."""

import json

import pytest

from families.indexed import V4
from harness import expect_startup_failure, serve, start_all
from harness.families import COMMON
from harness.split import ROUTE, Pair, answer, instance, random_prompt, request_for, wait_until_idle

DUMMY = ["--skip-tokenizer-init", "--load-format", "dummy"]


@pytest.fixture
def model(tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(COMMON | V4 | {"compress_rates": None}))
    return tmp_path


def test_the_default_block_size_rises_for_the_model_and_its_drafter(model):
    drafting = ["--speculative-config", {"model": str(model), "num_speculative_tokens": 3}]
    prefill = instance(
        model, "kv_both", *DUMMY, "--block-size", 256, "--no-enable-prefix-caching", config={"kv_buffer_device": "cpu"}
    )
    decode = instance(model, "kv_both", *DUMMY, *drafting, "--prefix-match-unit", 16)
    with start_all(prefill, decode):
        for length in (127, 128, 129, 130, 255, 257):
            body = request_for(random_prompt(length, seed=length))
            expected = answer(prefill.post_ok(ROUTE, body))
            assert answer(Pair(prefill, decode).complete(body)) == answer(decode.post_ok(ROUTE, body)) == expected
        wait_until_idle(prefill, decode)


def test_a_block_size_that_cuts_a_row_is_refused(model):
    expect_startup_failure(serve(model, *DUMMY, "--block-size", 48), "--block-size must be a multiple of 128")
