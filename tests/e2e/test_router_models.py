"""Instances of different models behind one router, and a checkpoint that changes under `up`."""

import itertools
import shutil
import threading

import psutil
import pytest

from harness import Server, serve, start_all, wait_until
from harness.chaos import replace_weights
from router_support import (
    COMPLETIONS,
    Fault,
    Gate,
    Router,
    by_choice,
    instance,
    instances_of,
    reference,
    uncached_request,
)


@pytest.fixture(scope="module")
def servers(tiny_model, other_model):
    """Two names for each set of weights, one of which they share."""
    pairs = [(tiny_model, "a"), (other_model, "b")] * 2
    with start_all(*(instance(model, "pull", "--served-model-name", name, "both") for model, name in pairs)) as started:
        yield started


def test_a_request_goes_to_its_model(servers):
    with Router(servers[2:], servers[:2]) as router:
        for name, server in [("a", servers[0]), ("b", servers[1]), (None, servers[0])] * 2:
            body = uncached_request(model=name)
            assert router.post_ok(COMPLETIONS, body)["choices"] == reference(server, body)
            assert router.post_ok("/tokenize", {"prompt": "a", "model": name})["count"] == 1
        assert (router.count("split_legs"), router.count("retries")) == (6, 0)
        assert sum(server.metric("nixl_num_failed_transfers_total") for server in servers) == 0
        assert [model["id"] for model in router.get("/v1/models").json()["data"]] == ["a", "both", "b"]
        assert router.post(COMPLETIONS, uncached_request(model="c")).status_code == 404
        assert [entry["models"][0] for entry in instances_of(router)] == ["a", "b"] * 2


@pytest.mark.parametrize("has_twin", [True, False])
def test_a_stream_goes_on_only_with_its_own_weights(servers, has_twin):
    body = uncached_request(8, model="both", max_tokens=20)
    expected = by_choice(servers[0].events(COMPLETIONS, body))
    others = [servers[1], servers[2]] if has_twin else [servers[1]]
    cut = threading.Event()
    flags = ["--failover-timeout", 1, "--health-interval", 1000]
    with Gate(servers[0]) as gate, Router([], [gate, *others], *flags) as router:
        gate.faults.append(Fault(events=5, stall=cut))
        with router.stream(COMPLETIONS, body) as stream:
            events = list(itertools.islice(stream, 5))
            gate.upstream_port = servers[3].port  # it comes back with other weights
            cut.set()
            events += stream
    if has_twin:
        assert by_choice(events) == expected
    else:
        assert by_choice(events[:-1]) == expected[:5]
        assert "the weights that began this stream" in events[-1]["error"]["message"]


def test_an_instance_that_changes_between_health_checks_gets_no_request_of_its_old_model(servers):
    with Gate(servers[0]) as gate, Router([], [gate, servers[2]], "--health-interval", 1000) as router:
        gate.upstream_port = servers[1].port
        body = uncached_request(8, model="a")
        assert router.post_ok(COMPLETIONS, body)["choices"] == reference(servers[0], body)
        wait_until(lambda: instances_of(router)[0]["models"] == ["b", "both"])


def test_a_prompt_that_is_too_long_for_one_instance_goes_to_another(tiny_model, servers):
    with serve(tiny_model, "--max-model-len", 64) as short, Router([], [short, servers[0]]) as router:
        router.post_ok(COMPLETIONS, uncached_request(100))
        assert router.count("retries") == 1
        assert router.post(COMPLETIONS, uncached_request(5000)).status_code == 400


def test_an_identity_covers_what_decides_an_answer_and_nothing_else(tiny_model, servers):
    alike = serve(tiny_model, "-tp", 2, "--block-size", 32, "--max-model-len", 64)
    changes = [
        ["--kv-cache-dtype", "fp8"],
        ["--chat-template", "{{ messages[0].content }}"],
        ["--override-generation-config", {"temperature": 0.5}],
    ]
    with (
        start_all(alike, *(serve(tiny_model, *flags) for flags in changes)) as started,
        Router([], [servers[0], *started]) as router,
    ):
        identities = [entry["identity"] for entry in instances_of(router)]
    assert identities[0] == identities[1] and len(set(identities)) == 1 + len(changes)


def test_up_keeps_its_model_for_as_long_as_it_can_when_the_checkpoint_changes(
    tiny_model, other_model, servers, tmp_path
):
    folder = shutil.copytree(tiny_model, tmp_path / "checkpoint")
    body = uncached_request()
    with Server("up", folder, "--kv-cache-memory-bytes", "64M") as router:
        prefill, decode = sorted(psutil.Process(router.pid).children(), key=lambda child: child.pid)
        replace_weights(folder, other_model)
        decode.kill()
        router.wait_for_log("The checkpoint has changed: decode-0")
        assert [entry["standby"] for entry in instances_of(router)] == [False, True]
        assert router.post_ok(COMPLETIONS, body)["choices"] == reference(servers[0], body)
        prefill.kill()
        assert router.post_ok(COMPLETIONS, body)["choices"] == reference(servers[1], body)
