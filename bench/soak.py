"""Holds many streams open through a router and a split, and checks errors, held pages and memory.

Some clients read at once, some slowly, and some hang up: before the first token, or part of the way through.
Every reply that is read to its end must equal that of a plain server.
"""

import argparse
import asyncio
import json
import random
import socket
import statistics
import sys
import tempfile
import time
from collections import Counter
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import psutil

from harness import Server, serve, start_all, wait_until
from harness.measuring import allow_many_connections, logs_only_on_failure, report
from harness.split import ROUTE, failures, holds_pages, instance, random_prompt
from make_tiny_checkpoint import make_checkpoint

PROMPTS = 64
TOKENS = 24
# What a process may gain from the run's second quarter to its last. Allocators settle slowly.
MOST_GROWTH = 0.05
MOST_GROWTH_BYTES = 8 << 20


def body_of(prompt: int) -> dict[str, Any]:
    tokens = random_prompt(40 + prompt, seed=prompt)
    return {"prompt": tokens, "max_tokens": TOKENS, "temperature": 0, "ignore_eos": True, "return_token_ids": True}


def tokens_of(reply: bytes) -> list[int]:
    events = [line[6:] for line in reply.split(b"\n") if line.startswith(b"data: ")]
    if events[-1:] != [b"[DONE]"]:
        raise ValueError(f"the reply is incomplete: {reply[-300:]!r}")
    return [token for event in events[:-1] for token in json.loads(event)["choices"][0]["token_ids"]]


class Clients:
    def __init__(self, router: Server, expected: list[list[int]]) -> None:
        self.router = router
        self.expected = expected
        self.dice = random.Random(0)
        self.outcomes: Counter[str] = Counter()
        self.errors: list[str] = []
        self.open = 0
        self.most_open = 0

    async def stream(self, habit: str, pause: float) -> None:
        """A slow reader takes `pause` seconds over its reply, and one that leaves stays for as long."""
        prompt = self.dice.randrange(PROMPTS)
        body = json.dumps({**body_of(prompt), "stream": True, "cache_salt": str(self.dice.getrandbits(64))})
        head = f"POST {ROUTE} HTTP/1.1\r\nHost: soak\r\nConnection: close\r\nContent-Length: {len(body)}\r\n\r\n"
        loop = asyncio.get_running_loop()
        self.open += 1
        self.most_open = max(self.most_open, self.open)
        try:
            with socket.socket() as connection:
                connection.setblocking(False)
                connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1024)
                await loop.sock_connect(connection, (self.router.host, self.router.port))
                await loop.sock_sendall(connection, (head + body).encode())
                reply = b"" if habit == "left at once" else await loop.sock_recv(connection, 512)
                await asyncio.sleep(pause if habit in ("slow", "left late") else 0)
                if habit in ("quick", "slow"):
                    while piece := await loop.sock_recv(connection, 65536):
                        reply += piece
                    if tokens_of(reply) != self.expected[prompt]:
                        raise ValueError(f"prompt {prompt} got another answer")
                elif reply and not reply.startswith(b"HTTP/1.1 200"):
                    raise ValueError(f"refused: {reply!r}")
            self.outcomes[habit] += 1
        except (OSError, ValueError, KeyError) as error:
            self.errors.append(f"{habit}: {error!r}")
        finally:
            self.open -= 1

    def habit(self) -> str:
        habits = {"slow": 6, "quick": 1, "left at once": 1, "left mid-stream": 1, "left late": 1}
        return self.dice.choices(list(habits), list(habits.values()))[0]


async def soak(clients: Clients, servers: dict[str, Server], options: argparse.Namespace) -> dict[str, list[int]]:
    """Opens all the streams at once and waits for them, then keeps up a steady rate. Returns memory by the second."""
    most_running = 0.0
    burst = asyncio.gather(*(clients.stream("slow" if n % 5 else "left late", 2) for n in range(options.streams)))
    while not burst.done():
        running = await asyncio.to_thread(clients.router.metric, "estafet_router_requests_running")
        most_running = max(most_running, running)
        await asyncio.wait([burst], timeout=0.2)
    report(f"{clients.most_open} streams were open at once, and {most_running:.0f} of them running in the router")

    memory: dict[str, list[int]] = {name: [] for name in servers}
    start = time.monotonic()
    async with asyncio.TaskGroup() as streams:
        for second in range(options.seconds):
            for index in range(options.rate):
                await asyncio.sleep(start + second + index / options.rate - time.monotonic())
                streams.create_task(clients.stream(clients.habit(), clients.dice.uniform(0, 20)))
            for name, server in servers.items():
                memory[name].append(psutil.Process(server.pid).memory_info().rss)
    return memory


def memory_faults(memory: dict[str, list[int]]) -> list[str]:
    faults = []
    for name, samples in memory.items():
        quarter = len(samples) // 4
        early, late = statistics.median(samples[quarter : 2 * quarter]), statistics.median(samples[-quarter:])
        report(f"{name}: {early / 2**20:.1f} MiB in the second quarter, {late / 2**20:.1f} MiB in the last")
        if late - early > max(MOST_GROWTH * early, MOST_GROWTH_BYTES):
            faults.append(f"the memory of {name} grew")
    return faults


def run_soak(model: Path, options: argparse.Namespace) -> list[str]:
    with serve(model) as plain:
        expected = [plain.post_ok(ROUTE, body_of(prompt))["choices"][0]["token_ids"] for prompt in range(PROMPTS)]
    # A small cache is soon full, and from then on takes no more memory.
    pair = [instance(model, "kv_both", "--num-gpu-blocks-override", 2048, mode=options.mode) for _ in range(2)]
    addresses = ["--prefill", pair[0].url, "--decode", pair[1].url]
    with ExitStack() as stack:
        stack.enter_context(start_all(*pair))
        router = stack.enter_context(Server("router", *addresses, "--kv-transfer-mode", options.mode))
        clients = Clients(router, expected)
        memory = asyncio.run(soak(clients, {"router": router, "prefill": pair[0], "decode": pair[1]}, options))
        wait_until(lambda: not any(map(holds_pages, pair)), "every page to come back")
        counts = {name: router.metric(f"estafet_router_{name}_total") for name in ("failed_requests", "retries")}
        counts["failed_transfers"] = failures(pair[1])
        report(f"{dict(clients.outcomes)}, {router.metric('estafet_router_split_legs_total'):.0f} split, no page held")
        return [*clients.errors[:20], *(f"{n:.0f} {name}" for name, n in counts.items() if n), *memory_faults(memory)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--streams", type=int, default=2000, help="opened at once, at the start")
    parser.add_argument("--seconds", type=int, default=1200, help="of the steady rate that follows")
    parser.add_argument("--rate", type=int, default=10, help="new streams a second")
    parser.add_argument("--mode", choices=["pull", "push"], default="pull")
    options = parser.parse_args()
    if options.seconds < 4 or options.rate < 1:
        parser.error("it needs at least 4 seconds and a rate of 1")
    allow_many_connections()
    with tempfile.TemporaryDirectory() as folder, logs_only_on_failure():
        make_checkpoint(Path(folder))
        if faults := run_soak(Path(folder), options):
            sys.exit("\n".join(["The soak failed:", *faults]))
    print("The soak passed")


if __name__ == "__main__":
    main()
