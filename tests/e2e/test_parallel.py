"""Every layout gives one process's answer. tests/real/test_every_layout.py has all the combinations."""

import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import cache

import psutil
import pytest

from harness import serve, wait_until
from harness.families import all_families
from harness.layouts import SPLITS, check_layout, check_split, write_model
from harness.split import ROUTE, answer, random_prompt, request_for


@pytest.fixture(scope="module")
def model_and_reference(tmp_path_factory):
    @cache
    def of(name):
        model = write_model(next(f for f in all_families() if f.name == name), tmp_path_factory.mktemp(name))
        return model, stack.enter_context(serve(model))

    with ExitStack() as stack:
        yield of


@pytest.mark.parametrize(
    ("family", "layout"),
    [
        ("qwen3", "-tp 4"),
        ("qwen3", "-pp 3"),
        ("qwen3", "-dp 2 -tp 2 -ep"),
        ("qwen3_moe", "-dp 3 -ep"),
        ("qwen3_moe", "-dp 2 -tp 2 -pp 2 -ep"),
        ("deepseek_v3", "-tp 2 -ep"),
        ("gemma3", "-tp 2 -pp 2"),
        ("qwen3_5", "-tp 2 -pp 3"),
    ],
)
def test_a_layout_is_exact(model_and_reference, family, layout):
    model, alone = model_and_reference(family)
    check_layout(model, layout, alone)


def test_ranks_round_weights_as_one_process_does(model_and_reference):
    """Rounding takes clues from the rows of other ranks. Phi-3 stores its projections fused."""
    for family in ("qwen3", "phi3"):
        model, _ = model_and_reference(family)
        with serve(model, "-q", "int4") as alone:
            check_layout(model, "-tp 2 -q int4", alone)


@pytest.mark.parametrize(
    ("family", "layout"), [("qwen3_moe", "-dp 2 -tp 2 -ep"), ("gemma3", "-dp 2"), ("qwen3_5", "-tp 2")]
)
def test_overlapping_steps_are_exact(model_and_reference, family, layout):
    model, alone = model_and_reference(family)
    check_layout(model, layout, alone, overlap=True)


@pytest.mark.parametrize(
    ("family", "layouts", "mode", "staged"),
    [
        ("qwen3", SPLITS[0], "pull", False),
        ("qwen3", SPLITS[3], "push", True),
        ("qwen3", ("-dp 2", "-dp 2 -pp 2"), "push", False),
        ("kimi_linear", SPLITS[1], "push", False),
        ("kimi_linear", SPLITS[4], "pull", True),
        ("kimi_linear", SPLITS[5], "push", False),
        ("gemma3", SPLITS[2], "pull", False),
    ],
)
def test_a_split_is_exact(model_and_reference, family, layouts, mode, staged):
    model, alone = model_and_reference(family)
    check_split(model, layouts, mode, alone, staged)


def test_token_filters_reach_the_ranks(tiny_model, reference):
    filters = {"allowed_token_ids": list(range(40, 60)), "logit_bias": {"45": 3}, "bad_words": ["KK", "L"]}
    with serve(tiny_model, "-pp", 2) as server:
        assert server.complete(["a", "b"], **filters)["choices"] == reference.complete(["a", "b"], **filters)["choices"]


def test_a_pipeline_preempts_exactly(tiny_model, reference):
    bodies = [request_for(random_prompt(40, seed=seed), max_tokens=60) for seed in range(6)]
    flags = ["-pp", 2, "--num-gpu-blocks-override", 8, "--max-model-len", 128]
    with serve(tiny_model, *flags) as server, ThreadPoolExecutor(len(bodies)) as pool:
        replies = pool.map(lambda body: answer(server.post_ok(ROUTE, body)), bodies)
        assert list(replies) == [answer(reference.post_ok(ROUTE, body)) for body in bodies]


@pytest.mark.skipif("TSAN_OPTIONS" in os.environ, reason="ThreadSanitizer has a thread that never sleeps for long")
def test_a_pinned_rank_runs_beside_idle_ones_and_then_all_sleep(model_and_reference):
    model, alone = model_and_reference("qwen3_moe")
    body = request_for(random_prompt(40, seed=0))
    with serve(model, "-dp", 2, "-ep") as server:
        reply = server.post_ok(ROUTE, body, headers={"X-data-parallel-rank": "1"})
        assert answer(reply) == answer(alone.post_ok(ROUTE, body))
        assert [server.metric("request_success_total", engine=rank) for rank in "01"] == [0, 1]

        workers = psutil.Process(server.pid).children()
        counts = [None]

        def woke_since_last_look():
            threads = [psutil.Process(thread.id) for worker in workers for thread in worker.threads()]
            counts.append([thread.num_ctx_switches() for thread in threads])
            return counts[-1] != counts[-2]

        wait_until(lambda: not woke_since_last_look(), "the ranks to sleep", interval=1.2)
