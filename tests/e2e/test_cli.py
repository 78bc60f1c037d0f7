"""`estafet serve` as a command: its flags, its start-up and its end."""

import json
import shutil
import signal
import socket

import httpx
import psutil
import pytest

from harness import Process, Server, expect_startup_failure, run, serve
from harness.families import COMMON, family_named
from make_tiny_checkpoint import COMMON_CONFIG

NIXL = {"kv_connector": "NixlConnector", "kv_role": "kv_both"}
LONG_REPLY = {"prompt": [5, 6, 7], "max_tokens": 1000, "ignore_eos": True, "temperature": 0}


def model_card(server):
    return server.get("/v1/models").json()["data"][0]


def test_version_and_help():
    assert run("--version").stdout.startswith("estafet 0.")
    overview = run("--help")
    assert overview.returncode == 0
    for command in ("serve", "router", "up", "bench"):
        assert command in overview.stdout
        usage = run(command, "--help")
        assert usage.returncode == 0
        assert f"estafet {command}" in usage.stdout
    assert "--max-model-len SIZE" in run("serve", "-h").stdout
    assert run().returncode == 1


@pytest.mark.parametrize("command", ["serve", "up", "router", "run-batch"])
def test_help_has_the_common_flags_first(command):
    text = run(command, "--help").stdout
    titles = [line for line in text.splitlines() if line.endswith(":") and not line.startswith(" ")]
    assert titles[0] == "Common flags:" and len(titles) > 2
    assert text.index("--config") < text.index(titles[1])
    assert max(map(len, text.splitlines())) <= 100
    assert "--swap-space" not in text


def test_help_finds_flags_by_a_word():
    text = run("serve", "--help=max_num").stdout
    assert "--max-num-seqs" in text and "Not supported: the queue" in text and "--port" not in text


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["srve"], "did you mean serve?"),
        (["serve"], "no model is named"),
        (["serve", "--config", "/no/such.yaml"], "/no/such.yaml"),
        (["serve", "/no/such/model", "--port", "0"], "/no/such/model"),
        (["serve", "--bad\nflag"], "unknown flag --bad\\x0aflag"),
    ],
)
def test_an_error_is_one_line(arguments, message):
    result = run(*arguments)
    assert result.returncode == 1
    (line,) = result.stderr.splitlines()
    assert message in line


@pytest.mark.parametrize(
    ("flags", "texts"),
    [
        (["--max-modle-len", 8], ["did you mean --max-model-len?"]),
        (["--logits-processors", "a:B"], ["--logits-processors", "no Python"]),
        (["--quantization", "awq"], ["--quantization", "awq", "int4"]),
        (["--kv-cache-dtype", "fp8_e5m2"], ["--kv-cache-dtype fp8_e5m2"]),
        (["--api-key", ""], ["--api-key"]),
        (["--ssl-keyfile", "key.pem"], ["--ssl-keyfile"]),
        (["--kv-transfer-config", {**NIXL, "kv_connector": "MooncakeConnector"}], ["MooncakeConnector"]),
        (["--block-size", 24], ["--block-size", "multiple of 16"]),
        (["--prefix-match-unit", 24], ["--prefix-match-unit", "must divide"]),
        (["--mamba-cache-mode", "all"], ["--mamba-cache-mode", "align"]),
        (["--max-model-len", 0], ["--max-model-len"]),
        (["--max-model-len", 4097], ["--max-model-len 4097", "4096"]),
        (["--num-gpu-blocks-override", 4], ["--num-gpu-blocks-override", "lower --max-model-len to 64"]),
        (["--kv-cache-memory-bytes", 1, "--max-model-len", "auto"], ["--kv-cache-memory-bytes"]),
        (["--generation-config", "/no/such"], ["--generation-config"]),
        (["--hf-overrides.architectures", '["OtherModel"]', "--hf-overrides.model_type", "other"], ["OtherModel"]),
    ],
)
def test_flags_that_stop_start_up(tiny_model, flags, texts):
    expect_startup_failure(serve(tiny_model, *flags), *texts)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("VLLM_API_KEY", "key "),
        ("VLLM_CPU_KVCACHE_SPACE", "lots"),
        ("VLLM_CPU_KVCACHE_SPACE", "0.0001"),
        ("VLLM_KV_CACHE_LAYOUT", "XYZ"),
        ("VLLM_LOGGING_LEVEL", "LOUD"),
        ("VLLM_NIXL_SIDE_CHANNEL_PORT", "70000"),
        ("VLLM_SERVER_DEV_MODE", "2"),
    ],
)
def test_variables_that_stop_start_up(tiny_model, name, value):
    expect_startup_failure(serve(tiny_model, "--kv-transfer-config", NIXL, env={name: value}), name)


def test_a_taken_port_is_reported_before_the_model_is_read():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        expect_startup_failure(serve("/no/such/model", port=port), str(port))
        side_channel = {"VLLM_NIXL_SIDE_CHANNEL_PORT": port}
        expect_startup_failure(serve("/no/such/model", "--kv-transfer-config", NIXL, env=side_channel), str(port))


def test_defaults_listen_on_loopback_and_touch_the_cache_lazily(tiny_model):
    with Process("serve", tiny_model, "--port", 0) as server:
        url = server.wait_for_log(r"Ready on (http://127\.0\.0\.1:\d+)\n")[1]
        assert httpx.get(f"{url}/v1/models", trust_env=False).json()["data"][0]["id"] == str(tiny_model)
        assert "warning" not in server.log
    with serve(tiny_model, "--block-size", 1024, "--kv-cache-memory-bytes", "2G") as server:
        server.complete([5, 6, 7])
        assert psutil.Process(server.pid).memory_info().rss < 2**30


def test_a_gpu_launch_line_starts_with_notices(tiny_model):
    ignored = [
        "--trust-remote-code",
        "--enforce-eager",
        "--enable-expert-parallel",
        "--no-async-scheduling",
        "--no-disable-nccl-for-dp-synchronization",
        "--attention-backend=TRITON_ATTN",
        "--all2all-backend=allgather_reducescatter",
        "--data-parallel-rpc-port=13345",
        "--swap-space=4",
        "--disable-log-requests",
        "--compilation-config={}",
        "--revision=v2",
    ]
    with serve(tiny_model, *ignored, "-tp", 1, "--dtype", "half", "--kv-cache-dtype", "auto") as server:
        for flag in ignored:
            assert f"{flag.partition('=')[0]} has no effect" in server.log
        assert "--dtype half runs as bfloat16" in server.log
        assert server.complete([5, 6, 7], max_tokens=2, ignore_eos=True)["usage"]["completion_tokens"] == 2


def test_a_headless_host_names_the_flags_that_it_leaves_to_the_head():
    flags = ["--api-key=k", "--gpu-memory-utilization=0.3", "--chat-template=t", "--port=1"]
    log = run("serve", "/no/such/model", "--headless", *flags).stderr
    for flag in flags:
        assert f"{flag.partition('=')[0]} has no effect: the head's applies" in log


@pytest.mark.parametrize("command", [["run-batch", "-i", "in", "-o", "out"], ["bench", "workloads"], ["up"]])
def test_only_serve_runs_headless(command):
    result = run(*command, "/no/such/model", "--headless")
    assert result.returncode == 1 and "`estafet serve`" in result.stderr


def test_a_config_file_saved_on_windows(tiny_model, tmp_path):
    config = tmp_path / "serve.yaml"
    lines = [f"model: {tiny_model}", "served_model_name: [first, second]", "max-model-len: 1k", "block-size: 64"]
    config.write_text("\n".join(lines), encoding="utf-8-sig", newline="\r\n")
    with Server("serve", "--config", config, "--block-size", 32, "--num-gpu-blocks-override", 40) as server:
        assert (model_card(server)["id"], model_card(server)["max_model_len"]) == ("first", 1000)
        assert server.post("/v1/completions", {"model": "second", "prompt": "a"}).status_code == 200
        assert server.metric("cache_config_info", block_size="32", num_gpu_blocks="40") == 1


def test_the_length_can_follow_the_cache(tiny_model):
    with serve(tiny_model, "--num-gpu-blocks-override", 4, "--max-model-len", -1) as server:
        assert model_card(server)["max_model_len"] == 64
        assert "lowered from 4096 to 64" in server.log
        assert server.complete([5] * 60, max_tokens=4, ignore_eos=True)["usage"]["total_tokens"] == 64
    endless = {"max_position_embeddings": 2**29}
    with serve(tiny_model, "--hf-overrides", endless, "--gpu-memory-utilization", 0.01) as server:
        assert 0 < model_card(server)["max_model_len"] < 2**29
        assert "--max-model-len is lowered" in server.log


def test_dummy_weights_need_only_a_config_and_the_tokenizer_may_be_elsewhere(tiny_model, tmp_path):
    shutil.copy(tiny_model / "config.json", tmp_path)
    expect_startup_failure(serve(tmp_path, "--load-format", "dummy"), "tokenizer.json", "--skip-tokenizer-init")
    with serve(tmp_path, "--load-format", "dummy", "--skip-tokenizer-init") as server:
        assert server.complete([5, 6, 7], max_tokens=3, ignore_eos=True)["usage"]["completion_tokens"] == 3
    with serve(tmp_path, "--load-format", "dummy", "--tokenizer", tiny_model) as server:
        assert server.chat("Hello", max_tokens=3, ignore_eos=True)["usage"]["completion_tokens"] == 3


def test_a_vision_tower_must_fit_beside_its_model(tmp_path):
    """Each layer has four square matrices and two of the same size for its MLP: 256 * 6 * 2**32 * 2 bytes in all."""
    tower = {"num_hidden_layers": 256, "hidden_size": 2**16, "intermediate_size": 2**16, "num_attention_heads": 1024}
    config = {"model_type": "idefics3", "text_config": {"model_type": "llama", **COMMON_CONFIG}, "image_token_id": 5}
    (tmp_path / "config.json").write_text(json.dumps(config | {"vision_config": tower, "scale_factor": 1}))
    (tmp_path / "preprocessor_config.json").write_text(json.dumps({"max_image_size": {"longest_edge": 224}}))
    # There are no weights, so a check that missed the tower would fill no memory.
    expect_startup_failure(serve(tmp_path, "--skip-tokenizer-init"), "its vision tower takes 12.0 TiB")
    expect_startup_failure(serve(tmp_path, "--skip-tokenizer-init", "--language-model-only"), "--load-format dummy")


def test_routers_are_told_the_size_of_a_cache_whose_blocks_the_model_has_enlarged(tmp_path):
    config = COMMON | family_named("deepseek_v4").config | {"compress_rates": None}
    (tmp_path / "config.json").write_text(json.dumps(config))
    with serve(tmp_path, "--load-format", "dummy", "--skip-tokenizer-init", "--num-gpu-blocks-override", 40) as server:
        health = server.get("/health", headers={"Accept": "application/vnd.estafet.model+json"})
        assert json.loads(health.headers["X-Estafet-Capacity"])["cache_tokens"] == 40 * 128


def test_sampling_defaults_come_from_the_chosen_generation_config(tiny_model, tmp_path):
    (tmp_path / "generation_config.json").write_text(json.dumps({"max_new_tokens": 5, "temperature": 2.0}))
    with serve(tiny_model, "--generation-config", tmp_path, "--override-generation-config.temperature", 0) as server:
        plain = server.post_ok("/v1/completions", {"prompt": "Hello", "ignore_eos": True})
        assert plain["usage"]["completion_tokens"] == 5
        assert plain["choices"] == server.complete("Hello", ignore_eos=True)["choices"]


def test_the_log_keeps_to_its_level_and_holds_no_secret(tiny_model):
    config = {**NIXL, "kv_connector_extra_config": {"shared_secret": "hunter2"}}
    with serve(tiny_model, "--kv-transfer-config", config, env={"VLLM_LOGGING_LEVEL": "DEBUG"}) as server:
        assert "KV side channel on 127.0.0.1:" in server.log
        assert "hunter2" not in server.log
    with serve(tiny_model, "--enforce-eager", env={"VLLM_LOGGING_LEVEL": "ERROR"}) as server:
        assert server.log == ""


def test_an_idle_server_uses_no_cpu(tiny_model):
    with serve(tiny_model, "--threads", 2, "--kv-transfer-config", NIXL) as server:
        server.complete([5, 6, 7])
        process = psutil.Process(server.pid)
        # One spinning thread would take tens of ticks, even on a crowded machine.
        percent_of_a_core = min(process.cpu_percent(interval=1) for _ in range(2))
        assert percent_of_a_core <= 2


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_lets_running_requests_finish(tiny_model, number):
    with serve(tiny_model) as server:
        with server.stream("/v1/completions", {**LONG_REPLY, "stream_options": {"include_usage": True}}) as events:
            next(events)
            server.send_signal(number)
            assert list(events)[-1]["usage"]["completion_tokens"] == LONG_REPLY["max_tokens"]
        assert server.wait() == 0


def start_a_drain_that_waits_for_a_lease(server):
    reply = server.complete([5] * 40, max_tokens=1, kv_transfer_params={"do_remote_decode": True})
    assert reply["kv_transfer_params"]["do_remote_prefill"]
    server.send_signal(signal.SIGTERM)
    server.wait_for_log("Draining")


def serve_with_long_leases(model, *flags):
    return serve(
        model, "--kv-transfer-config", {**NIXL, "kv_connector_extra_config": {"kv_lease_duration": 600}}, *flags
    )


def test_a_drain_refuses_new_work_and_a_second_signal_ends_it(tiny_model):
    with serve_with_long_leases(tiny_model) as server:
        start_a_drain_that_waits_for_a_lease(server)
        assert server.get("/health").status_code == 503
        assert server.post("/v1/completions", LONG_REPLY).status_code == 503
        assert server.terminate() == 128 + signal.SIGTERM


def test_a_drain_can_be_given_a_limit(tiny_model):
    with serve_with_long_leases(tiny_model, "--shutdown-timeout", 0.2) as server:
        start_a_drain_that_waits_for_a_lease(server)
        assert server.wait() == 0
        assert "Out of time" in server.log
