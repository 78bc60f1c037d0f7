"""Helpers for the tests of the HTTP API."""

from pathlib import Path
from typing import Any

import httpx
from tokenizers import Tokenizer

COMPLETIONS = "/v1/completions"
CHAT = "/v1/chat/completions"
HELLO = [{"role": "user", "content": "Hello, world!"}]


def load_tokenizer(model: Path) -> Tokenizer:
    return Tokenizer.from_file(str(model / "tokenizer.json"))


def script(tokenizer: Tokenizer, spellings: list[str]) -> dict[str, Any]:
    """Fields that make any model write these distinct tokens, none of them in the prompt, in order.

    The highest bias wins, and the penalty then puts that token behind all the others.
    """
    tokens = [tokenizer.token_to_id(spelling) for spelling in spellings]
    assert None not in tokens and len(set(tokens)) == len(tokens) <= 4
    return {
        "temperature": 0,
        "max_tokens": len(tokens),
        "allowed_token_ids": tokens,
        "logit_bias": {str(token): 100 - 27 * rank for rank, token in enumerate(tokens)},
        "repetition_penalty": 1e6,
    }


def chunks_of(events: list[Any], index: int = 0) -> list[Any]:
    return [choice for event in events for choice in event["choices"] if choice["index"] == index]


def text_of(chunks: list[Any]) -> str:
    return "".join(chunk["delta"]["content"] if "delta" in chunk else chunk["text"] for chunk in chunks)


def assert_refused(response: httpx.Response, field: str, status: int = 400) -> None:
    assert response.status_code == status, response.text[:300]
    error = response.json()["error"]
    assert (error["param"], error["code"]) == (field, status), error
    assert field in error["message"]
    assert len(error["message"]) < 1000
