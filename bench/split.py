"""What a prefill/decode split costs and buys, in one run. `make bench-split` runs it."""

import argparse
import itertools
import statistics
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor

from harness import Server, binary, start_all
from harness.measuring import ALL_THREADS, DUMMY, SHAPE, logs_only_on_failure, random_request, report, seconds_for
from harness.split import ROUTE, instance, transferred

FLAGS = [*DUMMY, "--max-model-len", "4096", "--kv-cache-memory-bytes", "3G"]
PROMPT_TOKENS = 2048
STREAMS = 2
LONG_PROMPTS = 2

type Environment = dict[str, str | None]


def measure_first_token(mode: str, rounds: int, env: Environment) -> None:
    """A prefill leg is the unsplit work, so each request is its own baseline and the machine's drift cancels."""
    prefill, decode = (
        instance(SHAPE, role, *FLAGS, *ALL_THREADS, mode=mode, env=env) for role in ("kv_producer", "kv_consumer")
    )
    sides = ["--prefill", prefill.url, "--decode", decode.url]
    with start_all(prefill, decode), Server("router", *sides, "--kv-transfer-mode", mode) as router:
        router.post_ok(ROUTE, random_request(64, 1))
        for _ in range(rounds):
            moved, prefilling = transferred(decode), prefill.metric("time_to_first_token_seconds_sum")
            split = seconds_for(router.post_ok, ROUTE, random_request(PROMPT_TOKENS, 1))
            prefilling = prefill.metric("time_to_first_token_seconds_sum") - prefilling
            assert transferred(decode) - moved == PROMPT_TOKENS - 1, "the KV was not transferred"
            alone = seconds_for(prefill.post_ok, ROUTE, random_request(PROMPT_TOKENS, 1))
            report(
                f"{mode}: first token after {split:.2f} s, {split / prefilling - 1:+.1%} on its own prefill;"
                f" an unsplit request next to it took {alone:.2f} s"
            )


def token_gaps(server: Server, started: threading.Barrier, done: threading.Event) -> list[float]:
    with server.stream(ROUTE, random_request(16, 4000)) as events:
        next(events)
        times = [time.perf_counter()]
        started.wait()
        for _ in events:
            times.append(time.perf_counter())
            if done.is_set():
                break
    return [later - earlier for earlier, later in itertools.pairwise(times)]


def measure_gaps(name: str, server: Server) -> None:
    started, done = threading.Barrier(STREAMS + 1), threading.Event()
    with server, ThreadPoolExecutor(STREAMS) as pool:
        streams = [pool.submit(token_gaps, server, started, done) for _ in range(STREAMS)]
        started.wait(timeout=120)
        try:
            waits = [seconds_for(server.post_ok, ROUTE, random_request(PROMPT_TOKENS, 1)) for _ in range(LONG_PROMPTS)]
        finally:
            done.set()
        gaps = [gap * 1000 for stream in streams for gap in stream.result()]
    report(
        f"{name}: worst gap {max(gaps):.0f} ms, median {statistics.median(gaps):.0f} ms;"
        f" a long prompt's first token after {statistics.mean(waits):.1f} s"
    )


def measure(rounds: int, env: Environment) -> None:
    report("== Transfer rates")
    subprocess.run([binary("transfer_benchmark")], check=True)
    report(f"== First token of a {PROMPT_TOKENS}-token prompt")
    for mode in ("pull", "push"):
        measure_first_token(mode, rounds, env)
    report(f"== Gaps between the tokens of {STREAMS} streams while {LONG_PROMPTS} such prompts arrive")
    measure_gaps("unsplit", Server("serve", SHAPE, *FLAGS))
    measure_gaps("split", Server("up", SHAPE, "--prefill", 1, "--decode", 1, *FLAGS, env=env))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=1, help="first-token measurements for each mode")
    parser.add_argument("--tcp", action="store_true", help="move KV over TCP, as between hosts")
    parser.add_argument("--secret", action="store_true", help="give the instances a secret, which encrypts TCP")
    arguments = parser.parse_args()
    variables: Environment = {
        "UCX_TLS": "tcp" if arguments.tcp else None,
        "ESTAFET_KV_SECRET": "any will do" if arguments.secret else None,
    }
    with logs_only_on_failure():
        measure(arguments.rounds, variables)
