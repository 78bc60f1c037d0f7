"""Reads what a server says of its requests, and runs the real programs that watch one."""

import json
import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx

from harness.packages import conda_program
from harness.process import Process, wait_until


def request_lines(server: Process) -> list[dict[str, str]]:
    """The fields of each line that has ended a request."""
    pair = re.compile(r'(\w+)=("(?:[^"\\]|\\.)*"|\S+)')
    return [
        {name: json.loads(value) if value.startswith('"') else value for name, value in pair.findall(line)}
        for line in re.findall(r" Request ended: (.*)\n", server.log)
    ]


def line_of(server: Process, request_id: str) -> dict[str, str]:
    """The one line of the request whose id ends so."""
    (line,) = wait_until(lambda: [line for line in request_lines(server) if line["id"].endswith(request_id)], "a line")
    return line


def monitoring_program(name: str) -> Path:
    return conda_program("monitoring", "monitoring", name)


def chromium() -> str:
    """Debian's build. Root installs it on first use, with the page's first choice of font."""
    name = "chromium-headless-shell"
    if not shutil.which(name) and os.geteuid() == 0 and shutil.which("apt-get"):
        subprocess.run(["apt-get", "update", "-qq"], check=True)
        install = ["apt-get", "install", "-y", "-qq", "--no-install-recommends", name, "fonts-inter"]
        subprocess.run(install, check=True, env={**os.environ, "DEBIAN_FRONTEND": "noninteractive"})
    path = shutil.which(name) or shutil.which("chromium")
    assert path, f"install Debian's {name}, or any chromium"
    return path


@contextmanager
def running(command: list[object], url: str) -> Iterator[None]:
    """A program that is ready once `url` answers at all. It gets no proxy settings, and so stays on loopback."""

    def is_ready() -> bool:
        assert child.poll() is None, f"{command[0]} exited"
        with suppress(httpx.TransportError):
            return httpx.get(url, trust_env=False).status_code != 503
        return False

    with tempfile.TemporaryFile("w+") as log:
        child = subprocess.Popen([str(word) for word in command], stdout=log, stderr=log, env={})
        try:
            wait_until(is_ready, url, interval=0.1)
            yield
        finally:
            child.kill()
            child.wait()
            log.seek(0)
            print(log.read()[-4000:])
