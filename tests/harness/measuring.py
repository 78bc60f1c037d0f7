"""What the scripts in bench/ and examples/ share."""

import io
import os
import resource
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout

from harness.process import ROOT
from harness.split import random_prompt

SHAPE = ROOT / "bench/shapes/qwen3-0.6b"
# Made-up weights repeat themselves, so drafts would flatter them.
NO_DRAFTS = ["--speculative-config", '{"method": "none"}']
DUMMY = ["--load-format", "dummy", "--skip-tokenizer-init", *NO_DRAFTS]
ALL_THREADS = ["--threads", str(len(os.sched_getaffinity(0)))]


def report(line: str) -> None:
    print(line, file=sys.__stdout__, flush=True)


@contextmanager
def logs_only_on_failure() -> Iterator[None]:
    """The harness prints each server's log as it ends. Within the block, only report() gets through."""
    with redirect_stdout(io.StringIO()) as logs:
        try:
            yield
        except (Exception, SystemExit):
            report(logs.getvalue())
            raise


def allow_many_connections() -> None:
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))


def random_request(prompt_tokens: int, max_tokens: int, prompts: int = 1) -> dict[str, object]:
    tokens = [random_prompt(prompt_tokens) for _ in range(prompts)]
    prompt = tokens if prompts > 1 else tokens[0]
    return {"prompt": prompt, "max_tokens": max_tokens, "temperature": 0, "ignore_eos": True}


def seconds_for(action: Callable[..., object], *arguments: object) -> float:
    start = time.perf_counter()
    action(*arguments)
    return time.perf_counter() - start
