"""Instances without fixed roles, in the simulator and as real processes."""

import json
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import Server, binary, serve, start_all, wait_until
from router_support import COMPLETIONS, by_choice, instance, instances_of, reference, transferred, uncached_request


def simulate(*arguments):
    return json.loads(subprocess.check_output([binary("role_simulator"), *map(str, arguments)]))


def test_in_the_simulator_free_roles_keep_up_with_a_swinging_load():
    """tests/real/test_role_simulator.py sets them beside the other layouts."""
    result = simulate("--free-only", "cpu", "swing")
    assert result["free"] > 0.95 * result["requests"]


@pytest.fixture(scope="module")
def pair(tiny_model):
    with start_all(instance(tiny_model, "push"), instance(tiny_model, "push")) as started:
        yield started


def free_router(servers, *flags):
    return Server("router", *(word for server in servers for word in ("--instance", server.url)), *flags)


def wait_for_all(router):
    wait_until(lambda: all(entry["health"] == "up" for entry in instances_of(router)))


@pytest.mark.parametrize("mode", ["pull", "push"])
def test_any_instance_takes_either_leg_with_the_same_answer(pair, mode):
    bodies = [uncached_request(400, n=2, temperature=1, seed=seed) for seed in range(8)]
    before = sum(map(transferred, pair))
    with free_router(pair, "--split-threshold", 0, "--kv-transfer-mode", mode) as router, ThreadPoolExecutor(4) as pool:
        wait_for_all(router)
        replies = list(pool.map(lambda body: router.post_ok(COMPLETIONS, body)["choices"], bodies))
        assert replies == [reference(pair[0], body) for body in bodies]
        assert sum(map(transferred, pair)) - before == 8 * 399
        assert router.metric("estafet_router_retries_total") == 0


def test_costs_are_measured_and_an_idle_fleet_does_not_split(pair):
    body = uncached_request(400, max_tokens=20)
    expected = [by_choice(server.events(COMPLETIONS, {**body, "cache_salt": "other"})) for server in pair]
    with free_router(pair, "--health-interval", 0.05) as router:
        wait_until(lambda: all(entry["costs"] for entry in instances_of(router)))
        assert [entry["role"] for entry in instances_of(router)] == ["any"] * 2
        assert by_choice(router.events(COMPLETIONS, body)) == expected[0]
        assert router.metric("estafet_router_split_legs_total") == 0


def test_an_instance_without_a_connector_is_never_asked_for_kv(pair, tiny_model):
    with serve(tiny_model) as plain, free_router([pair[0]], "--split-threshold", 0) as router:
        router.post_ok("/instances", {"url": plain.url, "role": "any"})
        wait_for_all(router)
        router.post_ok(COMPLETIONS, uncached_request())
        assert router.metric("estafet_router_split_legs_total") == 0
