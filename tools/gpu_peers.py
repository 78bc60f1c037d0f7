"""Times cuBLAS and PyTorch's attention at a model's shape, for tools/gpu_check.py. Without a GPU it uses the CPU."""

import argparse
import json
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
PROMPT_TOKENS = 2048


def noise(*shape: int) -> Any:
    return torch.randn(shape, device=DEVICE, dtype=torch.bfloat16)


def seconds_of(work: Callable[[], object]) -> float:
    """The best of several runs. On a GPU they are replays of a graph, so that Python's own time does not count."""
    work()
    if DEVICE == "cuda":
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            work()
        work = graph.replay
    times = []
    for _ in range(5):
        start = time.perf_counter()
        work()
        getattr(torch, DEVICE).synchronize()
        times.append(time.perf_counter() - start)
    return min(times)


def peak_flops(side: int) -> float:
    left, right = noise(side, side), noise(side, side)
    return 8 * 2 * side**3 / seconds_of(lambda: [left @ right.T for _ in range(8)])


def products_seconds(weights: list[Any], tokens: int) -> float:
    inputs = {columns: noise(tokens, columns) for columns in {matrix.shape[1] for matrix in weights}}
    return seconds_of(lambda: [inputs[matrix.shape[1]] @ matrix.T for matrix in weights])


def attention_seconds(config: dict[str, Any], sequences: int, tokens: int, context: int) -> float:
    queries = noise(sequences, config["num_attention_heads"], tokens, config["head_dim"])
    keys, values = (noise(sequences, config["num_key_value_heads"], context, config["head_dim"]) for _ in range(2))
    attend = torch.nn.functional.scaled_dot_product_attention
    layers = range(config["num_hidden_layers"])
    return seconds_of(lambda: [attend(queries, keys, values, is_causal=tokens > 1, enable_gqa=True) for _ in layers])


def measure(config: dict[str, Any]) -> dict[str, float]:
    hidden, inner, head = config["hidden_size"], config["intermediate_size"], config["head_dim"]
    queries, keys = head * config["num_attention_heads"], head * config["num_key_value_heads"]
    layer = [(queries + 2 * keys, hidden), (hidden, queries), (2 * inner, hidden), (hidden, inner)]
    weights = [noise(*shape) for shape in layer * config["num_hidden_layers"]]
    with_head = [*weights, noise(config["vocab_size"], hidden)]
    return {
        "product TFLOP/s": peak_flops(8192 if DEVICE == "cuda" else 128) / 1e12,
        "products of 1 token, ms": 1e3 * products_seconds(with_head, 1),
        "products of 128 tokens, ms": 1e3 * products_seconds(with_head, 128),
        f"products of {PROMPT_TOKENS} tokens, ms": 1e3 * products_seconds(weights, PROMPT_TOKENS),
        f"attention of a prompt of {PROMPT_TOKENS}, ms": 1e3
        * attention_seconds(config, 1, PROMPT_TOKENS, PROMPT_TOKENS),
        "attention of 128 tokens at 1280, ms": 1e3 * attention_seconds(config, 128, 1, 1280),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shape", type=Path, help="a folder with a config.json")
    parser.add_argument("report", type=Path)
    arguments = parser.parse_args()
    arguments.report.write_text(json.dumps(measure(json.loads((arguments.shape / "config.json").read_text()))))


if __name__ == "__main__":
    main()
