"""GGUF with real weights."""

import json

import gguf
import numpy as np
import pytest

from harness import run, serve, start_all
from harness.gguf_files import convert
from harness.llama_cpp import convert_from_hub, quantize, sampled_continuation
from harness.tokenizer_probe import generated_texts

QUESTION = [{"role": "user", "content": "What is the capital of France?"}]


@pytest.fixture(scope="module")
def smollm2(real_model, tmp_path_factory):
    return convert_from_hub(real_model, tmp_path_factory.mktemp("smollm2"))


@pytest.mark.slow
def test_smollm2_has_the_tokenizer_and_the_template_of_its_original(real_model, smollm2):
    with start_all(serve(real_model), serve(smollm2)) as (before, after):
        text = "".join(generated_texts(1, 1000, ["<|im_start|>", "<|im_", "<repo_name>"]))
        for body in ({"prompt": text}, {"messages": QUESTION}):
            same = after.post_ok("/tokenize", body) == before.post_ok("/tokenize", body)
            assert same
        assert after.chat(QUESTION, max_tokens=20)["choices"] == before.chat(QUESTION, max_tokens=20)["choices"]


@pytest.mark.slow
@pytest.mark.parametrize(
    "kind",
    ["Q8_0", "Q4_0", "Q4_1", "Q5_0", "Q5_1", "IQ4_NL", "MXFP4", "Q2_K", "Q3_K", "Q4_K", "Q5_K", "Q6_K", "IQ4_XS"],
)
def test_smollm2_agrees_with_llama_cpp(smollm2, kind):
    """Only its down projections are wide enough for blocks of 256. The quantiser gives the rest small blocks."""
    path = quantize(smollm2, "Q8_0" if kind == "MXFP4" else kind, "--tensor-type", f"ffn_down={kind.lower()}")
    assert kind in {tensor.tensor_type.name for tensor in gguf.GGUFReader(path).tensors}
    with serve(path) as server:
        prompt = server.post_ok("/tokenize", {"prompt": "Paris is the capital of France. It is known for"})["tokens"]
        generated, theirs = sampled_continuation(path, prompt, 32)
        scored = server.complete(prompt + generated, max_tokens=1, echo=True, logprobs=0)["choices"][0]["logprobs"]
        choice = server.chat(QUESTION, max_tokens=16)["choices"][0]
    path.unlink()
    error = np.abs(np.array(scored["token_logprobs"][len(prompt) : -1]) - theirs).mean()
    print(f"{kind}: mean error against llama.cpp {error:.3f}")
    # Both round activations to 8 bits. In Q2_K that alone moves llama.cpp 0.17 from float32.
    assert error < 0.2
    # With fewer bits, so small a model may lose the answer.
    assert kind != "Q8_0" or "Paris" in choice["message"]["content"]


@pytest.mark.slow
def test_bench_workloads(tiny_model, tmp_path):
    path = convert(tiny_model, tmp_path / "model.gguf")
    result = run("bench", "workloads", path, "--threads", 1, "--workloads", "prefill-512", "--json", "-")
    assert result.returncode == 0, result.stderr
    assert json.loads(result.stdout)["workloads"][0]["tokens_per_second"] > 0
