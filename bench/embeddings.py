"""Embedding throughput beside ONNX Runtime, sentence-transformers and llama.cpp. `make bench-embeddings` runs it.

All get the same threads and the same texts of mixed length, and go from text to normalised vectors. Estafet and
llama.cpp do so over HTTP, and the other two in this process. Each peer first tries several settings, and keeps its
fastest. Then they take turns, so that the machine's drift cancels.
"""

import argparse
import base64
import os
import random
import re
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

import httpx
import numpy as np
import psutil
from huggingface_hub import hf_hub_download, snapshot_download
from numpy.typing import NDArray
from tokenizers import Tokenizer

from harness import ROOT, free_port, serve, wait_until
from harness.llama_cpp import convert_all
from harness.measuring import logs_only_on_failure, report
from harness.packages import LLAMA_CPP_AS_BUILT
from harness.pooling import embed

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
ONNX_EXPORT = "Xenova/all-MiniLM-L6-v2"
MOST_TOKENS = 256
KEPT = ROOT / "build/packages/all-MiniLM-L6-v2"

type Vectors = NDArray[np.float32]
type Embedder = Callable[[list[str]], Vectors]
type Settings = dict[str, Embedder]


def load_tokenizer() -> Any:
    tokenizer = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json"))
    tokenizer.no_padding()
    tokenizer.no_truncation()
    return tokenizer


def mixed_texts(count: int) -> list[str]:
    """Runs of the licence's words. Their lengths are spread evenly in the logarithm, from a query to a passage."""
    words = re.findall(r"[A-Za-z]+[,.]?", (ROOT / "LICENSE").read_text())
    rng = random.Random(0)
    lengths = [round(4 * 45 ** rng.random()) for _ in range(count)]
    return [" ".join(words[rng.randrange(len(words) - length) :][:length]) for length in lengths]


def sentence_transformers_settings(threads: int) -> Settings:
    import torch
    from sentence_transformers import SentenceTransformer

    torch.set_num_threads(threads)
    model = SentenceTransformer(MODEL, device="cpu")
    return {f"batches of {size}": partial(model.encode, batch_size=size) for size in (4, 8, 16, 32)}


def onnx_graphs(quantized: bool) -> dict[str, Path]:
    """The published export, and the same with attention, LayerNorm and GELU fused by ONNX Runtime's own optimiser."""
    fused, rounded = KEPT / "fused.onnx", KEPT / "fused-int8.onnx"
    if not rounded.exists():
        import onnx
        from onnxruntime.quantization import quantize_dynamic
        from onnxruntime.transformers.optimizer import optimize_model

        KEPT.mkdir(parents=True, exist_ok=True)
        exported = hf_hub_download(ONNX_EXPORT, "onnx/model.onnx")
        optimize_model(exported, "bert", num_heads=12, hidden_size=384).save_model_to_file(str(fused))
        quantize_dynamic(fused, rounded, extra_options={"DefaultTensorType": onnx.TensorProto.FLOAT})
    published = hf_hub_download(ONNX_EXPORT, "onnx/model_quantized.onnx" if quantized else "onnx/model.onnx")
    return {"as published": Path(published), "fused": rounded if quantized else fused}


def onnx_runtime_settings(threads: int, quantized: bool) -> Settings:
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    tokenizer = load_tokenizer()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads

    def run(session: Any, size: int, texts: list[str]) -> Vectors:
        """Texts of like length share a batch, so there is little padding."""
        encoded = [each.ids for each in tokenizer.encode_batch_fast(texts)]
        order = np.argsort([len(ids) for ids in encoded])
        vectors = np.empty((len(texts), 384), np.float32)
        for first in range(0, len(order), size):
            batch = order[first : first + size]
            ids = np.zeros((len(batch), len(encoded[batch[-1]])), np.int64)
            for row, index in enumerate(batch):
                ids[row, : len(encoded[index])] = encoded[index]
            mask = np.sign(ids)
            states = session.run(None, {"input_ids": ids, "attention_mask": mask, "token_type_ids": 0 * ids})[0]
            vectors[batch] = (mask[:, None].astype(np.float32) @ states)[:, 0]
        vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
        return vectors

    sessions = {name: onnxruntime.InferenceSession(path, options) for name, path in onnx_graphs(quantized).items()}
    return {
        f"{name}, batches of {size}": partial(run, session, size)
        for name, session in sessions.items()
        for size in (1, 4, 16)
    }


def converted(kind: str) -> Path:
    path = KEPT / f"{kind}.gguf"
    if not path.exists():
        KEPT.mkdir(parents=True, exist_ok=True)
        source = Path(snapshot_download(MODEL, allow_patterns=["*.json", "vocab.txt", "model.safetensors"]))
        with tempfile.TemporaryDirectory(dir=KEPT) as name:
            folder = Path(name)
            for file in source.iterdir():
                (folder / file.name).symlink_to(file)
            convert_all(LLAMA_CPP_AS_BUILT, [{"folder": folder, "flags": ["--outtype", kind]}])
            assert not (folder / "error.txt").exists(), (folder / "error.txt").read_text()
            (folder / "model.gguf").rename(path)
    return path


@contextmanager
def llama_server(program: Path, kind: str, threads: int, slots: int, attention: str) -> Iterator[Embedder]:
    port = free_port()
    flags = ["--model", converted(kind), "--host", "127.0.0.1", "--port", port, "--offline", "--embeddings"]
    flags += ["--threads", threads, "--parallel", slots, "--ctx-size", MOST_TOKENS * slots, "--flash-attn", attention]
    flags += ["--batch-size", 512, "--ubatch-size", 512, "--cache-ram", 0, "--log-disable"]
    command = [str(program), *map(str, flags)]
    with (
        httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=120, trust_env=False) as client,
        subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server,
    ):

        def is_ready() -> bool:
            assert server.poll() is None, f"{command} has ended"
            with suppress(httpx.TransportError):
                return client.get("/health").is_success
            return False

        def run(texts: list[str]) -> Vectors:
            reply = client.post("/v1/embeddings", json={"input": texts, "encoding_format": "base64"})
            data = reply.raise_for_status().json()["data"]
            return np.stack([np.frombuffer(base64.b64decode(item["embedding"]), "<f4") for item in data])

        try:
            wait_until(is_ready, "llama-server", interval=0.1)
            yield run
        finally:
            server.kill()


def processor_seconds() -> float:
    """Of this process and its servers. It is for tuning on a busy machine, with one thread."""
    return float(time.process_time() + sum(sum(child.cpu_times()[:2]) for child in psutil.Process().children()))


def compare(precision: str, options: argparse.Namespace, texts: list[str], exact: Settings) -> None:
    threads, quantized = options.threads, precision == "int8"
    clock = processor_seconds if options.processor_time else time.perf_counter
    tokens = sum(len(each) for each in load_tokenizer().encode_batch(texts))

    def rate(embedder: Embedder) -> float:
        embedder(texts[:2])
        start = clock()
        embedder(texts)
        return tokens / (clock() - start)

    with ExitStack() as stack:
        flags = ["--quantization", "int8"] if quantized else ["--dtype", "float32"]
        server = stack.enter_context(serve(MODEL, "--threads", threads, *flags))
        engines: dict[str, Settings] = {
            "Estafet": {" ".join(flags): partial(embed, server)},
            "ONNX Runtime": onnx_runtime_settings(threads, quantized),
        }
        if options.llama_server:
            llama = partial(llama_server, options.llama_server, "q8_0" if quantized else "f32", threads)
            engines["llama.cpp"] = {
                f"{slots} slots, flash attention {attention}": stack.enter_context(llama(slots, attention))
                for slots, attention in ((1, "off"), (4, "off"), (4, "on"))
            }
        if not quantized:
            engines["sentence-transformers"] = exact
        best = {name: max(tried.items(), key=lambda item: rate(item[1])) for name, tried in engines.items()}
        turns = [{name: rate(embedder) for name, (_, embedder) in best.items()} for _ in range(options.rounds)]
        report(f"{precision}: {len(texts)} texts, {tokens} tokens, {threads} threads, medians of {len(turns)} turns")
        reference = next(iter(exact.values()))(texts[:16])
        for name, (setting, embedder) in best.items():
            rates = [turn[name] for turn in turns]
            cosine = (embedder(texts[:16]) * reference).sum(axis=1).min()
            spread = f"{statistics.median(rates):.0f} tokens/s ({min(rates):.0f} to {max(rates):.0f})"
            report(f"  {name}: {spread}, least cosine {cosine:.6f}; {setting}")
        fastest = max(list(best)[1:], key=lambda name: statistics.median(turn[name] for turn in turns))
        report(f"  Estafet over {fastest}: {statistics.median(turn['Estafet'] / turn[fastest] for turn in turns):.2f}x")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--texts", type=int, default=128)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--precisions", nargs="+", choices=["float32", "int8"], default=["float32", "int8"])
    parser.add_argument("--processor-time", action="store_true", help="count CPU time, and not the clock's")
    # conda-forge's build has no AVX2 kernels, so it would flatter us.
    parser.add_argument(
        "--llama-server", type=Path, help="that program, built for this CPU; without it, it is left out"
    )
    arguments = parser.parse_args()
    with logs_only_on_failure():
        settings = sentence_transformers_settings(arguments.threads)
        for chosen in arguments.precisions:
            compare(chosen, arguments, mixed_texts(arguments.texts), settings)
