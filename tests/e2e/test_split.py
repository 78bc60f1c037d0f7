"""A prefill and a decode instance give exactly one server's answer."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import serve, wait_until
from harness.split import (
    HOST_BUFFER,
    ROUTE,
    answer,
    cached_tokens,
    check_moved,
    failures,
    instance,
    pair_of,
    prefill_body,
    random_prompt,
    request_for,
    ticket_from,
    transferred,
    wait_until_idle,
)

# The mode, the prefill side's config, each side's block size and layout, and UCX's transports.
PAIRINGS = {
    "pull": ("pull", {}, (16, "HND"), (32, "NHD"), None),
    "pull, host buffer, TCP": ("pull", HOST_BUFFER, (128, "BLNHC"), (32, "LHBNC"), "tcp"),
    "push, TCP": ("push", {}, (48, "BHLNC"), (32, "BLHNC"), "tcp"),
    "push, host buffer": ("push", HOST_BUFFER, (32, "LBNHC"), (32, "LBHNC"), None),
}
DECODE_BLOCK = 32


@pytest.fixture(scope="module", params=PAIRINGS.values(), ids=PAIRINGS)
def pairing(request, tiny_model):
    mode, config, prefill_pages, decode_pages, transports = request.param

    def side(role, pages, *flags):
        env = {"VLLM_KV_CACHE_LAYOUT": pages[1], "UCX_TLS": transports}
        return instance(tiny_model, role, "--block-size", pages[0], *flags, mode=mode, config=config, env=env)

    prefill = side("kv_producer", prefill_pages, "--max-num-batched-tokens", 32)
    decode = side("kv_consumer", decode_pages, "--num-gpu-blocks-override", 20, "--max-model-len", 640)
    with pair_of(prefill, decode, mode) as pair:
        pair.complete(request_for([11, 12]))
        yield pair


@pytest.fixture
def pair(pairing, reference):
    yield pairing
    pairing.check_sound(reference)
    assert failures(pairing.decode) == 0


def moved_by(pair, reference, body):
    before = transferred(pair.decode)
    reply = pair.complete(body)
    assert answer(reply) == answer(reference.post_ok(ROUTE, body))
    assert cached_tokens(reply) <= reply["usage"]["prompt_tokens"]
    return transferred(pair.decode) - before


def test_all_but_the_last_token_moves(pair, reference):
    for length in (1, 2, 16, 17, 18, 32, 33, 34, 100, 129, 600):
        body = request_for(random_prompt(length), temperature=length % 2, seed=length)
        assert moved_by(pair, reference, body) == length - 1


def test_decode_fetches_only_what_it_lacks(pair, reference):
    prompt = random_prompt(3 * DECODE_BLOCK)
    moved_by(pair, reference, request_for(prompt))
    for cached in (prompt, prompt[:-1], [*prompt, 11]):
        assert moved_by(pair, reference, request_for(cached)) == 0
    assert moved_by(pair, reference, request_for(prompt + random_prompt(50))) == 49


def test_choices_fork_after_one_transfer(pair, reference):
    transfers = pair.decode.metric("nixl_bytes_transferred_count")
    assert moved_by(pair, reference, request_for(random_prompt(100), n=4, temperature=1, seed=3)) == 99
    assert pair.decode.metric("nixl_bytes_transferred_count") == transfers + 1


def test_a_batch_of_prompts(pair, reference):
    assert moved_by(pair, reference, request_for([random_prompt(40), random_prompt(70)])) == 39 + 69


def test_scoring_a_prompt_needs_no_transfer(pair, reference):
    assert moved_by(pair, reference, request_for(random_prompt(50), echo=True)) == 0


def test_a_burst_of_ten_times_the_capacity(pair, reference):
    bodies = [request_for(random_prompt(300)) for _ in range(20)]
    before = transferred(pair.decode)
    with ThreadPoolExecutor(len(bodies)) as pool:
        replies = list(pool.map(pair.complete, bodies))
    assert [answer(reply) for reply in replies] == [answer(reference.post_ok(ROUTE, body)) for body in bodies]
    assert transferred(pair.decode) - before == 20 * 299


@pytest.mark.parametrize("mode", ["pull", "push"])
def test_an_fp8_cache_moves_as_it_is(tiny_model, reference, mode):
    precision = ["--kv-cache-dtype", "fp8", "--quantization", "int8"]
    prefill = instance(tiny_model, "kv_producer", *precision, mode=mode, env={"VLLM_KV_CACHE_LAYOUT": "NHD"})
    decode = instance(tiny_model, "kv_consumer", *precision, "--block-size", 48, mode=mode)
    with pair_of(prefill, decode, mode) as pair, serve(tiny_model, *precision) as alone:
        pair.complete(request_for([11, 12]))
        for length in (2, 17, 150):
            body = request_for(random_prompt(length))
            assert moved_by(pair, alone, body) == length - 1
        assert answer(alone.post_ok(ROUTE, body)) != answer(reference.post_ok(ROUTE, body))
        pair.check_sound(alone)


def test_a_rejection_by_decode_frees_prefill(pair):
    assert pair.post(request_for(random_prompt(700))).status_code == 400


def test_either_role_serves_plain_requests(pair, reference):
    body = request_for(random_prompt(40))
    for server in (pair.prefill, pair.decode):
        assert answer(server.post_ok(ROUTE, body)) == answer(reference.post_ok(ROUTE, body))


@pytest.mark.parametrize("first", ["prefill", "decode"])
def test_push_legs_come_in_either_order(tiny_model, reference, first):
    sides = [instance(tiny_model, "kv_both", mode="push") for _ in range(2)]
    with pair_of(*sides, "push") as pair, ThreadPoolExecutor(1) as pool:
        body = request_for(random_prompt(100))
        to_prefill, to_decode, headers = pair.push_legs(body)
        if first == "prefill":
            pair.prefill.post_ok(ROUTE, to_prefill, headers=headers)
        reply = pool.submit(pair.decode.post_ok, ROUTE, to_decode, headers=headers)
        if first == "decode":
            wait_until(lambda: pair.decode.metric("num_requests_waiting") == 1)
            pair.prefill.post_ok(ROUTE, to_prefill, headers=headers)
        check_moved(reply.result(), body, reference)
        pair.check_sound(reference)


def test_the_host_buffer_frees_compute_pages_early(tiny_model):
    with instance(tiny_model, "kv_producer", config=HOST_BUFFER) as prefill:
        prefill.post_ok(ROUTE, prefill_body(request_for(random_prompt(100))))
        assert prefill.metric("kv_cache_usage_perc") == 0
        assert prefill.metric("estafet:host_kv_cache_usage_perc") > 0


@pytest.mark.parametrize(("kept", "fetched"), [(140, 128), (90, 80), (40, 0)])
def test_prefill_fetches_the_part_of_an_earlier_turn_that_matches(tiny_model, reference, kept, fetched):
    """A client may change the history, as when it strips a thinking trace."""
    extra = {"bidirectional_kv_xfer": True, "decoder_kv_blocks_ttl": 3600}
    prefill = instance(tiny_model, "kv_producer", "--no-enable-prefix-caching", extra=extra)
    with pair_of(prefill, instance(tiny_model, "kv_consumer", "--block-size", 48, extra=extra)) as pair:
        prompt = random_prompt(60, seed=1)
        first = pair.complete(request_for(prompt, max_tokens=80))
        body = request_for((prompt + first["choices"][0]["token_ids"])[:kept] + random_prompt(70, seed=2))
        ticket = ticket_from(prefill, body, first["kv_transfer_params"])
        assert transferred(prefill) == fetched
        wait_until_idle(pair.decode)
        assert answer(pair.redeem(body, ticket).json()) == answer(reference.post_ok(ROUTE, body))
        wait_until_idle(prefill)
        assert failures(prefill) + failures(pair.decode) == 0
