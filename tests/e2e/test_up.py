"""`estafet up`: the instances that it starts, restarts and stops."""

import json
import os
import shutil
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import psutil
import pytest

from harness import Server, run, wait_until
from harness.mock_hub import MockHub
from router_support import COMPLETIONS, by_choice, instances_of, reference, uncached_request


def up(model, *flags, **options):
    return Server("up", model, *flags, **options)


def children_of(server):
    return sorted(psutil.Process(server.pid).children(), key=lambda child: child.pid)


def flag_of(child, name):
    return next(word.partition("=")[2] for word in child.cmdline() if word.startswith(f"--{name}="))


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.parametrize(
    "flags",
    [
        [],
        ["--kv-transfer-mode", "push"],
        ["--kv-transfer-config", {"kv_buffer_device": "cpu"}],
        ["--kv-transfer-config", {"kv_connector": "MoRIIOConnector"}],
    ],
    ids=str,
)
def test_it_splits_requests_as_soon_as_it_is_healthy(tiny_model, flags):
    with up(tiny_model, *flags) as server:
        entries = instances_of(server)
        assert [(entry["role"], entry["health"]) for entry in entries] == [("prefill", "up"), ("decode", "up")]
        decode = Server(port=int(entries[1]["url"].rpartition(":")[2]))
        for body in (uncached_request(), uncached_request()):
            assert server.post_ok(COMPLETIONS, body)["choices"] == reference(decode, body)
        assert decode.metric("prompt_tokens_by_source_total", source="external_kv_transfer") == 2 * 99
        assert server.get("/v1/models").json()["data"][0]["id"] == str(tiny_model)


def test_it_divides_the_machine_and_passes_settings_on(tiny_model, tmp_path):
    config = tmp_path / "up.yaml"
    config.write_text("max-model-len: 128\ngpu-memory-utilization: 0.5\nsplit-threshold: 0\n")
    transfer = {
        "kv_connector": "NixlPushConnector",
        "engine_id": "e",
        "kv_connector_extra_config": {"shared_secret": "s3"},
    }
    with up(tiny_model, "--config", config, "--kv-transfer-config", transfer) as server:
        children = children_of(server)
        configs = [json.loads(flag_of(child, "kv-transfer-config")) for child in children]
        assert {(config["kv_role"], config["engine_id"], config["kv_connector"]) for config in configs} == {
            ("kv_producer", "e-prefill-0", "NixlPushConnector"),
            ("kv_consumer", "e-decode-0", "NixlPushConnector"),
        }
        assert not any("shared_secret" in config["kv_connector_extra_config"] for config in configs)
        assert [child.environ()["ESTAFET_KV_SECRET"] for child in children] == ["s3", "s3"]
        assert [flag_of(child, "gpu-memory-utilization") for child in children] == ["0.25", "0.25"]
        cpus = sorted(os.sched_getaffinity(0))
        assert len(cpus) == 1 or sorted(cpu for child in children for cpu in child.cpu_affinity()) == cpus
        assert server.get("/v1/models").json()["data"][0]["max_model_len"] == 128
        server.complete("a", max_tokens=1)
        assert server.metric("estafet_router_split_legs_total") == 1


def test_it_downloads_a_draft_model_once_and_to_the_chosen_folder(tiny_model, tmp_path):
    with closing(MockHub({path.name: path.read_bytes() for path in tiny_model.iterdir()})) as hub:
        env = {"HF_ENDPOINT": hub.url, "HF_HOME": tmp_path / "home", "HF_HUB_OFFLINE": 0, "no_proxy": "127.0.0.1"}
        flags = ["--speculative-config", {"model": hub.repository}, "--download-dir", tmp_path / "chosen"]
        with up(tiny_model, *flags, env=env):
            assert len(hub.downloads("model.safetensors")) == 1
    assert list((tmp_path / "chosen").rglob("model.safetensors"))


def test_it_restarts_what_dies(tiny_model):
    body = uncached_request(max_tokens=300, temperature=1, seed=2)
    with up(tiny_model, "--decode", 2) as server:
        first = children_of(server)
        (secret,) = {child.environ()["ESTAFET_KV_SECRET"] for child in first}
        assert len(secret) >= 32
        with server.stream(COMPLETIONS, body) as stream:
            for child in first:
                child.kill()
            events = list(stream)
        wait_until(lambda: all(map(is_gone, first)) and len(children_of(server)) == 3)
        wait_until(lambda: [entry["health"] for entry in instances_of(server)] == ["up"] * 3)
        assert by_choice(events) == by_choice(server.events(COMPLETIONS, body))


def test_it_replaces_an_instance_that_is_stopped(tiny_model):
    body = uncached_request()
    with up(tiny_model, "--prefill", 0, "--health-timeout", 2) as server:
        expected = server.post_ok(COMPLETIONS, body)["choices"]
        (stopped,) = children_of(server)
        stopped.suspend()
        assert server.post_ok(COMPLETIONS, body)["choices"] == expected
        assert is_gone(stopped)


def test_requests_outlive_a_rank_of_their_decode_instance(tiny_model):
    bodies = [uncached_request() for _ in range(8)]
    with up(tiny_model, "-tp", 2, "--threads", 1) as server, ThreadPoolExecutor(len(bodies)) as pool:
        expected = reference(server, bodies[0])
        rank = children_of(server)[1].children()[1]
        decode = Server(port=int(instances_of(server)[1]["url"].rpartition(":")[2]))
        rank.suspend()  # so that all are under way when it dies
        replies = [pool.submit(server.post_ok, COMPLETIONS, body) for body in bodies]
        wait_until(lambda: decode.get("/load").json()["server_load"] == len(bodies))
        rank.kill()
        assert [reply.result()["choices"] for reply in replies] == [expected] * len(bodies)


@pytest.mark.parametrize("mode", ["pull", "push"])
def test_cached_tokens_are_those_that_a_cache_had_before(tiny_model, mode):
    def cached(reply):
        return reply["usage"]["prompt_tokens_details"]["cached_tokens"]

    with up(tiny_model, "--kv-transfer-mode", mode, "--enable-prompt-tokens-details") as server:
        for _ in range(2):
            first = uncached_request(153)
            longer = {**first, "prompt": first["prompt"] + [11] * 100, "max_tokens": 100}
            assert [cached(server.post_ok(COMPLETIONS, body)) for body in (first, first, longer)] == [0, 144, 144]
        assert cached(server.events(COMPLETIONS, uncached_request(stream_options={"include_usage": True}))[-1]) == 0


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_it_leaves_no_process_behind(tiny_model, number):
    with up(tiny_model) as server:
        children = children_of(server)
        assert len(children) == 2
        if number != signal.SIGINT:
            children[0].suspend()
        server.send_signal(number)
        assert server.wait() == (-number if number == signal.SIGKILL else 0)
        wait_until(lambda: all(map(is_gone, children)))


def test_an_instance_that_cannot_start_stops_it_with_its_error(tiny_model, tmp_path):
    broken = shutil.copytree(tiny_model, tmp_path / "broken")
    (broken / "model.safetensors").write_bytes(b"short")
    result = run("up", broken, "--port", 0)
    assert result.returncode == 1
    assert "model.safetensors" in result.stderr and "could not start" in result.stderr


@pytest.mark.parametrize(
    ("flags", "text"),
    [
        (["--decode", 0], "--decode"),
        (["--block-size", 24], "--block-size"),
        (["--kv-transfer-config", {"kv_connector": "Other"}], "kv_connector"),
        (["--kv-transfer-mode", "push", "--kv-transfer-config", {"kv_connector": "NixlConnector"}], "does not go with"),
    ],
)
def test_flags_are_checked_before_anything_starts(tiny_model, flags, text):
    result = run("up", tiny_model, "--port", 0, *flags)
    assert result.returncode == 1
    assert text in result.stderr and "Started" not in result.stderr
