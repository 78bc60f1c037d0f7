"""What n-gram speculation gains on an editing task and costs on chat, on a real model."""

import argparse
import statistics
import time

from harness import Server, serve, start_all
from harness.measuring import ALL_THREADS, logs_only_on_failure, report

TEXT = (
    "Anna opened the bakery at five every morning. She lit the ovens, weighed the flour and set out the dough that had"
    " risen overnight. By six the first loaves were cooling on the rack, and the smell of bread drifted down the street"
    " to the harbour. The fishermen came first, then the teachers, and last of all the children, who counted their"
    " coins twice before choosing a bun. Anna knew every one of them by name. In the afternoon, when the shelves were"
    " nearly empty, she swept the floor, wrote down what had sold, and mixed the dough for the next day."
)
TASKS = {
    "editing": [
        f"Repeat this text, fixing its spelling.\n\n{TEXT.replace('bakery', 'bakkery')}",
        f"Correct the grammar in the following text:\n{TEXT}",
    ],
    "chat": [
        "What should I see on a first visit to Lisbon?",
        "Why is the sky blue?",
        "Tell me a story about a fox.",
    ],
}


def decode(server: Server, prompt: str) -> tuple[str, int, float]:
    """The reply, and its tokens and seconds after the first token."""
    body = {"messages": [{"role": "user", "content": prompt}], "temperature": 0, "max_tokens": 128}
    tokens = server.metric("generation_tokens_total")
    with server.stream("/v1/chat/completions", body) as events:
        pieces = [(event["choices"][0]["delta"].get("content") or "", time.perf_counter()) for event in events]
    times = [when for piece, when in pieces if piece]
    tokens = server.metric("generation_tokens_total") - tokens
    return "".join(piece for piece, _ in pieces), int(tokens) - 1, pieces[-1][1] - times[0]


def measure(model: str, config: str, rounds: int) -> None:
    """The two servers take turns on each prompt, so the machine's drift cancels."""
    plain, drafting = serve(model, *ALL_THREADS), serve(model, *ALL_THREADS, "--speculative-config", config)
    with start_all(plain, drafting):
        for name, prompts in TASKS.items():
            rates, gains = [], []
            for prompt in prompts * rounds:
                (expected, tokens, before), (text, _, after) = decode(plain, prompt), decode(drafting, prompt)
                assert text == expected, "speculation changed the answer"
                rates.append(tokens / before)
                gains.append(before / after)
            report(
                f"{name}: {statistics.median(rates):.0f} tokens/s without speculation, and"
                f" {statistics.median(gains):.2f}x with it ({min(gains):.2f} to {max(gains):.2f})"
            )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--speculative-config", default='{"method": "ngram"}')
    parser.add_argument("--rounds", type=int, default=2, help="how often each prompt runs")
    arguments = parser.parse_args()
    with logs_only_on_failure():
        measure(arguments.model, arguments.speculative_config, arguments.rounds)
