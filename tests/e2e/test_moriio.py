"""MoRIIOConnector: registration, and the legs as each known proxy sends them."""

import uuid
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import msgpack
import pytest
import zmq

from harness import Server, start_all
from harness.moriio import moriio_instance
from harness.split import ROUTE, answer, prefill_body, random_prompt, request_for, wait_until_idle

RANKS = 2


@dataclass
class Deployment:
    mode: str
    prefill: Server
    decode: Server
    registered: dict

    @property
    def handshake_port(self):
        return dict(item.split(":") for item in self.registered["P"]["zmq_address"].split(","))["handshake"]

    def request_id(self):
        prefill, decode = (self.registered[role]["zmq_address"] for role in "PD")
        return f"___prefill_addr_{prefill}___decode_addr_{decode}_{uuid.uuid4().hex}"

    def run(self, body, decode_params, headers, at_once):
        """The decode leg's response. `decode_params` gets the prefill reply's, or None if the legs run at once."""
        shared = {"transfer_id": f"tx-{uuid.uuid4()}", "remote_engine_id": None, "remote_block_ids": None}
        with ThreadPoolExecutor(1) as pool:
            leg = pool.submit(self.prefill.post_ok, ROUTE, prefill_body(body, shared), headers=headers)
            ticket = None if at_once else leg.result()["kv_transfer_params"]
            params = {**shared, "do_remote_decode": False, "do_remote_prefill": True, **decode_params(ticket)}
            return self.decode.post(ROUTE, {**body, "kv_transfer_params": params}, headers=headers)


def toy_proxy(deployment, body):
    def decode_params(ticket):
        copied = {name: ticket[name] for name in ("remote_engine_id", "remote_block_ids", "transfer_id") if ticket}
        return {**copied, "remote_dp_size": RANKS, "remote_tp_size": 1, "remote_dp_rank": RANKS - 1}

    headers = {"X-Request-Id": deployment.request_id(), "X-data-parallel-rank": str(RANKS - 1)}
    return deployment.run(body, decode_params, headers, at_once=deployment.mode == "WRITE")


def llm_d_in_sequence(deployment, body):
    return deployment.run(body, dict, {"X-Request-Id": str(uuid.uuid4())}, at_once=False)


def llm_d_by_address(deployment, body):
    port = deployment.handshake_port
    params = {"remote_host": "127.0.0.1", "remote_handshake_port": port, "remote_engine_id": f"127.0.0.1:{port}"}
    return deployment.run(body, lambda _: params, {}, at_once=deployment.mode == "WRITE")


@pytest.fixture(scope="module", params=["WRITE", "READ"])
def deployment(request, tiny_model):
    with zmq.Context() as context, context.socket(zmq.ROUTER) as proxy:
        proxy.rcvtimeo = 120_000
        port = proxy.bind_to_random_port("tcp://127.0.0.1")
        sides = [
            moriio_instance(tiny_model, role, request.param, port, "-dp", RANKS)
            for role in ("kv_producer", "kv_consumer")
        ]
        with start_all(*sides):
            registered = {}
            while len(registered) < 2:
                _, message = proxy.recv_multipart()
                registration = msgpack.loads(message)
                registered[registration["type"]] = registration
            yield Deployment(request.param, *sides, registered)


def test_a_registration_has_the_addresses_that_were_bound(deployment):
    assert f"KV side channel on 127.0.0.1:{deployment.handshake_port}," in deployment.prefill.log
    assert deployment.registered["P"] == {
        "type": "P",
        "http_address": f"127.0.0.1:{deployment.prefill.port}",
        "zmq_address": f"host:127.0.0.1,handshake:{deployment.handshake_port},notify:61005",
        "dp_size": RANKS,
        "tp_size": 1,
        "transfer_mode": deployment.mode,
    }


@pytest.mark.parametrize("proxy", [toy_proxy, llm_d_in_sequence, llm_d_by_address])
@pytest.mark.parametrize("prompts", [1, 3])
def test_a_proxys_legs_give_one_servers_answer(deployment, reference, proxy, prompts):
    body = request_for([random_prompt(70, seed=(proxy.__name__, prompts, index)) for index in range(prompts)])
    response = proxy(deployment, body)
    assert response.status_code == 200, response.text
    assert answer(response.json()) == answer(reference.post_ok(ROUTE, body))
    assert response.json()["usage"]["prompt_tokens_details"]["cached_tokens"] == 69 * prompts
    wait_until_idle(deployment.prefill, deployment.decode)


def test_a_refused_decode_leg_frees_the_prompt(deployment):
    body = request_for(random_prompt(70, seed="refused"), max_tokens=10**9)
    assert toy_proxy(deployment, body).status_code == 400
    wait_until_idle(deployment.prefill, deployment.decode)


@pytest.mark.parametrize(
    ("request_id", "params", "cause"),
    [
        ("plain", {}, "remote_host"),
        ("plain", {"remote_host": "127.0.0.1", "remote_handshake_port": "63o1"}, "remote_handshake_port"),
        ("___prefill_addr_host:127.0.0.1,handshake:70000,notify:1___decode_addr_x_0", {}, "X-Request-Id"),
        ("___prefill_addr_host:127.0.0.1___decode_addr_host:127.0.0.1,handshake:1_0", {}, "X-Request-Id"),
    ],
)
def test_a_decode_leg_without_an_address_is_refused(deployment, request_id, params, cause):
    body = request_for([11, 12], kv_transfer_params={"do_remote_prefill": True, "transfer_id": "tx-0", **params})
    response = deployment.decode.post(ROUTE, body, headers={"X-Request-Id": request_id})
    assert response.status_code == 400
    assert cause in response.json()["error"]["message"]
