"""Eight adapters in a batch, against the base model on the same server. `make bench-lora` runs it."""

import argparse
import shlex
import statistics
import tempfile
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from harness import Server, serve
from harness.adapters import PROJECTIONS, lora_flags, random_lora_tensors, write_adapter
from harness.measuring import ALL_THREADS, DUMMY, SHAPE, logs_only_on_failure, random_request, report
from harness.split import ROUTE

ADAPTERS = [f"adapter-{number}" for number in range(8)]
FLAGS = [*DUMMY, *ALL_THREADS, "--max-model-len", "1024", "--kv-cache-memory-bytes", "1G"]
# Streams, prompt tokens and generated tokens.
WORKLOADS = {"decode-8": (8, 1, 32), "decode-32": (32, 1, 12), "prompts-8": (8, 64, 8)}


def tokens_per_second(server: Server, models: Sequence[str], streams: int, prompt: int, generated: int) -> float:
    """Of prompts and replies together. The streams take the models in turn."""
    bodies = [random_request(prompt, generated) | {"model": models[stream % len(models)]} for stream in range(streams)]
    with ThreadPoolExecutor(streams) as pool:
        start = time.perf_counter()
        list(pool.map(lambda body: server.post_ok(ROUTE, body), bodies))
        return streams * (prompt - 1 + generated) / (time.perf_counter() - start)


def measure(server: Server, name: str, rounds: int) -> None:
    """The two take turns, also at going first, so that the machine's drift cancels."""
    rates: dict[bool, list[float]] = {False: [], True: []}
    for turn in range(rounds):
        for adapted in (turn % 2 == 0, turn % 2 == 1):
            rates[adapted].append(tokens_per_second(server, ADAPTERS if adapted else [""], *WORKLOADS[name]))
    shares = [ours / base for base, ours in zip(rates[False], rates[True], strict=True)]
    report(
        f"{name}: base model {statistics.median(rates[False]):.1f} tokens/s, eight adapters"
        f" {statistics.median(rates[True]):.1f}: {statistics.median(shares):.0%}"
        f" ({min(shares):.0%} to {max(shares):.0%})"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", choices=list(WORKLOADS), help="all, if none is named")
    parser.add_argument("--shape", type=Path, default=SHAPE, help="a folder with a dense model's config.json")
    parser.add_argument("--rank", type=int, default=16)
    parser.add_argument("--targets", nargs="+", choices=PROJECTIONS, default=PROJECTIONS)
    parser.add_argument("--rounds", type=int, default=4, help="measurements of each workload")
    parser.add_argument("--flags", type=shlex.split, default=[], help="for the server, as in --flags='--device cuda'")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, logs_only_on_failure():
        adapters = {
            name: write_adapter(
                Path(folder, name), random_lora_tensors(arguments.shape, arguments.rank, seed, arguments.targets)
            )
            for seed, name in enumerate(ADAPTERS)
        }
        flags = [*FLAGS, *lora_flags(adapters), "--max-lora-rank", arguments.rank, *arguments.flags]
        with serve(arguments.shape, *flags) as server:
            tokens_per_second(server, ADAPTERS, len(ADAPTERS), 1, 2)
            for name in arguments.workloads or WORKLOADS:
                measure(server, name, arguments.rounds)


if __name__ == "__main__":
    main()
