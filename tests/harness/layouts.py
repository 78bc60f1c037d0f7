"""Servers of several ranks, compared with one process."""

import shlex
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Any

from harness.families import Family, make_model
from harness.server import Server, serve
from harness.split import (
    HOST_BUFFER,
    ROUTE,
    Pair,
    answer,
    check_moved,
    instance,
    pair_of,
    random_prompt,
    request_for,
    wait_until_idle,
)
from make_tiny_checkpoint import write_tokenizer

OVERLAP = {"ESTAFET_OVERLAP_STEPS": 1}
# Chunks are far shorter than prompts, so a pipeline has several of one sequence in flight.
SMALL_STEPS = ["--max-num-batched-tokens", 48]
BODIES = [
    request_for(random_prompt(150, seed=1), prompt_logprobs=1),
    request_for(random_prompt(97, seed=2), temperature=1, seed=3, n=2),
    request_for(random_prompt(33, seed=3)),
    request_for(random_prompt(2, seed=4)),
]
# The prefill side's layout, and the decode side's.
SPLITS = [
    ("-tp 8", "-tp 1"),
    ("-tp 1", "-tp 4"),
    ("-tp 4", "-tp 2"),
    ("-pp 2", "-tp 2"),
    ("-tp 2", "-pp 2"),
    ("-tp 2 -pp 2", "-tp 4"),
]


def write_model(family: Family, folder: Path) -> Path:
    """With heads for eight ranks."""
    if family.name == "kimi_linear":
        heads = dict.fromkeys(["num_attention_heads", "num_key_value_heads", "linear_num_heads"], 8)
        family = replace(family, config=family.config | heads)
    make_model(family).save_pretrained(folder)
    write_tokenizer(folder, "published")
    return folder


def answers_of(server: Server) -> list[Any]:
    """All at once, so that steps mix them."""
    with ThreadPoolExecutor(len(BODIES)) as pool:
        replies = pool.map(lambda body: server.post_ok(ROUTE, body), BODIES)
    return [(answer(reply), reply["choices"][0].get("prompt_logprobs")) for reply in replies]


def check_layout(model: Path, layout: str, alone: Server, overlap: bool = False) -> None:
    with serve(model, *shlex.split(layout), *SMALL_STEPS, env=OVERLAP if overlap else {}) as server:
        assert answers_of(server) == answers_of(alone), layout
        wait_until_idle(server)
        assert server.terminate() == 0


def check_handovers(pair: Pair, alone: Server) -> None:
    for length in (2, 49, 150):
        body = request_for(random_prompt(length, seed=(pair.mode, length)))
        check_moved(pair.complete(body), body, alone)
    wait_until_idle(pair.prefill, pair.decode)


def check_split(model: Path, layouts: tuple[str, str], mode: str, alone: Server, staged: bool = False) -> None:
    config = HOST_BUFFER if staged else {}
    to_prefill, to_decode = map(shlex.split, layouts)
    prefill = instance(model, "kv_producer", *to_prefill, *SMALL_STEPS, "--block-size", 32, mode=mode, config=config)
    decode = instance(model, "kv_consumer", *to_decode, "--block-size", 48, mode=mode)
    with pair_of(prefill, decode, mode) as pair:
        check_handovers(pair, alone)
