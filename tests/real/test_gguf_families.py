"""A file from llama.cpp's converter gives the logprobs of its original, and those of llama.cpp."""

import gguf
import numpy as np
import pytest

from harness import run, serve, start_all
from harness.families import probe
from harness.gguf_cases import CASES
from harness.gguf_files import write_gguf
from harness.llama_cpp import convert_all, quantize, run_program, sampled_continuation
from harness.packages import LLAMA_CPP, LLAMA_CPP_AS_BUILT

# Past every window and top-k budget.
PROMPT = [3 + index * 37 % 490 for index in range(140)]
GENERATED = 16
FLOAT32 = ["--dtype", "float32", "--max-model-len", 256]


def fusing_flags(name):
    """For the latest converter, which also joins some tensors unasked."""
    return ["--fuse-qkv", *(["--fuse-gate-up-exps"] if CASES[name].architecture in ("qwen3next", "qwen35moe") else [])]


def converted_cases(tmp_path_factory, requirement, names, flags_of=lambda name: []):
    root = tmp_path_factory.mktemp("converted")
    jobs = [{"folder": root / name, "case": name, "flags": ["--outtype", "f32", *flags_of(name)]} for name in names]
    convert_all(requirement, jobs)

    def file_of(name):
        error = root / name / "error.txt"
        assert not error.exists(), error.read_text()
        return root / name / "model.gguf"

    return file_of


@pytest.fixture(scope="module")
def core(tmp_path_factory):
    return converted_cases(tmp_path_factory, LLAMA_CPP_AS_BUILT, [name for name, case in CASES.items() if case.core])


@pytest.fixture(scope="module")
def others(tmp_path_factory):
    names = [name for name, case in CASES.items() if case.in_build and not case.core]
    return converted_cases(tmp_path_factory, LLAMA_CPP_AS_BUILT, names)


@pytest.fixture(scope="module")
def latest(tmp_path_factory):
    return converted_cases(tmp_path_factory, LLAMA_CPP, CASES, fusing_flags)


def flags_as_llama_cpp(name):
    return ["--hf-overrides", CASES[name].departure or {}]


def logprobs_of(server, tokens):
    reply = server.complete(tokens, max_tokens=1, echo=True, logprobs=0)
    return np.array(reply["choices"][0]["logprobs"]["token_logprobs"][1 : len(tokens)])


def mean_error(what, logprobs, expected):
    error = np.abs(logprobs[-len(expected) :] - expected).mean()
    print(f"mean error against {what}: {error:.1e}")
    return error


def served_as_original(name, path, tokens):
    reader = gguf.GGUFReader(path)
    assert reader.fields["general.architecture"].contents() == CASES[name].architecture
    with serve(path, *FLOAT32) as server:
        ours = logprobs_of(server, tokens)
    assert mean_error("the original", ours, probe(path.parent, tokens, block_size=128)) < 2e-5
    return ours


def test_every_architecture_has_a_case(tmp_path):
    message = run("serve", write_gguf(tmp_path / "a.gguf", {"general.architecture": "none"}, {})).stderr
    supported = message.partition("the supported ones are ")[2].split("\n")[0].split(", ")
    assert set(supported) == {case.architecture for case in CASES.values()}


@pytest.mark.parametrize(
    "name",
    [pytest.param(name, marks=() if case.core else pytest.mark.slow) for name, case in CASES.items() if case.in_build],
)
def test_same_as_the_original_and_as_llama_cpp(request, name):
    path = request.getfixturevalue("core" if CASES[name].core else "others")(name)
    generated, theirs = sampled_continuation(path, PROMPT, GENERATED)
    ours = served_as_original(name, path, PROMPT + generated)
    if CASES[name].departure:
        with serve(path, *FLOAT32, *flags_as_llama_cpp(name)) as server:
            ours = logprobs_of(server, PROMPT + generated)
    assert mean_error("llama.cpp", ours, theirs) < CASES[name].tolerance


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_files_of_the_latest_converter(latest, name):
    served_as_original(name, latest(name), PROMPT)


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        *(("qwen3_5_moe", kind) for kind in ("Q2_K", "Q3_K_M", "Q4_K_M", "Q5_K_M", "IQ4_XS", "IQ4_NL")),
        ("gpt_oss", "MXFP4_MOE"),
        ("deepseek_v3", "Q5_1"),
    ],
)
def test_quantised_files(core, name, kind):
    """Both round activations by default, so the same weights in float32 are the measure."""
    path = quantize(core(name), kind)
    types = {tensor.tensor_type.name for tensor in gguf.GGUFReader(path).tensors}
    assert kind.removesuffix("_MOE").removesuffix("_M") in types
    widened, their_exact = sampled_continuation(quantize(path, "F32", "--allow-requantize"), PROMPT, GENERATED)
    generated, their_rounded = sampled_continuation(path, PROMPT, 4 * GENERATED)
    flags = flags_as_llama_cpp(name)
    with start_all(serve(path, *FLOAT32, *flags), serve(path, *flags)) as servers:
        assert mean_error("llama.cpp", logprobs_of(servers[0], PROMPT + widened), their_exact) < CASES[name].tolerance
        exact, rounded = (logprobs_of(server, PROMPT + generated)[-len(generated) :] for server in servers)
    # Rounding changes some tokens' experts, which would swamp a mean.
    ours, theirs = (np.median(np.abs(logprobs - exact)) for logprobs in (rounded, their_rounded))
    print(f"median error of rounding: {ours:.1e}, and llama.cpp's own {theirs:.1e}")
    # Only ours has rounded keys and values too.
    assert ours < 3 * theirs


def test_parts_and_ranks_change_no_bit(core, tmp_path):
    whole = quantize(core("qwen3_5_moe"), "Q4_K_M")
    run_program("llama-gguf-split", "--split-max-tensors", 30, "--no-tensor-first-split", whole, tmp_path / "model")
    assert len(list(tmp_path.glob("model-0000?-of-0000?.gguf"))) > 2
    with start_all(serve(whole), serve(tmp_path, "--tensor-parallel-size", 2)) as (one, divided):
        assert logprobs_of(divided, PROMPT).tolist() == logprobs_of(one, PROMPT).tolist()
