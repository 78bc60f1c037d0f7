"""Compares a server's logprobs with those of `transformers`. Importing this is slow."""

from dataclasses import dataclass

import torch
from transformers import AutoModelForCausalLM

from harness.server import Server

FLOAT32_TOLERANCE = 5e-4

torch.set_num_threads(1)


def load_reference(model, dtype="float32"):
    return AutoModelForCausalLM.from_pretrained(model, dtype=getattr(torch, dtype)).eval()


def reference_logprobs(reference, tokens):
    """For each token but the first."""
    ids = torch.tensor([tokens])
    with torch.no_grad():
        logits = reference(ids, use_cache=False).logits[0, :-1].float()
    return logits.log_softmax(-1).gather(1, ids[0, 1:, None])[:, 0]


@dataclass
class Served:
    """A prompt and its sampled continuation, with the server's logprobs for each token but the first."""

    tokens: list[int]
    logprobs: torch.Tensor
    generated: int


def served_logprobs(server: Server, prompt, generated):
    options = {"echo": True, "logprobs": 0, "ignore_eos": True, "return_tokens_as_token_ids": True}
    reply = server.complete(prompt, max_tokens=generated, temperature=1, seed=1, **options)
    logprobs = reply["choices"][0]["logprobs"]
    tokens = [int(token.removeprefix("token_id:")) for token in logprobs["tokens"]]
    assert len(tokens) == reply["usage"]["prompt_tokens"] + generated
    return Served(tokens, torch.tensor(logprobs["token_logprobs"][1:]), generated)


def mean_error(logprobs, expected):
    return (logprobs - expected).abs().mean().item()


def assert_float32_parity(served, reference):
    expected = reference_logprobs(reference, served.tokens)
    split = -served.generated
    prompt = mean_error(served.logprobs[:split], expected[:split])
    generated = mean_error(served.logprobs[split:], expected[split:])
    print(f"float32 mean error: prompt {prompt:.1e}, generated {generated:.1e}")
    assert prompt < FLOAT32_TOLERANCE
    assert generated < FLOAT32_TOLERANCE


def assert_bfloat16_parity(served, reference, bfloat16_reference):
    expected = reference_logprobs(reference, served.tokens)
    ours = mean_error(served.logprobs, expected)
    theirs = mean_error(reference_logprobs(bfloat16_reference, served.tokens), expected)
    print(f"bfloat16 mean error: {ours:.1e}, transformers' own {theirs:.1e}")
    assert ours <= 2 * theirs
