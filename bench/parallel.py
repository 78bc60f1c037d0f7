"""TP2 with one thread a rank, against one process with two threads. `make bench-parallel` runs it."""

import argparse
import io
import statistics
import sys
import time
from contextlib import redirect_stdout

from harness import ROOT, Server, serve, start_all
from harness.split import ROUTE, random_prompt

MODEL = ROOT / "bench/shapes/qwen3-0.6b"
FLAGS = ["--load-format", "dummy", "--skip-tokenizer-init", "--max-model-len", "1024", "--kv-cache-memory-bytes", "1G"]
# Streams, prompt tokens and generated tokens.
WORKLOADS = {"decode, 1 stream": (1, 1, 16), "decode, 8 streams": (8, 1, 16), "prefill, 256 tokens": (1, 256, 1)}


def tokens_per_second(server: Server, streams: int, prompt_tokens: int, max_tokens: int) -> float:
    prompts = [random_prompt(prompt_tokens) for _ in range(streams)]
    start = time.perf_counter()
    server.post_ok(ROUTE, {"prompt": prompts, "max_tokens": max_tokens, "temperature": 0, "ignore_eos": True})
    return streams * max(prompt_tokens, max_tokens) / (time.perf_counter() - start)


def measure(rounds: int) -> None:
    """The two take turns, so that the machine's drift cancels."""
    with start_all(serve(MODEL, *FLAGS, "--threads", 2), serve(MODEL, *FLAGS, "--threads", 1, "-tp", 2)) as servers:
        for server in servers:
            tokens_per_second(server, 1, 16, 2)
        for name, workload in WORKLOADS.items():
            rates = [[tokens_per_second(server, *workload) for server in servers] for _ in range(rounds)]
            alone, sharded = (statistics.median(column) for column in zip(*rates, strict=True))
            line = f"{name}: one process {alone:.1f} tokens/s, TP2 {sharded:.1f} ({sharded / alone:.0%})"
            print(line, file=sys.__stdout__, flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3, help="measurements of each workload")
    arguments = parser.parse_args()
    with redirect_stdout(io.StringIO()):  # the harness prints each server's log
        measure(arguments.rounds)
