"""TP2 with one thread a rank, against one process with two threads. `make bench-parallel` runs it."""

import argparse
import statistics

from harness import Server, serve, start_all
from harness.measuring import DUMMY, SHAPE, logs_only_on_failure, random_request, report, seconds_for
from harness.split import ROUTE

FLAGS = [*DUMMY, "--max-model-len", "1024", "--kv-cache-memory-bytes", "1G"]
# Streams, prompt tokens and generated tokens.
WORKLOADS = {"decode, 1 stream": (1, 1, 16), "decode, 8 streams": (8, 1, 16), "prefill, 256 tokens": (1, 256, 1)}


def tokens_per_second(server: Server, streams: int, prompt_tokens: int, max_tokens: int) -> float:
    body = random_request(prompt_tokens, max_tokens, prompts=streams)
    return streams * max(prompt_tokens, max_tokens) / seconds_for(server.post_ok, ROUTE, body)


def measure(rounds: int) -> None:
    """The two take turns, so that the machine's drift cancels."""
    with start_all(serve(SHAPE, *FLAGS, "--threads", 2), serve(SHAPE, *FLAGS, "--threads", 1, "-tp", 2)) as servers:
        for server in servers:
            tokens_per_second(server, 1, 16, 2)
        for name, workload in WORKLOADS.items():
            rates = [[tokens_per_second(server, *workload) for server in servers] for _ in range(rounds)]
            alone, sharded = (statistics.median(column) for column in zip(*rates, strict=True))
            report(f"{name}: one process {alone:.1f} tokens/s, TP2 {sharded:.1f} ({sharded / alone:.0%})")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3, help="measurements of each workload")
    arguments = parser.parse_args()
    with logs_only_on_failure():
        measure(arguments.rounds)
