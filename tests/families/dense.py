from harness.families import Family, with_published_keys

FAMILIES = [
    Family(
        "qwen3",
        {
            "model_type": "qwen3",
            "intermediate_size": 176,
            "num_hidden_layers": 4,
            "num_attention_heads": 8,
            "num_key_value_heads": 2,
            "head_dim": 16,
        },
        publish=lambda config, tensors: (with_published_keys(config), tensors),
        tensor_ranks=(2, 4, 8),
    )
]
