"""Runs the fuzzers one after another: `make fuzz ARGS="--seconds 600 jinja"`.

Each keeps its corpus in build/fuzz/corpus/NAME. An input that fails is saved as build/fuzz/NAME-crash-HASH, and
build/fuzz/bin/NAME_fuzzer FILE replays it.
"""

import argparse
import os
import subprocess
import sys
from pathlib import Path

from seeds import SEEDS

ROOT = Path(__file__).resolve().parents[2]


def run_fuzzer(build: Path, name: str, seconds: int) -> bool:
    corpus = build / "corpus" / name
    corpus.mkdir(parents=True, exist_ok=True)
    for index, seed in enumerate(SEEDS[name]()):
        (corpus / f"seed-{index}").write_bytes(seed)
    options = [f"-max_total_time={seconds}", "-max_len=8192", "-timeout=120", "-malloc_limit_mb=1024", "-verbosity=0"]
    options += [f"-artifact_prefix={build / name}-", "-print_final_stats=1", "-print_funcs=0"]
    print(f"=== {name}", flush=True)
    command = [str(build / "bin" / f"{name}_fuzzer"), str(corpus), *options]
    return subprocess.run(command, env={"UBSAN_OPTIONS": "print_stacktrace=1", **os.environ}).returncode == 0


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", choices=list(SEEDS), help="default: all")
    parser.add_argument("--seconds", type=int, default=120, help="for each")
    parser.add_argument("--build", type=Path, default=ROOT / "build/fuzz")
    options = parser.parse_args()
    failed = [name for name in options.names or SEEDS if not run_fuzzer(options.build, name, options.seconds)]
    if failed:
        sys.exit(f"findings in: {', '.join(failed)}")


if __name__ == "__main__":
    main()
