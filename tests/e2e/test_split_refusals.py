"""KV that is not provably the request's own is never used."""

import pytest

from harness import expect_startup_failure, free_port, start_all, wait_until
from harness.split import (
    ROUTE,
    Pair,
    answer,
    failures,
    holds_pages,
    instance,
    pair_of,
    random_prompt,
    request_for,
    ticket_from,
    transferred,
    wait_until_idle,
)
from make_tiny_checkpoint import make_checkpoint


@pytest.fixture(scope="module")
def decoders(tiny_model):
    """One for each failure policy."""
    strict = instance(tiny_model, "kv_consumer", config={"kv_load_failure_policy": "fail"})
    with start_all(instance(tiny_model, "kv_consumer"), strict) as servers:
        yield servers


@pytest.fixture(scope="module")
def prefill(tiny_model):
    with instance(tiny_model, "kv_producer") as server:
        yield server


@pytest.fixture
def expect_refusal(decoders, reference):
    """`make_ticket(body)` must lead to a recomputed answer under one policy, and to a 500 under the other."""

    def check(make_ticket, reason):
        lenient, strict = decoders
        before = failures(lenient), transferred(lenient)
        body = request_for(random_prompt(50))
        reply = lenient.post_ok(ROUTE, {**body, "kv_transfer_params": make_ticket(body)})
        assert answer(reply) == answer(reference.post_ok(ROUTE, body))
        assert (failures(lenient), transferred(lenient)) == (before[0] + 1, before[1])
        assert reason in [line for line in lenient.log.splitlines() if "Request ended" not in line][-1]

        body = request_for(random_prompt(50))
        response = strict.post(ROUTE, {**body, "kv_transfer_params": make_ticket(body)})
        assert response.status_code == 500
        assert reason in response.json()["error"]["message"]
        wait_until_idle(*decoders)

    return check


def test_another_prompt(prefill, expect_refusal):
    expect_refusal(lambda body: ticket_from(prefill, {**body, "prompt": [9, *body["prompt"][1:]]}), "token mismatch")
    expect_refusal(lambda body: ticket_from(prefill, {**body, "prompt": body["prompt"][:-1]}), "token mismatch")
    expect_refusal(lambda body: ticket_from(prefill, {**body, "cache_salt": "other"}), "token mismatch")
    wait_until_idle(prefill)


@pytest.mark.parametrize(("field", "reason"), [("remote_engine_id", "is engine"), ("remote_incarnation", "restarted")])
def test_another_process(prefill, expect_refusal, field, reason):
    expect_refusal(lambda body: {**ticket_from(prefill, body), field: "other"}, reason)
    wait_until_idle(prefill)


@pytest.mark.parametrize(
    ("checkpoint", "flags", "reason"),
    [
        ({"seed": 1}, [], "identity mismatch"),
        ({"config_overrides": {"rope_theta": 5000.0}}, [], "identity mismatch"),
        ({}, ["--dtype", "float32"], "layer 0"),
        ({}, ["--quantization", "int8"], "identity mismatch"),
        ({}, ["--kv-cache-dtype", "fp8_e4m3"], "layer 0"),
    ],
    ids=["weights", "config", "dtype", "quantization", "cache dtype"],
)
def test_another_model(tmp_path, expect_refusal, checkpoint, flags, reason):
    with instance(make_checkpoint(tmp_path, **checkpoint), "kv_producer", *flags) as other:
        expect_refusal(lambda body: ticket_from(other, body), reason)
        wait_until_idle(other)


def test_the_same_weights_in_other_files_pair(tmp_path, decoders, reference):
    with instance(make_checkpoint(tmp_path, shards=3, spelling="save_pretrained"), "kv_producer") as other:
        Pair(other, decoders[1]).check_sound(reference)


def test_a_lease_that_ended_and_whose_pages_were_reused(tiny_model, expect_refusal):
    flags = ["--num-gpu-blocks-override", 8, "--max-model-len", 128]
    with instance(tiny_model, "kv_producer", *flags, extra={"kv_lease_duration": 0.2}) as prefill:

        def stale_ticket(body):
            ticket = ticket_from(prefill, body)
            prefill.complete(random_prompt(120), max_tokens=2)
            return ticket

        expect_refusal(stale_ticket, "lease")
        assert prefill.metric("nixl_num_kv_expired_reqs_total") == 2


def test_a_ticket_that_was_already_used(prefill, decoders, expect_refusal, reference):
    def used_ticket(body):
        ticket = ticket_from(prefill, body)
        for _ in range(2):
            assert decoders[0].post(ROUTE, {**body, "max_tokens": -1, "kv_transfer_params": ticket}).status_code == 400
        wait_until(lambda: not holds_pages(prefill))
        return ticket

    expect_refusal(used_ticket, "no such lease")
    Pair(prefill, decoders[0]).check_sound(reference)


@pytest.mark.parametrize("listener", ["nothing", "http"])
def test_an_address_that_is_no_peer(reference, expect_refusal, listener):
    port = free_port() if listener == "nothing" else reference.port
    ticket = {"do_remote_prefill": True, "remote_host": "127.0.0.1", "remote_port": port, "remote_request_id": "a"}
    expect_refusal(lambda _: ticket, f"127.0.0.1:{port}")


def test_a_peer_outside_the_allow_list(tiny_model, prefill, decoders):
    config = {"kv_load_failure_policy": "fail"}
    with instance(tiny_model, "kv_consumer", config=config, extra={"allowed_peers": ["127.0.0.2"]}) as decode:
        body = request_for(random_prompt(50))
        ticket = ticket_from(prefill, body)
        response = Pair(prefill, decode).redeem(body, ticket)
    assert response.status_code == 500
    assert "allow" in response.json()["error"]["message"]
    assert Pair(prefill, decoders[1]).redeem(body, ticket).status_code == 200


def test_a_shared_secret(tiny_model, expect_refusal, reference):
    sides = [instance(tiny_model, "kv_both", extra={"shared_secret": "hunter2"}) for _ in range(2)]
    with pair_of(*sides) as pair:
        pair.check_sound(reference)
        expect_refusal(lambda body: ticket_from(pair.prefill, body), "secret")
        assert "hunter2" not in pair.prefill.log


def test_a_side_channel_port_that_is_taken(tiny_model):
    env = {"VLLM_NIXL_SIDE_CHANNEL_PORT": free_port()}
    with instance(tiny_model, "kv_producer", env=env):
        expect_startup_failure(instance(tiny_model, "kv_consumer", env=env), "VLLM_NIXL_SIDE_CHANNEL_PORT")
