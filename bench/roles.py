"""Two real instances under a swinging load, beside the simulator's prediction for them. `make bench-roles` runs it.

The simulator is given the same requests, and the costs that the instances measured during a warm-up with others.
"""

import argparse
import asyncio
import json
import os
import random
import statistics
import subprocess
import time
from dataclasses import dataclass

from harness import Server, binary, start_all, wait_until
from harness.measuring import DUMMY, SHAPE, logs_only_on_failure, random_request, report
from harness.split import ROUTE

# A seventh of Qwen3-0.6B, so that a short run has enough requests.
LAYERS = 4
FLAGS = [*DUMMY, "--hf-overrides", {"num_hidden_layers": LAYERS, "vocab_size": 8192}, "--max-model-len", 2048]
FLAGS += ["--threads", 1, "--kv-cache-memory-bytes", "512M", "--no-enable-prefix-caching"]
FLAGS += ["--kv-transfer-config", {"kv_connector": "NixlConnector", "kv_role": "kv_both"}]
# 4 KiB for each layer, through shared memory at the 3 GB/s of docs/performance.md.
TRANSFER_SECONDS_PER_TOKEN = LAYERS * 4096 / 3e9
PHASES = [(256, 16), (32, 96)]  # tokens in a usual prompt and reply
COST_NAMES = ["step", "stream", "context_token", "prompt_token", "attended_token"]
LAYOUTS = {"free": ["--instance", "--instance"], "fixed": ["--prefill", "--decode"], "unsplit": ["--decode"] * 2}

type Costs = dict[str, float]


@dataclass
class Arrival:
    time: float
    prompt: int
    reply: int


@dataclass
class Timing:
    first_token: float
    token_gap: float


def targets_for(costs: Costs) -> Timing:
    """They follow the machine's speed, as the load does."""
    return Timing(3 * PHASES[0][0] * costs["prompt_token"], 3 * (costs["step"] + costs["stream"]))


def draw_arrivals(costs: Costs, seconds: float, share: float, seed: int) -> list[Arrival]:
    rng = random.Random(seed)
    arrivals = []
    time_for_streams = 1 - costs["step"] / targets_for(costs).token_gap
    for index, (prompt, reply) in enumerate(PHASES):
        token = costs["stream"] + costs["context_token"] * (prompt + reply / 2)
        rate = share * 2 / (prompt * costs["prompt_token"] + reply * token / time_for_streams)
        now = index * seconds
        while (now := now + rng.expovariate(rate)) < (index + 1) * seconds:
            arrivals.append(Arrival(now, round(prompt * rng.uniform(0.5, 1.5)), round(reply * rng.uniform(0.5, 1.5))))
    return arrivals


async def send(port: int, arrival: Arrival) -> Timing:
    """Parses nothing, since the client shares the instances' cores."""
    body = json.dumps({**random_request(arrival.prompt, arrival.reply), "stream": True})
    await asyncio.sleep(arrival.time)
    start = time.perf_counter()
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    head = f"POST {ROUTE} HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\nConnection: close\r\n"
    writer.write(f"{head}Content-Length: {len(body)}\r\n\r\n{body}".encode())
    reply = await reader.readuntil(b"data: ")
    first = time.perf_counter()
    reply += await reader.read()
    last = time.perf_counter()
    writer.close()
    assert reply.count(b'"choices"') == arrival.reply, reply[-500:]
    return Timing(first - start, (last - first) / (arrival.reply - 1))


def run_real(router: Server, arrivals: list[Arrival]) -> list[Timing]:
    async def send_all() -> list[Timing]:
        return await asyncio.gather(*(send(router.port, arrival) for arrival in arrivals))

    wait_until(lambda: all(entry["health"] == "up" for entry in router.get("/instances").json()["instances"]))
    return asyncio.run(send_all())


def simulate(layout: str, costs: list[Costs], targets: Timing, arrivals: list[Arrival]) -> tuple[list[Timing], int]:
    words: list[object] = [layout, targets.first_token, targets.token_gap, len(costs)]
    for own in costs:
        words += [*(own[name] for name in COST_NAMES), TRANSFER_SECONDS_PER_TOKEN]
    for arrival in arrivals:
        words += [arrival.time, arrival.prompt, arrival.reply]
    output = subprocess.check_output([binary("role_simulator"), "replay"], input=" ".join(map(str, words)), text=True)
    results = [json.loads(line) for line in output.splitlines()]
    return [Timing(own["first_token"], own["token_gap"]) for own in results], sum(own["split"] for own in results)


def report_row(name: str, timings: list[Timing], splits: float, targets: Timing) -> None:
    good = sum(own.first_token <= targets.first_token and own.token_gap <= targets.token_gap for own in timings)
    first_token = statistics.median(own.first_token for own in timings) * 1000
    gap = statistics.median(own.token_gap for own in timings) * 1000
    report(f"| {name} | {good} | {splits:.0f} | {first_token:.0f} ms | {gap:.1f} ms |")


def start_router(layout: str, instances: tuple[Server, ...], *flags: object) -> Server:
    sides = [word for flag, instance in zip(LAYOUTS[layout], instances, strict=True) for word in (flag, instance.url)]
    return Server("router", *sides, *flags)


def warm_up(instances: tuple[Server, ...], share: float) -> list[Costs]:
    with start_router("unsplit", instances, "--health-interval", 0.1) as router:

        def costs_after(arrivals: list[Arrival]) -> list[Costs]:
            run_real(router, arrivals)
            time.sleep(0.2)
            return [entry["costs"] for entry in router.get("/instances").json()["instances"]]

        first = costs_after([Arrival(0, prompt, 24) for prompt in (256, 256, 32, 32, 64, 64, 32, 32)])
        return costs_after(draw_arrivals(first[0], 3, share, seed=0))


def measure(layouts: list[str], seconds: float, share: float, seed: int) -> None:
    cpus = sorted(os.sched_getaffinity(0))
    servers = [Server("serve", SHAPE, *FLAGS, prefix=["taskset", "-c", str(cpu)]) for cpu in (cpus[0], cpus[-1])]
    with start_all(*servers) as instances:
        costs = warm_up(instances, share)
        mean = {name: statistics.mean(own[name] for own in costs) for name in COST_NAMES}
        targets = targets_for(mean)
        arrivals = draw_arrivals(mean, seconds, share, seed)
        report("Costs in ms: " + ", ".join(f"{name} {cost * 1000:.3g}" for name, cost in mean.items()))
        report(
            f"{len(arrivals)} requests; targets of {targets.first_token:.2f} s and {targets.token_gap * 1000:.0f} ms"
        )
        report("| Roles | Within the targets | Split | Median first token | Median gap |\n|---|---|---|---|---|")
        flags = ["--ttft-target-ms", targets.first_token * 1000, "--tpot-target-ms", targets.token_gap * 1000]
        for layout in layouts:
            report_row(f"{layout}, predicted", *simulate(layout, costs, targets, arrivals), targets)
            with start_router(layout, instances, *flags) as router:
                timings = run_real(router, arrivals)
                report_row(f"{layout}, real", timings, router.metric("estafet_router_split_legs_total"), targets)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--layouts", nargs="+", choices=LAYOUTS, default=list(LAYOUTS))
    parser.add_argument("--seconds", type=float, default=12, help="of long prompts, and then of long replies")
    parser.add_argument("--share", type=float, default=0.7, help="of what the two instances could serve")
    parser.add_argument("--seed", type=int, default=1)
    arguments = parser.parse_args()
    with logs_only_on_failure():
        measure(arguments.layouts, arguments.seconds, arguments.share, arguments.seed)
