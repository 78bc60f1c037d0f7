"""The settings and the memory of caches with windows or state."""

from harness.families import family_named, make_model
from harness.server import serve
from harness.split import ROUTE, answer, cached_tokens, random_prompt, request_for

FLAGS = ["--skip-tokenizer-init", "--enable-prompt-tokens-details", "--language-model-only"]


def checkpoint(name, folder):
    make_model(family_named(name)).save_pretrained(folder)
    return folder


def test_only_snapshots_let_a_model_with_state_resume(tmp_path):
    folder = checkpoint("lfm2", tmp_path)
    body = request_for(random_prompt(300, seed=0))
    replies = {}
    for mode in ("align", "none"):
        with serve(folder, *FLAGS, "--block-size", 1024, "--mamba-cache-mode", mode) as server:
            server.post_ok(ROUTE, body)
            replies[mode] = server.post_ok(ROUTE, body)
    assert [cached_tokens(reply) for reply in replies.values()] == [256, 0]
    assert answer(replies["align"]) == answer(replies["none"])


def test_windows_serve_a_prompt_that_is_far_longer_than_the_cache(tmp_path):
    only_windows = {"num_hidden_layers": 2, "layer_types": ["sliding_attention"] * 2}
    arguments = [checkpoint("gemma3", tmp_path), *FLAGS, "--hf-overrides", only_windows, "--load-format", "dummy"]
    body = request_for(random_prompt(2000, seed=0))
    with (
        serve(*arguments) as large,
        serve(*arguments, "--num-gpu-blocks-override", 8, "--max-num-batched-tokens", 64) as small,
    ):
        assert answer(small.post_ok(ROUTE, body)) == answer(large.post_ok(ROUTE, body))
