"""What rounding costs real models with large activation outliers. `pytest -rP` shows the figures."""

import functools
from dataclasses import dataclass
from pathlib import Path

import gguf
import numpy as np
import pytest
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

from harness import serve
from harness.llama_cpp import kept_gguf

pytestmark = pytest.mark.slow

# Passages of the docs as they once were. Figures can be compared only while this file stays as it is.
PASSAGES = Path(__file__).with_name("perplexity_text.txt").read_text().split("\n\n")
WINDOW = 512


@dataclass(frozen=True)
class Score:
    losses: np.ndarray  # in nats, by passage and token
    weight_bytes: float

    @property
    def perplexity(self) -> float:
        return float(np.exp(self.losses.mean()))

    def against(self, other: "Score") -> str:
        """The tokens of a passage share errors, so the standard error is that of the passages' means."""
        differences = (self.losses - other.losses).mean(axis=1)
        error = differences.std(ddof=1) / np.sqrt(len(differences))
        return (
            f"{self.perplexity:.3f} against {other.perplexity:.3f}: {np.expm1(differences.mean()):+.2%} ± {error:.2%}"
        )


@functools.cache
def score(model: str, *flags: str, weights: Path | None = None) -> Score:
    tokenizer = Tokenizer.from_file(hf_hub_download(model, "tokenizer.json"))
    windows = [tokenizer.encode(" ".join(passage.split())).ids[:WINDOW] for passage in PASSAGES]
    assert all(len(window) == WINDOW for window in windows)
    with serve(weights or model, "--tokenizer", model, "--max-model-len", WINDOW + 1, *flags) as server:
        size, unit = server.wait_for_log(r"Kernels: .* weights: ([\d.]+) ([MG])iB").groups()
        replies = [server.complete(window, max_tokens=1, echo=True, logprobs=0) for window in windows]
    logprobs = [reply["choices"][0]["logprobs"]["token_logprobs"][1:WINDOW] for reply in replies]
    return Score(-np.array(logprobs), float(size) * 2 ** (20 if unit == "M" else 30))


def test_int8_costs_under_one_percent(real_model):
    rounded, unrounded = score(real_model, "--quantization", "int8"), score(real_model)
    print(rounded.against(unrounded))
    assert rounded.perplexity < 1.01 * unrounded.perplexity


# The types with blocks of 256 do not fit the smaller model's rows.
@pytest.mark.parametrize(("size", "kind"), [("135M", "Q4_0"), ("1.7B", "Q4_K_M")])
@pytest.mark.timeout(3600)
def test_int4_costs_no_more_than_a_llama_cpp_type_of_its_size(size, kind):
    model = f"HuggingFaceTB/SmolLM2-{size}-Instruct"
    path = kept_gguf(model, kind)
    their_bytes = sum(int(tensor.n_bytes) for tensor in gguf.GGUFReader(path).tensors)
    ours, theirs, unrounded = score(model, "--quantization", "int4"), score(model, weights=path), score(model)
    print(f"int4 in {ours.weight_bytes / 2**20:.0f} MiB, against bfloat16: {ours.against(unrounded)}")
    print(f"{kind} in {their_bytes / 2**20:.0f} MiB, against bfloat16: {theirs.against(unrounded)}")
    print(f"int4 against {kind}: {ours.against(theirs)}")
    assert ours.weight_bytes == pytest.approx(their_bytes, rel=0.01)
    assert ours.perplexity <= theirs.perplexity


def test_an_fp8_cache_costs_under_three_percent(real_model):
    rounded, unrounded = score(real_model, "--kv-cache-dtype", "fp8"), score(real_model)
    print(rounded.against(unrounded))
    assert rounded.perplexity < 1.03 * unrounded.perplexity
