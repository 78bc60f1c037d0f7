"""The memory that the weights take in one server, in `estafet up` and with -dp 2. `make bench-memory` runs it."""

import argparse
import re
from dataclasses import dataclass
from pathlib import Path

import psutil

from harness import ROOT, Server, wait_until
from harness.measuring import DUMMY, NO_DRAFTS, SHAPE, logs_only_on_failure, random_request, report
from harness.split import ROUTE

FLAGS = ["--max-model-len", "64", "--kv-cache-memory-bytes", "64M", "--skip-tokenizer-init"]
LAYOUTS = {"serve": ["serve"], "up": ["up", "--prefill", "1", "--decode", "1"], "serve -dp 2": ["serve", "-dp", "2"]}
PRECISIONS = {"bfloat16": [], "int4": ["-q", "int4"]}
MIB = 2**20


@dataclass
class Memory:
    proportional: int  # PSS
    shared_mapped: int  # of the shared weights, in each process that maps them
    shared_in_huge_pages: int


def memory_of(server: Server) -> Memory:
    """Of all its processes."""
    memory = Memory(0, 0, 0)
    parent = psutil.Process(server.pid)
    for process in [parent, *parent.children(recursive=True)]:
        for mapping in re.split(r"\n(?=[0-9a-f]+-)", Path(f"/proc/{process.pid}/smaps").read_text()):
            sizes = {name: int(size) * 1024 for name, size in re.findall(r"(\w+): +(\d+) kB", mapping)}
            memory.proportional += sizes["Pss"]
            if "memfd:estafet-weights" in mapping:
                memory.shared_mapped += sizes["Rss"]
                memory.shared_in_huge_pages += sizes["ShmemPmdMapped"]
    return memory


def load_times(server: Server) -> list[str]:
    return re.findall(r"Loaded .* in (\S+ s)", server.log)


def report_restart(server: Server) -> None:
    psutil.Process(server.pid).children()[0].kill()
    wait_until(lambda: len(load_times(server)) == 3)
    report(f"  an instance loads in {load_times(server)[0]} at first, and in {load_times(server)[2]} when it restarts")


def measure(model: list[str]) -> None:
    """The weights take what a layout needs beyond its needs for a model of almost no size."""
    fixed = {}
    for layout, command in LAYOUTS.items():
        with Server(*command, ROOT / "bench/shapes/tiny", *DUMMY, *FLAGS) as server:
            fixed[layout] = memory_of(server).proportional
    for precision, flags in PRECISIONS.items():
        weights = {}
        for layout, command in LAYOUTS.items():
            with Server(*command, *model, *flags, *FLAGS) as server:
                memory = memory_of(server)
                weights[layout] = memory.proportional - fixed[layout]
                huge = memory.shared_in_huge_pages / max(memory.shared_mapped, 1)
                report(
                    f"{precision}, {layout}: {memory.proportional / MIB:.0f} MiB in all, "
                    f"{weights[layout] / MIB:.0f} MiB for weights ({weights[layout] / weights['serve']:.2f}x)"
                    + (f", {huge:.1%} of them in huge pages" if memory.shared_mapped else "")
                )
                server.post_ok(ROUTE, random_request(4, 1))
                if layout == "up":
                    report_restart(server)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", help="a checkpoint (default: made-up weights in the shape of Qwen3-0.6B)")
    arguments = parser.parse_args()
    with logs_only_on_failure():
        measure([arguments.model, *NO_DRAFTS] if arguments.model else [str(SHAPE), *DUMMY])
