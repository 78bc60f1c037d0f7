"""llama.cpp's converter, quantiser and server, as the source and the reference of GGUF files."""

import json
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import httpx
from huggingface_hub import hf_hub_download

from harness.packages import LLAMA_CPP_AS_BUILT, llama_cpp_program, llama_cpp_source
from harness.process import DEADLINE, ROOT, free_port, wait_until


def convert_all(requirement: str, jobs: list[dict[str, object]]) -> None:
    """In one process, as its imports are slow and it has its own `gguf`. harness/conversion.py describes a job."""
    source = llama_cpp_source(requirement)
    search_path = [source / "gguf-py", source, ROOT / "tests"]
    start = f"import sys; sys.path[:0] = {list(map(str, search_path))}; import harness.conversion as c; c.main()"
    listed = json.dumps(jobs, default=str)
    result = subprocess.run([sys.executable, "-c", start], input=listed, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr[-3000:]


def run_program(name: str, *arguments: object, timeout: float = DEADLINE) -> str:
    command = [str(llama_cpp_program(name)), *map(str, arguments)]
    result = subprocess.run(command, capture_output=True, text=True, errors="replace", timeout=timeout)
    assert result.returncode == 0, result.stderr[-3000:]
    return result.stdout


def quantize(source: Path, kind: str, *flags: object) -> Path:
    path = source.with_name(f"{source.stem}-{kind}.gguf")
    run_program("llama-quantize", *flags, source, path, kind, 1)
    return path


def convert_from_hub(model: str, folder: Path) -> Path:
    """As bfloat16, for a model in one file."""
    for name in ("config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors"):
        (folder / name).symlink_to(hf_hub_download(model, name))
    convert_all(LLAMA_CPP_AS_BUILT, [{"folder": folder, "flags": ["--outtype", "bf16"]}])
    assert not (folder / "error.txt").exists(), (folder / "error.txt").read_text()
    return folder / "model.gguf"


def kept_gguf(model: str, kind: str) -> Path:
    """Quantised without an importance matrix. That takes minutes, so the file is kept in the build folder."""
    path = ROOT / "build/packages" / f"{Path(model).name}-{kind}.gguf"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as folder:
            whole = convert_from_hub(model, Path(folder))
            partial = whole.with_name(path.name)
            run_program("llama-quantize", whole, partial, kind, timeout=10 * DEADLINE)
            partial.rename(path)
    return path


def sampled_continuation(model: Path, prompt: list[int], count: int) -> tuple[list[int], list[float]]:
    """Tokens and their logprobs, with keys and values in float32."""
    port = free_port()
    flags = ["--model", model, "--host", "127.0.0.1", "--port", port, "--threads", 1, "--parallel", 1, "--offline"]
    flags += ["--ctx-size", 512, "--flash-attn", "off", "-ctk", "f32", "-ctv", "f32", "--no-warmup", "--fit", "off"]
    log = model.with_suffix(".log")
    with (
        log.open("w") as output,
        httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=DEADLINE, trust_env=False) as client,
        subprocess.Popen([llama_cpp_program("llama-server"), *map(str, flags)], stdout=output, stderr=output) as server,
    ):

        def is_ready() -> bool:
            assert server.poll() is None, log.read_text(errors="replace")[-3000:]
            with suppress(httpx.TransportError):
                return client.get("/health").is_success
            return False

        try:
            wait_until(is_ready, "llama-server", interval=0.1)
            body = {"prompt": prompt, "n_predict": count, "n_probs": 1, "seed": 1, "temperature": 1, "ignore_eos": True}
            chosen = client.post("/completion", json=body).raise_for_status().json()["completion_probabilities"]
        finally:
            server.kill()
    assert len(chosen) == count
    return [token["id"] for token in chosen], [token["logprob"] for token in chosen]
