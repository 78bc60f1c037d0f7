from harness.families import Config, Family, Tensors, with_published_keys

SHAPE = {"intermediate_size": 80, "num_hidden_layers": 2, "num_attention_heads": 4, "num_key_value_heads": 2}
KEYS = {"num_hidden_layers": "num_layers", "rms_norm_eps": "layer_norm_epsilon", "hidden_act": "activation_function"}


def as_published(config: Config, tensors: Tensors) -> tuple[Config, Tensors]:
    assert {"transformer.h.0.attn.attention.out_proj.weight", "transformer.h.0.mlp.c_fc_1.weight"} <= set(tensors)
    config = {KEYS.get(key, key): value for key, value in with_published_keys(config).items()}
    return config | {"architectures": ["ExaoneForCausalLM"]}, tensors


FAMILIES = [Family("exaone", SHAPE | {"model_type": "exaone", "rms_norm_eps": 1e-2}, as_published, variant=True)]
