"""What needs a GPU that the test can describe: none, an old one, a small one, several, or one that fails."""

import json
import re
import shutil

import pytest

from harness import Server, binary, expect_startup_failure, run, serve, start_all, wait_until
from harness.split import ROUTE, answer, random_prompt, request_for

GPU = ["--device", "cuda"]
BODY = request_for(random_prompt(40, seed=1))


def emulator(**settings):
    return {f"ESTAFET_EMULATOR_{name.upper()}": value for name, value in settings.items()}


@pytest.mark.parametrize(
    ("flags", "env", "text"),
    [
        ([], emulator(gpus=-1), "--device cuda: no NVIDIA driver is installed"),
        ([], {"CUDA_VISIBLE_DEVICES": ""}, "no GPU is visible"),
        ([], emulator(architecture=75), "has compute capability 7.5, and the kernels need 8.0"),
        (["-dp", 3], {}, "need 3 GPUs, and it shows 2"),
        ([], emulator(planted="wait"), "the start-up check failed"),
        (["--gpu-memory-utilization", 0.05], {}, "the KV cache is too small"),
        (["--kv-cache-memory-bytes", "3G"], {}, "of the GPU's memory is free"),
        (
            ["--load-format", "dummy", "--hf-overrides", {"intermediate_size": 2**18}],
            emulator(memory_mib=256),
            "the GPU's memory is avail",
        ),
        (["--dtype", "float32"], {}, "does not run --dtype float32"),
    ],
)
def test_start_up_names_the_cause(tiny_model, flags, env, text):
    expect_startup_failure(serve(tiny_model, *GPU, *flags, env=env), text)


def test_the_shipped_program_says_why_it_has_no_gpu(tiny_model):
    server = serve(tiny_model, *GPU, env={"CUDA_VISIBLE_DEVICES": ""})
    server.program = binary()
    assert re.search("--device cuda: (no NVIDIA driver|no GPU|.* built without CUDA)", expect_startup_failure(server))


def test_auto_keeps_to_the_cpu_and_mentions_the_gpu(tiny_model):
    servers = [serve(tiny_model, *flags, env=emulator(gpus=gpus)) for flags, gpus in [([], 1), ([], -1)]]
    for server in servers:
        server.program = binary("estafet-emulated")
    with start_all(*servers):
        assert all("Kernels: cpu-" in server.log for server in servers)
        assert ["--device cuda would use" in server.log for server in servers] == [True, False]


def test_the_share_is_of_the_gpus_memory(tiny_model):
    def cache_mib(*flags):
        with Server("serve", tiny_model, *GPU, "--max-num-seqs", 4096, *flags, env=emulator(memory_mib=1000)) as server:
            return float(server.wait_for_log(r"KV cache: .* \(([\d.]+) MiB\)")[1])

    assert cache_mib() - cache_mib("--gpu-memory-utilization", 0.5) == pytest.approx(420, abs=0.2)


def test_each_replica_has_its_own_gpu(tiny_model):
    replicas = serve(tiny_model, *GPU, "-dp", 2, env=emulator(gpus=4) | {"CUDA_VISIBLE_DEVICES": "3,1"})
    with start_all(replicas, serve(tiny_model, *GPU)) as (_, alone):
        assert sorted(re.findall(r"emulated GPU (\d) passed", replicas.log)) == ["1", "3"]
        for rank in "01":
            reply = replicas.post_ok(ROUTE, BODY, headers={"X-data-parallel-rank": rank})
            assert answer(reply) == answer(alone.post_ok(ROUTE, BODY))


def test_a_fault_fails_the_instance_and_the_router_moves_its_stream(tiny_model, tmp_path):
    body = BODY | {"max_tokens": 100}
    servers = [serve(tiny_model, *GPU, env=emulator(fault_file=tmp_path / name)) for name in "ab"]
    with start_all(*servers):
        expected = servers[0].post_ok(ROUTE, body)["choices"][0]["token_ids"]
        urls = [part for server in servers for part in ("--decode", server.url)]
        with Server("router", *urls) as router, router.stream(ROUTE, body) as events:
            tokens = next(events)["choices"][0]["token_ids"]
            busy = next(index for index in (0, 1) if servers[index].metric("num_requests_running"))
            (tmp_path / "ab"[busy]).touch()
            tokens += [token for event in events for token in event["choices"][0]["token_ids"]]
        assert tokens == expected
        wait_until(lambda: not servers[busy].running, "the instance to exit")
        assert servers[busy].wait() == 1
        assert "uncorrectable memory error" in servers[busy].log


def test_bench_measures_the_gpu(tiny_model, tmp_path):
    shutil.copy(tiny_model / "config.json", tmp_path)
    flags = ["--load-format", "dummy", "--skip-tokenizer-init", "--workloads", "decode", "--json", "-"]
    result = run("bench", "workloads", tmp_path, *GPU, *flags, env=emulator(multiprocessors=1))
    assert result.returncode == 0, result.stderr
    report = json.loads(result.stdout)
    assert report["roofline"]["instruction_set"] == "emulated GPU 0"
    assert [row["name"] for row in report["workloads"] if row["tokens_per_second"] > 0 < row["ceiling"]] == ["decode"]
