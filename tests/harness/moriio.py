"""Instances of MoRIIOConnector, configured as launch scripts do it."""

from typing import Any

from harness.process import free_port
from harness.server import Server
from harness.split import instance


def moriio_instance(model: object, role: str, mode: str, proxy_port: int, *flags: object, **extra: Any) -> Server:
    """`mode` is READ or WRITE. A transfer that fails is a 500, so it cannot pass for one that worked."""
    port = free_port()
    ports = {
        "proxy_port": 10001,
        "proxy_ping_port": proxy_port,
        "http_port": port,
        "local_ping_port": 61555,
        "handshake_port": 0,
        "notify_port": 61005,
    }
    keys = {"proxy_ip": "127.0.0.1", "read_mode": str(mode == "READ").lower(), **ports, **extra}
    config = {"kv_connector": "MoRIIOConnector", "kv_port": "9711", "kv_load_failure_policy": "fail"}
    return instance(model, role, *flags, config=config, extra={key: str(keys[key]) for key in keys}, port=port)
