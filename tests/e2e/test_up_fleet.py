"""`estafet up` with several models, and its rolling restart."""

import shutil
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import psutil
import pytest

from harness import Server, wait_until
from harness.chaos import replace_weights
from router_support import COMPLETIONS, by_choice, instances_of, reference, uncached_request

SMALL = ["--kv-cache-memory-bytes", "64M", "--threads", 1]
COMPLETE = "The rolling restart is complete"


def processes_of(server):
    return psutil.Process(server.pid).children()


def instance_at(server, index):
    return Server(port=int(instances_of(server)[index]["url"].rpartition(":")[2]))


@contextmanager
def steady_requests(*actions):
    """Repeats each action until the block ends. Any failure fails the test."""
    done = threading.Event()

    def repeat(action):
        while not done.wait(0.03):
            action()

    with ThreadPoolExecutor(len(actions)) as pool:
        futures = [pool.submit(repeat, action) for action in actions]
        try:
            yield
        finally:
            done.set()
        for future in futures:
            future.result()


def asking(server, body, *answers):
    def ask():
        assert (
            server.post_ok(COMPLETIONS, {**body, "cache_salt": uncached_request()["cache_salt"]})["choices"] in answers
        )

    return ask


def test_several_models_share_a_port_and_a_rolling_restart(tiny_model, other_model, tmp_path):
    config = tmp_path / "up.yaml"
    config.write_text(
        f"""max-model-len: 256
split-threshold: 0
models:
  - model: {tiny_model}
    served-model-name: [a, first]
    instances: 2
  - model: {other_model}
    served_model_name: b
    max-model-len: 128
    trace-file: {tmp_path / "steps.json"}  # so its old process must end before the new one starts
"""
    )
    with Server("up", "--config", config, *SMALL, "--failover-timeout", 0) as server:
        names = ["m1-instance-0", "m1-instance-1", "m2-instance-0"]
        assert [entry["name"] for entry in instances_of(server)] == names
        listed = {model["id"]: model["max_model_len"] for model in server.get("/v1/models").json()["data"]}
        assert listed == {"a": 256, "first": 256, "b": 128}
        assert server.post(COMPLETIONS, uncached_request(model="c")).status_code == 404
        body = uncached_request()
        a, b = (reference(instance_at(server, index), body) for index in (0, 2))
        assert a != b

        old = processes_of(server)
        with steady_requests(
            asking(server, body, a),
            asking(server, {**body, "model": "b"}, b),
            lambda: server.post_ok("/tokenize", {"model": "b", "prompt": "x"}),
            lambda: server.get("/health").raise_for_status(),
        ):
            server.send_signal(signal.SIGHUP)
            server.wait_for_log(COMPLETE)
        assert not any(process.is_running() for process in old)
        assert [(entry["name"], entry["health"]) for entry in instances_of(server)] == [(name, "up") for name in names]
        assert server.metric("estafet_router_split_legs_total") > 0
        assert server.metric("estafet_router_retries_total") == 0


def test_a_draining_instance_hands_its_stream_over(tiny_model):
    body = uncached_request(8, max_tokens=1000, temperature=1, seed=3)
    with Server("up", tiny_model, "--instances", 1, "--handover-delay", 0, *SMALL) as server:
        expected = by_choice(server.events(COMPLETIONS, body))
        (old,) = processes_of(server)
        old.suspend()  # so that the stream is still there when the new process is up
        with ThreadPoolExecutor(1) as pool:
            events = pool.submit(server.events, COMPLETIONS, body)
            wait_until(lambda: instances_of(server)[0]["requests"] == 1)
            server.send_signal(signal.SIGHUP)
            server.wait_for_log("Draining instance-0")
            old.resume()
            assert by_choice(events.result()) == expected
        server.wait_for_log(COMPLETE)
        assert "Handing a stream over" in server.log
        assert server.metric("estafet_router_retries_total") == 0


@pytest.mark.parametrize("is_broken", [False, True])
def test_a_rolling_restart_loads_a_new_checkpoint_or_keeps_the_old(tiny_model, other_model, tmp_path, is_broken):
    folder = shutil.copytree(tiny_model, tmp_path / "checkpoint")
    body = uncached_request()
    with Server("up", folder, *SMALL) as server:
        before = reference(server, body)
        if is_broken:
            (folder / "model.safetensors").unlink()
        else:
            replace_weights(folder, other_model)
        with steady_requests(lambda: server.post_ok(COMPLETIONS, uncached_request())):
            server.send_signal(signal.SIGHUP)
            server.wait_for_log("The rolling restart is abandoned" if is_broken else COMPLETE)
        assert (reference(server, body) == before) == is_broken
        assert [(entry["health"], entry["standby"]) for entry in instances_of(server)] == [("up", False)] * 2
        assert len(processes_of(server)) == 2
        assert "The checkpoint has changed" not in server.log
