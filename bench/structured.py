"""The throughput that a grammar costs, at Qwen3-0.6B's shape. `make bench-structured` runs it."""

import argparse
import json
import random
import statistics
import tempfile
import time
from pathlib import Path
from typing import Any

from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

from harness import Server
from harness.measuring import NO_DRAFTS, SHAPE, logs_only_on_failure, report

FLAGS = ["--load-format", "dummy", "--max-model-len", "1024", "--kv-cache-memory-bytes", "1G", *NO_DRAFTS]
PERSON = {
    "type": "object",
    "properties": {
        "name": {"type": "string"},
        "age": {"type": "integer", "minimum": 0, "maximum": 120},
        "role": {"enum": ["admin", "editor", "viewer"]},
        "tags": {"type": "array", "items": {"type": "string", "maxLength": 20}, "maxItems": 3},
    },
    "required": ["name", "age", "role", "tags"],
}
SCHEMA = {"type": "array", "items": PERSON, "minItems": 50}


def write_model(folder: Path, source: Path) -> None:
    """Masks cost by the vocabulary, so a smaller real one is filled up with joined pairs of its tokens."""
    config = json.loads((SHAPE / "config.json").read_text())
    tokenizer = json.loads(source.read_text())
    vocabulary = tokenizer["model"]["vocab"]
    common, rng = list(vocabulary)[256:8192], random.Random(0)
    while len(vocabulary) < config["vocab_size"] - len(tokenizer["added_tokens"]):
        vocabulary.setdefault(rng.choice(common) + rng.choice(common), len(vocabulary))
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    (folder / "config.json").write_text(json.dumps(config | {"eos_token_id": tokenizer["added_tokens"][0]["id"]}))


def tokens_per_second(server: Server, body: dict[str, Any]) -> float:
    start = time.perf_counter()
    tokens: int = server.post_ok("/v1/completions", body)["usage"]["completion_tokens"]
    return tokens / (time.perf_counter() - start)


def measure(folder: Path, rounds: int, tokens: int, batches: list[int]) -> None:
    # Random weights would stay inside the first string.
    quote = Tokenizer.from_file(str(folder / "tokenizer.json")).token_to_id('"')
    free = {"prompt": "People:", "max_tokens": tokens, "ignore_eos": True, "seed": 1, "logit_bias": {quote: 10.5}}
    held = {**free, "structured_outputs": {"json": SCHEMA}}
    with Server("serve", folder, *FLAGS) as server:
        tokens_per_second(server, {**free, "max_tokens": 1})
        first = 1 / tokens_per_second(server, {**held, "max_tokens": 1})
        report(f"first token with a new grammar after {first:.2f} s")
        for batch in batches:
            # In pairs, so that the machine's drift cancels.
            pairs = [[tokens_per_second(server, {**body, "n": batch}) for body in (free, held)] for _ in range(rounds)]
            without, under = (statistics.median(rates) for rates in zip(*pairs, strict=True))
            lost = statistics.median(1 - slow / fast for fast, slow in pairs)
            report(f"{batch} at once: {without:.1f} tokens/s free, {under:.1f} under a schema; {lost:.1%} lost")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tokenizer", type=Path, help="a byte-level tokenizer.json; SmolLM2's by default")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--tokens", type=int, default=48)
    parser.add_argument("--batches", type=int, nargs="+", default=[1, 16])
    arguments = parser.parse_args()
    source = arguments.tokenizer or Path(hf_hub_download("HuggingFaceTB/SmolLM2-135M-Instruct", "tokenizer.json"))
    with tempfile.TemporaryDirectory() as name, logs_only_on_failure():
        write_model(Path(name), source)
        measure(Path(name), arguments.rounds, arguments.tokens, arguments.batches)
