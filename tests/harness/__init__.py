"""Runs the estafet binary the way a user does, for tests/e2e and tests/real."""

from harness.process import (
    ROOT,
    Process,
    binary,
    expect_startup_failure,
    free_port,
    run,
    wait_until,
)
from harness.server import Server, serve, sse_events, start_all

__all__ = [
    "ROOT",
    "Process",
    "Server",
    "binary",
    "expect_startup_failure",
    "free_port",
    "run",
    "serve",
    "sse_events",
    "start_all",
    "wait_until",
]
