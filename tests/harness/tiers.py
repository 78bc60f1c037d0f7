"""Servers with host and disk tiers."""

from pathlib import Path
from typing import Any

from harness.process import wait_until
from harness.server import Server, serve


def offloading(folder: Path, tier: dict[str, Any] | None = None, **extra: Any) -> dict[str, Any]:
    """However slow the machine is, a request waits for the disk."""
    tiers = [{"type": "fs", "root_dir": str(folder), **(tier or {})}]
    keys = {"cpu_bytes_to_use": "64M", "secondary_tiers": tiers, "load_timeout": 3600, **extra}
    return {"kv_connector": "OffloadingConnector", "kv_role": "kv_both", "kv_connector_extra_config": keys}


def serve_tiers(model: object, config: dict[str, Any], *flags: object, **options: Any) -> Server:
    return serve(model, "--kv-transfer-config", config, "--enable-prompt-tokens-details", *flags, **options)


def wait_until_stored(server: Server) -> None:
    wait_until(lambda: server.metric("estafet:tier_pending_stores") == 0, f"{server.url} to finish its stores")
