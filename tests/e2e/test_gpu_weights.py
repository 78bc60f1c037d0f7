"""Mixtures, quantised weights and experts on the CPU, through real servers on --device cuda."""

import json
import os
import re
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from gguf import GGMLQuantizationType
from safetensors.torch import load_file, save_file

from harness import expect_startup_failure, serve, start_all
from harness.families import family_named, make_model, publish
from harness.gguf_files import convert
from harness.reference import mean_error, reference_logprobs, served_logprobs
from harness.split import ROUTE, answer, random_prompt, request_for
from make_tiny_checkpoint import make_checkpoint

GPU = ["--device", "cuda", "--skip-tokenizer-init"]
PROMPT = random_prompt(40, seed="weights")
REQUESTS = [request_for(PROMPT, max_tokens=4), request_for(PROMPT[7:16], max_tokens=6)]
# ESTAFET_TEST_DEVICE=cuda adds what `make test` cannot afford.
EVERYTHING = os.environ.get("ESTAFET_TEST_DEVICE") == "cuda"
MORE_FAMILIES = ["qwen3_moe-some-dense-layers", "gpt-oss", "llama4", "llama4-maverick", "gemma4-experts"]
SHUFFLED = {"ESTAFET_EMULATOR_ORDER": "shuffled"}


def assert_same_answers(alone, *others):
    expected = [answer(alone.post_ok(ROUTE, body)) for body in REQUESTS]
    for server in others:
        with ThreadPoolExecutor(len(REQUESTS)) as pool:
            replies = pool.map(server.post_ok, [ROUTE] * len(REQUESTS), REQUESTS)
            assert [answer(reply) for reply in replies] == expected


def prompt_logprobs(server):
    return served_logprobs(server, PROMPT, 1).logprobs[: len(PROMPT) - 1]


def median_error(logprobs, expected):
    """Rounding flips some choices of experts, which a median leaves out."""
    return float((logprobs - expected).abs().median())


def assert_close_to_transformers(server, model, folder):
    expected = reference_logprobs(model, PROMPT)
    rounded = type(model).from_pretrained(folder, dtype=torch.bfloat16).eval()
    errors = [median_error(each, expected) for each in (prompt_logprobs(server), reference_logprobs(rounded, PROMPT))]
    print(f"bfloat16 median error: {errors[0]:.1e}, transformers' own {errors[1]:.1e}")
    assert errors[0] <= 2 * errors[1]


@pytest.fixture(scope="module")
def mixture(tmp_path_factory):
    folder = tmp_path_factory.mktemp("mixture")
    model = make_model(family_named("qwen3_moe"))
    model.save_pretrained(folder)
    return model, folder


@pytest.mark.parametrize("name", ["qwen3_moe", *(MORE_FAMILIES if EVERYTHING else [])])
def test_a_mixture_agrees_with_transformers_and_with_itself(tmp_path, name):
    model = make_model(family_named(name))
    model.save_pretrained(tmp_path)
    layouts = [["-tp", 2, "--enable-expert-parallel"], *([["-tp", 2]] if EVERYTHING else [])]
    divided = [serve(tmp_path, *GPU, *layout, "--max-num-batched-tokens", 17, env=SHUFFLED) for layout in layouts]
    with start_all(serve(tmp_path, *GPU), *divided) as (alone, *_):
        assert_close_to_transformers(alone, model, tmp_path)
        assert_same_answers(alone, *divided)


def test_float8_gives_the_answers_of_its_values_in_bfloat16(mixture, tmp_path):
    family = family_named("qwen3_moe")
    coded, plain = (publish(family, mixture[1], tmp_path / name) for name in ("coded", "plain"))
    stored = {name: tensor.clone() for name, tensor in load_file(plain / "model.safetensors").items()}
    values = dict(stored)
    for name in [name for name in values if "_proj." in name and values[name].shape[-1] % 32 == 0]:
        rows, columns = values[name].shape
        scales = torch.linspace(1e-3, 4e-3, -(-rows // 32) * (columns // 32)).reshape(-1, columns // 32)
        spread = scales.repeat_interleave(32, 0).repeat_interleave(32, 1)[:rows]
        stored[name] = (values[name] / spread).clamp(-448, 448).to(torch.float8_e4m3fn)
        stored[f"{name}_scale_inv"], values[name] = scales, (stored[name].float() * spread).bfloat16()
    save_file(stored, coded / "model.safetensors")
    save_file(values, plain / "model.safetensors")
    scheme = {"quant_method": "fp8", "fmt": "e4m3", "activation_scheme": "dynamic", "weight_block_size": [32, 32]}
    config = json.loads((coded / "config.json").read_text())
    (coded / "config.json").write_text(json.dumps(config | {"quantization_config": scheme}))
    with start_all(serve(plain, *GPU), serve(coded, *GPU, env=SHUFFLED)) as servers:
        assert_same_answers(*servers)
        sizes = [float(server.wait_for_log(r"Kernels: .* weights: ([\d.]+) KiB")[1]) for server in servers]
        assert sizes[1] < 0.8 * sizes[0]


@pytest.mark.parametrize("kind", ["int4", *(["int8", "Q4_0", "Q5_1", "Q8_0"] if EVERYTHING else [])])
def test_codes_are_the_cpus(tiny_model, tmp_path, kind):
    """In float32 the CPU multiplies the codes' exact values."""
    model, flags = tiny_model, ["-q", kind]
    if kind.startswith("Q"):
        model, flags = tmp_path / "model.gguf", []
        whole_blocks = make_checkpoint(tmp_path / "original", config_overrides={"intermediate_size": 96})
        convert(whole_blocks, model, GGMLQuantizationType[kind])
    cpu = serve(model, *flags, "--device", "cpu", "--dtype", "float32", "--skip-tokenizer-init")
    with start_all(serve(model, *flags, *GPU), cpu) as servers:
        error = mean_error(*map(prompt_logprobs, servers))
    print(f"mean error against the CPU: {error:.1e}")
    assert error < 0.05


def test_experts_on_the_cpu_are_part_of_the_arithmetic(mixture):
    model, folder = mixture
    layouts = [[], ["-tp", 2, "--enable-expert-parallel"], *([["-tp", 2]] if EVERYTHING else [])]
    servers = [serve(folder, *GPU, "--cpu-offload-gb", 1e-9, *layout) for layout in layouts]
    with start_all(*servers):
        for server in servers:
            assert re.search(r"Kernels: cuda-sm80-r\d+-experts-1of\d-cpu-", server.log)
        assert_close_to_transformers(servers[0], model, folder)
        assert_same_answers(*servers)


@pytest.mark.skipif("ESTAFET_GPU_PROGRAM" in os.environ, reason="only the emulator can have so little memory")
def test_a_mixture_that_does_not_fit_leaves_experts_to_the_cpu_unasked(mixture):
    """Its 192 MiB of experts and the runtime's share are more than the GPU has."""
    shape = {"num_hidden_layers": 2, "num_experts": 256, "num_local_experts": 256, "moe_intermediate_size": 1024}
    flags = [*GPU, "--load-format", "dummy", "--hf-overrides", shape, "--kv-cache-memory-bytes", "8M"]
    small = {"ESTAFET_EMULATOR_MEMORY_MIB": 200}
    with serve(mixture[1], *flags, env=small) as server:
        assert "does not fit in the GPU, the experts of 2 of the 2 mixtures (192.0 MiB) stay on the CPU" in server.log
        assert server.post_ok(ROUTE, REQUESTS[1])["usage"]["completion_tokens"] == 6
    refused = serve(mixture[1], *flags, "--cpu-offload-gb", 0, env=small)
    expect_startup_failure(refused, "of the GPU's memory is available")
