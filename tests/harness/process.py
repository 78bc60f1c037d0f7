"""A child process of the estafet binary, with its log."""

import json
import os
import random
import re
import shlex
import signal
import socket
import subprocess
import tempfile
import time
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO, Any, Self

import psutil

ROOT = Path(__file__).resolve().parents[2]
# Generous, because a loaded machine or a sanitizer build is slow. No test waits this long unless it fails.
DEADLINE = 120.0

_SANITIZER_REPORT = re.compile(r"(ERROR|WARNING|SUMMARY): \w+Sanitizer|:\d+:\d+: runtime error: ")
_SERVER_SETTINGS = ("VLLM_", "ESTAFET_KV_", "ESTAFET_LOG_", "ESTAFET_INSTANCE_")
_port_claims: deque[socket.socket] = deque(maxlen=256)


def binary(name: str = "estafet") -> Path:
    """A built program: the server, a probe or a benchmark."""
    path = ROOT / os.environ.get("ESTAFET_BIN_DIR", "build/bin") / name
    assert path.exists(), f"{path} is missing: run `make test`, or set ESTAFET_BIN_DIR"
    return path


def program_for(arguments: Sequence[str]) -> Path:
    """Whatever asks for a GPU gets the emulated program, unless ESTAFET_GPU_PROGRAM names another."""
    return binary(os.environ.get("ESTAFET_GPU_PROGRAM", "estafet-emulated") if "cuda" in arguments else "estafet")


def free_port() -> int:
    """A loopback port that stays free: the kernel never picks one this low, and other test processes see the claim."""
    while True:
        port = random.SystemRandom().randrange(20000, 32000)
        claim = socket.socket(socket.AF_UNIX)
        try:
            claim.bind(f"\0estafet-test-port-{port}")
            with socket.socket() as probe:
                probe.bind(("127.0.0.1", port))
        except OSError:
            claim.close()
            continue
        _port_claims.append(claim)
        return port


def wait_until[T](condition: Callable[[], T], what: str = "", timeout: float = DEADLINE, interval: float = 0.02) -> T:
    """Polls `condition` and returns its first true value."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"waited {timeout} s for {what or condition}"
        time.sleep(interval)
    return value


def _as_argument(value: object) -> str:
    return json.dumps(value) if isinstance(value, dict) else str(value)


def _environment(overrides: Mapping[str, object] | None) -> dict[str, str]:
    """The caller's own server settings are left out. An override of None removes a variable."""
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(_SERVER_SETTINGS)}
    return {name: str(value) for name, value in {**inherited, **(overrides or {})}.items() if value is not None}


class Process:
    """`estafet ARGUMENTS`, alive for a `with` block. A dict among the arguments is passed as JSON.

    `prefix` goes before the binary and must exec it, as `ip netns exec NAME` and `taskset` do.
    """

    def __init__(self, *arguments: object, env: Mapping[str, object] | None = None, prefix: Sequence[str] = ()) -> None:
        self.arguments = [_as_argument(argument) for argument in arguments]
        self.program = program_for(self.arguments)
        self.env = _environment(env)
        self.prefix = list(prefix)
        self._earlier_logs = ""
        self._child: subprocess.Popen[bytes] | None = None
        self._log_file: IO[bytes]

    def __enter__(self) -> Self:
        try:
            return self.start()
        except BaseException:
            self.close()
            raise

    def __exit__(self, *_: object) -> None:
        self.close()

    def launch(self) -> None:
        """Starts the process without waiting for anything."""
        if self._child:
            assert not self.running, "it is still running"
            self._earlier_logs += self.log
            self._log_file.close()
        self._log_file = tempfile.TemporaryFile("ab+")  # noqa: SIM115
        self._child = subprocess.Popen(
            [*self.prefix, str(self.program), *self.arguments],
            env=self.env,
            stdin=subprocess.DEVNULL,
            stdout=self._log_file,
            stderr=subprocess.STDOUT,
        )

    def start(self) -> Self:
        self.launch()
        return self

    def close(self) -> None:
        """Kills what is left, and prints the log, which pytest shows if the test fails."""
        if not self._child or self._log_file.closed:
            return
        if self.running:
            with suppress(psutil.NoSuchProcess):
                descendants = psutil.Process(self.pid).children(recursive=True)
                self.kill()
                for descendant in descendants:
                    with suppress(psutil.NoSuchProcess):
                        descendant.kill()
        self._final_log = self.log
        self._log_file.close()
        whole_log = self._earlier_logs + self._final_log
        print(f"--- estafet {shlex.join(self.arguments)}\n{whole_log[-20000:]}")
        assert not _SANITIZER_REPORT.search(whole_log), "a sanitizer reported a fault"

    @property
    def _started(self) -> subprocess.Popen[bytes]:
        assert self._child, "it was never started"
        return self._child

    @property
    def pid(self) -> int:
        return self._started.pid

    @property
    def running(self) -> bool:
        return self._started.poll() is None

    @property
    def log(self) -> str:
        """Standard output and standard error since the last start."""
        if self._log_file.closed:
            return self._final_log
        descriptor = self._log_file.fileno()
        return os.pread(descriptor, os.fstat(descriptor).st_size, 0).decode(errors="replace")

    def wait_for_log(self, pattern: str, timeout: float = DEADLINE) -> re.Match[str]:
        """The first match of a regular expression in the log."""
        wait_until(lambda: re.search(pattern, self.log) or not self.running, f"{pattern!r} in the log", timeout)
        match = re.search(pattern, self.log)
        assert match, f"it exited with {self.wait()} before logging {pattern!r}:\n{self.log}"
        return match

    def wait(self, timeout: float = DEADLINE) -> int:
        """The exit status; negative for a signal."""
        return self._started.wait(timeout)

    def send_signal(self, number: int) -> None:
        self._started.send_signal(number)

    def kill(self) -> None:
        self.send_signal(signal.SIGKILL)
        self.wait()

    def terminate(self, timeout: float = DEADLINE) -> int:
        """Sends SIGTERM, waits for the drain, and returns the exit status."""
        self.send_signal(signal.SIGTERM)
        return self.wait(timeout)

    def pause(self) -> None:
        self.send_signal(signal.SIGSTOP)
        wait_until(lambda: psutil.Process(self.pid).status() == psutil.STATUS_STOPPED, "the process to stop")

    def resume(self) -> None:
        self.send_signal(signal.SIGCONT)


def run(
    *arguments: object, env: Mapping[str, object] | None = None, timeout: float = DEADLINE
) -> subprocess.CompletedProcess[str]:
    """Runs `estafet ARGUMENTS` to its end, with its output captured."""
    texts = [_as_argument(argument) for argument in arguments]
    command = [str(program_for(texts)), *texts]
    result = subprocess.run(
        command, env=_environment(env), capture_output=True, text=True, errors="replace", timeout=timeout, check=False
    )
    assert not _SANITIZER_REPORT.search(result.stderr), result.stderr
    return result


def run_job(program: str, job: Mapping[str, object]) -> Any:
    """For a probe that takes JSON as its argument, and prints JSON."""
    result = subprocess.run([binary(program), json.dumps(job)], capture_output=True, text=True, timeout=DEADLINE)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def expect_startup_failure(process: Process, *texts: str) -> str:
    """Starts `process`, which must exit by itself with an error that holds each of `texts`. Returns its log."""
    process.launch()
    try:
        wait_until(lambda: not process.running or "Ready on " in process.log, "start-up to end")
        assert not process.running, "it started"
        assert process.wait() > 0, f"it ended with status {process.wait()}, which is not a clean failure"
        for text in texts:
            assert text in process.log, f"{text!r} is not in:\n{process.log}"
        return process.log
    finally:
        process.close()
