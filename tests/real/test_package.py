"""Each way of installing gives a program that serves without the checkout and its environment."""

import os
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import psutil
import pytest

from harness import ROOT, Server, binary, free_port
from harness.split import ROUTE, answer, random_prompt, request_for

pytestmark = pytest.mark.slow


def call(*command):
    subprocess.run([str(word) for word in command], check=True)


@pytest.fixture(scope="module")
def packaged(tmp_path_factory):
    folder = tmp_path_factory.mktemp("packaged")
    call(sys.executable, ROOT / "tools/package.py", "--program", binary(), "--output", folder, "--prefix", folder)
    return folder


def pip_install(folder, requirement):
    call(sys.executable, "-m", "venv", "--without-pip", folder)
    call(sys.executable, "-m", "pip", "--python", folder / "bin/python", "install", "--no-cache-dir", requirement)
    return folder / "bin"


def check_serves(programs, home, model, monkeypatch):
    """`home` is the folder that the installed files are in."""
    monkeypatch.setenv("ESTAFET_BIN_DIR", str(programs))
    flags = ["--kv-cache-memory-bytes", "64M", "--otlp-traces-endpoint", f"127.0.0.1:{free_port()}"]
    with Server("up", model, "--tensor-parallel-size", 2, *flags, env={"no_proxy": "127.0.0.1"}) as server:
        body = request_for(random_prompt(70, seed=1))
        assert answer(server.post_ok(ROUTE, body)) == answer(server.post_ok(ROUTE, {**body, "cache_salt": "again"}))
        assert server.metric("estafet_router_split_legs_total") == 2
        processes = [psutil.Process(server.pid), *psutil.Process(server.pid).children(recursive=True)]
        loaded = {Path(area.path) for process in processes for area in process.memory_maps() if ".so" in area.path}
    assert {"libuct_cma.so.0", "libucc_tl_ucp.so"} <= {path.name for path in loaded if path.is_relative_to(home)}
    strangers = [
        path for path in loaded if not path.is_relative_to(home) and path.parts[1] not in ("usr", "lib", "lib64")
    ]
    assert not strangers


def test_the_archive(packaged, tiny_model, tmp_path, monkeypatch):
    with tarfile.open(next(packaged.glob("*.tar.gz"))) as archive:
        archive.extractall(tmp_path, filter="data")
    home = next(tmp_path.iterdir()).rename(tmp_path / "moved elsewhere")
    check_serves(home / "bin", home, tiny_model, monkeypatch)
    environment = os.fsencode((ROOT / ".env").resolve())
    assert not [path for path in home.glob("lib/**/*.so*") if environment in path.read_bytes()]
    assert not list(home.glob("lib/**/libcuda*")), "NVIDIA's libraries are the system's"
    assert (home / "share/licenses/ucx/LICENSE").exists() and (home / "share/cacert.pem").exists()


def test_make_install(packaged, tiny_model, monkeypatch):
    check_serves(packaged / "bin", packaged, tiny_model, monkeypatch)


def test_the_wheel(packaged, tiny_model, tmp_path, monkeypatch):
    check_serves(pip_install(tmp_path, next(packaged.glob("*.whl"))), tmp_path, tiny_model, monkeypatch)


@pytest.mark.timeout(3600)
def test_a_git_url(tiny_model, tmp_path, monkeypatch):
    """pip builds HEAD in a clone, with an environment of its own, and then deletes both."""
    call("git", "clone", ROOT, tmp_path / "origin")
    programs = pip_install(tmp_path / "venv", f"git+file://{tmp_path}/origin")
    shutil.rmtree(tmp_path / "origin")
    check_serves(programs, tmp_path, tiny_model, monkeypatch)
