"""Several hosts on one machine: network namespaces on a switch, which nothing outside them can reach."""

import os
import shutil
import subprocess
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

# From a range that is reserved for tests.
NETWORK = "198.18.0"
SWITCH_ADDRESS = f"{NETWORK}.254"


@dataclass(frozen=True)
class Host:
    address: str
    prefix: list[str]  # runs a command there


class NoNamespaces(Exception):
    pass


def _ip(*arguments: str) -> None:
    subprocess.run(["ip", *arguments], check=True, capture_output=True)


@contextmanager
def _namespace() -> Iterator[str]:
    name = f"estafet-{uuid.uuid4().hex[:12]}"
    if not shutil.which("ip") or subprocess.run(["ip", "netns", "add", name], capture_output=True).returncode:
        raise NoNamespaces("making network namespaces needs root and iproute2")
    try:
        _ip("-n", name, "link", "set", "lo", "up")
        yield name
    finally:
        _ip("netns", "delete", name)


@contextmanager
def _inside(namespace: str) -> Iterator[None]:
    with open("/proc/thread-self/ns/net") as home, open(f"/run/netns/{namespace}") as there:
        os.setns(there)
        try:
            yield
        finally:
            os.setns(home)


@contextmanager
def loopback_only() -> Iterator[None]:
    """Within the block, the calling thread and whatever it starts can reach nothing but each other."""
    with _namespace() as name, _inside(name):
        yield


def _raise_interface(namespace: str, device: str, address: str) -> None:
    _ip("-n", namespace, "address", "add", f"{address}/24", "dev", device)
    _ip("-n", namespace, "link", "set", device, "up")


@contextmanager
def network_of(count: int) -> Iterator[list[Host]]:
    """Within the block, the calling thread and whatever it starts are on the switch, at SWITCH_ADDRESS."""
    with ExitStack() as stack:
        switch = stack.enter_context(_namespace())
        _ip("-n", switch, "link", "add", "switch", "type", "bridge")
        _raise_interface(switch, "switch", SWITCH_ADDRESS)
        hosts = []
        for number in range(1, count + 1):
            name, port = stack.enter_context(_namespace()), f"port{number}"
            _ip("link", "add", "cable", "netns", name, "type", "veth", "peer", "name", port, "netns", switch)
            _ip("-n", switch, "link", "set", port, "master", "switch", "up")
            hosts.append(Host(f"{NETWORK}.{number}", ["ip", "netns", "exec", name]))
            _raise_interface(name, "cable", hosts[-1].address)
        with _inside(switch):
            yield hosts
