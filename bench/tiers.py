"""What the disk tier saves and costs, in one run. `make bench-tiers` runs it."""

import argparse
import os
import tempfile
from pathlib import Path

from harness import Server, serve
from harness.measuring import ALL_THREADS, DUMMY, SHAPE, logs_only_on_failure, random_request, report, seconds_for
from harness.split import ROUTE, transferred
from harness.tiers import offloading, serve_tiers, wait_until_stored

FLAGS = [*DUMMY, "--kv-cache-memory-bytes", "1G", "--max-model-len", "8192"]
PROMPT_TOKENS = 4096
BATCH_PROMPTS, BATCH_PROMPT_TOKENS, BATCH_OUTPUT_TOKENS = 2, 256, 8


def drop_from_file_cache(folder: Path) -> None:
    for path in folder.rglob("*.kv"):
        with path.open("rb") as file:
            os.fsync(file.fileno())
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def measure_first_token(server: Server, folder: Path) -> None:
    """Each load is by a new process, so no page and no host memory has the prompt."""
    body = random_request(PROMPT_TOKENS, 1)
    computed = seconds_for(server.post_ok, ROUTE, body)
    wait_until_stored(server)
    report(f"first token of {PROMPT_TOKENS} tokens, computed: {computed:.2f} s")
    for name in ("warm", "cold"):
        server.restart()
        if name == "cold":
            drop_from_file_cache(folder)
        loaded = seconds_for(server.post_ok, ROUTE, body)
        assert transferred(server) == PROMPT_TOKENS - 16, "the KV was not loaded"
        report(f"from disk, {name} file cache: {loaded:.2f} s, {computed / loaded:.0f}x sooner")


def measure_storing(plain: Server, storing: Server, rounds: int) -> None:
    """The servers take turns, so the machine's drift cancels. Stores count until they have ended."""
    seconds = {plain: 0.0, storing: 0.0}
    for turn in range(rounds):
        body = random_request(BATCH_PROMPT_TOKENS, BATCH_OUTPUT_TOKENS, prompts=BATCH_PROMPTS)
        for server in (plain, storing) if turn % 2 else (storing, plain):
            seconds[server] += seconds_for(server.post_ok, ROUTE, body)
            if server is storing:
                seconds[server] += seconds_for(wait_until_stored, server)
    lost = 1 - seconds[plain] / seconds[storing]
    report(f"{seconds[plain]:.2f} s without tiers, {seconds[storing]:.2f} s storing: {lost:.1%} of throughput lost")


def measure(folder: Path, rounds: int) -> None:
    flags = [*FLAGS, *ALL_THREADS]
    with serve_tiers(SHAPE, offloading(folder, cpu_bytes_to_use="256M"), *flags) as storing:
        with serve(SHAPE, *flags) as plain:
            measure_storing(plain, storing, rounds)
        measure_first_token(storing, folder)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", help="on the disk to measure (default: the temporary folder)")
    parser.add_argument("--rounds", type=int, default=4, help="batches for each server")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=arguments.folder) as scratch, logs_only_on_failure():
        measure(Path(scratch), arguments.rounds)
