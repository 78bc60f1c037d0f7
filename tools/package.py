"""Makes the archive and the wheel, or installs the program. It is also the build backend that pip calls."""

from __future__ import annotations

import argparse
import base64
import hashlib
import os
import re
import shutil
import stat
import subprocess
import tarfile
import tempfile
import zipfile
from pathlib import Path

from bundle import ROOT, make_bundle

PROGRAM = ROOT / "build/bin/estafet"
VERSION = re.findall(r"project\(estafet VERSION (\S+)", (ROOT / "CMakeLists.txt").read_text(encoding="utf-8"))[0]
# By the machine's number in an ELF header.
ARCHITECTURES = {62: "x86_64", 183: "aarch64"}
METADATA = f"""\
Metadata-Version: 2.1
Name: estafet
Version: {VERSION}
Summary: An LLM inference server for CPUs and NVIDIA GPUs that takes vLLM's flags and answers its API
License: Apache-2.0
Requires-Python: >=3.9
"""
LAUNCHER = """\
import os
import sys


def main():
    program = os.path.join(os.path.dirname(__file__), "bin", "estafet")
    os.execv(program, [program, *sys.argv[1:]])


if __name__ == "__main__":
    main()
"""


def architecture_of(bundle: Path) -> str:
    with (bundle / "bin/estafet").open("rb") as program:
        return ARCHITECTURES[int.from_bytes(program.read(20)[18:], "little")]


def write_archive(bundle: Path, folder: Path) -> Path:
    def without_owner(member: tarfile.TarInfo) -> tarfile.TarInfo:
        member.uid = member.gid = 0
        member.uname = member.gname = ""
        member.mode = 0o755 if member.mode & stat.S_IXUSR else 0o644
        return member

    name = f"estafet-{VERSION}-linux-{architecture_of(bundle)}"
    path = folder / f"{name}.tar.gz"
    with tarfile.open(path, "w:gz", compresslevel=6) as archive:
        archive.add(bundle, name, filter=without_owner)
    return path


def write_wheel(bundle: Path, folder: Path) -> Path:
    info = f"estafet-{VERSION}.dist-info"
    # The glibc is that of environment.yml's sysroot.
    tag = f"py3-none-manylinux_2_28_{architecture_of(bundle)}"
    texts = {
        "estafet/__init__.py": "",
        "estafet/__main__.py": LAUNCHER,
        f"{info}/METADATA": METADATA,
        f"{info}/WHEEL": f"Wheel-Version: 1.0\nGenerator: estafet\nRoot-Is-Purelib: false\nTag: {tag}\n",
        f"{info}/entry_points.txt": "[console_scripts]\nestafet = estafet.__main__:main\n",
    }
    path = folder / f"estafet-{VERSION}-{tag}.whl"
    record = [f"{info}/RECORD,,\n"]
    with zipfile.ZipFile(path, "w") as wheel:

        def add(name: str, content: bytes, executable: bool = False) -> None:
            member = zipfile.ZipInfo(name)
            member.external_attr = (stat.S_IFREG | (0o755 if executable else 0o644)) << 16
            wheel.writestr(member, content, zipfile.ZIP_DEFLATED)
            digest = base64.urlsafe_b64encode(hashlib.sha256(content).digest()).decode().rstrip("=")
            record.append(f"{name},sha256={digest},{len(content)}\n")

        for file in sorted(filter(Path.is_file, bundle.rglob("*"))):
            add(f"estafet/{file.relative_to(bundle)}", file.read_bytes(), bool(file.stat().st_mode & stat.S_IXUSR))
        for name, text in texts.items():
            add(name, text.encode())
        add(f"{info}/RECORD", "".join(record).encode())
    return path


def install(bundle: Path, prefix: Path) -> Path:
    """The libraries stay in a folder of their own, where no other program finds them."""
    home, link = prefix / "lib/estafet", prefix / "bin/estafet"
    if home.exists():
        shutil.rmtree(home)
    shutil.copytree(bundle, home)
    link.parent.mkdir(exist_ok=True)
    link.unlink(missing_ok=True)
    link.symlink_to(os.path.relpath((home / "bin/estafet").resolve(), link.parent.resolve()))
    return link


def build_wheel(wheel_directory: str, config_settings: object = None, metadata_directory: object = None) -> str:
    # The build runs a pip of its own, which must see neither this one's isolation nor its backend.
    private = ("PYTHON", "_PYPROJECT_HOOKS", "PEP517", "PIP_BUILD_TRACKER", "_PIP")
    variables = {name: value for name, value in os.environ.items() if not name.startswith(private)}
    subprocess.run(["make", "build"], cwd=ROOT, env=variables, check=True)
    with tempfile.TemporaryDirectory() as scratch:
        make_bundle(PROGRAM, Path(scratch), traces=True)
        return write_wheel(Path(scratch), Path(wheel_directory)).name


def build_sdist(sdist_directory: str, config_settings: object = None) -> str:
    name = f"estafet-{VERSION}"
    path = Path(sdist_directory).resolve() / f"{name}.tar.gz"
    options = [f"--prefix={name}/", f"--add-virtual-file={name}/PKG-INFO:{METADATA}", f"--output={path}"]
    subprocess.run(["git", "archive", *options, "HEAD"], cwd=ROOT, check=True)
    return path.name


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--program", type=Path, default=PROGRAM)
    parser.add_argument("--output", type=Path, help="a folder for the archive and the wheel")
    parser.add_argument("--prefix", type=Path, help="install under this folder")
    options = parser.parse_args()
    if not options.output and not options.prefix:
        parser.error("give --output or --prefix")
    with tempfile.TemporaryDirectory() as scratch:
        bundle = Path(scratch) / "estafet"
        make_bundle(options.program, bundle, traces=True)
        if options.output:
            options.output.mkdir(parents=True, exist_ok=True)
            print(write_archive(bundle, options.output))
            print(write_wheel(bundle, options.output))
        if options.prefix:
            try:
                print(install(bundle, options.prefix.expanduser()))
            except OSError as error:
                raise SystemExit(f"cannot install: {error}. Choose another folder with PREFIX") from error


if __name__ == "__main__":
    main()
