#!/usr/bin/env python3
"""Checks and measures Estafet on this host's GPUs, in parts of under 8 minutes each, and prints one table.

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
MIXTURE_GOALS = {"decode": 0.7, "serve-128": 0.6}
# The tests of each part that is nothing else, under tests/. One GPU is enough, since ranks may share it.
SERVER_PARTS = {
    "ranks": ["e2e/test_gpu_ranks.py", "real/test_gpu_layouts.py"],
    "families": ["real/test_gpu_families.py"],
    "weights": ["e2e/test_gpu_weights.py"],
    "mixers": ["e2e/test_gpu_mixers.py"],
    "drafters": ["e2e/test_draft_heads.py"],
}
PARTS = ["dense", "dense-speed", *SERVER_PARTS, "mixture-speed"]
# The most seconds for each stage. With the unpacking, those of a part stay under 8 minutes.
KERNEL_SECONDS, DENSE_SECONDS, SERVER_SECONDS = 120, 330, 450
PEER_SECONDS, BENCHMARK_SECONDS = 60, 390


@dataclass
class Check:
    folder: Path
    logs: Path
    emulated: bool
    rows: list[tuple[str, str, str]] = field(default_factory=list)

    def add(self, name: str, passed: bool | None, detail: str) -> None:
        """None is a figure, which neither passes nor fails."""
        self.rows.append((name, {True: "pass", False: "FAIL", None: ""}[passed], detail))

    def shape(self, name: str, rehearsed: str) -> Path:
        return self.folder / "bench/shapes" / (rehearsed if self.emulated else name)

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
                outcome = f"status {child.wait(seconds * (5 if self.emulated else 1))}"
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


def run_kernel_tests(check: Check) -> None:
    report = check.logs / "kernels.xml"
    report.unlink(missing_ok=True)
    check.run("kernels", ["bin/gpu_test", f"--gtest_output=xml:{report}"], KERNEL_SECONDS)
    check.add_tests(report)


def run_server_tests(check: Check, stage: str, files: Sequence[str], seconds: float) -> None:
    report = check.logs / f"{stage}.xml"
    report.unlink(missing_ok=True)
    workers = min(len(os.sched_getaffinity(0)), 6)
    options = ["-p", "xdist.plugin", "-p", "pytest_timeout", "-n", workers, "-q", f"--junitxml={report}"]
    if not check.emulated:
        options += ["-k", "not does_not_fit"]  # it needs a GPU with little memory
    check.run(stage, [sys.executable, "-m", "pytest", *options, *(f"tests/{file}" for file in files)], seconds)
    check.add_tests(report)


def measure_peers(check: Check, shape: Path) -> dict[str, float]:
    report = check.logs / "peers.json"
    if not check.run("peers", [sys.executable, "tools/gpu_peers.py", shape, report], PEER_SECONDS):
        return {}
    figures: dict[str, float] = json.loads(report.read_text())
    for name, figure in figures.items():
        check.add(f"  {name}", None, f"{figure:.4g}")
    return figures


def run_benchmark(
    check: Check, stage: str, arguments: Sequence[object], goals: dict[str, float], peak: float | None
) -> None:
    path = check.logs / f"{stage}.json"
    command = ["bin/estafet", "bench", "workloads", *arguments, "--device", "cuda", "--skip-tokenizer-init"]
    command += ["--load-format", "dummy", "--json", path, *(["--peak-tflops", peak] if peak else [])]
    if not check.run(stage, command, BENCHMARK_SECONDS):
        return
    report: dict[str, Any] = json.loads(path.read_text())
    machine = report["roofline"]
    ceilings = f"{machine['read_gb_per_second']:.4g} GB/s, {machine['bfloat16_gflops'] / 1000:.4g} TFLOP/s"
    check.add(f"  {machine['instruction_set']}", None, ceilings)
    for row in report["workloads"]:
        goal = f" (goal {goals[row['name']]:.0%})" if row["name"] in goals else ""
        check.add(f"  {row['name']}", None, f"{row['tokens_per_second']:.1f} tokens/s, {row['share']:.0%}{goal}")


def measure_dense(check: Check) -> None:
    shape = check.shape("qwen3-8b", rehearsed="tiny")
    workloads = ["decode", "prefill-2048"] if check.emulated else [*GOALS, "decode-4096", "prefill-512"]
    arguments = [shape, "--workloads", *workloads]
    run_benchmark(check, "dense-speed", arguments, GOALS, measure_peers(check, shape).get("product TFLOP/s"))


def measure_mixture(check: Check) -> None:
    shape = check.shape("qwen3-30b-a3b", rehearsed="tiny-mixture")
    workloads = ["decode"] if check.emulated else list(MIXTURE_GOALS)
    run_benchmark(check, "mixture-speed", [shape, "--workloads", *workloads], MIXTURE_GOALS, None)


def run_part(check: Check, part: str) -> None:
    if part == "dense":
        # The emulator needs many minutes for the last, which `make test-emulated` runs.
        suites = ["gpu", "split"] if check.emulated else ["gpu", "split", "same_answer"]
        run_kernel_tests(check)
        run_server_tests(check, part, [f"e2e/test_{suite}.py" for suite in suites], DENSE_SECONDS)
    elif part == "dense-speed":
        measure_dense(check)
    elif part == "mixture-speed":
        measure_mixture(check)
    else:
        run_server_tests(check, part, SERVER_PARTS[part], SERVER_SECONDS)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("archive", type=Path)
    parser.add_argument("--logs", type=Path, default=Path("gpu-check-logs"), help="a folder for each stage's output")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS, help="all of them by default")
    arguments = parser.parse_args()
    arguments.logs.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        with tarfile.open(arguments.archive) as archive:
            archive.extractall(folder, filter="data")
        emulated = any(folder.glob("lib/libboost_context*"))
        check = Check(folder, arguments.logs.resolve(), emulated)
        if emulated:
            check.add("rehearsal", None, "emulated, on a tiny shape: no figure here says anything of a GPU")
        for part in dict.fromkeys(arguments.parts):
            run_part(check, part)
    print("\n".join(f"{name:44}{verdict:6}{detail}" for name, verdict, detail in check.rows))
    sys.exit(any(verdict == "FAIL" for _, verdict, _ in check.rows))


if __name__ == "__main__":
    main()
