#!/usr/bin/env python3
"""Checks and measures Estafet on this host's first GPU in under 8 minutes, and prints one table.

`make gpu-archive` makes the archive. The host needs Python 3.12, PyTorch and transformers, and no network.
"""

import argparse
import json
import os
import signal
import subprocess
import sys
import tarfile
import tempfile
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

# Shares of the ceiling, which is made of the runtime's copy and of cuBLAS's product.
GOALS = {"decode": 0.8, "prefill-2048": 0.7, "serve-128": 0.75}
SUITES = ("gpu", "split", "same_answer")
# The most seconds for each stage. With the unpacking they stay under 8 minutes.
KERNEL_SECONDS, SUITE_SECONDS, PEER_SECONDS, BENCHMARK_SECONDS = 50, 190, 50, 170


@dataclass
class Check:
    folder: Path
    logs: Path
    patience: float
    rows: list[tuple[str, str, str]] = field(default_factory=list)

    def add(self, name: str, passed: bool | None, detail: str) -> None:
        """None is a figure, which neither passes nor fails."""
        self.rows.append((name, {True: "pass", False: "FAIL", None: ""}[passed], detail))

    def run(self, stage: str, command: Sequence[object], seconds: float) -> bool:
        """Runs one stage to its end or its limit, and leaves none of its processes behind."""
        variables = os.environ | {
            "PYTHONPATH": str(self.folder / "python"),
            "ESTAFET_BIN_DIR": str(self.folder / "bin"),
            "ESTAFET_GPU_PROGRAM": "estafet",
            "ESTAFET_TEST_DEVICE": "cuda",
            "HF_HUB_OFFLINE": "1",
            "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
        }
        start, path = time.monotonic(), self.logs / f"{stage}.log"
        with path.open("w") as log:
            child = subprocess.Popen(
                list(map(str, command)), cwd=self.folder, env=variables, stdout=log, stderr=log, start_new_session=True
            )
            try:
                outcome = f"status {child.wait(seconds * self.patience)}"
            except subprocess.TimeoutExpired:
                outcome = "out of time"
            with suppress(ProcessLookupError):
                os.killpg(child.pid, signal.SIGKILL)
        passed = child.wait() == 0
        if not passed:
            print(f"--- {path}\n{path.read_text(errors='replace')[-1500:]}")
        self.add(stage, passed, f"{outcome}, {time.monotonic() - start:.0f} s")
        return passed

    def add_tests(self, report: Path) -> None:
        """A row for each suite of a JUnit report, with the names of the tests that failed."""
        suites: dict[str, list[ElementTree.Element]] = {}
        for case in ElementTree.parse(report).iter("testcase") if report.exists() else ():
            if case.find("skipped") is None:
                suites.setdefault(case.get("classname", "").rpartition(".")[2], []).append(case)
        for name, cases in suites.items():
            failed = [case.get("name", "") for case in cases if any(part.tag in ("failure", "error") for part in case)]
            self.add(f"  {name}", not failed, f"{len(cases) - len(failed)} of {len(cases)} {' '.join(failed[:4])}")


def run_tests(check: Check, suites: Sequence[str]) -> None:
    report = check.logs / "kernels.xml"
    check.run("kernels", ["bin/gpu_test", f"--gtest_output=xml:{report}"], KERNEL_SECONDS)
    check.add_tests(report)
    report = check.logs / "servers.xml"
    workers = min(len(os.sched_getaffinity(0)), 6)
    options = ["-p", "xdist.plugin", "-p", "pytest_timeout", "-n", workers, "-q", f"--junitxml={report}"]
    files = [f"tests/e2e/test_{suite}.py" for suite in suites]
    check.run("servers", [sys.executable, "-m", "pytest", *options, *files], SUITE_SECONDS)
    check.add_tests(report)


def measure_peers(check: Check, shape: Path) -> dict[str, float]:
    report = check.logs / "peers.json"
    if not check.run("peers", [sys.executable, "tools/gpu_peers.py", shape, report], PEER_SECONDS):
        return {}
    figures: dict[str, float] = json.loads(report.read_text())
    for name, figure in figures.items():
        check.add(f"  {name}", None, f"{figure:.4g}")
    return figures


def run_benchmark(check: Check, shape: Path, workloads: Sequence[str], peers: dict[str, float]) -> None:
    path = check.logs / "benchmark.json"
    flags = ["--device", "cuda", "--load-format", "dummy", "--skip-tokenizer-init", "--json", path]
    command = ["bin/estafet", "bench", "workloads", shape, *flags, "--workloads", *workloads]
    if "product TFLOP/s" in peers:
        command += ["--peak-tflops", peers["product TFLOP/s"]]
    if not check.run("benchmark", command, BENCHMARK_SECONDS):
        return
    report: dict[str, Any] = json.loads(path.read_text())
    machine = report["roofline"]
    ceilings = f"{machine['read_gb_per_second']:.4g} GB/s, {machine['bfloat16_gflops'] / 1000:.4g} TFLOP/s"
    check.add(f"  {machine['instruction_set']}", None, ceilings)
    for row in report["workloads"]:
        goal = f" (goal {GOALS[row['name']]:.0%})" if row["name"] in GOALS else ""
        check.add(f"  {row['name']}", None, f"{row['tokens_per_second']:.1f} tokens/s, {row['share']:.0%}{goal}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("archive", type=Path)
    parser.add_argument("--logs", type=Path, default=Path("gpu-check-logs"), help="a folder for each stage's output")
    parser.add_argument("--only", nargs="+", choices=["tests", "speed"], default=["tests", "speed"])
    arguments = parser.parse_args()
    arguments.logs.mkdir(parents=True, exist_ok=True)
    for stale in ("kernels.xml", "servers.xml"):
        (arguments.logs / stale).unlink(missing_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        with tarfile.open(arguments.archive) as archive:
            archive.extractall(folder, filter="data")
        emulated = any(folder.glob("lib/libboost_context*"))
        check = Check(folder, arguments.logs.resolve(), patience=5 if emulated else 1)
        if emulated:
            check.add("rehearsal", None, "emulated, on a tiny shape: no figure here says anything of a GPU")
        if "tests" in arguments.only:
            # The emulator needs many minutes for the last, which `make test-emulated` runs.
            run_tests(check, SUITES[:-1] if emulated else SUITES)
        if "speed" in arguments.only:
            shape = folder / "bench/shapes" / ("tiny" if emulated else "qwen3-8b")
            workloads = ["decode", "prefill-2048"] if emulated else [*GOALS, "decode-4096", "prefill-512"]
            run_benchmark(check, shape, workloads, measure_peers(check, shape))
    print("\n".join(f"{name:44}{verdict:6}{detail}" for name, verdict, detail in check.rows))
    sys.exit(any(verdict == "FAIL" for _, verdict, _ in check.rows))


if __name__ == "__main__":
    main()
