"""A published chat template renders as it does in transformers."""

from pathlib import Path

from huggingface_hub import hf_hub_download
from transformers import AutoTokenizer

from harness.template_probe import PLAIN_CHATS, TemplateProbe, reference_prompt


def test_same_prompts_as_transformers(real_model):
    tokenizer = AutoTokenizer.from_pretrained(real_model)
    folder = Path(hf_hub_download(real_model, "tokenizer_config.json")).parent
    expected = [reference_prompt(tokenizer, **chat) for chat in PLAIN_CHATS]
    assert expected[0].endswith("<|im_start|>assistant\n")
    with TemplateProbe() as probe:
        assert probe.ask(folder=folder) == {"has_template": True, "eos_token": tokenizer.eos_token}
        assert [probe.ask(folder=folder, **chat).get("text") for chat in PLAIN_CHATS] == expected
