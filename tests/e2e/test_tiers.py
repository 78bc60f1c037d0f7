"""Host and disk tiers in real processes. tests/unit/engine/tiers_test.cpp has the cases that need a fake disk."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import serve, start_all, wait_until
from harness.families import all_families
from harness.layouts import write_model
from harness.split import ROUTE, answer, pair_of, random_prompt, request_for, wait_until_idle
from harness.tiers import offloading, serve_tiers, wait_until_stored

BODY = request_for(random_prompt(150, seed=1))


def cached_tokens(reply):
    return reply["usage"]["prompt_tokens_details"]["cached_tokens"]


def exact_hit(server, reference, body=BODY):
    reply = server.post_ok(ROUTE, body)
    assert answer(reply) == answer(reference.post_ok(ROUTE, body))
    return cached_tokens(reply)


def entries(folder):
    return list(folder.rglob("*.kv"))


def test_the_host_tier_serves_what_the_cache_has_evicted(tiny_model, reference):
    flags = ["--kv-offloading-size", 0.1, "--num-gpu-blocks-override", 10, "--max-model-len", 160]
    with serve(tiny_model, *flags, "--enable-prompt-tokens-details") as server:
        other = request_for(random_prompt(150, seed=2))
        assert [exact_hit(server, reference, body) for body in (BODY, other, BODY)] == [0, 0, 144]
        assert server.metric("external_prefix_cache_queries_total") == 450
        assert server.metric("external_prefix_cache_hits_total") == 144
        assert exact_hit(server, reference, other | {"kv_transfer_params": {"max_load_tokens": 40}}) == 32
        wait_until_idle(server)


def test_a_restart_hits_what_is_sound_and_of_the_same_kind(tiny_model, reference, tmp_path):
    config = offloading(tmp_path)
    with serve_tiers(tiny_model, config) as server:
        assert exact_hit(server, reference) == 0
        wait_until_stored(server)
        assert exact_hit(server.restart(), reference) == 144
        wait_until_stored(server)
        damaged = min(entries(tmp_path))
        damaged.write_bytes(damaged.read_bytes()[:-4] + b"torn")
        assert exact_hit(server.restart(), reference) < 144
        assert exact_hit(server, reference, BODY | {"cache_salt": "other"}) == 0
    with serve_tiers(tiny_model, config, "--kv-cache-dtype", "fp8") as server:
        assert cached_tokens(server.post_ok(ROUTE, BODY)) == 0


def test_after_a_kill_during_stores_a_restart_hits_what_was_complete(tiny_model, reference, tmp_path):
    body = request_for(random_prompt(1000, seed=3))
    config = offloading(tmp_path, {"n_write_threads": 1})
    with serve_tiers(tiny_model, config, "--max-num-batched-tokens", 16) as server, ThreadPoolExecutor(1) as pool:
        pool.submit(server.post, ROUTE, body)
        wait_until(lambda: len(entries(tmp_path)) > 3, "the first stores", interval=0.001)
        server.kill()
        complete = len(entries(tmp_path))
        assert exact_hit(server.start(), reference, body) == 16 * complete
        wait_until(lambda: not list(tmp_path.rglob("*.tmp")), "the unfinished files to go")


def test_a_disk_that_takes_no_file_fails_no_request(tiny_model, reference, tmp_path):
    with serve_tiers(tiny_model, offloading(tmp_path)) as server:
        (tmp_path / "estafet-kv-v1/ledger").mkdir()
        assert exact_hit(server, reference) == 0
        wait_until_stored(server)
        assert server.metric("estafet:tier_failed_writes_total") == 9
        assert server.terminate() == 0


@pytest.mark.parametrize("family", ["qwen3", "qwen3_5", "gemma3"])
def test_a_live_instance_of_another_layout_hits_the_same_folder(family, tmp_path):
    model = write_model(next(each for each in all_families() if each.name == family), tmp_path / "model")
    config = offloading(tmp_path / "kv", cpu_bytes_to_use=0)
    sharded = serve_tiers(model, config, "-tp", 2, "--block-size", 16)
    whole = serve_tiers(model, config, "--block-size", 64, env={"VLLM_KV_CACHE_LAYOUT": "NHD"})
    with start_all(sharded, whole):
        for writer, reader, seed, tokens in ((sharded, whole, 1, 144), (whole, sharded, 2, 128)):
            body = request_for(random_prompt(150, seed=seed))
            computed = writer.post_ok(ROUTE, body)
            wait_until_stored(writer)
            loaded = reader.post_ok(ROUTE, body)
            assert (cached_tokens(computed), cached_tokens(loaded)) == (0, tokens)
            assert answer(loaded) == answer(computed)


def test_a_prefill_instance_hands_over_what_it_loaded(tiny_model, reference, tmp_path):
    def side(role):
        children = [{"kv_connector": "NixlConnector", "kv_role": role}, offloading(tmp_path / role)]
        config = {"kv_connector": "MultiConnector", "kv_connector_extra_config": {"connectors": children}}
        return serve_tiers(tiny_model, config, env={"VLLM_SERVER_DEV_MODE": 1})

    with pair_of(side("kv_producer"), side("kv_consumer")) as pair:
        for _ in range(2):
            reply = pair.complete(BODY)
            assert (answer(reply), cached_tokens(reply)) == (answer(reference.post_ok(ROUTE, BODY)), 149)
            for server in (pair.prefill, pair.decode):
                server.post("/reset_prefix_cache").raise_for_status()
        assert pair.prefill.metric("external_prefix_cache_hits_total") == 144
        assert exact_hit(pair.decode, reference) == 144
        wait_until_idle(pair.prefill, pair.decode)
