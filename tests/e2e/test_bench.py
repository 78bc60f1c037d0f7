"""`estafet bench` runs from end to end on a tiny model. Nothing here asserts a speed."""

import json

import pytest

from harness.process import ROOT, free_port, run
from harness.server import serve

DUMMY = ["--load-format", "dummy", "--skip-tokenizer-init"]
SMALL_LOAD = ["--num-prompts", 6, "--input-len", 40, "--output-len", 5]


@pytest.fixture(scope="module")
def shape(tmp_path_factory):
    """The committed benchmark shape, shrunk."""
    config = json.loads((ROOT / "bench/shapes/qwen3-0.6b/config.json").read_text())
    config.update(num_hidden_layers=1, hidden_size=64, intermediate_size=64, head_dim=32, vocab_size=1000)
    config.update(num_attention_heads=2, num_key_value_heads=1, max_position_embeddings=1024)
    folder = tmp_path_factory.mktemp("shape")
    (folder / "config.json").write_text(json.dumps(config))
    return folder


@pytest.fixture(scope="module")
def server(shape):
    with serve(shape, *DUMMY) as running:
        yield running


def test_roofline():
    result = run("bench", "roofline", "--threads", 1, "--json", "-")
    report = json.loads(result.stdout)
    assert report["threads"] == 1
    assert report["bfloat16_gflops"] >= report["float32_gflops"] > 0
    assert report["int4_gops"] >= report["int8_gops"] > 0
    assert report["read_gb_per_second"] >= report["typical_read_gb_per_second"] > 0


@pytest.mark.parametrize("pace", [["--max-concurrency", 2, "--seed", 1], ["--request-rate", 100, "--seed", 2]])
def test_serve_counts_what_the_server_counts(server, tmp_path, pace):
    before = server.metric("vllm:generation_tokens_total")
    goals = ["--goodput-ttft-ms", 1e6, "--goodput-tpot-ms", 1e6]
    result = run("bench", "serve", f"{server.url}/v1", *SMALL_LOAD, *pace, *goals, "--json", tmp_path / "out.json")
    assert result.returncode == 0, result.stderr
    assert "6 requests completed and 0 failed" in result.stdout
    report = json.loads((tmp_path / "out.json").read_text())
    assert report["output_tokens_per_second"] * report["seconds"] == pytest.approx(30)
    assert report["good_requests_per_second"] == pytest.approx(report["requests_per_second"])
    waits = report["time_to_first_token_ms"]
    assert 0 < waits["median"] <= waits["p99"] <= waits["worst"]
    assert server.metric("vllm:generation_tokens_total") - before == 30
    assert server.metric("vllm:prefix_cache_hits_total") == 0


def test_refused_requests_are_counted_and_fail_the_run(server):
    result = run("bench", "serve", server.url, "--num-prompts", 3, "--input-len", 2000, "--json", "-")
    assert result.returncode == 1
    assert json.loads(result.stdout)["failed"] == 3
    assert "status 400" in result.stderr


def test_no_server():
    result = run("bench", "serve", f"127.0.0.1:{free_port()}")
    assert result.returncode == 1
    assert "is a server running" in result.stderr


def test_workloads(shape, tmp_path):
    names = ["prefill-512", "decode", "serve"]
    flags = ["--threads", 1, "--repeats", 2, "--json", tmp_path / "out.json"]
    result = run("bench", "workloads", shape, *DUMMY, *flags, "--workloads", *names)
    assert result.returncode == 0, result.stderr
    rows = json.loads((tmp_path / "out.json").read_text())["workloads"]
    assert [row["name"] for row in rows] == names
    for row in rows:
        assert row["name"] in result.stdout
        assert row["tokens_per_second"] == pytest.approx(sum(row["runs"]) / 2)
        assert row["share"] == pytest.approx(row["tokens_per_second"] / row["ceiling"])


def test_scaling_of_a_checkpoint_that_arrives_quantised(shape, tmp_path):
    config = json.loads((shape / "config.json").read_text())
    config["quantization_config"] = {"quant_method": "awq", "bits": 4, "group_size": 32, "version": "gemm"}
    (tmp_path / "config.json").write_text(json.dumps(config))
    result = run("bench", "workloads", tmp_path, *DUMMY, "--threads", "1,2", "--workloads", "decode", "--json", "-")
    assert result.returncode == 0, result.stderr
    counts = json.loads(result.stdout)["scaling"]
    assert [count["roofline"]["threads"] for count in counts] == [1, 2]
    one, two = (count["workloads"][0] for count in counts)
    assert two["speed_up"] == pytest.approx(two["tokens_per_second"] / one["tokens_per_second"])
    assert two["per_thread"] == pytest.approx(two["speed_up"] / 2)
    assert two["efficiency"] == pytest.approx(two["share"] / one["share"])
    # A group has a 16-bit scale and a 4-bit zero point. The head and 48 tokens' keys and values are in bfloat16.
    step_bytes = 6 * 64 * 64 * (4 + 20 / 32) / 8 + 2 * 1000 * 64 + 2 * 48 * 2 * 32
    assert one["ceiling"] == pytest.approx(counts[0]["roofline"]["typical_read_gb_per_second"] * 1e9 / step_bytes)


def test_compare(server, tmp_path):
    names = ["vllm:prompt_tokens_total", "vllm:generation_tokens_total", "vllm:prefix_cache_hits_total"]
    before = [server.metric(name) for name in names]
    urls = [server.url, f"{server.url}/v1"]
    result = run("bench", "compare", *urls, *SMALL_LOAD, "--rounds", 2, "--json", tmp_path / "out.json")
    assert result.returncode == 0, result.stderr
    workloads = json.loads((tmp_path / "out.json").read_text())["workloads"]
    assert [workload["name"] for workload in workloads] == ["prefill", "decode", "serve"]
    for workload in workloads:
        first, second = workload["servers"]
        ratios = sorted(theirs / ours for ours, theirs in zip(first["runs"], second["runs"], strict=True))
        assert [second["least_ratio"], second["most_ratio"]] == pytest.approx(ratios)
        assert second["ratio"] == pytest.approx(sum(ratios) / 2)
        assert f"{second['ratio']:.2f}" in result.stdout
    # Two warm-ups, and four runs of each workload.
    added = [server.metric(name) - old for name, old in zip(names, before, strict=True)]
    assert added == [2 * 64 + 4 * (512 + 16 + 240), 2 * 16 + 4 * (1 + 64 + 30), 0]


def test_compare_refuses_one_server_and_replies_that_stay_short(server):
    assert "at least two servers" in run("bench", "compare", server.url).stderr
    result = run("bench", "compare", server.url, server.url, "--extra-body.max_tokens", 3)
    assert result.returncode == 1
    assert "trying other prompts" in result.stderr
    assert "a reply has 3 tokens, not 8" in result.stderr


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ([], "prefill-4096 needs a context of 4097 tokens"),
        (["--threads", "1,many"], "--threads"),
        (["--workloads", "decod"], "--workloads"),
        (["--json", "no/such/folder/out.json"], "--json"),
        (["--workloads", "serve", "--num-gpu-blocks-override", 1], "before it was ready"),
    ],
)
def test_workloads_that_cannot_run(shape, flags, message):
    result = run("bench", "workloads", shape, *DUMMY, "--threads", 1, *flags)
    assert result.returncode == 1
    assert message in result.stderr
