"""Tiny random drafting heads in their published forms, with references for their guesses. Importing this is slow."""

import json
import zlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
import transformers
from safetensors.torch import load_file, save_file

from harness.drafts import speculating
from harness.families import COMMON, Family, make_model, with_published_keys
from harness.process import run_job

HIDDEN = COMMON["hidden_size"]
VOCABULARY = COMMON["vocab_size"]
LAYERS = {"intermediate_size": 96, "num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 32}
TAPS = [0, 2, 3]
# A head that can guess only these.
GUESSABLE = [3, 20, 21, 22, *range(100, 500, 9)]


@dataclass
class Head:
    method: str
    model: Path
    folder: Path | None
    # From a sequence's tokens, so many greedy guesses. The third argument is added to their logits.
    guesses: Callable[[list[int], int, Any], list[int]]

    def flags(self, **config: Any) -> list[Any]:
        return speculating(method=self.method, **({"model": str(self.folder)} if self.folder else {}), **config)

    def probe(self, tokens: list[int], chunk: int, guesses: int) -> list[list[int]]:
        job = {"folder": str(self.model), "method": self.method, "tokens": tokens, "chunk": chunk, "guesses": guesses}
        job |= {"head": str(self.folder)} if self.folder else {}
        drafts: list[list[int]] = run_job("head_probe", job)
        return drafts


def random_weight(name: str, *shape: int) -> Any:
    noise = torch.randn(shape, generator=torch.Generator().manual_seed(zlib.crc32(name.encode())))
    return (1 + noise / 4 if len(shape) == 1 else noise / shape[-1] ** 0.5).bfloat16().float()


def randomize(module: Any) -> Any:
    """Queries are large, so that attention picks among the tokens."""
    for name, parameter in module.named_parameters():
        parameter.data = random_weight(name, *parameter.shape) * (2 if "q_" in name else 1)
    return module.eval()


def rms_norm(values: Any, gains: Any, epsilon: float = 1e-6) -> Any:
    return torch.nn.functional.rms_norm(values, gains.shape, gains, epsilon)


def layer_inputs(target: Any, tokens: list[int]) -> Any:
    """What enters each layer, and last the states after the final norm."""
    return target(torch.tensor([tokens]), output_hidden_states=True, use_cache=False).hidden_states


def write_head(folder: Path, config: dict[str, Any], tensors: dict[str, Any]) -> Path:
    folder.mkdir(exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config))
    save_file({name: tensor.contiguous().clone() for name, tensor in tensors.items()}, folder / "model.safetensors")
    return folder


def chain(first_states: Callable[[list[int]], Any], run: Callable[[Any, Any], tuple[Any, Any]]) -> Any:
    """As the references do it: position i has state i and token i + 1. `run` gives states to feed back, and logits."""

    @torch.no_grad()
    def guesses(tokens: list[int], count: int, bias: Any = 0) -> list[int]:
        states, following = first_states(tokens[:-1]), tokens[1:]
        for _ in range(count):
            fed, logits = run(states, torch.tensor([following]))
            states = torch.cat([states, fed[:, -1:]], 1)
            following = [*following, int((logits[0, -1] + bias).argmax())]
        return following[-count:]

    return guesses


def make_eagle(target: Any, model: Path, folder: Path, layers: int = 1) -> Head:
    """transformers' Llama, without its first and last norms."""
    body = randomize(transformers.LlamaModel(transformers.LlamaConfig(**COMMON, **LAYERS, num_hidden_layers=layers)))
    body.layers[0].input_layernorm = body.norm = torch.nn.Identity()
    join = {"fc.weight": random_weight("fc", HIDDEN, 2 * HIDDEN), "fc.bias": random_weight("bias", HIDDEN) - 1}

    def run(states: Any, tokens: Any) -> tuple[Any, Any]:
        joined = torch.nn.functional.linear(torch.cat([body.embed_tokens(tokens), states], -1), *join.values())
        result = body(inputs_embeds=joined, use_cache=False).last_hidden_state
        return result, target.lm_head(result)

    config = with_published_keys(body.config.to_dict()) | {"architectures": ["LlamaForCausalLM"]}
    write_head(folder, config, body.state_dict() | join)
    return Head("eagle", model, folder, chain(lambda tokens: layer_inputs(target, tokens)[-1], run))


def make_eagle3(target: Any, model: Path, folder: Path, guessable: list[int] | None = None) -> Head:
    """As its authors publish it: one `midlayer`, and no embedding."""
    body = transformers.LlamaModel(transformers.LlamaConfig(**COMMON, **LAYERS, num_hidden_layers=1))
    layer = body.layers[0]
    for name in ("q_proj", "k_proj", "v_proj"):
        setattr(layer.self_attn, name, torch.nn.Linear(2 * HIDDEN, getattr(layer.self_attn, name).out_features, False))
    layer.hidden_norm = type(body.norm)(HIDDEN)
    randomize(body)
    ids = torch.tensor(guessable or range(VOCABULARY))
    projection, head = random_weight("fc", HIDDEN, len(TAPS) * HIDDEN), random_weight("head", len(ids), HIDDEN)

    def first_states(tokens: list[int]) -> Any:
        inputs = layer_inputs(target, tokens)
        return torch.cat([inputs[index] for index in TAPS], -1) @ projection.T

    def run(states: Any, tokens: Any) -> tuple[Any, Any]:
        embedded = target.get_input_embeddings().weight[tokens]
        pair = torch.cat([layer.input_layernorm(embedded), layer.hidden_norm(states)], -1)
        turns = body.rotary_emb(states, torch.arange(tokens.shape[1])[None])
        result = states + layer.self_attn(pair, position_embeddings=turns, attention_mask=None)[0]
        result = result + layer.mlp(layer.post_attention_layernorm(result))
        logits = torch.full((*tokens.shape, VOCABULARY), -torch.inf)
        logits[..., ids] = body.norm(result) @ head.T
        return result, logits

    tensors = {f"midlayer.{name}": tensor for name, tensor in layer.state_dict().items()}
    tensors |= {"fc.weight": projection, "norm.weight": body.norm.weight.data, "lm_head.weight": head}
    tensors |= {"d2t": ids - torch.arange(len(ids)), "t2d": torch.isin(torch.arange(VOCABULARY), ids)}
    config = with_published_keys(body.config.to_dict()) | {
        "architectures": ["LlamaForCausalLM"],
        "draft_vocab_size": len(ids),
        "eagle_config": {"eagle_aux_hidden_state_layer_ids": TAPS},
    }
    return Head("eagle3", model, write_head(folder, config, tensors), chain(first_states, run))


def make_dflash(target: Any, model: Path, folder: Path, **settings: Any) -> Head:
    """Its authors' code is the reference."""
    from dflash import DFlashDraftModel, extract_context_feature

    own = {"mask_token_id": 7, "target_layer_ids": [0, 2]}
    config = transformers.Qwen3Config(
        **COMMON, **LAYERS, num_hidden_layers=2, num_target_layers=4, block_size=8, dflash_config=own, **settings
    )
    head = randomize(DFlashDraftModel(config))

    @torch.no_grad()
    def guesses(tokens: list[int], count: int, bias: Any = 0) -> list[int]:
        block = torch.tensor([[tokens[-1]] + [head.mask_token_id] * count])
        states = head(
            position_ids=torch.arange(len(tokens) + count)[None],
            noise_embedding=target.get_input_embeddings().weight[block],
            target_hidden=extract_context_feature(layer_inputs(target, tokens[:-1]), head.target_layer_ids),
        )
        tokens = (head.compute_logits(states[0, 1:], target.lm_head) + bias).argmax(-1).tolist()
        return tokens

    write_head(folder, config.to_dict() | {"architectures": ["DFlashDraftModel"]}, head.state_dict())
    return Head("dflash", model, folder, guesses)


def make_mtp(family: Family, target: Any, model: Path) -> Head:
    """Adds a head to the checkpoint. Its layer and last norm are those of a model of the family with one layer."""
    is_qwen = family.config["model_type"].startswith("qwen")
    last_kinds = {key: kinds[-1:] for key, kinds in family.config.items() if key.endswith("layer_types")}
    single = (
        {"layer_types": ["full_attention"]} if is_qwen else {"first_k_dense_replace": 0, "mlp_layer_types": ["sparse"]}
    )
    single |= {"indexer_types": ["full"]} if "indexer_types" in family.config else {}
    body = make_model(replace(family, config=family.config | last_kinds | single | {"num_hidden_layers": 1}))
    body.save_pretrained(model / "body")
    offset = 1 if is_qwen else 0
    gains = [random_weight(name, HIDDEN) for name in ("embedding", "state")]
    join = random_weight("join", HIDDEN, 2 * HIDDEN)

    def run(states: Any, tokens: Any) -> tuple[Any, Any]:
        pair = target.get_input_embeddings()(tokens), states
        normed = [rms_norm(half, gain, body.config.rms_norm_eps) for half, gain in zip(pair, gains, strict=True)]
        result = body.model(inputs_embeds=torch.cat(normed, -1) @ join.T, use_cache=False).last_hidden_state
        return result, target.lm_head(result)

    last = f"model.layers.{family.config['num_hidden_layers']}"
    layer = "mtp.layers.0" if is_qwen else last
    own_names = (
        ["mtp.pre_fc_norm_embedding", "mtp.pre_fc_norm_hidden", "mtp.fc", "mtp.norm"]
        if is_qwen
        else [f"{last}.{name}" for name in ("enorm", "hnorm", "eh_proj", "shared_head.norm")]
    )
    own = [gains[0] - offset, gains[1] - offset, join, body.model.norm.weight.data]
    tensors = load_file(model / "model.safetensors") | {
        f"{name}.weight": tensor for name, tensor in zip(own_names, own, strict=True)
    }
    for name, tensor in load_file(model / "body/model.safetensors").items():
        if ".layers.0." in name:
            tensors[f"{layer}.{name.partition('.layers.0.')[2]}"] = tensor
    key = "mtp_num_hidden_layers" if is_qwen else "num_nextn_predict_layers"
    write_head(model, json.loads((model / "config.json").read_text()) | {key: 1}, tensors)
    return Head("mtp", model, None, chain(lambda tokens: layer_inputs(target, tokens)[-1], run))
