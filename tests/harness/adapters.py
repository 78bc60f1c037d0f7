"""LoRA adapters in peft's format, written without peft. tests/real/test_peft.py has those that peft itself makes."""

import json
import zlib
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

from harness.server import Body, Server
from harness.split import ROUTE, answer
from make_tiny_checkpoint import Tensors, tensor_shapes, write_safetensors

PROJECTIONS = ("q_proj", "k_proj", "v_proj", "o_proj", "gate_proj", "up_proj", "down_proj")
RUNTIME = {"VLLM_ALLOW_RUNTIME_LORA_UPDATING": "True"}


def random_lora_tensors(model: Path, rank: int, seed: int = 0, targets: Sequence[str] = PROJECTIONS) -> Tensors:
    """For a dense model whose config.json is in `model`. Each update is about a third as large as its matrix."""
    tensors = {}
    for name, shape in tensor_shapes(json.loads((model / "config.json").read_text())).items():
        module = name.removesuffix(".weight")
        if module.endswith(tuple(targets)):
            noise = np.random.default_rng([seed, zlib.crc32(name.encode())])
            for matrix, sides, gain in (("A", (rank, shape[1]), 1), ("B", (shape[0], rank), 0.3)):
                values = noise.standard_normal(sides, dtype=np.float32) * np.float32(gain / sides[1] ** 0.5)
                tensors[f"base_model.model.{module}.lora_{matrix}.weight"] = values
    return tensors


def write_adapter(folder: Path, tensors: Tensors, dtype: str = "float32", **config: Any) -> Path:
    """Unless `config` says otherwise, the rank is the first tensor's, and the scale is 1."""
    folder.mkdir(parents=True, exist_ok=True)
    rank = min(next(iter(tensors.values())).shape)
    usual = {"peft_type": "LORA", "r": rank, "lora_alpha": rank, "target_modules": "all-linear", "bias": "none"}
    (folder / "adapter_config.json").write_text(json.dumps(usual | config))
    write_safetensors(folder / "adapter_model.safetensors", tensors, dtype)
    return folder


def lora_flags(adapters: Mapping[str, object]) -> list[str]:
    return ["--enable-lora", "--lora-modules", *(f"{name}={path}" for name, path in adapters.items())]


def answers_together(server: Server, bodies: Sequence[Body]) -> list[Any]:
    """All at once, so that steps mix them."""
    with ThreadPoolExecutor(len(bodies)) as pool:
        return list(pool.map(lambda body: answer(server.post_ok(ROUTE, body)), bodies))
