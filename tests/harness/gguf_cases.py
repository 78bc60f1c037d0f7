"""The tiny checkpoints of tests/families, changed to have only what a GGUF file can say."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Case:
    architecture: str
    family: str
    # Replace the family's own.
    settings: dict = field(default_factory=dict)
    # Go into config.json afterwards, for keys that only the converter wants. None removes a key.
    stated: dict = field(default_factory=dict)
    # False where the family's published form has stand-ins for tensors, which the converter would stumble on.
    published: bool = True
    # The converter reads config.json as it is, as for a model that `transformers` does not know.
    verbatim: bool = False
    # CI runs these.
    core: bool = False
    # It is compared with the pinned build of llama.cpp. The others come only from the latest converter.
    in_build: bool = True
    # Of the mean error against it.
    tolerance: float = 1e-4
    # --hf-overrides that make Estafet depart from the original as llama.cpp does.
    departure: dict | None = None


LLAMA3 = {"rope_type": "llama3", "rope_theta": 5e5, "factor": 8.0, "original_max_position_embeddings": 8192}
LLAMA3 |= {"low_freq_factor": 1.0, "high_freq_factor": 4.0}
YARN = {"rope_type": "yarn", "rope_theta": 1e4, "factor": 64.0, "original_max_position_embeddings": 64}
# llama.cpp takes GELU from a table of float16.
GELU_TOLERANCE = 2e-3
# Its multimodal ropes are not quite the plain one.
VL_TOLERANCE = 1e-2
TRUNCATED = {"rope_scaling": {"rope_type": "yarn", "factor": 32, "original_max_position_embeddings": 4096}}
ONE_GROUP = {"n_group": 1, "topk_group": 1}
# As K types need.
WIDE_QWEN = {"hidden_size": 256, "head_dim": 64, "moe_intermediate_size": 256, "shared_expert_intermediate_size": 256}
WIDE_LATENT = {"kv_lora_rank": 64, "intermediate_size": 96}
WIDE_LATENT |= dict.fromkeys(["q_lora_rank", "qk_nope_head_dim", "v_head_dim", "moe_intermediate_size"], 32)
EVERY_FOURTH = {"layer_types": ["linear_attention"] * 3 + ["full_attention"]}
ONE_DRAFT = {"mtp_num_hidden_layers": 1}
NO_DRAFTS = {"num_nextn_predict_layers": 0}
V4 = {
    "moe_intermediate_size": 32,
    "compress_rates": {"compressed_sparse_attention": 4, "heavily_compressed_attention": 128},
}
GLM5 = {"mla_use_nope": True, "indexer_types": ["full", "shared", "full", "full", "shared"], "index_topk_pattern": None}
GEMMA3 = {"num_hidden_layers": 6, "sliding_window_pattern": 6, "query_pre_attn_scalar": 32, "rope_local_base_freq": 1e4}
NEMOTRON = {"hybrid_override_pattern": "M*EME", "num_hidden_layers": 5, "mamba_head_dim": 16, "rms_norm_eps": 1e-5}
DENSE_NEMOTRON = NEMOTRON | {"hybrid_override_pattern": "M*-M-"}
AS_DENSE = DENSE_NEMOTRON | dict.fromkeys(
    ["num_experts_per_tok", "n_routed_experts", "layers_block_type", "n_group", "topk_group"]
)

CASES = {
    "llama": Case(
        "llama", "qwen3", {"model_type": "llama", "rope_parameters": LLAMA3, "attention_bias": True}, core=True
    ),
    "mixtral": Case("llama", "mixtral", {"sliding_window": None}),
    "llama4": Case(
        "llama4",
        "llama4",
        {"attention_chunk_size": 8192, "floor_scale": 8192, "attn_scale": 0.1, "no_rope_layer_interval": 4}
        | {"num_local_experts": 16, "rope_parameters": LLAMA3},
        published=False,
    ),
    "ministral3": Case("mistral3", "ministral3", core=True),
    "smollm3": Case(
        "smollm3", "smollm3", {"num_hidden_layers": 4, "no_rope_layer_interval": 4, "use_sliding_window": False}
    ),
    "qwen2": Case("qwen2", "qwen3", {"model_type": "qwen2", "head_dim": 8, "rope_parameters": YARN}),
    "qwen2_5_vl": Case("qwen2vl", "qwen2_5_vl", tolerance=VL_TOLERANCE),
    "qwen2_moe": Case("qwen2moe", "qwen2_moe", {"mlp_only_layers": [], "use_sliding_window": False}),
    "qwen3": Case("qwen3", "qwen3"),
    "qwen3_vl": Case("qwen3vl", "qwen3_vl", tolerance=VL_TOLERANCE),
    "qwen3_moe": Case("qwen3moe", "qwen3_moe", core=True),
    "qwen3_vl_moe": Case("qwen3vlmoe", "qwen3_vl_moe", {"head_dim": 16}, tolerance=VL_TOLERANCE),
    "qwen3_next": Case(
        "qwen3next",
        "qwen3_next",
        EVERY_FOURTH | {"mlp_only_layers": [], "linear_value_head_dim": 16},
        ONE_DRAFT,
        published=False,
    ),
    "qwen3_5": Case("qwen35", "qwen3_5", EVERY_FOURTH | {"linear_value_head_dim": 16}, ONE_DRAFT, published=False),
    "qwen3_5_moe": Case(
        "qwen35moe",
        "qwen3_5_moe",
        EVERY_FOURTH | WIDE_QWEN | {"linear_key_head_dim": 64, "num_experts": 4},
        ONE_DRAFT,
        published=False,
        core=True,
    ),
    "gemma2": Case("gemma2", "gemma2", {"query_pre_attn_scalar": 32}, tolerance=GELU_TOLERANCE),
    "gemma3": Case("gemma3", "gemma3", GEMMA3, GEMMA3, tolerance=GELU_TOLERANCE, core=True),
    "gemma4": Case("gemma4", "gemma4", tolerance=GELU_TOLERANCE, verbatim=True, core=True),
    "gemma4_experts": Case("gemma4", "gemma4-experts", tolerance=GELU_TOLERANCE, verbatim=True),
    "gpt_oss": Case("gpt-oss", "gpt-oss", {"swiglu_limit": 7.0}, departure=TRUNCATED, published=False, core=True),
    "gpt_oss_in_mxfp4": Case("gpt-oss", "gpt-oss", {"swiglu_limit": 7.0}, in_build=False),
    "gpt2": Case(
        "gpt2",
        "gpt2",
        {"scale_attn_by_inverse_layer_idx": False},
        {"n_ctx": 4096},
        tolerance=GELU_TOLERANCE,
        published=False,
    ),
    "phi3": Case("phi3", "phi3", {"sliding_window": None}, verbatim=True),
    "olmo2": Case("olmo2", "olmo2"),
    "olmo3": Case("olmo2", "olmo3"),
    "cohere": Case("command-r", "cohere"),
    "cohere2": Case("cohere2", "cohere2", stated={"rotary_pct": 1.0}),
    "exaone": Case("exaone", "exaone", stated={"rms_norm_eps": 1e-2}, verbatim=True),
    "glm": Case("chatglm", "glm", {"head_dim": 16}, {"seq_length": 4096, "layernorm_epsilon": 1.5625e-7}),
    "glm4": Case("glm4", "glm4"),
    "glm4_moe": Case("glm4moe", "glm4_moe", stated=NO_DRAFTS, published=False),
    "glm4_moe_lite": Case(
        "deepseek2", "glm4_moe_lite", stated=NO_DRAFTS | {"scoring_func": "sigmoid"}, published=False
    ),
    "glm_moe_dsa": Case("glm-dsa", "glm_moe_dsa", stated=NO_DRAFTS, published=False, in_build=False),
    "deepseek_v2": Case(
        "deepseek2", "deepseek_v2", ONE_GROUP | {"rope_parameters": YARN | {"mscale": 0.7, "mscale_all_dim": 0.7}}
    ),
    "deepseek_v3": Case("deepseek2", "deepseek_v3", WIDE_LATENT, core=True),
    "deepseek_v32": Case(
        "deepseek32", "deepseek_v32", {"rope_parameters": YARN | {"mscale": 1.0, "mscale_all_dim": 1.0}}, in_build=False
    ),
    "deepseek_v4": Case("deepseek4", "deepseek_v4", V4, {"expert_dtype": "fp4"}, in_build=False),
    "glm5_next": Case("glm5-next", "glm5_next", stated=GLM5, in_build=False),
    "minimax_m3": Case(
        "minimax-m3",
        "minimax_m3",
        {"shared_intermediate_size": 32, "swiglu_limit": 7.0},
        {"rotary_dim": 8},
        in_build=False,
    ),
    "qwen4_exp": Case(
        "qwen4exp",
        "qwen4_exp",
        stated=ONE_DRAFT | {"layer_types": ["linear_attention"] * 2 + ["full_attention", "linear_attention"]},
        published=False,
        verbatim=True,
        in_build=False,
    ),
    "kimi_linear": Case("kimi-linear", "kimi_linear"),
    "minimax_m2": Case(
        "minimax-m2", "minimax_m2", stated={"rotary_dim": 16, "scoring_func": "sigmoid"}, published=False
    ),
    "lfm2": Case("lfm2", "lfm2", published=False),
    "granite": Case("granite", "granite-dense"),
    "granite_moe": Case(
        "granitemoe", "granite_hybrid", {"layer_types": ["full_attention"] * 4, "position_embedding_type": "rope"}
    ),
    "granite_hybrid": Case("granitehybrid", "granite_hybrid", core=True),
    "granite_hybrid_dense": Case(
        "granitehybrid", "granite_hybrid", {"num_local_experts": 0, "num_experts_per_tok": 0, "intermediate_size": 96}
    ),
    "nemotron_h": Case("nemotron_h", "nemotron_h", DENSE_NEMOTRON, AS_DENSE, published=False, verbatim=True),
    "nemotron_h_moe": Case(
        "nemotron_h_moe", "nemotron_h", NEMOTRON, NEMOTRON | NO_DRAFTS, published=False, verbatim=True
    ),
}
