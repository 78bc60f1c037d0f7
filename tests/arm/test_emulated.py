"""The cross build of `make build-arm`, under qemu-user. It shows answers, and nothing of speed or of memory order."""

import os
import shutil
import subprocess
import tarfile
import zipfile

import pytest

import package
from harness import ROOT, serve, start_all
from harness.split import ROUTE, Pair, cached_tokens, instance, random_prompt, request_for

ARM = ROOT / "build/arm"
# The first has BF16 and I8MM, the second only the dot product, and the third is plain Armv8.0. Signed pointers and SVE
# are off because the C library would use them, and they are slow to emulate.
MATRICES, DOT_PRODUCT, BASELINE = "max,pauth=off,sve=off", "neoverse-n1", "cortex-a53"


def qemu(processor):
    assert shutil.which("qemu-aarch64"), "qemu-aarch64 is missing: it is in Debian's package qemu-user"
    return ["qemu-aarch64", "-cpu", processor, "-L", str(ARM / "sysroot")]


def passing_output(processor, program, tests):
    command = [*qemu(processor), ARM / "bin" / program, f"--gtest_filter={tests}"]
    result = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    assert result.returncode == 0 and "SKIPPED" not in result.stdout, result.stdout
    return result.stdout


def on_arm(server):
    server.program = ARM / "bin/estafet"
    return server


def token_ids(reply):
    return reply["choices"][0]["token_ids"]


@pytest.mark.parametrize(
    ("processor", "tests", "best"),
    [
        (MATRICES, "*/neon_bf16_bfloat16:ArmMatrices.*", "neon_bf16"),
        (DOT_PRODUCT, "*/neon_float32:*Quantized*:*Compact*", "neon"),
        (BASELINE, "*/neon_bfloat16", "neon"),
    ],
    ids=["matrices", "dot-product", "baseline"],
)
def test_the_kernels(processor, tests, best):
    assert f"/{best}_bfloat16 (" in passing_output(processor, "backend_test", tests)


@pytest.mark.parametrize("program", ["base_test", "backend_test"])
def test_what_needs_no_instruction_set(program):
    assert "[       OK ]" in passing_output(DOT_PRODUCT, program, "-*/neon_*:ArmMatrices.*")


@pytest.mark.parametrize(
    ("processor", "kernels"), [(MATRICES, "neon_bf16"), (BASELINE, "neon")], ids=["matrices", "baseline"]
)
def test_float32_gives_the_tokens_of_x86(tiny_model, processor, kernels):
    flags = ["--dtype", "float32", "--threads", 2]
    with start_all(serve(tiny_model, *flags), on_arm(serve(tiny_model, *flags, prefix=qemu(processor)))) as (x86, arm):
        assert f"Kernels: cpu-{kernels}-r" in arm.log
        for prompt in (random_prompt(150, seed=1), "Déjà vu, 日本語 and 🙂"):
            body = request_for(prompt, max_tokens=24)
            expected, actual = (server.post_ok(ROUTE, body)["choices"][0] for server in (x86, arm))
            assert actual["prompt_token_ids"] == expected["prompt_token_ids"]
            assert (actual["token_ids"], actual["text"]) == (expected["token_ids"], expected["text"])
            logprobs = pytest.approx(expected["logprobs"]["token_logprobs"], abs=1e-3)
            assert actual["logprobs"]["token_logprobs"] == logprobs


@pytest.mark.parametrize("flags", [[], ["--quantization", "int4"]], ids=["bfloat16", "int4"])
def test_matrices_give_the_same_bits_however_a_prompt_is_cut(tiny_model, flags):
    def arm(*more):
        return on_arm(serve(tiny_model, "--dtype", "bfloat16", *flags, *more, prefix=qemu(MATRICES)))

    body = request_for(random_prompt(150, seed=2))
    with start_all(arm(), arm("--max-num-batched-tokens", 7, "--max-num-seqs", 2, "--threads", 2)) as (whole, cut):
        assert whole.post_ok(ROUTE, body)["choices"] == cut.post_ok(ROUTE, body)["choices"]


def test_arm_decodes_what_x86_prefilled(tiny_model):
    prefill = instance(tiny_model, "kv_producer", "--dtype", "float32")
    decode = on_arm(instance(tiny_model, "kv_consumer", "--dtype", "float32", prefix=qemu(MATRICES)))
    with start_all(prefill, decode):
        body = request_for(random_prompt(70, seed=3))
        reply = Pair(prefill, decode).complete(body)
        assert cached_tokens(reply) == len(body["prompt"]) - 1
        assert token_ids(reply) == token_ids(prefill.post_ok(ROUTE, body))


def test_packages_are_named_for_their_program(tmp_path):
    bundle = tmp_path / "bundle"
    (bundle / "bin").mkdir(parents=True)
    with (ARM / "bin/estafet").open("rb") as program:
        (bundle / "bin/estafet").write_bytes(program.read(4096))
    with tarfile.open(package.write_archive(bundle, tmp_path)) as archive:
        assert os.path.basename(archive.name) == f"estafet-{package.VERSION}-linux-aarch64.tar.gz"
    with zipfile.ZipFile(package.write_wheel(bundle, tmp_path)) as wheel:
        assert wheel.filename.endswith("-py3-none-manylinux_2_28_aarch64.whl")
        assert b"manylinux_2_28_aarch64" in wheel.read(f"estafet-{package.VERSION}.dist-info/WHEEL")
