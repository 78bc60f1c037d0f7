"""Configs as large as the published ones, through tools/try_configs.py."""

import json

from families.nemotron import NEMOTRON
from harness.families import COMMON
from harness.process import binary
from try_configs import shrink, try_config

LARGE = COMMON | NEMOTRON | {"hidden_size": 4096, "vocab_size": 131072, "hybrid_override_pattern": "M-" * 8 + "*EM-"}


def reason_for(folder, config):
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "model").mkdir()
    return try_config(binary(), folder, folder / "model")


def test_shrinking_keeps_every_kind_of_layer():
    assert shrink(dict(LARGE))["hybrid_override_pattern"] == "M-" * 8 + "*E"


def test_a_config_that_lists_every_projection_generates(tmp_path):
    listed = {f"model.layers.{index // 384}.experts.{index}": {"quant_algo": "FP8"} for index in range(6000)}
    assert reason_for(tmp_path, LARGE | {"quantized_layers": listed}) is None


def test_too_many_settings_are_refused(tmp_path):
    assert "more than 4096 settings" in reason_for(tmp_path, LARGE | {f"key{index}": 0 for index in range(5000)})


def test_the_architecture_is_the_first_reason(tmp_path):
    unknown = {"quantization_config": {"quant_method": "other"}, "rope_scaling": {"rope_type": "spiral"}}
    reason = reason_for(tmp_path, LARGE | unknown | {"architectures": ["NemotronForCausalLM"]})
    assert reason.endswith("the nearest that runs is NemotronHForCausalLM")
