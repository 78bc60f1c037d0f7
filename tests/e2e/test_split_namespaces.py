"""A pair on two hosts, which here are network namespaces joined by a veth cable."""

import json
import os
import shutil
import subprocess
import sys

import pytest

from harness import start_all
from harness.split import ROUTE, answer, instance, prefill_body, random_prompt, request_for

# From a range that is reserved for tests. They exist only inside the two namespaces.
ADDRESSES = ["198.18.0.1", "198.18.0.2"]
POST = """
import sys, urllib.request as http
request = http.Request(sys.argv[1], sys.stdin.buffer.read(), {"Content-Type": "application/json"})
sys.stdout.buffer.write(http.build_opener(http.ProxyHandler({})).open(request).read())
"""


def ip(*arguments, check=True):
    return subprocess.run(["ip", *arguments], check=check, capture_output=True).returncode == 0


@pytest.fixture(scope="module")
def hosts():
    """The command prefix of each."""
    names = [f"estafet-{os.getpid()}-{side}" for side in "ab"]
    if not shutil.which("ip") or not ip("netns", "add", names[0], check=False):
        pytest.skip("making network namespaces needs root and iproute2")
    try:
        ip("netns", "add", names[1])
        ip("link", "add", "cable", "netns", names[0], "type", "veth", "peer", "name", "cable", "netns", names[1])
        for name, address in zip(names, ADDRESSES, strict=True):
            ip("-n", name, "address", "add", f"{address}/24", "dev", "cable")
            for device in ("cable", "lo"):
                ip("-n", name, "link", "set", device, "up")
        yield [["ip", "netns", "exec", name] for name in names]
    finally:
        for name in names:
            ip("netns", "delete", name, check=False)


def post_inside(server, body):
    command = [*server.prefix, sys.executable, "-c", POST, server.url + ROUTE]
    return json.loads(
        subprocess.run(command, input=json.dumps(body).encode(), check=True, stdout=subprocess.PIPE).stdout
    )


@pytest.mark.parametrize(("mode", "transports"), [("pull", None), ("pull", "tcp"), ("push", "tcp")])
def test_a_pair_across_hosts(hosts, tiny_model, reference, mode, transports):
    sides = [
        instance(
            tiny_model,
            role,
            mode=mode,
            prefix=prefix,
            ready="log",
            env={"VLLM_NIXL_SIDE_CHANNEL_HOST": address, "UCX_TLS": transports},
        )
        for role, prefix, address in zip(["kv_producer", "kv_consumer"], hosts, ADDRESSES, strict=True)
    ]
    with start_all(*sides) as (prefill, decode):
        body = request_for(random_prompt(2000))
        ticket = post_inside(prefill, prefill_body(body))["kv_transfer_params"]
        assert ticket["remote_host"] == ADDRESSES[0]
        reply = post_inside(decode, {**body, "kv_transfer_params": ticket})
        assert answer(reply) == answer(reference.post_ok(ROUTE, body))
        assert reply["usage"]["prompt_tokens_details"]["cached_tokens"] == 1999
        assert prefill.terminate() == 0
