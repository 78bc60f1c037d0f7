"""Prefill and decode instances, driven leg by leg as vLLM's proxies drive them."""

import random
import uuid
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import httpx

from harness.process import wait_until
from harness.server import Body, Server, serve, start_all

ROUTE = "/v1/completions"
CONNECTORS = {"pull": "NixlConnector", "push": "NixlPushConnector"}
# Far beyond any wait in a test, so pages that come back were released and did not expire.
LONG_LEASE = 3600
HOST_BUFFER = {"kv_buffer_device": "cpu"}


def random_prompt(length: int, seed: object = None, vocabulary: int = 500) -> list[int]:
    """New on each call unless seeded, so no cache holds it."""
    rng = random.Random(None if seed is None else str(seed))
    return [rng.randrange(10, vocabulary) for _ in range(length)]


def request_for(prompt: Any, **fields: Any) -> dict[str, Any]:
    return {
        "prompt": prompt,
        "max_tokens": 8,
        "temperature": 0,
        "ignore_eos": True,
        "logprobs": 2,
        "return_token_ids": True,
        **fields,
    }


def answer(reply: Body) -> list[Any]:
    """All of a reply that must not depend on how it was served."""
    return [(choice["token_ids"], choice["text"], choice["logprobs"]) for choice in reply["choices"]]


def cached_tokens(reply: Body) -> int:
    return int(reply["usage"]["prompt_tokens_details"]["cached_tokens"])


def check_moved(reply: Body, body: Body, reference: Server) -> None:
    """`reply` is the reference's answer to `body`, and only the prompt's last token was computed for it."""
    assert answer(reply) == answer(reference.post_ok(ROUTE, body))
    assert cached_tokens(reply) == len(body["prompt"]) - 1


def instance(
    model: object,
    role: str,
    *flags: object,
    mode: str = "pull",
    config: Mapping[str, Any] | None = None,
    extra: Mapping[str, Any] | None = None,
    **options: Any,
) -> Server:
    transfer = {
        "kv_connector": CONNECTORS[mode],
        "kv_role": role,
        "kv_connector_extra_config": {"kv_lease_duration": LONG_LEASE, **(extra or {})},
        **(config or {}),
    }
    return serve(model, "--kv-transfer-config", transfer, "--enable-prompt-tokens-details", *flags, **options)


def transferred(server: Server) -> float:
    return server.metric("prompt_tokens_by_source_total", source="external_kv_transfer")


def failures(server: Server) -> float:
    return server.metric("nixl_num_failed_transfers_total")


def holds_pages(server: Server) -> bool:
    return server.metric("kv_cache_usage_perc") + server.metric("estafet:host_kv_cache_usage_perc") > 0


def wait_until_idle(*servers: Server) -> None:
    def idle(server: Server) -> bool:
        requests = server.metric("num_requests_running") + server.metric("num_requests_waiting")
        return requests == 0 and not holds_pages(server)

    for server in servers:
        wait_until(lambda server=server: idle(server), f"{server.url} to hold no page", timeout=30)  # type: ignore[misc]
        assert server.get("/health").status_code == 200


def prefill_body(body: Body, params: Body | None = None) -> dict[str, Any]:
    return {**body, "max_tokens": 1, "kv_transfer_params": {**(params or {}), "do_remote_decode": True}}


def ticket_from(prefill: Server, body: Body, params: Body | None = None, **options: Any) -> Any:
    """Runs the prefill leg."""
    return prefill.post_ok(ROUTE, prefill_body(body, params), **options)["kv_transfer_params"]


@dataclass
class Pair:
    prefill: Server
    decode: Server
    mode: str = "pull"
    address: Body | None = None

    def ticket(self, body: Body, **options: Any) -> Any:
        return ticket_from(self.prefill, body, **options)

    def redeem(self, body: Body, ticket: Body, **options: Any) -> httpx.Response:
        """Runs the decode leg."""
        return self.decode.post(ROUTE, {**body, "kv_transfer_params": ticket}, **options)

    def push_legs(self, body: Body) -> tuple[Body, Body, dict[str, str]]:
        """The two bodies, which may be sent in either order, and the headers that tie them together."""
        if not self.address:
            probe = request_for([11, 12])
            ticket = self.ticket(probe)
            self.redeem(probe, ticket)
            self.address = {name: ticket[name] for name in ("remote_engine_id", "remote_host", "remote_port")}
        name = uuid.uuid4().hex
        params = {**self.address, "do_remote_prefill": True, "remote_request_id": name, "tp_size": 1}
        return prefill_body(body), {**body, "kv_transfer_params": params}, {"X-Request-Id": name}

    def post(self, body: Body) -> httpx.Response:
        """The decode leg's reply, with the legs at once in push mode."""
        if self.mode == "pull":
            return self.redeem(body, self.ticket(body))
        to_prefill, to_decode, headers = self.push_legs(body)
        with ThreadPoolExecutor(1) as pool:
            pool.submit(self.prefill.post, ROUTE, to_prefill, headers=headers)
            return self.decode.post(ROUTE, to_decode, headers=headers)

    def complete(self, body: Body) -> Any:
        response = self.post(body)
        assert response.status_code == 200, response.text
        return response.json()

    def check_sound(self, reference: Server) -> None:
        """No page is held, both sides are healthy, and a fresh request moves and equals the reference."""
        wait_until_idle(self.prefill, self.decode)
        body = request_for(random_prompt(70))
        check_moved(self.complete(body), body, reference)
        wait_until_idle(self.prefill, self.decode)


@contextmanager
def pair_of(prefill: Server, decode: Server, mode: str = "pull") -> Iterator[Pair]:
    with start_all(prefill, decode):
        yield Pair(prefill, decode, mode)
