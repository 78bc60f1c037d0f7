"""Heads that the `speculators` library makes and saves guess here as they do there."""

import pytest
import torch
import transformers
from speculators import DFlashDraftModel

from harness.families import COMMON, family_named, make_model
from harness.heads import GUESSABLE, LAYERS, TAPS, VOCABULARY, Head, randomize
from harness.speculator import eagle3_guesser, new_eagle3, tapped_states, vocabulary_maps
from harness.split import random_prompt

WINDOW = {"use_sliding_window": True, "sliding_window": 64, "layer_types": ["sliding_attention", "full_attention"]}
TOKENS = random_prompt(36, seed="speculators")
CHUNK = 7


@pytest.fixture(scope="module")
def target(tmp_path_factory):
    model = make_model(family_named("qwen3"))
    model.folder = tmp_path_factory.mktemp("target")
    model.save_pretrained(model.folder)
    return model


def save_randomized(head, target, folder):
    """A DFlash head's embedding is not saved, and is always the model's."""
    randomize(head).embed_tokens.weight.data = target.model.embed_tokens.weight.data.clone()
    head.save_pretrained(folder)


@pytest.mark.parametrize(
    ("kind", "layers", "options"),
    [
        (transformers.LlamaConfig, 1, {}),
        (transformers.LlamaConfig, 1, {"norm_before_residual": False, "norm_before_fc": True}),
        (transformers.Qwen3Config, 2, {"fc_norm": True, "norm_output": True}),
    ],
)
def test_eagle3(target, tmp_path, kind, layers, options):
    head = new_eagle3(
        str(target.folder), kind(**COMMON, **LAYERS, num_hidden_layers=layers), TAPS, GUESSABLE, **options
    )
    save_randomized(head, target, tmp_path)
    drafts = Head("eagle3", target.folder, tmp_path, None).probe(TOKENS, CHUNK, 3)
    for known, draft in zip(range(CHUNK + 1, len(TOKENS) + 1, CHUNK), drafts, strict=True):
        assert eagle3_guesser(head, target, TOKENS[:known] + draft, 3)(known) == draft


@pytest.mark.parametrize("options", [{}, {"sample_from_anchor": True, "sliding_window_non_causal": True}])
def test_dflash(target, tmp_path, options):
    head = DFlashDraftModel.from_training_args(
        transformers.Qwen3Config(**COMMON, **LAYERS, **WINDOW, num_hidden_layers=2),
        **vocabulary_maps(GUESSABLE, VOCABULARY),
        verifier_name_or_path=str(target.folder),
        target_layer_ids=TAPS,
        draft_vocab_size=len(GUESSABLE),
        draft_attn_impl="sdpa",
        block_size=4,
        mask_token_id=7,
        **options,
    )
    save_randomized(head, target, tmp_path)
    first = 0 if options.get("sample_from_anchor") else 1
    drafts = Head("dflash", target.folder, tmp_path, None).probe(TOKENS, CHUNK, 4 - first)
    padded = TOKENS + TOKENS[:8]
    tapped, last = tapped_states(target, padded, TAPS)
    ids = torch.tensor([padded])
    for anchor, draft in zip(range(CHUNK, len(TOKENS), CHUNK), drafts, strict=True):
        only_anchor = torch.arange(len(padded))[None] == anchor
        with torch.no_grad():
            logits = head._backbone_forward(tapped, ids, only_anchor, last, torch.zeros_like(ids), max_anchors=1)[1]
        guessed = logits[0, first:].argmax(-1)
        assert (guessed + head.d2t[guessed]).tolist() == draft
