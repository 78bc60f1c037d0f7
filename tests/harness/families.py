"""Tiny random checkpoints of each model family, made by `transformers`. Each file in tests/families lists some."""

import importlib
import json
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from harness.process import ROOT, run_job

type Config = dict[str, Any]
type Tensors = dict[str, Any]

COMMON = {"vocab_size": 512, "hidden_size": 64, "max_position_embeddings": 4096, "bos_token_id": 0, "eos_token_id": 2}


@dataclass(frozen=True)
class Family:
    name: str
    # For AutoConfig.for_model, over COMMON. Windows, top-k budgets and ratios must be far below 150 tokens.
    config: Config
    # Turns what save_pretrained wrote into what the model's makers publish. It may change its arguments.
    publish: Callable[[Config, Tensors], tuple[Config, Tensors]]
    # Gives a tensor its values where the usual ones do not suit, from its name and normal noise; None leaves it.
    initialise: Callable[[str, Any], Any] = lambda name, noise: None
    # A class of transformers, where AutoModelForCausalLM does not know the config.
    model_class: str = "AutoModelForCausalLM"
    # A variant has no kind of cache or mixer of its own. It is checked in both spellings and in two combined ways of
    # running. The others also go through each way alone, each precision, and every way of serving.
    variant: bool = False
    tensor_ranks: tuple[int, ...] = (2, 4)
    has_experts: bool = False


def all_families() -> list[Family]:
    files = sorted((ROOT / "tests/families").glob("[!_]*.py"))
    return [family for file in files for family in importlib.import_module(f"families.{file.stem}").FAMILIES]


def family_named(name: str) -> Family:
    return next(family for family in all_families() if family.name == name)


def _usual_values(name: str, noise: Any) -> Any:
    """Matrices keep their input's variance, and nothing is left at a value that would hide a mistake."""
    if noise.dim() == 1:
        return 1 + noise / 4 if "norm" in name and name.endswith("weight") else noise / 4
    gain = 2 if name.endswith(("q_proj.weight", "lm_head.weight", "embed_tokens.weight")) else 1
    return noise * gain / noise.shape[-1] ** 0.5


def make_model(family: Family) -> Any:
    """In float32, with values that bfloat16 holds exactly."""
    import torch
    import transformers

    config = transformers.AutoConfig.for_model(**(COMMON | family.config))
    kind = getattr(transformers, family.model_class)
    torch.manual_seed(0)
    model = kind.from_config(config) if hasattr(kind, "from_config") else kind(config)
    for name, tensor in model.state_dict().items():
        noise = torch.randn(tensor.shape, generator=torch.Generator().manual_seed(zlib.crc32(name.encode())))
        values = family.initialise(name, noise)
        if tensor.is_floating_point():
            tensor.copy_((_usual_values(name, noise) if values is None else values).bfloat16())
        elif values is not None:
            tensor.copy_(values)
    return model.eval()


def publish(family: Family, saved: Path, folder: Path) -> Path:
    from safetensors.torch import load_file, save_file

    config, tensors = family.publish(
        json.loads((saved / "config.json").read_text()), load_file(saved / "model.safetensors")
    )
    folder.mkdir()
    (folder / "config.json").write_text(json.dumps(config))
    save_file({name: tensor.contiguous().clone() for name, tensor in tensors.items()}, folder / "model.safetensors")
    return folder


def with_published_keys(config: Config) -> Config:
    """The older spellings of the dtype and of a rope that all layers share."""
    config["torch_dtype"] = config.pop("dtype", "float32")
    rope = config.pop("rope_parameters", None) or {}
    config |= {key: rope.pop(key) for key in ("rope_theta", "partial_rotary_factor") if key in rope}
    config["rope_scaling"] = rope if rope.get("rope_type", "default") != "default" else None
    return config


def probe(folder: Path, tokens: list[int], **options: Any) -> list[float]:
    """Logprobs from the model alone, without an engine. tests/probes/model/model_probe.cpp lists the options."""
    logprobs: list[float] = run_job("model_probe", {"folder": str(folder), "tokens": tokens, **options})["logprobs"]
    return logprobs
