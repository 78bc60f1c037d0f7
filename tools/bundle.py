"""Gathers the program and all that it loads into one folder, which runs from anywhere."""

from __future__ import annotations

import json
import re
import shutil
import subprocess
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
ENVIRONMENT = ROOT / ".env"

# UCX and UCC load these by name, from beside their own libraries. The one for CUDA needs only NVIDIA's driver.
MODULES = [
    *(f"ucx/libuct_{name}.so.0" for name in ("cma", "cuda", "ib", "ib_efa", "ib_mlx5", "rdmacm")),
    *(f"ucc/libucc_{name}.so" for name in ("cl_basic", "cl_hier", "ec_cpu", "mc_cpu", "tl_self", "tl_ucp")),
]
# The program loads it from its ../lib for --otlp-traces-endpoint. With gRPC and Protobuf it takes 33 MiB.
TRACES_MODULE = "lib/libestafet_otlp.so"
# These must match the kernel's drivers. Where the system lacks them, UCX skips the modules that need them.
LEFT_TO_THE_SYSTEM = re.compile(r"lib(ibverbs|rdmacm|mlx5|efa|cuda|nvidia-ml)\.so")
# Packages whose code is compiled into the program.
HEADER_PACKAGES = {"libboost-headers", "nlohmann_json", "cutlass"}
# Libraries look for settings under the folder that they were installed in. On another machine, anyone might own that.
NEUTRAL_PREFIX = b"/opt/estafet"


def binutil(name: str, *arguments: object) -> str:
    return subprocess.check_output([str(ENVIRONMENT / "bin" / name), *map(str, arguments)], text=True)


def dynamic_entries(binary: Path, tag: str) -> list[str]:
    return re.findall(rf"\((?:{tag})\).*\[(.*)\]", binutil("readelf", "--dynamic", binary))


def needed_libraries(*programs: Path) -> list[str]:
    """Paths under the environment's lib/. What is not there is glibc's."""
    found = set(MODULES)
    pending = [*programs, *(ENVIRONMENT / "lib" / name for name in MODULES)]
    while pending:
        for name in dynamic_entries(pending.pop(), "NEEDED"):
            path = ENVIRONMENT / "lib" / name
            if name not in found and path.exists() and not LEFT_TO_THE_SYSTEM.match(name):
                found.add(name)
                pending.append(path)
    return sorted(found)


def copy_binary(source: Path, target: Path, replacements: dict[bytes, bytes]) -> None:
    """A replacement has the length of what it replaces, so nothing in the file moves."""
    target.parent.mkdir(parents=True, exist_ok=True)
    binutil("strip", "--strip-debug", "-o", target, source)
    content = target.read_bytes()
    for old, new in replacements.items():
        if len(new) != len(old):
            raise SystemExit(f"cannot package from a folder with as short a name as {ROOT}")
        content = content.replace(old, new)
    target.write_bytes(content)
    target.chmod(0o755)


def copy_licences(files: set[str], folder: Path) -> None:
    """Of each conda package that gave one of `files` or its headers."""
    folder.mkdir(parents=True)
    index = []
    for path in sorted((ENVIRONMENT / "conda-meta").glob("*.json")):
        package = json.loads(path.read_text(encoding="utf-8"))
        if package["name"] not in HEADER_PACKAGES and files.isdisjoint(package["files"]):
            continue
        index.append(f"{package['name']} {package['version']}: {package['license']}\n    {package['url']}\n")
        texts = Path(package["link"]["source"]) / "info/licenses"
        if texts.is_dir():
            shutil.copytree(texts, folder / package["name"])
    shutil.copytree(ENVIRONMENT / "share/licenses/gcc-libs", folder / "gcc-libs")
    (folder / "PACKAGES.txt").write_text("".join(index), encoding="utf-8")


def copy_xgrammar_licences(folder: Path) -> None:
    source = ENVIRONMENT / "_deps/xgrammar"
    folder.mkdir()
    for name, path in {"LICENSE": "LICENSE", "NOTICE": "NOTICE", "LICENSE.dlpack": "3rdparty/dlpack/LICENSE"}.items():
        shutil.copyfile(source / path, folder / name)
    opening_comment = (source / "3rdparty/picojson/picojson.h").read_bytes().partition(b"#pragma")[0]
    (folder / "LICENSE.picojson").write_bytes(opening_comment)


def make_bundle(program: Path, folder: Path, *others: Path, traces: bool = False) -> None:
    """Fills `folder` with bin/, lib/ and share/. `others` are programs that go beside it."""
    targets = {each: folder / "bin" / each.name for each in (program, *others)}
    if traces:
        targets[program.resolve().parents[1] / TRACES_MODULE] = folder / TRACES_MODULE
    prefix = bytes(ENVIRONMENT.resolve())
    neutral = {prefix: NEUTRAL_PREFIX.ljust(len(prefix), b"/")}
    for each, target in targets.items():
        (search_path,) = (entry.encode() for entry in dynamic_entries(each, "RUNPATH|RPATH"))
        copy_binary(each, target, {search_path: b"$ORIGIN/../lib".ljust(len(search_path), b"\0"), **neutral})
    libraries = needed_libraries(*targets)
    for name in libraries:
        copy_binary(ENVIRONMENT / "lib" / name, folder / "lib" / name, neutral)
    copy_licences({"ssl/cacert.pem", *(f"lib/{name}" for name in libraries)}, folder / "share/licenses")
    copy_xgrammar_licences(folder / "share/licenses/xgrammar")
    shutil.copyfile(ROOT / "LICENSE", folder / "share/licenses/LICENSE")
    for path in (ENVIRONMENT / "ssl/cacert.pem", ROOT / "deploy/grafana-dashboard.json"):
        shutil.copyfile(path, folder / "share" / path.name)
