"""What a server's drafts come to, and what a reference's guesses would."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from harness.server import Body, Server
from harness.split import ROUTE

# The guesses that follow so many of a sequence's tokens.
type Guesser = Callable[[int], Sequence[int]]


class Acceptance(NamedTuple):
    drafts: int
    drafted: int
    accepted: int


def speculating(**config: Any) -> list[Any]:
    return ["--speculative-config", config]


def acceptance_so_far(server: Server) -> Acceptance:
    names = ("drafts", "draft_tokens", "accepted_tokens")
    return Acceptance(*(int(server.metric(f"spec_decode_num_{name}_total")) for name in names))


def with_acceptance(server: Server, action: Callable[[], Any]) -> tuple[Any, Acceptance]:
    before = acceptance_so_far(server)
    result = action()
    return result, Acceptance(*(now - then for now, then in zip(acceptance_so_far(server), before, strict=True)))


def complete_with_acceptance(server: Server, body: Body) -> tuple[Any, Acceptance]:
    return with_acceptance(server, lambda: server.post_ok(ROUTE, body))


def expected_acceptance(
    tokens: Sequence[int], prompt_length: int, length: int, guesses_after: Guesser, start: int = 2
) -> Acceptance:
    """For a reply that ran to max_tokens, with drafts of a fixed `length`, which follow its token `start`."""
    drafts = drafted = accepted = 0
    known = prompt_length + start - 1
    draft: list[int] = []
    while known < len(tokens):
        right = next((index for index, token in enumerate(draft) if token != tokens[known + index]), len(draft))
        drafts, drafted, accepted = drafts + bool(draft), drafted + len(draft), accepted + right
        known += right + 1
        # The reply's last token is never a guess.
        fitting = min(length, len(tokens) - known - 1)
        draft = list(guesses_after(known)[:fitting]) if fitting > 0 else []
    return Acceptance(drafts, drafted, accepted)
