"""Packs the program, the kernel tests, the end-to-end tests and the test runner for tools/gpu_check.py."""

import argparse
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

from bundle import ROOT, make_bundle

LARGEST_BYTES = 55 << 20
# What the tests import, beside what comes with PyTorch and transformers. Their builds suit any Python from 3.12 on.
PACKAGES = ("pytest", "pytest-timeout", "pytest-xdist", "httpx", "prometheus-client", "psutil")
SOURCES = (
    "pyproject.toml",
    "bench/shapes",
    "tests/conftest.py",
    "tests/e2e",
    "tests/families",
    "tests/harness",
    "tests/real",
    "tools",
)


def copy_sources(folder: Path) -> None:
    for name in SOURCES:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        if (ROOT / name).is_dir():
            shutil.copytree(ROOT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__"))
        else:
            shutil.copyfile(ROOT / name, folder / name)


def install_packages(folder: Path) -> None:
    uv = Path(sys.executable).with_name("uv")
    options = ["--quiet", "--python", sys.executable, "--python-version", "3.12", "--target", str(folder)]
    constraints = ["--constraints", str(ROOT / "tests/requirements.txt")]
    subprocess.run([uv, "pip", "install", *options, *constraints, *PACKAGES], check=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("archive", type=Path)
    parser.add_argument("--emulated", action="store_true", help="pack the emulated programs, for a rehearsal")
    arguments = parser.parse_args()
    programs = ("estafet-emulated", "cuda_test") if arguments.emulated else ("estafet", "gpu_test")
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        make_bundle(ROOT / "build/bin" / programs[0], folder, ROOT / "build/bin" / programs[1])
        for built, name in zip(programs, ("estafet", "gpu_test"), strict=True):
            (folder / "bin" / built).rename(folder / "bin" / name)
        copy_sources(folder)
        install_packages(folder / "python")
        with tarfile.open(arguments.archive, "w:xz", preset=1) as archive:
            archive.add(folder, ".")
    size = arguments.archive.stat().st_size
    print(f"{arguments.archive}: {size / 2**20:.1f} MiB")
    if size > LARGEST_BYTES:
        sys.exit(f"that is past the limit of {LARGEST_BYTES >> 20} MiB")


if __name__ == "__main__":
    main()
