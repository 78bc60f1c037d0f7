#!/usr/bin/env python3
"""Says which of some published configs Estafet runs, without their weights.

FOLDER has a subfolder with a config.json for each model. Each is checked as it is, and then shrunk, started on dummy
weights and asked for a few tokens. Shrinking keeps the size of a head, the rope, the quantisation and each kind of
layer.
"""

import argparse
import json
import shutil
import subprocess
import tempfile
from pathlib import Path
from typing import Any

type Config = dict[str, Any]

LEAST_LAYERS = 12  # whole periods of the patterns that configs leave implicit
HEADS = 4
LIMITS = {
    "vocab_size": 512,
    "vocab_size_per_layer_input": 512,
    "intermediate_size": 64,
    "intermediate_size_mlp": 64,
    "moe_intermediate_size": 32,
    "shared_intermediate_size": 32,
    "shared_expert_intermediate_size": 32,
    "moe_shared_expert_intermediate_size": 32,
    "moe_latent_size": 32,
    "q_lora_rank": 64,
    "o_lora_rank": 64,
    "kv_lora_rank": 64,
    "num_experts": 32,
    "num_local_experts": 32,
    "n_routed_experts": 32,
    "num_kv_shared_layers": 6,
    "num_attention_heads": HEADS,
    "index_n_heads": HEADS,
    "linear_num_value_heads": HEADS,
    "mamba_num_heads": HEADS,
    "num_key_value_heads": 2,
    "num_global_key_value_heads": 2,
    "linear_num_key_heads": 2,
    "n_groups": 2,
    "o_groups": 2,
}
# These have an entry for each layer.
LAYER_LISTS = [
    "layer_types",
    "layers_block_type",
    "hybrid_override_pattern",
    "mlp_layer_types",
    "indexer_types",
    "compress_ratios",
    "no_rope_layers",
]
TOKENS = 4
REQUEST = {"prompt": list(range(10, 18)), "max_tokens": TOKENS, "ignore_eos": True, "temperature": 0, "logprobs": 0}
# What start-up says of a config that passes every check, but has no weights beside it.
ONLY_WEIGHTS_LACK = ["--load-format dummy", "memory is available"]


def cut_layers(text: Config) -> None:
    """To the first layers that have every kind among them."""
    lists = [key for key in LAYER_LISTS if text.get(key)]
    key = "num_layers" if "num_layers" in text else "num_hidden_layers"
    kinds = list(zip(*(text[name] for name in lists), strict=False))[: text.get(key)]
    layers = max([LEAST_LAYERS, *(kinds.index(kind) + 1 for kind in kinds)])
    if key in text:
        text[key] = min(text[key], layers)
    for name in lists:
        text[name] = text[name][:layers]


def narrow(text: Config) -> None:
    head_size = text["hidden_size"] // text["num_attention_heads"]
    states_heads = any(text.get(key) for key in ("head_dim", "attention_head_dim", "kv_lora_rank"))
    text["hidden_size"] = 128 if states_heads else HEADS * head_size
    text |= {key: min(text[key], limit) for key, limit in LIMITS.items() if isinstance(text.get(key), int)}
    if "mamba_n_heads" in text:
        text["mamba_n_heads"] = text["mamba_expand"] * text["hidden_size"] // text["mamba_d_head"]


def shrink(config: Config) -> Config:
    text = config.get("text_config") or config
    cut_layers(text)
    narrow(text)
    for holder in (config, text):
        holder |= {key: 1 for key in holder if key.endswith("_token_id")}
    return config


def run_batch(program: Path, model: Path, *flags: str) -> tuple[Config | None, str]:
    """The reply, unless start-up failed, and the log's last line."""
    source, target = model / "in.jsonl", model / "out.jsonl"
    body = REQUEST | {"model": "model", "return_tokens_as_token_ids": True}
    source.write_text(json.dumps({"custom_id": "0", "method": "POST", "url": "/v1/completions", "body": body}))
    command = [str(program), "run-batch", str(model), "-i", str(source), "-o", str(target), "--skip-tokenizer-init"]
    command += ["--served-model-name", "model", "--max-model-len", "256", "--num-gpu-blocks-override", "32"]
    result = subprocess.run([*command, "--threads", "1", *flags], capture_output=True, text=True, check=False)
    last_line = result.stderr.strip().rpartition("\n")[2].split(" error ", 1)[-1].replace(f"{model}/", "")
    return (json.loads(target.read_text())["response"] if result.returncode == 0 else None), last_line


def try_config(program: Path, published: Path, model: Path) -> str | None:
    """Why it does not run, or None. `model` is an empty folder."""
    for file in published.glob("*config.json"):
        shutil.copyfile(file, model / file.name)
    _, refusal = run_batch(program, model)
    if not any(text in refusal for text in ONLY_WEIGHTS_LACK):
        return refusal
    (model / "config.json").write_text(json.dumps(shrink(json.loads((model / "config.json").read_text()))))
    reply, refusal = run_batch(program, model, "--load-format", "dummy")
    if reply is None:
        return f"once shrunk: {refusal}"
    logprobs = reply["body"]["choices"][0]["logprobs"]["token_logprobs"] if reply["status_code"] == 200 else []
    generated = len(logprobs) == TOKENS and all(logprob is not None and -100 < logprob <= 0 for logprob in logprobs)
    return None if generated else f"it answered {json.dumps(reply['body'])}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, metavar="FOLDER")
    parser.add_argument("--only", default="*", metavar="GLOB", help="of the subfolders")
    parser.add_argument("--program", type=Path, default=Path(__file__).parents[1] / "build/bin/estafet")
    arguments = parser.parse_args()
    files = sorted(arguments.folder.glob(f"{arguments.only}/config.json"))
    running = 0
    print("| Config | Architecture | Result |\n|---|---|---|")
    for file in files:
        with tempfile.TemporaryDirectory() as model:
            reason = try_config(arguments.program, file.parent, Path(model))
        running += reason is None
        architectures = ", ".join(json.loads(file.read_text()).get("architectures") or [])
        print(f"| {file.parent.name} | {architectures} | {reason or 'generates'} |", flush=True)
    print(f"\n{running} of {len(files)} start and generate.")


if __name__ == "__main__":
    main()
