"""The router's added latency and request rate, alone and beside many open streams. `make bench-router` runs it.

The instances are stand-ins that answer at once, so only the router is measured. They and the clients share this
process, which bounds the rates: the direct figures show by how much.
"""

import argparse
import asyncio
import json
import re
import statistics
import time
from contextlib import suppress

import psutil

from harness import Server
from harness.measuring import allow_many_connections, logs_only_on_failure, report

TOKEN_INTERVAL = 0.1
CLIENTS = 16
CHOICE = {"index": 0, "text": " word", "token_ids": [7], "logprobs": None, "finish_reason": None}
CHUNK = {"id": "cmpl-0", "object": "text_completion", "created": 0, "model": "stand-in", "choices": [CHOICE]}
EVENT = f"data: {json.dumps(CHUNK)}\n\n".encode()
REPLY = json.dumps({**CHUNK, "kv_transfer_params": {"do_remote_prefill": True, "remote_port": 1}}).encode()


def message(start_line: str, body: bytes) -> bytes:
    head = f"{start_line}\r\nHost: localhost\r\nContent-Type: application/json\r\nContent-Length: {len(body)}\r\n\r\n"
    return head.encode() + body


def completion(prompt: str, stream: bool = False) -> bytes:
    return message("POST /v1/completions HTTP/1.1", json.dumps({"prompt": prompt, "stream": stream}).encode())


async def read_message(reader: asyncio.StreamReader) -> tuple[bytes, bytes]:
    head = await reader.readuntil(b"\r\n\r\n")
    length = re.search(rb"content-length: (\d+)", head, re.IGNORECASE)
    return head, await reader.readexactly(int(length[1]) if length else 0)


async def stand_in(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with suppress(ConnectionError, asyncio.IncompleteReadError, asyncio.CancelledError):
        while not re.search(rb'"stream": ?true', (await read_message(reader))[1]):
            writer.write(message("HTTP/1.1 200 OK", REPLY))
        writer.write(b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nConnection: close\r\n\r\n")
        while not writer.is_closing():
            writer.write(EVENT)
            await asyncio.sleep(TOKEN_INTERVAL)
    writer.close()


async def latencies(port: int, split: bool, seconds: float) -> list[float]:
    """Of requests sent one after another. A long prompt that no instance has seen is split."""
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    times: list[float] = []
    end = time.perf_counter() + seconds
    while (start := time.perf_counter()) < end:
        writer.write(completion(f"{start} " + "word " * 200 if split else "word"))
        head, body = await read_message(reader)
        assert head.startswith(b"HTTP/1.1 200"), body
        times.append(time.perf_counter() - start)
    writer.close()
    return times


async def follow_stream(port: int, opened: asyncio.Barrier) -> None:
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    writer.write(completion("word", stream=True))
    await reader.readuntil(b"data: ")
    await opened.wait()
    try:
        while await reader.read(65536):
            pass
        raise AssertionError("a stream ended")
    finally:
        writer.close()


def cpu_seconds(router: Server) -> float:
    return float(sum(psutil.Process(router.pid).cpu_times()[:2]))


async def measure_requests(router: Server, direct_port: int, seconds: float) -> None:
    start = cpu_seconds(router)
    await asyncio.sleep(1)
    resting = cpu_seconds(router) - start
    report(f"with no request, the router uses {resting:.0%} of a core")
    for name, port, split in (
        ("direct", direct_port, False),
        ("one leg", router.port, False),
        ("split", router.port, True),
    ):
        alone = statistics.quantiles(await latencies(port, split, seconds / 2), n=100)
        start = cpu_seconds(router)
        clients = await asyncio.gather(*(latencies(port, split, seconds) for _ in range(CLIENTS)))
        requests = sum(map(len, clients))
        cost = (cpu_seconds(router) - start - resting * seconds) / requests
        line = f"{name}: median {alone[49] * 1e3:.2f} ms, p99 {alone[98] * 1e3:.2f} ms;"
        line += f" {requests / seconds:.0f} requests/s from {CLIENTS} clients"
        report(line if port == direct_port else f"{line}, each {cost * 1e6:.0f} us of the router's CPU")


async def measure(streams: int, seconds: float) -> None:
    instances = [await asyncio.start_server(stand_in, "127.0.0.1", backlog=4096) for _ in range(2)]
    prefill, decode = (instance.sockets[0].getsockname()[1] for instance in instances)
    router = Server("router", "--prefill", f"127.0.0.1:{prefill}", "--decode", f"127.0.0.1:{decode}")
    try:
        await asyncio.to_thread(router.start)
        report("== No open stream")
        await measure_requests(router, decode, seconds)
        report(f"== {streams} open streams of {1 / TOKEN_INTERVAL:.0f} tokens/s each")
        opened = asyncio.Barrier(streams + 1)
        async with asyncio.TaskGroup() as group:
            followers = [group.create_task(follow_stream(router.port, opened)) for _ in range(streams)]
            await opened.wait()
            await measure_requests(router, decode, seconds)
            for follower in followers:
                follower.cancel()
        assert router.metric("estafet_router_split_legs_total") > 0, "nothing was split"
    finally:
        router.close()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--streams", type=int, default=1000)
    parser.add_argument("--seconds", type=float, default=2, help="of each rate measurement")
    arguments = parser.parse_args()
    allow_many_connections()
    with logs_only_on_failure():
        asyncio.run(measure(arguments.streams, arguments.seconds))
