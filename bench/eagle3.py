"""Trains a small EAGLE-3 head with `speculators` on a model's own replies, and compares the tokens that a server
accepts of its guesses with those that the library's own forward pass would have. `make bench-eagle3` runs it."""

import argparse
import collections
import copy
import math
import random
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from huggingface_hub import snapshot_download
from speculators.losses import resolve_loss_config
from transformers import AutoModelForCausalLM, AutoTokenizer

from harness import serve
from harness.drafts import complete_with_acceptance, expected_acceptance, speculating
from harness.measuring import ALL_THREADS, NO_DRAFTS, logs_only_on_failure, report
from harness.speculator import eagle3_guesser, new_eagle3, run_eagle3, tapped_states
from harness.split import ROUTE

FORMS = [
    "Explain {} to a child.",
    "Write a short story about {}.",
    "What are the main facts about {}?",
    "Give three tips on {}.",
    "Why do people care about {}?",
    "Describe the history of {}.",
    "Write an email to a friend about {}.",
    "What are the advantages and drawbacks of {}?",
    "How would I start learning about {}?",
    "Write a paragraph on {}.",
]
TOPICS = """volcanoes chess gardening trains sleep photography bees democracy cooking planets running music recycling
    libraries electricity whales painting money weather bridges computers football forests vaccines languages deserts
    friendship coffee robots rivers farming maps cinema dogs mountains poetry schools"""
# None of these is trained on.
QUESTIONS = [
    "Why is the sky blue?",
    "What should I see on a first visit to Lisbon?",
    "How does a bicycle stay upright?",
    "Tell me a story about a fox.",
    "What makes a good teacher?",
    "How do I prepare for a job interview?",
]
FLAGS = [*ALL_THREADS, "--max-model-len", "512", "--kv-cache-memory-bytes", "512M"]
DRAFT_LENGTH = 3
MOST_GUESSABLE = 4096
LEARNING_RATE = 1e-3
# Of the time; the rest is for starting and comparing.
DATA_SHARE = 0.3
TRAINING_SHARE = 0.55


@dataclass
class Example:
    tokens: list[int]
    prompt_length: int
    tapped: Any
    last: Any


def prompt_for(tokenizer: Any, question: str) -> list[int]:
    chat = [{"role": "user", "content": question}]
    return list(tokenizer.apply_chat_template(chat, add_generation_prompt=True)["input_ids"])


def gather_examples(model: str, target: Any, taps: list[int], seconds: float, batch: int, length: int) -> list[Example]:
    tokenizer, rng = AutoTokenizer.from_pretrained(model), random.Random(0)
    examples: list[Example] = []
    with serve(model, *FLAGS, *NO_DRAFTS) as server:
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline or not examples:
            prompts = [
                prompt_for(tokenizer, rng.choice(FORMS).format(rng.choice(TOPICS.split()))) for _ in range(batch)
            ]
            options = {"max_tokens": length, "temperature": 0.7, "seed": len(examples), "return_token_ids": True}
            choices = server.post_ok(ROUTE, {"prompt": prompts, **options})["choices"]
            for prompt, choice in zip(prompts, choices, strict=True):
                tokens = prompt + choice["token_ids"]
                states = (each.bfloat16() for each in tapped_states(target, tokens, taps))
                examples.append(Example(tokens, len(prompt), *states))
    return examples


def train(head: Any, examples: list[Example], seconds: float) -> None:
    optimizer = torch.optim.AdamW([each for each in head.parameters() if each.requires_grad], betas=(0.9, 0.95))
    # The fused kind needs a GPU.
    settings = {"ttt_steps": DRAFT_LENGTH, "loss_config": resolve_loss_config("kl_div", "eager")}
    rng, start, steps = random.Random(0), time.monotonic(), 0
    losses: collections.deque[float] = collections.deque(maxlen=50)
    while (done := (time.monotonic() - start) / seconds) < 1:
        example = rng.choice(examples)
        in_reply = torch.arange(1, len(example.tokens))[None] >= example.prompt_length - 1
        options = {"loss_mask": in_reply, "verifier_last_hidden_states": example.last[:, 1:].float()}
        _, loss, _ = run_eagle3(head, example.tokens, example.tapped, **settings, **options)
        optimizer.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(head.parameters(), 1)
        optimizer.param_groups[0]["lr"] = LEARNING_RATE * min(done * 20, (1 + math.cos(math.pi * done)) / 2)
        optimizer.step()
        losses.append(loss.item())
        steps += 1
    report(f"{steps} steps; the loss ends at {sum(losses) / len(losses):.2f}")


def compare(model: str, target: Any, head: Any, folder: Path, questions: list[str], length: int) -> None:
    tokenizer = AutoTokenizer.from_pretrained(model)
    drafting = speculating(method="eagle3", model=str(folder), num_speculative_tokens=DRAFT_LENGTH)
    ours = theirs = drafts = 0
    with serve(model, *FLAGS, "--dtype", "float32", *drafting) as server:
        for question in questions:
            prompt = prompt_for(tokenizer, question)
            options = {"max_tokens": length, "temperature": 0, "ignore_eos": True, "return_token_ids": True}
            reply, found = complete_with_acceptance(server, {"prompt": prompt, **options})
            tokens = prompt + reply["choices"][0]["token_ids"]
            guesser = eagle3_guesser(head, target, tokens, DRAFT_LENGTH)
            expected = expected_acceptance(tokens, len(prompt), DRAFT_LENGTH, guesser)
            report(f"{question} accepted {found.accepted} of {found.drafted}, and the reference {expected.accepted}")
            ours, theirs, drafts = ours + found.accepted, theirs + expected.accepted, drafts + found.drafts
    report(f"In all {ours} accepted tokens, and the reference {theirs}; {1 + ours / drafts:.2f} tokens a step")
    # A near tie may round either way.
    assert abs(ours - theirs) <= theirs // 100, "the server does not accept as many tokens as the reference"


def main(model: str, minutes: float, folder: Path) -> None:
    torch.manual_seed(0)
    rehearsal = minutes < 5
    model = model if Path(model).exists() else snapshot_download(model, allow_patterns=["*.json", "model.safetensors"])
    target = AutoModelForCausalLM.from_pretrained(model, dtype=torch.float32).eval()
    layers = target.config.num_hidden_layers
    taps = [2, layers // 2, layers - 3]
    batch, length = (4, 48) if rehearsal else (32, 160)
    examples = gather_examples(model, target, taps, 60 * minutes * DATA_SHARE, batch, length)
    counts = collections.Counter(token for example in examples for token in example.tokens)
    report(f"{len(examples)} replies of {counts.total()} tokens with their prompts")

    layer_config = copy.deepcopy(target.config)
    layer_config.update({"num_hidden_layers": 1, "tie_word_embeddings": False})
    head = new_eagle3(model, layer_config, taps, [token for token, _ in counts.most_common(MOST_GUESSABLE)])
    train(head, examples, 60 * minutes * TRAINING_SHARE)
    head.eval().save_pretrained(folder)
    compare(model, target, head, folder, QUESTIONS[:2] if rehearsal else QUESTIONS, 48 if rehearsal else 128)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--minutes", type=float, default=25, help="about how long it takes; under 5 is a rehearsal")
    parser.add_argument("--output", type=Path, help="a folder that keeps the head")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, logs_only_on_failure():
        main(arguments.model, arguments.minutes, arguments.output or Path(scratch))
