"""An estafet process that serves HTTP: `serve`, `router` or `up`."""

import json
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, Self
from unittest import SkipTest

import httpx
from prometheus_client.parser import text_string_to_metric_families

from harness.process import DEADLINE, Process, free_port, wait_until

type Body = Mapping[str, Any]


def sse_events(response: httpx.Response) -> Iterator[Any]:
    """Each `data:` event of a streamed reply, parsed. The stream must end with [DONE]."""
    for line in response.iter_lines():
        if line == "data: [DONE]":
            return
        if line.startswith("data: "):
            yield json.loads(line.removeprefix("data: "))
    raise AssertionError("the stream ended without [DONE]")


class Server(Process):
    """`estafet ARGUMENTS --port PORT`. Entering the `with` block waits until /health is 200.

    With `ready="listening"` any reply will do, as for a router that has no instance yet.
    """

    def __init__(
        self,
        *arguments: object,
        host: str | None = None,
        port: int | None = None,
        ready: str = "healthy",
        env: Mapping[str, object] | None = None,
        prefix: Sequence[str] = (),
    ) -> None:
        self.host = host or "127.0.0.1"
        self.port = port or free_port()
        self.url = f"http://{self.host}:{self.port}"
        self._ready = ready
        address = ["--port", self.port, *(["--host", host] if host else [])]
        super().__init__(*arguments, *address, env=env, prefix=prefix)
        # No connection is kept, so a restarted server is never sent a request on a dead one.
        limits = httpx.Limits(max_connections=None, max_keepalive_connections=0)
        self.client = httpx.Client(base_url=self.url, timeout=DEADLINE, limits=limits, trust_env=False, verify=False)

    def start(self) -> Self:
        self.launch()
        self.wait_ready()
        return self

    def wait_ready(self) -> None:
        wait_until(lambda: not self.running or self._is_ready(), f"{self.url} to be ready", interval=0.05)
        assert self.running, f"it exited with {self.wait()}:\n{self.log}"

    def restart(self) -> Self:
        """Kills the process if it still runs, and starts it again on the same port."""
        self.kill()
        return self.start()

    def close(self) -> None:
        self.client.close()
        super().close()

    def _is_ready(self) -> bool:
        try:
            return self.client.get("/health", timeout=2).status_code == 200 or self._ready == "listening"
        except httpx.TransportError:
            return False

    def get(self, path: str, **options: Any) -> httpx.Response:
        return self.client.get(path, **options)

    def post(self, path: str, body: Any = None, **options: Any) -> httpx.Response:
        """The reply, whatever its status. `options` are httpx's: headers, content, timeout."""
        return self.client.post(path, json=body, **options)

    def post_ok(self, path: str, body: Body, **options: Any) -> Any:
        """The JSON of a reply that must be a 200."""
        response = self.post(path, body, **options)
        assert response.status_code == 200, f"{response.status_code}: {response.text}"
        return response.json()

    def complete(self, prompt: Any, **fields: Any) -> Any:
        """Greedy, unless `fields` set a temperature."""
        return self.post_ok("/v1/completions", {"prompt": prompt, "temperature": 0, **fields})

    def chat(self, messages: str | Sequence[Body], **fields: Any) -> Any:
        """Greedy, unless `fields` set a temperature. A string is one message from the user."""
        if isinstance(messages, str):
            messages = [{"role": "user", "content": messages}]
        return self.post_ok("/v1/chat/completions", {"messages": messages, "temperature": 0, **fields})

    @contextmanager
    def stream(self, path: str, body: Body, **options: Any) -> Iterator[Iterator[Any]]:
        """The events of `body` sent with stream=true. Leaving the block early hangs up."""
        with self.client.stream("POST", path, json={**body, "stream": True}, **options) as response:
            assert response.status_code == 200, f"{response.status_code}: {response.read()!r}"
            yield sse_events(response)

    def events(self, path: str, body: Body, **options: Any) -> list[Any]:
        with self.stream(path, body, **options) as events:
            return list(events)

    def metric(self, name: str, **labels: str) -> float:
        """The sum of the samples called `name` on the wire ("vllm:" may be left out) that carry `labels`."""
        samples = [
            sample
            for family in text_string_to_metric_families(self.get("/metrics").text)
            for sample in family.samples
            if sample.name in (name, f"vllm:{name}")
        ]
        assert samples, f"/metrics has no {name}"
        return sum(sample.value for sample in samples if labels.items() <= sample.labels.items())


def device_flags(flags: Sequence[object]) -> list[str]:
    """With ESTAFET_TEST_DEVICE=cuda, any test's servers run on a GPU. One that needs what a GPU lacks is skipped."""
    texts = {str(flag) for flag in flags}
    if os.environ.get("ESTAFET_TEST_DEVICE") != "cuda" or "--device" in texts:
        return []
    if "float32" in texts:
        raise SkipTest("--device cuda does not run float32")
    return ["--device", "cuda"]


def serve(model: object, *flags: object, default_drafter: bool = False, **options: Any) -> Server:
    """A small `estafet serve`, for a `with` block.

    Unless told otherwise it has one thread, at most 256 MiB of cache, and no drafter, so that a step gives one token.
    """
    named = {str(flag).partition("=")[0].replace("_", "-") for flag in flags} | set(options.get("env") or ())
    cache_settings = {
        "--kv-cache-memory-bytes",
        "--num-gpu-blocks-override",
        "--gpu-memory-utilization",
        "VLLM_CPU_KVCACHE_SPACE",
    }
    threads = [] if "--threads" in named else ["--threads", 1]
    cache = [] if named & cache_settings else ["--kv-cache-memory-bytes", "256M"]
    chooses_drafter = default_drafter or any(name.startswith(("--spec", "-sc")) for name in named)
    drafter = [] if chooses_drafter else ["--speculative-config", {"method": "none"}]
    return Server("serve", model, *flags, *threads, *cache, *drafter, *device_flags(flags), **options)


@contextmanager
def start_all(*servers: Server) -> Iterator[tuple[Server, ...]]:
    """Starts several servers side by side."""
    with ExitStack() as stack:
        for server in servers:
            stack.callback(server.close)
            server.launch()
        for server in servers:
            server.wait_ready()
        yield servers
