"""Prints each GPU kernel's registers and matrix instructions from a program's machine code. Fails on a spill."""

import argparse
import os
import re
import subprocess
import sys
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

TOOLKIT = Path(__file__).resolve().parents[1] / ".env-cuda/bin"
INSTRUCTIONS = ("HMMA", "HGMMA", "LDSM", "LDGSTS", "UTMALDG")
# Its stack is that of the library's sine of a large angle, and it runs once a step.
COLD = {"RopeTable"}
# The bytes that may wait in local memory while a kernel's loop runs. Latent attention's sums fill the registers.
PARKED = {"RowAttention": 8}
# The instruction that a kernel exists for.
EXPECTED = {
    "Product": "HMMA",
    "PagedAttention": "HMMA",
    "PackedAttention": "HMMA",
    "RowAttention": "HMMA",
    "ScoreRows": "HMMA",
    "CUTLASS": "HGMMA",
}


@dataclass
class Kernel:
    name: str
    architecture: str
    registers: int
    stack: int
    instructions: Counter[str] = field(default_factory=Counter)
    spills_in_loop: bool = False

    def faults(self) -> list[str]:
        kind = self.name.split()[0]
        found = []
        if self.stack > PARKED.get(kind, 0) and kind not in COLD:
            found.append(f"keeps {self.stack} bytes in local memory")
        if self.spills_in_loop:
            found.append("uses local memory in its loop of matrix instructions")
        if kind in EXPECTED and not self.instructions[EXPECTED[kind]]:
            found.append(f"has no {EXPECTED[kind]}")
        return [f"{self.name} for {self.architecture} {fault}" for fault in found]


def dump(program: Path, option: str) -> list[tuple[str, str]]:
    """Each architecture, with cuobjdump's text for it."""
    variables = os.environ | {"NVDISASM_PATH": str(TOOLKIT)}
    text = subprocess.check_output([TOOLKIT / "cuobjdump", option, program], text=True, env=variables)
    parts = re.split(r"^arch = (sm_\w+)$", text, flags=re.MULTILINE)
    return list(zip(parts[1::2], parts[2::2], strict=True))


def short_name(symbol: str) -> str:
    own = re.match(r"_ZN7estafet4cuda3runINS0_(\d+)(\w+)", symbol)
    if not own:
        return "CUTLASS " + ("to float32" if "LinearCombinationIffff" in symbol else "to bfloat16")
    name, rest = own[2][: int(own[1])], own[2][int(own[1]) :]
    if "CodedWeights" in rest:
        name += " coded"
    variant = re.match(r"ILi(\d+)E(Lb1)?", rest)
    option = " fp8" if name == "PagedAttention" else " with norm"
    return f"{name} {variant[1]}{option if variant[2] else ''}" if variant else name


def spills_in_loop(code: str) -> bool:
    """Whether the innermost loop around any matrix instruction touches local memory."""
    lines = [(int(address, 16), text) for address, text in re.findall(r"/\*([0-9a-f]{4,})\*/ +([^;]*);", code)]
    jumps = [(re.search(r"\bBRA\b.*0x([0-9a-f]+)", text), address) for address, text in lines]
    loops = [range(int(jump[1], 16), end) for jump, end in jumps if jump]
    hot = {
        min((loop for loop in loops if address in loop), key=len, default=range(0))
        for address, text in lines
        if "HMMA" in text
    }
    return any(address in loop for address, text in lines if re.search(r"\b(LDL|STL)\b", text) for loop in hot)


def read_kernels(program: Path) -> list[Kernel]:
    kernels = {}
    for architecture, text in dump(program, "--dump-resource-usage"):
        for symbol, registers, stack in re.findall(r"Function (\w+):\s+REG:(\d+) STACK:(\d+)", text):
            kernels[architecture, symbol] = Kernel(short_name(symbol), architecture, int(registers), int(stack))
    for architecture, text in dump(program, "--dump-sass"):
        parts = re.split(r"Function : (\w+)", text)
        for symbol, code in zip(parts[1::2], parts[2::2], strict=True):
            kernels[architecture, symbol].instructions.update(re.findall(r"\*/\s+(?:@!?\w+ +)?([A-Z][A-Z0-9]+)", code))
            kernels[architecture, symbol].spills_in_loop = spills_in_loop(code)
    return sorted(kernels.values(), key=lambda kernel: (kernel.architecture, kernel.name))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", type=Path)
    kernels = read_kernels(parser.parse_args().program)
    print(f"{'Kernel':32}" + "".join(f"{title:>10}" for title in ("registers", "stack", "all", *INSTRUCTIONS)))
    for kernel in kernels:
        counts = [kernel.instructions.total(), *(kernel.instructions[name] for name in INSTRUCTIONS)]
        figures = "".join(f"{figure:10}" for figure in (kernel.registers, kernel.stack, *counts))
        print(f"{kernel.architecture:8}{kernel.name:24}{figures}")
    faults = [fault for kernel in kernels for fault in kernel.faults()] if kernels else ["it has no GPU kernels"]
    sys.exit("\n".join(faults) or None)


if __name__ == "__main__":
    main()
