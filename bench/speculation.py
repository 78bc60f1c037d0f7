"""What speculation gains and costs on real models. Each case takes under three minutes on two cores."""

import argparse
import json
import shlex
import statistics
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from typing import Any

from harness import Server, serve, start_all
from harness.drafts import acceptance_so_far
from harness.measuring import ALL_THREADS, NO_DRAFTS, logs_only_on_failure, report

SMALL = "HuggingFaceTB/SmolLM2-135M-Instruct"
LARGE = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
NGRAM = {"method": "ngram"}
FLAGS = [*ALL_THREADS, "--max-model-len", "1024", "--kv-cache-memory-bytes", "512M"]

TEXT = (
    "Anna opened the bakery at five every morning. She lit the ovens, weighed the flour and set out the dough that had"
    " risen overnight. By six the first loaves were cooling on the rack, and the smell of bread drifted down the street"
    " to the harbour. The fishermen came first, then the teachers, and last of all the children, who counted their"
    " coins twice before choosing a bun. Anna knew every one of them by name. In the afternoon, when the shelves were"
    " nearly empty, she swept the floor, wrote down what had sold, and mixed the dough for the next day."
)
EDITS = [
    f"Repeat this text, fixing its spelling.\n\n{TEXT.replace('bakery', 'bakkery')}",
    f"Correct the grammar in the following text:\n{TEXT}",
]
QUESTIONS = [
    "What should I see on a first visit to Lisbon?",
    "Why is the sky blue?",
    "Tell me a story about a fox.",
    "How can I get better at public speaking?",
    "What is the difference between a virus and a bacterium?",
    "Suggest a plan for a rainy weekend with two children.",
]


def record(**properties: Any) -> dict[str, Any]:
    return {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}


def under_schema(prompt: str, schema: dict[str, Any]) -> dict[str, Any]:
    return asking(prompt) | {"structured_outputs": {"json": schema}}


def asking(prompt: str) -> dict[str, Any]:
    return {"messages": [{"role": "user", "content": prompt}]}


STRING, INTEGER = {"type": "string"}, {"type": "integer"}
DOCUMENTS = [
    under_schema(
        "Describe a made-up customer as JSON.",
        record(
            first_name=STRING,
            last_name=STRING,
            age=INTEGER,
            email_address=STRING,
            account_status={"enum": ["active", "suspended", "closed"]},
            shipping_address=record(street=STRING, city=STRING, postal_code=STRING, country=STRING),
        ),
    ),
    under_schema(
        "List three countries of Europe as JSON.",
        {"type": "array", "items": record(country_name=STRING, capital_city=STRING, currency=STRING), "minItems": 3},
    ),
    under_schema(
        "Turn this review into JSON: The kettle boils fast and looks good, but its lid broke after a week.",
        record(
            product_name=STRING,
            overall_sentiment={"enum": ["positive", "negative", "mixed"]},
            star_rating={"type": "integer", "minimum": 1, "maximum": 5},
            would_recommend={"type": "boolean"},
            short_summary=STRING,
        ),
    ),
]


@dataclass(frozen=True)
class Case:
    model: str
    config: dict[str, Any]
    bodies: list[dict[str, Any]]
    max_tokens: int
    rounds: int = 1
    streams: int = 1
    sampling: dict[str, Any] = field(default_factory=lambda: {"temperature": 0})


# Sampled replies seldom repeat themselves, so these show what drafting costs where it gains nothing.
UNPREDICTABLE = {"temperature": 1, "ignore_eos": True}
CHATS = [asking(question) for question in QUESTIONS]
CASES = {
    "editing": Case(SMALL, NGRAM, [asking(edit) for edit in EDITS], 128, rounds=2),
    "draft-model": Case(LARGE, {"model": SMALL, "quantization": "int8"}, CHATS, 80),
    "json": Case(LARGE, NGRAM, DOCUMENTS, 160),
    "cost-1": Case(SMALL, NGRAM, CHATS, 128, rounds=5, sampling=UNPREDICTABLE),
    "cost-16": Case(SMALL, NGRAM, CHATS, 128, rounds=2, streams=16, sampling=UNPREDICTABLE),
}


def stream_reply(server: Server, body: dict[str, Any]) -> tuple[str, float, float]:
    """The reply, and when its first and last pieces came."""
    with server.stream("/v1/chat/completions", body) as events:
        pieces = [(event["choices"][0]["delta"].get("content") or "", time.perf_counter()) for event in events]
    return "".join(piece for piece, _ in pieces), next(when for piece, when in pieces if piece), pieces[-1][1]


def decode(server: Server, bodies: list[dict[str, Any]]) -> tuple[list[str], float, float]:
    """The replies, and their tokens and seconds after the first token."""
    before = server.metric("generation_tokens_total")
    with ThreadPoolExecutor(len(bodies)) as pool:
        texts, starts, ends = zip(*pool.map(lambda body: stream_reply(server, body), bodies), strict=True)
    return list(texts), server.metric("generation_tokens_total") - before - len(bodies), max(ends) - min(starts)


def measure(name: str, case: Case, flags: list[str]) -> None:
    """The two servers take turns on each prompt, and at going first, so the machine's drift cancels."""
    plain = serve(case.model, *FLAGS, *flags, *NO_DRAFTS)
    drafting = serve(case.model, *FLAGS, *flags, "--speculative-config", case.config)
    with start_all(plain, drafting):
        rates, gains = [], []
        for turn, prompt in enumerate(case.bodies * case.rounds):
            body = prompt | case.sampling | {"max_tokens": case.max_tokens}
            bodies = [body | {"seed": turn * case.streams + stream} for stream in range(case.streams)]
            order = (plain, drafting) if turn % 2 == 0 else (drafting, plain)
            results = {server: decode(server, bodies) for server in order}
            (expected, tokens, before), (texts, _, after) = results[plain], results[drafting]
            assert texts == expected, "speculation changed the answer"
            rates.append(tokens / before)
            gains.append(before / after)
        found = acceptance_so_far(drafting)
    report(
        f"{name}: {statistics.median(rates):.1f} tokens/s without speculation, and {statistics.median(gains):.3f}x with"
        f" it ({min(gains):.2f} to {max(gains):.2f}); {found.accepted} of {found.drafted} drafted tokens accepted"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", choices=list(CASES), help="all, if none is named")
    parser.add_argument("--model", help="in place of each case's own; so are the next three")
    parser.add_argument("--speculative-config", dest="config", type=json.loads)
    parser.add_argument("--rounds", type=int, help="how often each prompt runs")
    parser.add_argument("--max-tokens", type=int)
    parser.add_argument("--flags", type=shlex.split, default=[], help="for both servers, as in --flags='--device cuda'")
    arguments = parser.parse_args()
    given = {key: value for key in ("model", "config", "rounds", "max_tokens") if (value := getattr(arguments, key))}
    with logs_only_on_failure():
        for name in arguments.cases or CASES:
            measure(name, replace(CASES[name], **given), arguments.flags)
