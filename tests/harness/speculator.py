"""The `speculators` library, as a reference for the heads that it trains. Importing this is slow."""

from collections.abc import Sequence
from typing import Any

import torch
from speculators import Eagle3DraftModel

from harness.drafts import Guesser


def vocabulary_maps(guessable: Sequence[int], vocabulary: int) -> dict[str, Any]:
    ids = torch.tensor(sorted(guessable))
    return {"t2d": torch.isin(torch.arange(vocabulary), ids), "d2t": ids - torch.arange(len(ids))}


def new_eagle3(verifier: str, layer_config: Any, taps: list[int], guessable: Sequence[int], **options: Any) -> Any:
    return Eagle3DraftModel.from_training_args(
        layer_config,
        **vocabulary_maps(guessable, layer_config.vocab_size),
        verifier_name_or_path=verifier,
        target_layer_ids=taps,
        draft_vocab_size=len(guessable),
        draft_attn_impl="sdpa",
        **({"norm_before_residual": True, "ttt_steps": 3} | options),
    )


def tapped_states(target: Any, tokens: Sequence[int], taps: list[int]) -> tuple[Any, Any]:
    """The inputs of those layers side by side, and the last layer's result before its norm."""
    last: list[Any] = []
    hook = target.model.norm.register_forward_pre_hook(lambda _, inputs: last.append(inputs[0]))
    with torch.no_grad():
        inputs = target.model(torch.tensor([tokens]), output_hidden_states=True, use_cache=False).hidden_states
    hook.remove()
    return torch.cat([inputs[index] for index in taps], -1), last[0]


def run_eagle3(head: Any, tokens: Sequence[int], tapped: Any, **options: Any) -> Any:
    """Row i has state i and token i + 1."""
    following = torch.tensor([tokens[1:]])
    return head(tapped[:, :-1].float(), following, torch.zeros_like(following), **options)


def eagle3_guesser(head: Any, target: Any, tokens: Sequence[int], length: int) -> Guesser:
    """The library feeds it `tokens`, so a guess is a server's as long as those before it in its draft are right."""
    with torch.no_grad():
        steps = run_eagle3(head, tokens, tapped_states(target, tokens, head.target_layer_ids)[0], ttt_steps=length)
    guessed = torch.cat(steps)
    ids = guessed + head.d2t[guessed] if head.use_draft_vocab else guessed
    return lambda known: ids[:, known - 2].tolist()
