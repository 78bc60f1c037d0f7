"""The tests of GGUF that take long."""

import json

import pytest
from gguf import GGMLQuantizationType as Type
from huggingface_hub import hf_hub_download

from harness import run, serve, start_all
from harness.gguf_files import convert
from harness.tokenizer_probe import generated_texts

QUESTION = [{"role": "user", "content": "What is the capital of France?"}]


@pytest.mark.slow
def test_smollm2_in_q8_0(real_model, tmp_path):
    for name in ("config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors"):
        (tmp_path / name).symlink_to(hf_hub_download(real_model, name))
    path = convert(tmp_path, tmp_path / "model.gguf", Type.Q8_0, pre="smollm")
    with start_all(serve(real_model), serve(path)) as (before, after):
        text = "".join(generated_texts(1, 1000, ["<|im_start|>", "<|im_", "<repo_name>"]))
        for body in ({"prompt": text}, {"messages": QUESTION}):
            same = after.post_ok("/tokenize", body) == before.post_ok("/tokenize", body)
            assert same
        choice = after.chat(QUESTION, max_tokens=60)["choices"][0]
        assert "Paris" in choice["message"]["content"]
        assert choice["finish_reason"] == "stop"


@pytest.mark.slow
def test_bench_workloads(tiny_model, tmp_path):
    path = convert(tiny_model, tmp_path / "model.gguf")
    result = run("bench", "workloads", path, "--threads", 1, "--workloads", "prefill-512", "--json", "-")
    assert result.returncode == 0, result.stderr
    assert json.loads(result.stdout)["workloads"][0]["tokens_per_second"] > 0
