"""Launch lines of the kind that vLLM's recipes publish, each on a tiny checkpoint of its own family.

The ten have the flags of the longest `vllm serve` line on ten pages of vllm-project/recipes (commit 8959cf6). Only the
model, the sizes, and the files and addresses that a line leaves to its reader are changed.
"""

import json
from contextlib import ExitStack

import pytest

from harness import Server
from harness.families import family_named, make_model
from harness.heads import make_mtp
from harness.hosts import NoNamespaces, loopback_only
from make_tiny_checkpoint import CHAT_TEMPLATE, write_tokenizer

pytestmark = pytest.mark.slow

ON = None
TWO_RANKS = {"--tensor-parallel-size": 2}
ONE_RANK = {"--tensor-parallel-size": 1}
EVERY_INTERFACE = {"--host": "0.0.0.0"}
YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 4096, "rope_theta": 10**7}
THREE_AXES = {"mrope_section": [2, 1, 1], "mrope_interleaved": True, "partial_rotary_factor": 0.25}
CONFIG_FILE = {
    "max-num-batched-tokens": 8192,
    "no-enable-prefix-caching": True,
    "async-scheduling": True,
    "kv-cache-dtype": "fp8",
    "compilation-config": json.dumps({"pass_config": {"eliminate_noops": True}}),
}


def parsers(calls, reasoning=None):
    flags = {"--enable-auto-tool-choice": ON, "--tool-call-parser": calls}
    return flags | ({"--reasoning-parser": reasoning} if reasoning else {})


RECIPES = {
    "deepseek_v32": TWO_RANKS | parsers("deepseek_v32", "deepseek_v3") | {"--tokenizer-mode": "deepseek_v32"},
    "glm4_moe": TWO_RANKS
    | parsers("glm47", "glm45")
    | {"--speculative-config.num_speculative_tokens": 1, "--speculative-config.method": "mtp"},
    "gemma4": TWO_RANKS
    | EVERY_INTERFACE
    | parsers("gemma4", "gemma4")
    | {"--chat-template": "template.jinja", "--limit-mm-per-prompt": {"audio": 1, "image": 4}}
    | {"--async-scheduling": ON, "--gpu-memory-utilization": 0.9, "--max-model-len": 512},
    "llama": ONE_RANK | {"--config": "flags.yaml"},
    "minimax_m2": TWO_RANKS
    | parsers("minimax_m2", "minimax_m2")
    | {"--enable-expert-parallel": ON}
    | {"--compilation-config": {"pass_config": {"fuse_minimax_qk_norm": True}, "mode": 3}},
    "ministral3": parsers("mistral")
    | dict.fromkeys(["--config_format", "--load_format", "--tokenizer_mode"], "mistral"),
    "nemotron_h": ONE_RANK
    | parsers("qwen3_coder", "nano_v3")
    | {"--reasoning-parser-plugin": "parser.py", "--trust-remote-code": ON}
    | {"--max-model-len": 512, "--max-num-seqs": 8},
    "gpt-oss": TWO_RANKS
    | {"--block-size": 64, "--gpu-memory-utilization": 0.95, "--attention-backend": "ROCM_AITER_UNIFIED_ATTN"}
    | dict.fromkeys(["-cc.use_inductor_graph_partition=True", "-cc.pass_config.fuse_rope_kvcache=True"], ON),
    "qwen3_5_multimodal": {"--max-model-len": 16000}
    | {"--hf-overrides": {"text_config": {"rope_parameters": YARN | THREE_AXES}}},
    "kimi_k25": ONE_RANK
    | EVERY_INTERFACE
    | {"--served-model-name": "kimi", "--trust-remote-code": ON, "--enable-expert-parallel": ON}
    | {"--data-parallel-size": 16, "--data-parallel-rank": 0}
    | {"--data-parallel-address": "127.0.0.1", "--data-parallel-rpc-port": 13345}
    | {"--compilation-config": {"cudagraph_mode": "FULL_DECODE_ONLY"}}
    | {"--kv-transfer-config.kv_connector": "NixlConnector", "--kv-transfer-config.kv_role": "kv_consumer"}
    | {"--kv-transfer-config.kv_load_failure_policy": "fail"},
}


@pytest.fixture
def checkpoint(request, name, tmp_path):
    if name == "llama":
        return request.getfixturevalue("tiny_model")
    family, folder = family_named(name), tmp_path / "model"
    model = make_model(family)
    model.save_pretrained(folder)
    if "--speculative-config.method" in RECIPES[name]:
        make_mtp(family, model, folder)
    write_tokenizer(folder, "published")
    return folder


@pytest.mark.parametrize("name", RECIPES)
def test_a_recipe_starts_and_answers(name, checkpoint, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "template.jinja").write_text(CHAT_TEMPLATE)
    (tmp_path / "flags.yaml").write_text("".join(f"{key}: {json.dumps(value)}\n" for key, value in CONFIG_FILE.items()))
    words = [word for pair in RECIPES[name].items() for word in pair if word is not ON]
    with ExitStack() as stack:
        try:
            stack.enter_context(loopback_only())
        except NoNamespaces as reason:
            pytest.skip(str(reason))
        server = stack.enter_context(Server("serve", checkpoint, *words))
        assert server.chat("Hello", max_tokens=4, ignore_eos=True)["usage"]["completion_tokens"] == 4
