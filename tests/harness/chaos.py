"""Seeded faults under mixed load. Every answer must be one plain server's, and none may fail."""

import os
import random
import shutil
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import psutil

from harness.process import wait_until
from harness.server import Body, Server, serve, start_all
from harness.split import ROUTE, instance, random_prompt, request_for, wait_until_idle

CHAT = "/v1/chat/completions"
CLIENTS = 3
# The lease is short, because a killed instance cannot release what it was fetching.
LEASE = {"kv_lease_duration": 3}
WORK: list[tuple[str, Body]] = [
    (ROUTE, request_for(random_prompt(120, seed=1), max_tokens=40, stream=True)),
    (ROUTE, request_for(random_prompt(60, seed=2), max_tokens=20, temperature=1, seed=3, n=2, stream=True)),
    (ROUTE, request_for(random_prompt(90, seed=3), max_tokens=10)),
    (ROUTE, request_for(random_prompt(8, seed=4), max_tokens=30, temperature=1, seed=5)),
    (CHAT, {"messages": [{"role": "user", "content": "Hello " * 30}], "max_tokens": 30, "seed": 7, "stream": True}),
]


def ask(server: Server, path: str, body: Body) -> Any:
    """The choices of a reply or of a stream's chunks, which an error lacks."""
    if not body.get("stream"):
        return server.post_ok(path, body)["choices"]
    events = server.events(path, body)
    assert not any("error" in event for event in events), events[-1]
    return sorted((choice for event in events for choice in event["choices"]), key=lambda choice: choice["index"])


def answers_of_model(model: Path) -> list[Any]:
    with serve(model, "--no-enable-prefix-caching") as alone:
        return [ask(alone, *work) for work in WORK]


def replace_weights(folder: Path, source: Path) -> None:
    shutil.copy(source / "model.safetensors", folder / "next")
    os.replace(folder / "next", folder / "model.safetensors")


def listed(router: Server) -> Any:
    return router.get("/instances").json()["instances"]


@contextmanager
def mixed_load(router: Server, expected: Mapping[str, list[Any]], seed: int) -> Iterator[Callable[[], None]]:
    """Asks for each model of `expected`. Gives a function that waits for some more answers."""
    finished = threading.Event()
    answered: list[int] = []

    def keep_asking(client: int) -> None:
        rng = random.Random(f"{seed} {client}")
        while not finished.is_set():
            model, index = rng.choice(sorted(expected)), rng.randrange(len(WORK))
            path, body = WORK[index]
            fields = {"model": model, "cache_salt": str(rng.randrange(20))}
            assert ask(router, path, {**body, **fields}) == expected[model][index], (model, index)
            answered.append(index)

    def go_on() -> None:
        target = len(answered) + CLIENTS
        wait_until(lambda: len(answered) >= target or any(client.done() for client in clients), "more answers")
        for client in clients:
            if client.done():
                client.result()

    with ThreadPoolExecutor(CLIENTS) as pool:
        clients = [pool.submit(keep_asking, client) for client in range(CLIENTS)]
        try:
            go_on()
            yield go_on
        finally:
            finished.set()
        for client in clients:
            client.result()
    assert router.metric("estafet_router_failed_requests_total") == 0
    assert router.metric("estafet_router_split_legs_total") > 0


def shake_router(models: Mapping[str, Path], faults: Sequence[str], seed: int, mode: str = "pull") -> None:
    """Two models share a router. The faults are "kill", "stop" and "swap", after which a port has the other model."""
    rng = random.Random(seed)

    def server_of(name: str, **options: Any) -> Server:
        return instance(models[name], "kv_both", "--served-model-name", name, mode=mode, extra=LEASE, **options)

    names = [*models, *models, rng.choice(sorted(models))]
    expected = {name: answers_of_model(folder) for name, folder in models.items()}
    with start_all(*map(server_of, names)) as started:
        servers = list(started)
        roles = ["--prefill"] * 2 + ["--decode"] * 3
        flags = [word for role, server in zip(roles, servers, strict=True) for word in (role, server.url)]
        try:
            with Server("router", *flags, "--kv-transfer-mode", mode, "--health-timeout", 2) as router:

                def is_whole() -> bool:
                    return [(entry["health"], entry["models"]) for entry in listed(router)] == [
                        ("up", [name]) for name in names
                    ]

                wait_until(is_whole)
                with mixed_load(router, expected, seed) as go_on:
                    for fault in rng.sample(faults, len(faults)):
                        # Each model keeps two instances, so that one is always up.
                        spare = [index for index in (2, 3, 4) if names.count(names[index]) > 2]
                        index = rng.choice(spare if fault == "swap" else range(len(servers)))
                        if fault == "stop":
                            servers[index].pause()
                            wait_until(lambda index=index: listed(router)[index]["health"] == "down")  # type: ignore[misc]
                            servers[index].resume()
                        else:
                            if fault == "swap":
                                (names[index],) = set(models) - {names[index]}
                            servers[index].close()
                            servers[index] = server_of(names[index], port=servers[index].port)
                            servers[index].start()
                        wait_until(is_whole)
                        go_on()
                wait_until_idle(*servers)
        finally:
            for server in servers:
                server.close()


def shake_up(model: Path, other: Path, scratch: Path, faults: Sequence[str], seed: int, layout: str = "-tp") -> None:
    """The faults are "kill" and "stop", and the same with " rank". Before the last, the checkpoint changes."""
    rng = random.Random(seed)
    folder = shutil.copytree(model, scratch / "checkpoint")
    flags = ["--decode", 2, layout, 2, "--threads", 1, "--kv-cache-memory-bytes", "64M", "--health-timeout", 4]
    flags += ["--served-model-name", "m", "--kv-transfer-config", {"kv_connector_extra_config": LEASE}]
    expected = {"m": answers_of_model(model)}
    with Server("up", folder, *flags) as router, mixed_load(router, expected, seed) as go_on:
        for number, fault in enumerate(rng.sample(faults, len(faults)), start=1):
            if number == len(faults):
                replace_weights(folder, other)
            busy = wait_until(lambda: [entry["url"] for entry in listed(router) if entry["requests"]])
            url = rng.choice(busy)
            (head,) = (child for child in psutil.Process(router.pid).children() if url.endswith(child.cmdline()[-1]))
            victim = rng.choice(head.children()) if fault.endswith("rank") else head
            victim.kill() if fault.startswith("kill") else victim.suspend()

            def is_replaced(url: str = url) -> bool:
                return [entry["health"] for entry in listed(router) if entry["url"] != url] == ["up"] * 3

            wait_until(is_replaced, f"the instance to be replaced after a {fault}")
            go_on()
        assert [entry["standby"] for entry in listed(router)] == [False, False, True]
